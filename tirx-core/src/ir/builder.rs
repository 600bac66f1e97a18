//! Builds a [`Function`] instruction by instruction, folding constants on the way.
//!
//! The methods here work out the types of results, and trust their caller for those of operands.
//! Those that return a `Result`, in the files beside this one, check them.

use proc_macro2::Span;
use rustc_hash::FxHashMap;
use tirx_abi::{DType, Param, ParamKind, Target};

use super::{
    Attributes, Combine, Constant, Def, Exit, Function, Generated, Inst, InstData, Intent, Layout,
    Op, Region, RegionData, ScalarFn, TensorType, Type, Value, ValueData,
};
use crate::tiling::{Conversion, RegisterLayout};

/// The most instructions that an arm of an `if` may have and still run unconditionally.
const SPECULATION_LIMIT: usize = 24;

/// A function under construction.
#[derive(Debug)]
pub struct Builder {
    /// What has been built so far.
    pub function: Function,
    /// The span that new instructions get.
    pub span: Span,
    /// The line that they get, in a function that has no tokens.
    pub line: Option<u32>,
    /// The call that they get.
    pub call: Option<Span>,
    /// The regions that are open, innermost last.
    open: Vec<Region>,
    constants: FxHashMap<Constant, Value>,
}

impl Builder {
    /// Starts a function of four warps, with no parameters and no grid.
    pub fn new(name: String, file: String, span: Span, target: Target) -> Builder {
        let body = Region(0);
        let function = Function {
            name,
            file,
            span,
            target,
            warps: 4,
            cluster: None,
            max_registers: None,
            persistent: false,
            dependent_launch: false,
            aligned_only: false,
            fast_math: false,
            params: Vec::new(),
            grid: Vec::new(),
            returns: Vec::new(),
            attributes: Default::default(),
            has_body: true,
            body,
            values: Vec::new(),
            insts: Vec::new(),
            regions: vec![RegionData { params: Vec::new(), insts: Vec::new(), exit: Exit::Return }],
        };
        Builder {
            function,
            span,
            line: None,
            call: None,
            open: vec![body],
            constants: FxHashMap::default(),
        }
    }

    /// The function, with the constants that it uses at the start of its body.
    pub fn finish(self) -> Function {
        let mut function = self.function;
        let mut used = vec![false; function.values.len()];
        let operands = function.insts.iter().flat_map(|inst| inst.op.operands());
        let passed = function.regions.iter().flat_map(|region| region.exit.values());
        for value in operands.chain(passed.chain(&function.grid).copied()) {
            used[value.index()] = true;
        }
        let constants = function.insts.iter().zip(0..).filter_map(|(inst, id)| {
            (matches!(inst.op, Op::Const(_)) && used[inst.results[0].index()]).then_some(Inst(id))
        });
        function.regions[function.body].insts.splice(0..0, constants);
        function
    }

    /// Adds a parameter to the function.
    pub fn function_param(&mut self, param: Param) -> Value {
        let ty = match param.kind {
            ParamKind::Scalar => Type::Scalar(param.dtype),
            ParamKind::Slice | ParamKind::SliceMut => Type::Slice(param.dtype),
            ParamKind::List | ParamKind::ListMut => Type::List(param.dtype),
        };
        self.function.params.push(param);
        self.region_param(self.function.body, ty)
    }

    /// Adds a parameter to `region`.
    pub fn region_param(&mut self, region: Region, ty: Type) -> Value {
        let value = self.value(ty, Def::Param(region, self.function.regions[region].params.len()));
        self.function.regions[region].params.push(value);
        value
    }

    /// A new region, which yields nothing until its exit is set.
    pub fn region(&mut self) -> Region {
        let exit = Exit::Yield(Vec::new());
        self.function.regions.push(RegionData { params: Vec::new(), insts: Vec::new(), exit });
        Region(self.function.regions.len() as u32 - 1)
    }

