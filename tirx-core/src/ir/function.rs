//! A function's arenas.

use std::collections::BTreeMap;
use std::rc::Rc;

use proc_macro2::Span;
use tirx_abi::{DType, Location, Param, Target};

use super::{Attributes, Layout, Op, ScalarFn, Type};
use crate::entity::entity;
use crate::source::file_of;
use crate::tiling::{RegisterLayout, SharedLayout};

entity! {
    /// An SSA value.
    pub struct Value => ValueData
}
entity! {
    /// An instruction.
    pub struct Inst => InstData
}
entity! {
    /// A sequence of instructions.
    pub struct Region => RegionData
}

/// A kernel, for one target and one value of each generic parameter; or a function that returns
/// values to its callers, which has no grid.
#[derive(Clone, Debug)]
pub struct Function {
    /// The kernel's name.
    pub name: String,
    /// The source file, for the locations in run-time errors.
    pub file: String,
    /// Where that name is written.
    pub span: Span,
    /// What it is compiled for.
    pub target: Target,
    /// The warps of a block: 1 to 32.
    pub warps: u32,
    /// The blocks of a cluster.
    pub cluster: Option<[u32; 3]>,
    /// The most registers of a thread: 24 to 255.
    pub max_registers: Option<u32>,
    /// Whether only as many blocks start as fit on the GPU, and each takes several block indices.
    pub persistent: bool,
    /// Whether it may start while the kernel before it on the stream drains.
    pub dependent_launch: bool,
    /// Whether it has only its aligned variant, so that the launcher rejects other arguments.
    pub aligned_only: bool,
    /// Whether division and functions may be approximate, and subnormals flushed.
    pub fast_math: bool,
    /// The parameters, whose values are the parameters of `body`.
    pub params: Vec<Param>,
    /// One to three `usize` values of `body`, which depend only on the parameters.
    pub grid: Vec<Value>,
    /// The types that `body` yields, if this is no kernel.
    pub returns: Vec<Type>,
    /// Whatever its author notes about it. The compiler keeps them, and reads none.
    pub attributes: BTreeMap<String, String>,
    /// Whether it is defined, and not only declared.
    pub has_body: bool,
    /// What a block does.
    pub body: Region,
    /// The arena of values.
    pub values: Vec<ValueData>,
    /// The arena of instructions.
    pub insts: Vec<InstData>,
    /// The arena of regions.
    pub regions: Vec<RegionData>,
}

/// What a [`Value`] is.
#[derive(Clone, Debug)]
pub struct ValueData {
    /// Its type.
    pub ty: Type,
    /// Where it comes from.
    pub def: Def,
    /// The first variable that was bound to it, for messages.
    pub name: Option<String>,
    /// The layout that a tensor must have; without one, it is inferred.
    pub layout: Option<Layout>,
    /// Whether that layout is the compiler's own choice.
    pub(crate) is_layout_inferred: bool,
    /// What its author asked for, where the operation alone does not say.
    pub intent: Option<Intent>,
}

/// Tells apart source forms that give the same [`Op`]. None changes what the value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Integer arithmetic such as `wrapping_mul`. The launcher wraps too, and reports no overflow.
    Wrapping,
    /// The lookup of an array's element, whose index is checked to be in range.
    Indexing,
    /// An index that is sure to be inside the slice that it is used for, so that needs no check.
    InRange,
    /// A `where_`, by which the author has dealt with any zeros from past a view's edge.
    Masking,
    /// A shared tensor with `layout = swizzled()`, which stays swizzled if a pointer is taken.
    Swizzled,
}

/// Where a [`Value`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Def {
    /// The parameter of a region at this position.
    Param(Region, usize),
    /// The result of an instruction at this position.
    Result(Inst, usize),
}

/// What an [`Inst`] is.
#[derive(Clone, Debug)]
pub struct InstData {
    /// What it does, and to what.
    pub op: Op,
    /// What it returns.
    pub results: Vec<Value>,
    /// The tokens that it came from.
    pub span: Span,
    /// The line that built it, if it has no tokens.
    pub line: Option<u32>,
    /// The last call in the kernel's own file on the way to those tokens.
    pub call: Option<Span>,
    pub(crate) attributes: Attributes,
}

impl InstData {
    /// Its line in the function's file.
    pub fn line(&self) -> u32 {
        self.line.unwrap_or_else(|| self.span.start().line as u32)
    }
}

/// What a [`Region`] is.
#[derive(Clone, Debug)]
pub struct RegionData {
    /// The values that it starts with.
    pub params: Vec<Value>,
    /// Its instructions, in order.
    pub insts: Vec<Inst>,
    /// How it ends.
    pub exit: Exit,
}

/// How a region ends. None leaves a thread group, or the body of an `Ewise` or a `Reduce`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Supplies the results of the instruction that holds the region. Not for a loop's body.
    Yield(Vec<Value>),
    /// Starts the next iteration of the enclosing loop with this body, with these carried values.
    Continue(Region, Vec<Value>),
    /// Leaves the enclosing loop with this body, with these results.
    Break(Region, Vec<Value>),
    /// Ends the thread. Inside a thread group too.
    Return,
}

