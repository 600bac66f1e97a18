//! The instructions that a body calls by name, and how arguments reach them.

#[macro_use]
mod signature;

mod apply;
mod basic;
mod blackwell;
mod combine;
mod convert;
mod dot;
mod group;
mod hopper;
mod indexed;
mod layout;
mod memory;
mod method;
mod order;
mod print;
mod random;
mod reshape;
mod scaled;
mod shared;
mod tile;
mod trainium;
mod vocabulary;
mod warp;

pub use self::convert::CONVERSIONS;
pub use self::layout::LayoutValue;
use self::signature::Call;
pub use self::signature::{Builtin, Form, Output, Param, Passing, Typing, accumulators, sum_type};
pub use self::vocabulary::{Instruction, instructions, method_params, methods};
use super::prelude::{self, *};

/// The table of each family. Among equally close names, an error suggests the first.
static FAMILIES: &[&[Builtin]] = &[
    basic::BUILTINS,
    memory::BUILTINS,
    tile::BUILTINS,
    shared::BUILTINS,
    layout::BUILTINS,
    indexed::BUILTINS,
    print::BUILTINS,
    dot::BUILTINS,
    scaled::BUILTINS,
    convert::BUILTINS,
    combine::BUILTINS,
    order::BUILTINS,
    random::BUILTINS,
    reshape::BUILTINS,
    apply::BUILTINS,
    group::BUILTINS,
    warp::BUILTINS,
    hopper::BUILTINS,
    blackwell::BUILTINS,
    trainium::BUILTINS,
];

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().copied().flatten()
}

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().map(|builtin| builtin.name)
}

impl Evaluator {
    pub fn call_builtin(
        &mut self,
        builtin: &'static Builtin,
        generics: &[Val],
        arguments: &[Argument],
        calling: (NodeId, bool),
        span: Span,
    ) -> Eval<Val> {
        let mut call = Call {
            builtin,
            span,
            dtype: None,
            compound: None,
            arguments: vec![None; builtin.params.len()],
            rest: Vec::new(),
            is_unsafe: calling.1,
        };
        self.check_chip(&call)?;
        for (position, argument) in arguments.iter().enumerate() {
            let at = self.parameter(&call, position, argument)?;
            let param = &builtin.params[at];
            let value = &argument.value;
            let val = match (param.form, &value.kind) {
                (Form::Word, ExprKind::Path(path)) => Kind::Word(path.text.clone()).at(value.span),
                (Form::List, ExprKind::Array(items)) => {
                    let items = try_map(items, |item| self.value(item))?;
                    self.list(List::Tuple, items, value.span)?
                }
                (Form::Borrowed | Form::MaybeBorrowed, _) => self.expr(value)?,
                _ => self.value(value)?,
            };
            if builtin.name != "free_shared" {
                self.reject_records(&val, builtin.name)?;
            }
            match param.passing {
                Passing::Rest => call.rest.push((argument.keyword.clone(), val)),
                _ => call.arguments[at] = Some(val),
            }
        }
        self.complete(&mut call, generics)?;
        if matches!(builtin.output, Output::Unit | Output::Other | Output::Previous) {
            self.note_effect();
        }
        self.activations[self.env].calling = calling;
        self.ir.span = span;
        let result = (builtin.run)(self, &call)?;
        Ok(match call.arguments.first() {
            Some(Some(source)) => self.derived(result, source),
            _ => result,
        })
    }

    /// Calls a function such as `f32::from` that has been passed as a value.
    pub fn call_conversion(
        &mut self,
        builtin: &'static Builtin,
        generics: &[Val],
        arguments: Vec<Val>,
        span: Span,
    ) -> Eval<Val> {
        self.check_count(Some(builtin.name), builtin.params.len(), arguments.len(), span)?;
        let arguments = try_map(&arguments, |it| self.through_refs(it).map(Some))?;
        let mut call = Call {
            builtin,
            span,
            dtype: None,
            compound: None,
            arguments,
            rest: Vec::new(),
            is_unsafe: false,
        };
        self.complete(&mut call, generics)?;
        self.ir.span = span;
        (builtin.run)(self, &call)
    }

    /// The parameter that an argument is for.
    fn parameter(&mut self, call: &Call, position: usize, argument: &Argument) -> Eval<usize> {
        let Builtin { name, params, .. } = call.builtin;
        match (call.builtin.param_for(position, argument), &argument.keyword) {
            (Some(at), _) if call.arguments[at].is_none() => Ok(at),
            (Some(_), Some(given)) => {
                bail!(self, given.span, "`{}` is given twice", given.text)
            }
            (None, Some(given)) => {
                let help = did_you_mean(&given.text, params.iter().map(|param| param.name));
                bail!(
                    self,
                    given.span,
                    "`{name}` has no argument `{}`",
                    given.text,
                    help = help.unwrap_or_else(|| call.builtin.usage())
                )
            }
            (_, None) => {
                let help = match *name {
                    "max" | "min" => format!(
                        "for two values use `{name}imum(a, b)`; to reduce, `{name}(x, dim = 1)`"
                    ),
                    _ => call.builtin.usage(),
                };
                bail!(
                    self,
                    argument.value.span,
                    "`{name}` has no place for this argument",
                    help = help
                )
            }
        }
    }