    /// Sends instructions to `region` until the matching [`leave`](Self::leave).
    pub fn enter(&mut self, region: Region) {
        self.open.push(region);
    }

    /// Goes back to the region that was current before the last [`enter`](Self::enter).
    pub fn leave(&mut self) {
        self.open.pop();
    }

    /// Sets how `region` ends.
    pub fn set_exit(&mut self, region: Region, exit: Exit) {
        self.function.regions[region].exit = exit;
    }

    /// Moves the instructions of `region` to the end of the current one.
    pub fn splice(&mut self, region: Region) {
        let insts = std::mem::take(&mut self.function.regions[region].insts);
        self.current().insts.extend(insts);
    }

    /// Appends an instruction with results of these types.
    pub fn inst(&mut self, op: Op, types: Vec<Type>) -> Vec<Value> {
        let inst = self.unplaced(op, types);
        self.current().insts.push(inst);
        self.function.insts[inst].results.clone()
    }

    /// Appends an instruction with one result.
    pub fn emit(&mut self, op: Op, ty: Type) -> Value {
        self.inst(op, vec![ty])[0]
    }

    /// Appends an instruction with no result.
    pub fn effect(&mut self, op: Op) {
        self.inst(op, Vec::new());
    }

    /// A constant, which is visible everywhere in the function.
    pub fn constant(&mut self, constant: Constant) -> Value {
        if let Some(&value) = self.constants.get(&constant) {
            return value;
        }
        let inst = self.unplaced(Op::Const(constant.bits), vec![Type::Scalar(constant.dtype)]);
        let value = self.function.insts[inst].results[0];
        self.constants.insert(constant, value);
        value
    }

    /// The constant `value as dtype`.
    pub fn int(&mut self, dtype: DType, value: i128) -> Value {
        self.constant(Constant::int(dtype, value))
    }

    /// What `value` is, if it is a constant.
    pub fn as_constant(&self, value: Value) -> Option<Constant> {
        match self.function.op(value)? {
            &Op::Const(bits) => Some(Constant { dtype: self.function.dtype(value), bits }),
            _ => None,
        }
    }

    /// Applies a function other than `Cast` and `Bitcast` to scalars, and tiles of one shape.
    pub fn map(&mut self, function: ScalarFn, operands: &[Value]) -> Value {
        let dtypes: Vec<DType> =
            operands.iter().map(|&operand| self.function.dtype(operand)).collect();
        self.map_to(function, operands, function.result(&dtypes).unwrap_or(dtypes[0]))
    }

