//! Words the help for a value that is not what its place needs.
//!
//! Each help depends on the value, so that it can be followed as it is written.

use super::prelude::*;

const UNWRAP: &str = "take its value out first, with `unwrap_or(..)`, `unwrap()` or a `match`";

impl Evaluator {
    /// How to make `val` a number of type `dtype`.
    pub fn conversion_help(&self, val: &Val, dtype: DType) -> Option<String> {
        let is_plain_enum = self.adt_of(val).is_some_and(|id| {
            let adt = self.names().adt(id);
            adt.is_enum && adt.variants.iter().all(|it| it.fields.is_empty())
        });
        let is_number = self.is_data(val) || val.wide_type().is_some();
        let cast = cast(val, dtype);
        Some(match val.kind {
            _ if self.is_fallible(val) => UNWRAP.into(),
            Kind::List(..) if is_plain_enum && dtype.is_int() => {
                format!("convert it with `{cast}`")
            }
            _ if !is_number => return None,
            _ if dtype == Bool => {
                let is_float = self.dtype_of(val).is_some_and(DType::is_float);
                format!("compare it, as in `x != {}`", if is_float { "0.0" } else { "0" })
            }
            Kind::Literal(Number::Int(value), _) => format!("write `{value}.0`"),
            _ if self.is_in_stdlib(val.span) => format!(
                "convert it with `as {dtype}`; in an iterator, an array or an `Option`, with `.map(|it| it as {dtype})`"
            ),
            _ if dtype.is_float() && self.type_of(val) == Some(&Type::Scalar(I32)) => {
                format!("convert it with `{cast}`, or start it from a float such as `0.0`")
            }
            _ => format!("convert it with `{cast}`"),
        })
    }

    /// Whether `val` is an `Option` or a `Result`.
    pub fn is_fallible(&self, val: &Val) -> bool {
        let is = |id, name| self.names().stdlib(name) == Some(id);
        matches!(val.kind, Kind::List(List::Enum(id), _) if is(id, "Option") || is(id, "Result"))
    }

    /// How to make a binary operator apply to operands that hold a struct or an enum.
    pub fn operator_help(&self, operator: Operator, operands: [&Val; 2]) -> String {
        let (of_trait, _) = operator.overload();
        let fallible = operands.iter().filter(|it| self.is_fallible(it)).count();
        let own = operands.iter().find_map(|it| self.own_type_name(it));
        let of_own = own.as_ref().map_or(String::new(), |name| format!(" for `{name}`"));
        match operator.compares() {
            true if fallible == 1 => format!("compare it with `Some(..)` or `Ok(..)`, or {UNWRAP}"),
            true if matches!(operator.function, Eq | Ne) => {
                format!("derive or implement `PartialEq`{of_own}, or compare the fields")
            }
            true => format!(
                "derive or implement `PartialEq` and `PartialOrd`{of_own}, or compare the fields"
            ),
            false if fallible > 0 => UNWRAP.into(),
            false => {
                let assign = if operator.text.ends_with('=') { "Assign" } else { "" };
                match operands.map(|it| self.own_type_name(it).or(self.scalar_type_name(it))) {
                    [Some(left), Some(right)] => {
                        format!("implement `std::ops::{of_trait}{assign}<{right}>` for `{left}`")
                    }
                    _ => "apply it to their parts".into(),
                }
            }
        }
    }

    /// How to make `val`, which is no number, an operand of the arithmetic `name`.
    pub fn operand_help(&self, name: &str, val: &Val) -> Option<String> {
        let unary = [("-", "Neg"), ("!", "Not")].into_iter().find(|it| it.0 == name);
        Some(match (self.type_of(val), unary.zip(self.own_type_name(val))) {
            (Some(Type::Tmem(_)), _) => "bring it into registers with `tcgen05::load`".into(),
            (Some(Type::Shared(_)), _) => "bring it into registers with `load_shared`".into(),
            (Some(Type::Global(..)), _) => "bring a tile into registers with `load_global`".into(),
            (_, Some(((_, of_trait), own))) => {
                format!("implement `std::ops::{of_trait}` for `{own}`")
            }
            _ if self.is_fallible(val) => UNWRAP.into(),
            _ if matches!(val.kind, Kind::Ref(_)) => "write `*` before it".into(),
            _ => return None,
        })
    }

    /// What to do where `val` is not a register tile.
    pub fn tile_help(&self, val: &Val) -> Option<&'static str> {
        Some(match (self.type_of(val), &val.kind) {
            (Some(Type::Shared(_)), _) => "load it with `load_shared`",
            (Some(Type::Tmem(_)), _) => "load it with `tcgen05::load`",
            (Some(Type::Global(..)), _) => "load a tile of it with `load_global`",
            (Some(Type::Slice(_)), _) => {
                "load a tile with `load_global(global_view(slice, shape), ..)`, or go through it in each thread with `.iter()`"
            }
            (_, Kind::List(List::Array | List::Part, _)) => {
                "an array belongs to one thread: go through it with `.iter()`, or make a tile of it with `lookup(array, arange::<u32>(n))`"
            }
            (Some(Type::Scalar(_)), _) => {
                "to combine a scalar of each lane, use `warp::sum`, `warp::max` or `warp::min`"
            }
            _ => return None,
        })
    }

    /// What to do where control flow would choose `val`, which only exists at compile time.
    pub fn choice_help(&self, val: &Val) -> &'static str {
        match (self.type_of(val), &val.kind) {
            (Some(Type::Shared(_)), _) => {
                "make one tensor with a leading dimension, and choose an index, as in `stages[i % 2]`"
            }
            (Some(Type::Global(..)), _) => {
                "load or store in each branch, or choose an offset into one view"
            }
            (Some(Type::Slice(_)), _) | (_, Kind::List(List::Member | List::Part, _)) => {
                "use it in each branch, or choose among the parts of one slice or the members of one list, `&[&[T]]`"
            }
            (_, Kind::Callable(..) | Kind::Code(_) | Kind::List(List::Closure, _)) => {
                "call it in each branch, as in `|v| if c { f(v) } else { g(v) }`"
            }
            _ => "use it in each branch, or choose an index or an offset instead",
        }
    }

    /// The `impl` that the standard library lacks, if it is in a member that needs one.
    pub fn missing_impl_help(&self) -> Option<&'static str> {
        let mut in_stdlib = self.calls.iter().rev().take_while(|it| it.is_stdlib);
        in_stdlib.find_map(|function| match function.name.as_deref()? {
            "sum" => Some("implement `std::iter::Sum` for it, or use `fold`"),
            "product" => Some("implement `std::iter::Product` for it, or use `fold`"),
            "default" | "unwrap_or_default" | "take" => {
                Some("derive or implement `Default` for the type")
            }
            _ => None,
        })
    }

    /// The name of the struct or the enum that `val` is, unless that is the standard library's.
    fn own_type_name(&self, val: &Val) -> Option<String> {
        let adt = self.names().adt(self.adt_of(val)?);
        (!adt.is_stdlib).then(|| adt.name.text.to_string())
    }

    fn scalar_type_name(&self, val: &Val) -> Option<String> {
        self.dtype_of(val).filter(|_| self.is_scalar(val)).map(|dtype| dtype.to_string())
    }
}

/// The cast to write after `val`. It binds tighter than the operator that may have given `val`.
fn cast(val: &Val, dtype: DType) -> String {
    let is_operator = |text: String| text.chars().all(|it| "+-*/%&|^<>=!".contains(it));
    match val.span.source_text().is_some_and(is_operator) {
        true => format!("(..) as {dtype}"),
        false => format!("as {dtype}"),
    }
}