impl Exit {
    /// The values that it passes on.
    pub fn values(&self) -> &[Value] {
        match self {
            Exit::Yield(values) | Exit::Continue(_, values) | Exit::Break(_, values) => values,
            Exit::Return => &[],
        }
    }

    pub(crate) fn values_mut(&mut self) -> &mut [Value] {
        match self {
            Exit::Yield(values) | Exit::Continue(_, values) | Exit::Break(_, values) => values,
            Exit::Return => &mut [],
        }
    }
}

impl Function {
    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// The type of `value`, or of its elements.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype()
    }

    /// The shape of `value`, if it is a tile or a shared tensor.
    pub fn shape(&self, value: Value) -> &[u32] {
        self.ty(value).shape()
    }

    /// The operation that defines `value`, unless it is a region's parameter.
    pub fn op(&self, value: Value) -> Option<&Op> {
        Some(&self.insts[self.maker(value)?].op)
    }

    /// The instruction that defines `value`, unless it is a region's parameter.
    pub(crate) fn maker(&self, value: Value) -> Option<Inst> {
        if let Def::Result(inst, _) = self.values[value].def { Some(inst) } else { None }
    }

    pub(crate) fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The layout of a tile, unless each use computes it or none has been inferred yet.
    pub(crate) fn register_layout(&self, value: Value) -> Option<&RegisterLayout> {
        let Some(Layout::Registers(layout)) = &self.values[value].layout else { return None };
        Some(layout)
    }

    /// The same, if inference did not choose it.
    pub(crate) fn given_layout(&self, value: Value) -> Option<&RegisterLayout> {
        self.register_layout(value).filter(|_| !self.values[value].is_layout_inferred)
    }

    /// The layout of a tile that is sure to have one.
    pub(crate) fn layout(&self, tile: Value) -> &RegisterLayout {
        self.register_layout(tile).expect("conversions have given this tile a layout")
    }

    /// The layout of the result of a `SharedTensor`, after inference.
    pub(crate) fn shared_layout(&self, tensor: Value) -> &Rc<SharedLayout> {
        let attributes = self.maker(tensor).map(|inst| &self.insts[inst].attributes);
        attributes.and_then(|it| it.shared_layout.as_ref()).expect("layouts have been inferred")
    }

    /// Where `value` is computed, unless it is a region's parameter.
    pub fn location(&self, value: Value) -> Option<Location> {
        Some(self.place(&self.insts[self.maker(value)?]))
    }

    /// The tokens that make `value`; those of the whole function for a region's parameter.
    pub(crate) fn made_at(&self, value: Value) -> Span {
        self.maker(value).map_or(self.span, |inst| self.insts[inst].span)
    }

    /// The line of `inst`, which for a `#[device]` function may be in another file.
    pub(crate) fn place(&self, inst: &InstData) -> Location {
        let own = |line| Location::new(&self.file, line);
        if inst.span.file() == self.span.file() {
            return own(inst.line());
        }
        let called_at = inst.call.map(|call| Box::new(own(call.start().line as u32)));
        Location { file: file_of(inst.span), line: inst.line(), called_at }
    }

    /// The value of an integer or `bool` constant.
    pub fn int_const(&self, value: Value) -> Option<i128> {
        let dtype = self.dtype(value);
        match self.op(value)? {
            Op::Const(bits) if !dtype.is_float() => Some(dtype.wrap(i128::from(*bits))),
            _ => None,
        }
    }

    /// Whether `tile` is known to hold only zeros.
    pub(crate) fn is_zeros(&self, tile: Value) -> bool {
        matches!(self.op(tile), Some(Op::Map(ScalarFn::Cast, of)) if self.op(of[0]) == Some(&Op::Const(0)))
    }

    /// The first value that was made in `region`. Any earlier one is defined outside it.
    pub(crate) fn first_value_in(&self, region: Region) -> Option<Value> {
        let mut first = self.regions[region].params.first();
        self.walk(region, &mut |_, inst| first = first.into_iter().chain(&inst.results).min());
        first.copied()
    }

    /// The carried values of the loop with this `body`, as its parameters.
    pub(crate) fn carried(&self, body: Region, count: usize) -> &[Value] {
        let params = &self.regions[body].params;
        &params[params.len() - count..]
    }

    /// How many instructions and exits read each value.
    pub(crate) fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        self.walk(self.body, &mut |_, inst| {
            let passed = inst.op.regions().flat_map(|region| self.regions[region].exit.values());
            inst.op.operands().iter().chain(passed).for_each(|value| counts[value.index()] += 1);
        });
        counts
    }

    /// How `region` ends, and then each region that is nested in it.
    pub(crate) fn exits(&self, region: Region) -> impl Iterator<Item = &Exit> {
        let mut regions = vec![region];
        self.walk(region, &mut |_, inst| regions.extend(inst.op.regions()));
        regions.into_iter().map(|region| &self.regions[region].exit)
    }

    /// Visits each instruction of `region` in order, before those nested in it.
    pub fn walk<'f>(&'f self, region: Region, visit: &mut impl FnMut(Inst, &'f InstData)) {
        for &inst in &self.regions[region].insts {
            let data = &self.insts[inst];
            visit(inst, data);
            for nested in data.op.regions() {
                self.walk(nested, visit);
            }
        }
    }
}