    /// `value as dtype`, of a scalar or a tile.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        self.map_to(ScalarFn::Cast, &[value], dtype)
    }

    /// The bits of a scalar or a tile, as another type of the same size.
    pub fn bitcast(&mut self, value: Value, dtype: DType) -> Value {
        self.map_to(ScalarFn::Bitcast, &[value], dtype)
    }

    /// A tile's elements in another shape of the same size.
    pub fn reshape(&mut self, tile: Value, shape: &[u32]) -> Value {
        self.shaped(Op::Reshape(tile), tile, shape)
    }

    /// A scalar or a tile stretched to `shape`, as in NumPy.
    pub fn broadcast(&mut self, value: Value, shape: &[u32]) -> Value {
        let from = self.function.shape(value);
        if from.is_empty() {
            return self.shaped(Op::Map(ScalarFn::Cast, vec![value]), value, shape);
        }
        let mut padded = vec![1; shape.len() - from.len()];
        padded.extend(from);
        let tile = self.reshape(value, &padded);
        self.shaped(Op::Broadcast(tile), tile, shape)
    }

    /// Combines a tile along `dim`, which keeps an extent of 1; or all of it, into a scalar.
    pub fn reduce(&mut self, source: Value, dim: Option<usize>, combine: Combine) -> Value {
        self.reduce_together(vec![source], dim, combine)[0]
    }

    /// The same for tiles of one shape, whose elements are combined as tuples.
    pub fn reduce_together(
        &mut self,
        sources: Vec<Value>,
        dim: Option<usize>,
        combine: Combine,
    ) -> Vec<Value> {
        let reduced = |&source: &Value| {
            let (dtype, mut shape) =
                (self.function.dtype(source), self.function.shape(source).to_vec());
            dim.map_or(Type::Scalar(dtype), |dim| {
                shape[dim] = 1;
                self.tile_type(dtype, &shape)
            })
        };
        let types = sources.iter().map(reduced).collect();
        self.inst(Op::Reduce { sources, dim, combine }, types)
    }

    /// Gives `intent` to each value that has been made since there were `first` of them.
    pub fn mark_since(&mut self, first: usize, intent: Intent) {
        self.function.values[first..].iter_mut().for_each(|data| data.intent = Some(intent));
    }

    /// `index`, marked so that an access to a slice at it has no check.
    pub(crate) fn in_range(&mut self, index: Value) -> Value {
        let marked = self.emit(Op::Map(ScalarFn::Cast, vec![index]), Type::Scalar(DType::Usize));
        self.mark_since(marked.index(), Intent::InRange);
        marked
    }

    /// Reports a fault with this message unless `condition` holds.
    pub fn assert(&mut self, condition: Value, message: &str) {
        if self.function.int_const(condition) != Some(1) {
            self.effect(Op::Assert(condition, message.to_owned()));
        }
    }

    /// The results of an `if` whose arms yield values of these types.
    ///
    /// Cheap arms without effects become selections, which the launcher can evaluate too.
    pub fn branch(&mut self, condition: Value, arms: [Region; 2], types: Vec<Type>) -> Vec<Value> {
        if types.iter().any(Type::is_tile) || !arms.iter().all(|&arm| self.is_cheap(arm)) {
            return self.branch_for_variables(condition, arms, types);
        }
        let [yes, no] = arms.map(|arm| {
            self.splice(arm);
            std::mem::replace(&mut self.function.regions[arm].exit, Exit::Yield(Vec::new()))
        });
        let pairs = yes.values().iter().zip(no.values());
        pairs.map(|(&yes, &no)| self.map(ScalarFn::Select, &[condition, yes, no])).collect()
    }

    /// An `if` that stays one. A result that is a constant in each arm is selected after it, so that
    /// a later test of that result is a test of the condition.
    fn branch_for_variables(
        &mut self,
        condition: Value,
        arms: [Region; 2],
        types: Vec<Type>,
    ) -> Vec<Value> {
        let constants = |at: usize| {
            let yielded = arms.map(|arm| match &self.function.regions[arm].exit {
                Exit::Yield(values) => {
                    values.get(at).copied().filter(|&it| self.function.int_const(it).is_some())
                }
                _ => None,
            });
            Some([condition, yielded[0]?, yielded[1]?])
        };
        let selections = Vec::from_iter((0..types.len()).map(constants));
        for arm in arms {
            if let Exit::Yield(values) = &mut self.function.regions[arm].exit {
                let mut selections = selections.iter();
                values.retain(|_| selections.next().is_none_or(Option::is_none));
            }
        }
        let types = types.into_iter().zip(&selections).filter(|it| it.1.is_none()).map(|it| it.0);
        let [then, otherwise] = arms;
        let mut results =
            self.inst(Op::If { condition, then, otherwise }, types.collect()).into_iter();
        let result = |selection: Option<[Value; 3]>| match selection {
            Some(operands) => Some(self.map(ScalarFn::Select, &operands)),
            None => results.next(),
        };
        selections.into_iter().filter_map(result).collect()
    }

    /// `value == constant`, if `value` is selected from two constants.
    fn equality_of_selected(&mut self, value: Value, constant: Value) -> Option<Value> {
        let Some(Op::Map(ScalarFn::Select, operands)) = self.function.op(value) else {
            return None;
        };
        let &[condition, yes, no] = &operands[..] else { return None };
        let known = |it: Value| self.function.int_const(it);
        let outcomes = [known(yes)? == known(constant)?, known(no)? == known(constant)?];
        let [yes, no] = outcomes.map(|it| self.int(DType::Bool, it.into()));
        (!self.function.ty(value).is_tile())
            .then(|| self.map(ScalarFn::Select, &[condition, yes, no]))
    }

    fn is_cheap(&self, region: Region) -> bool {
        let data = &self.function.regions[region];
        let is_cheap = |&inst: &Inst| match &self.function.insts[inst] {
            InstData { op: Op::Special(_) | Op::Len(_), .. } => true,
            InstData { op: Op::Map(function, _), results, .. } => {
                use ScalarFn::*;
                let is_simple =
                    matches!(function, Cast | Bitcast | Select | Neg | Abs | Add | Sub | Mul);
                matches!(self.function.ty(results[0]), Type::Scalar(it) if is_simple || !it.is_float())
            }
            _ => false,
        };
        matches!(data.exit, Exit::Yield(_))
            && data.insts.len() <= SPECULATION_LIMIT
            && data.insts.iter().all(is_cheap)
    }

    fn map_to(&mut self, function: ScalarFn, operands: &[Value], dtype: DType) -> Value {
        let constants: Option<Vec<_>> = operands.iter().map(|&v| self.as_constant(v)).collect();
        if let Some(folded) = constants.and_then(|all| Constant::fold(function, &all, dtype)) {
            return self.constant(folded);
        }
        let ty = match operands.iter().find(|&&value| self.function.ty(value).is_tile()) {
            Some(&tile) => self.tile_type(dtype, self.function.shape(tile)),
            None => Type::Scalar(dtype),
        };
        if let (ScalarFn::Eq, &[value, constant]) = (function, operands)
            && let Some(folded) = self.equality_of_selected(value, constant)
        {
            return folded;
        }
        let truth = |value| self.function.int_const(value).filter(|_| dtype == DType::Bool);
        let same = match (function, operands) {
            (ScalarFn::Cast | ScalarFn::Bitcast, &[value]) => Some(value),
            (ScalarFn::Not, &[value]) => match self.function.op(value) {
                Some(Op::Map(ScalarFn::Not, of)) => Some(of[0]),
                _ => None,
            },
            (ScalarFn::And | ScalarFn::Or, &[a, b]) => {
                let neutral = i128::from(function == ScalarFn::And);
                let pick =
                    |known, other| Some(if truth(known)? == neutral { other } else { known });
                pick(a, b).or_else(|| pick(b, a))
            }
            (ScalarFn::Mul | ScalarFn::Div, &[a, b]) if dtype.is_float() => {
                let one = Some(Constant::float(dtype, 1.0));
                let keeps = |known, other| (self.as_constant(known) == one).then_some(other);
                keeps(b, a).or_else(|| keeps(a, b).filter(|_| function == ScalarFn::Mul))
            }
            (ScalarFn::Add | ScalarFn::Sub | ScalarFn::Mul, &[a, b]) => {
                let neutral = Some(i128::from(function == ScalarFn::Mul));
                let keeps =
                    |known, other| (self.function.int_const(known) == neutral).then_some(other);
                keeps(b, a).or_else(|| keeps(a, b).filter(|_| function != ScalarFn::Sub))
            }
            (ScalarFn::Select, &[condition, yes, no]) => match self.function.int_const(condition) {
                Some(holds) => Some(if holds == 1 { yes } else { no }),
                None if truth(no) == Some(0) => return self.map(ScalarFn::And, &[condition, yes]),
                None if truth(yes) == Some(1) => return self.map(ScalarFn::Or, &[condition, no]),
                None if truth(yes) == Some(0) && truth(no) == Some(1) => {
                    return self.map(ScalarFn::Not, &[condition]);
                }
                None => (yes == no).then_some(yes),
            },
            _ => None,
        };
        match same {
            Some(value) if *self.function.ty(value) == ty => value,
            _ => self.emit(Op::Map(function, operands.to_vec()), ty),
        }
    }

    /// `op`, which gives `source` another shape; or `source`, if it has that shape already.
    fn shaped(&mut self, op: Op, source: Value, shape: &[u32]) -> Value {
        if self.function.shape(source) == shape {
            return source;
        }
        self.emit(op, self.tile_type(self.function.dtype(source), shape))
    }

    /// The type of a tile.
    pub fn tile_type(&self, dtype: DType, shape: &[u32]) -> Type {
        Type::Tile(TensorType { dtype, shape: shape.to_vec() })
    }

    /// A part of a tensor in shared or tensor memory along its first dimension, or one of an array of mbarriers.
    pub(crate) fn index(&mut self, whole: Value, at: Value) -> Value {
        let ty = match self.function.ty(whole) {
            Type::Shared(TensorType { dtype, shape }) => {
                Type::Shared(TensorType { dtype: *dtype, shape: shape[1..].to_vec() })
            }
            Type::Tmem(TensorType { dtype, shape }) => {
                Type::Tmem(TensorType { dtype: *dtype, shape: shape[1..].to_vec() })
            }
            _ => Type::Barrier,
        };
        self.emit(Op::Index(whole, at), ty)
    }

    /// A tile or a shared tensor with its dimensions in this order.
    pub(crate) fn permuted(&mut self, source: Value, order: &[usize]) -> Value {
        let mut ty = self.function.ty(source).clone();
        match &mut ty {
            Type::Tile(it) | Type::Shared(it) if !order.is_sorted() => {
                it.shape = order.iter().map(|&dim| it.shape[dim]).collect()
            }
            _ => return source,
        }
        self.emit(Op::Permute { source, order: order.to_vec() }, ty)
    }

    pub(crate) fn convert_layout(
        &mut self,
        tile: Value,
        layout: RegisterLayout,
        conversion: Conversion,
    ) -> Value {
        let ty = self.function.ty(tile).clone();
        let converted = self.emit(Generated::Convert(tile, conversion).into(), ty);
        self.set_layout(converted, layout);
        converted
    }

    pub(crate) fn set_layout(&mut self, tile: Value, layout: RegisterLayout) {
        self.function.values[tile].layout = Some(Layout::Registers(layout));
    }

    /// The last operation of the current region.
    pub(crate) fn last_op(&mut self) -> Option<&Op> {
        let inst = *self.current().insts.last()?;
        Some(&self.function.insts[inst].op)
    }

    /// The attributes of the instruction that has just been appended.
    pub(crate) fn last_attributes(&mut self) -> &mut Attributes {
        let inst = *self.current().insts.last().expect("an instruction has been appended");
        &mut self.function.insts[inst].attributes
    }

    fn current(&mut self) -> &mut RegionData {
        let region = self.open.last().copied().unwrap_or(self.function.body);
        &mut self.function.regions[region]
    }

    fn unplaced(&mut self, op: Op, types: Vec<Type>) -> Inst {
        let inst = Inst(self.function.insts.len() as u32);
        let results = types.into_iter().enumerate();
        let results = results.map(|(at, ty)| self.value(ty, Def::Result(inst, at))).collect();
        let Builder { span, line, call, .. } = *self;
        self.function.insts.push(InstData {
            op,
            results,
            span,
            line,
            call,
            attributes: Attributes::default(),
        });
        inst
    }

    fn value(&mut self, ty: Type, def: Def) -> Value {
        self.function.values.push(ValueData {
            ty,
            def,
            name: None,
            layout: None,
            is_layout_inferred: false,
            intent: None,
        });
        Value(self.function.values.len() as u32 - 1)
    }
}