    /// Checks that nothing is missing, and takes the type argument.
    fn complete(&mut self, call: &mut Call, generics: &[Val]) -> Eval<()> {
        let Builtin { name, params, is_generic, .. } = *call.builtin;
        let mut missing = params.iter().zip(&call.arguments).filter(|(_, given)| given.is_none());
        if let Some((param, _)) = missing.find(|(param, _)| param.passing == Passing::Required) {
            bail!(
                self,
                call.span,
                "`{name}` needs the argument `{}`",
                param.name,
                help = call.builtin.usage()
            );
        } else if let Some(extra) = generics.get(usize::from(is_generic)) {
            bail!(
                self,
                extra.span,
                "`{name}` has no place for this generic argument",
                help = call.builtin.usage()
            );
        }
        match generics.first() {
            None | Some(Val { kind: Kind::Unset, .. }) => {}
            Some(&Val { kind: Kind::Compound(ty), .. })
                if matches!(name, "shared_tensor" | "size_of") =>
            {
                call.compound = Some(ty)
            }
            Some(generic) => call.dtype = Some(self.as_dtype(generic)?),
        }
        Ok(())
    }

    fn type_argument(&mut self, call: &Call) -> Eval<DType> {
        let name = call.name();
        let Some(dtype) = call.dtype else {
            bail!(self, call.span, "`{name}` needs a type", help = "write `{name}::<f32>(..)`");
        };
        Ok(dtype)
    }

    /// Emits `op`, which makes a register tile.
    fn emit_tile(&mut self, op: Op, dtype: DType, shape: &[u32]) -> Value {
        self.ir.emit(op, self.ir.tile_type(dtype, shape))
    }

    /// How many groups a wait leaves pending.
    fn pending(&mut self, count: &Val) -> Eval<u32> {
        self.const_in(count, 0..=63, "the number of pending groups")
    }

    /// An optional integer of any type, as a `usize`.
    fn optional_size(&mut self, val: Option<&Val>) -> Eval<Option<Value>> {
        val.map(|val| self.any_int(val, Usize)).transpose()
    }

    fn optional_condition(&mut self, val: Option<&Val>) -> Eval<Option<Value>> {
        val.map(|val| self.scalar(val, Bool)).transpose()
    }

    /// An optional constant `bool`, which is false by default.
    fn flag(&mut self, val: Option<&Val>) -> Eval<bool> {
        val.map_or(Ok(false), |flag| Ok(self.const_of(flag, Bool)? == 1))
    }

    /// What an optional word means among `choices`.
    fn word<T: Copy>(&mut self, val: Option<&Val>, choices: &[(&str, T)]) -> Eval<Option<T>> {
        let Some(val) = val else { return Ok(None) };
        if let Kind::Word(word) | Kind::Text(word) = &val.kind
            && let Some(&(_, meaning)) = choices.iter().find(|choice| choice.0 == &**word)
        {
            return Ok(Some(meaning));
        }
        let words = Vec::from_iter(choices.iter().map(|choice| format!("`{}`", choice.0)));
        self.expected(&words.join(" or "), val)
    }

    /// A register tile, and its type.
    fn tile(&mut self, val: &Val) -> Eval<(Value, TensorType)> {
        if let Some((value, Type::Tile(tensor))) = self.in_ir(val) {
            return Ok((value, tensor.clone()));
        }
        let help = self.tile_help(val);
        bail!(
            self,
            val.span,
            "expected a register tile, found {}",
            self.describe(val),
            maybe_help = help
        )
    }

    /// A shared tensor, and its type.
    fn shared(&mut self, val: &Val) -> Eval<(Value, TensorType)> {
        match self.in_ir(val) {
            Some((value, Type::Shared(tensor))) => Ok((value, tensor.clone())),
            _ => self.expected("a shared tensor", val),
        }
    }

    /// One of `rank` dimensions. Negative ones count from the end.
    fn dimension(&mut self, val: &Val, rank: usize) -> Eval<usize> {
        match self.const_int(val)? {
            dim if (-(rank as i128)..rank as i128).contains(&dim) => {
                Ok(dim.rem_euclid(rank as i128) as usize)
            }
            dim => bail!(self, val.span, "there is no dimension {dim}: they are 0 to {}", rank - 1),
        }
    }

    /// `count` different ones of `rank` dimensions.
    fn dimensions(&mut self, val: &Val, count: usize, rank: usize) -> Eval<Vec<usize>> {
        let mut dims = Vec::new();
        for item in self.array_of(val, count, "dimension")?.iter() {
            let dim = self.dimension(item, rank)?;
            ensure!(self, !dims.contains(&dim), item.span, "dimension {dim} is listed twice");
            dims.push(dim);
        }
        Ok(dims)
    }

    /// The elements of an array, or else the one value.
    fn one_or_array(&mut self, val: &Val) -> Eval<Rc<Vec<Val>>> {
        if let Kind::List(..) = val.kind { self.array(val) } else { Ok(Rc::new(vec![val.clone()])) }
    }

    /// An array with `count` of what `noun` names.
    fn array_of(&mut self, val: &Val, count: usize, noun: &str) -> Eval<Rc<Vec<Val>>> {
        let items = self.array(val)?;
        if items.len() != count {
            let needed = counted(count, noun);
            bail!(self, val.span, "expected {needed}, found {}", items.len());
        }
        Ok(items)
    }
}
