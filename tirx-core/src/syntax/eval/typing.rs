//! Checks the types of scalars and tiles.

use std::ops::RangeInclusive;

use super::prelude::*;
use crate::ir;

/// Scalars and tiles of one element type.
pub struct Unified {
    pub values: Vec<Value>,
    pub dtype: DType,
}

impl Evaluator {
    /// A scalar or a tile with elements of type `dtype`.
    pub fn coerce(&mut self, val: &Val, dtype: DType) -> Eval<Value> {
        match val.kind {
            Kind::Literal(Number::Int(value), _) if dtype.is_int() => {
                ensure!(
                    self,
                    dtype.wrap(value) == value,
                    val.span,
                    "{value} does not fit `{dtype}`"
                );
                Ok(self.ir.int(dtype, value))
            }
            Kind::Literal(Number::Float(wide, narrow), _) if dtype.is_float() => {
                let value = if dtype == F32 { narrow.into() } else { wide };
                Ok(self.ir.constant(Constant::float(dtype, value)))
            }
            Kind::Ir(value) if self.is_data(val) && self.dtype(value) == dtype => Ok(value),
            _ => self.mismatch(val, dtype),
        }
    }

    fn mismatch<T>(&mut self, val: &Val, dtype: DType) -> Eval<T> {
        let help = self.conversion_help(val, dtype);
        let elements = if self.is_tile(val) { " elements" } else { "" };
        bail!(
            self,
            val.span,
            "expected `{dtype}`{elements}, found {}",
            self.describe(val),
            maybe_help = help
        )
    }

    /// A scalar of type `dtype`.
    pub fn scalar(&mut self, val: &Val, dtype: DType) -> Eval<Value> {
        if self.is_tile(val) {
            return self.expected(&format!("a scalar `{dtype}`"), val);
        }
        self.coerce(val, dtype)
    }

    /// An integer scalar of any type, converted to `dtype`.
    pub fn any_int(&mut self, val: &Val, dtype: DType) -> Eval<Value> {
        match self.in_ir(val) {
            Some((value, Type::Scalar(found))) if found.is_int() => {
                Ok(self.at(val.span).cast(value, dtype))
            }
            _ => self.scalar(val, dtype),
        }
    }

    /// Scalars and tiles, which must have one element type.
    pub fn unify(&mut self, vals: &[&Val]) -> Eval<Unified> {
        if let Some(val) = vals.iter().find(|val| !self.is_data(val)) {
            return self.expected("a scalar or a register tile", val);
        }
        // A literal is blamed for a mismatch, if there is one among them.
        let model = vals.iter().min_by_key(|val| matches!(val.kind, Kind::Literal(..)));
        let dtype = model.and_then(|val| self.dtype_of(val)).expect("there is an operand");
        let values = try_map(vals, |val| self.coerce(val, dtype))?;
        Ok(Unified { values, dtype })
    }

    /// As [`unify`](Self::unify), for values that must also have one shape.
    pub fn unify_exactly(&mut self, vals: &[&Val]) -> Eval<Unified> {
        let unified = self.unify(vals)?;
        let shape = |at: usize| self.shape(unified.values[at]);
        match (1..vals.len()).find(|&at| shape(at) != shape(0)) {
            Some(at) => self.expected(&self.describe(vals[0]), vals[at]),
            None => Ok(unified),
        }
    }

    /// `val`, which is a scalar or a tile, in the IR.
    pub fn typed(&mut self, val: &Val) -> Eval<Value> {
        Ok(self.unify(&[val])?.values[0])
    }

    /// `new` with the type of `old`, which it replaces or stands beside.
    pub fn conform(&mut self, old: &Val, new: &Val) -> Eval<Val> {
        self.blaming(new.span, |ev| ev.conform_by_kind(old, new))
    }

    fn conform_by_kind(&mut self, old: &Val, new: &Val) -> Eval<Val> {
        use std::mem::discriminant;
        if let (Some(ty), Kind::Literal(..)) = (old.wide_type(), &new.kind) {
            return self.as_wide(new, ty);
        }
        match (&old.kind, &new.kind) {
            (Kind::Unset | Kind::Poison | Kind::Absent, _) | (_, Kind::Absent) => Ok(new.clone()),
            // Slices of one type differ in their lengths, and an array may stand for one.
            _ if old.is_part() || new.is_part() => Ok(new.clone()),
            _ if [old, new].iter().any(|it| it.is_empty_array())
                && [old, new].iter().any(|it| self.is_slice(it)) =>
            {
                Ok(new.clone())
            }
            (Kind::Literal(a, dtype), Kind::Literal(b, _))
                if discriminant(a) == discriminant(b) =>
            {
                Ok(Kind::Literal(*b, *dtype).at(new.span))
            }
            (Kind::List(a, olds), Kind::List(b, news)) if a == b && olds.len() == news.len() => {
                self.steps += olds.len();
                let items = olds.iter().zip(news.iter()).map(|(old, new)| self.conform(old, new));
                Ok(Val { kind: Kind::List(*a, Rc::new(items.collect::<Eval<_>>()?)), ..*new })
            }
            _ if self.is_data(old) && self.is_data(new) => {
                let unified = self.unify_exactly(&[&old.at(new.span), new])?;
                Ok(Val::ir(unified.values[1], new.span))
            }
            (Kind::List(..), _) => self.expected(&self.describe(old), new),
            (a, b)
                if discriminant(a) == discriminant(b) && self.type_of(old) == self.type_of(new) =>
            {
                Ok(new.clone())
            }
            _ => self.expected(&self.describe(old), new),
        }
    }

    /// An array of these elements, which must have one type.
    pub fn homogeneous(&mut self, mut items: Vec<Val>, span: Span) -> Eval<Val> {
        let model = items.iter().min_by_key(|item| !matches!(item.kind, Kind::Ir(_)));
        if let Some(model) = model.cloned() {
            // Among what may be offsets, a negative literal keeps its sign.
            let has_offsets = self.type_of(&model) == Some(&Type::Scalar(Usize));
            for item in &mut items {
                if !(has_offsets && matches!(item.kind, Kind::Literal(Number::Int(..0), _))) {
                    *item = self.conform(&model, item)?;
                }
            }
        }
        self.list(List::Array, items, span)
    }

    /// The value of a constant integer of any type.
    pub fn const_int(&mut self, val: &Val) -> Eval<i128> {
        match (&val.kind, self.type_of(val)) {
            (&Kind::Literal(Number::Int(value), _), _) => Ok(value),
            (_, Some(&Type::Scalar(dtype))) if dtype.is_int() => self.const_of(val, dtype),
            _ => self.expected("a constant integer", val),
        }
    }

    /// The value of a constant of this integer type, or `bool`.
    pub fn const_of(&mut self, val: &Val, dtype: DType) -> Eval<i128> {
        let value = self.scalar(val, dtype)?;
        match self.int_const(value) {
            Some(value) => Ok(value),
            None => {
                bail!(
                    self,
                    val.span,
                    "this must be known at compile time",
                    help = "build it from literals, `const` items and const generic parameters"
                )
            }
        }
    }

    /// A constant integer in `range`. `what` names it in an error.
    pub fn const_in(&mut self, val: &Val, range: RangeInclusive<u32>, what: &str) -> Eval<u32> {
        let value = self.const_int(val)?;
        match u32::try_from(value) {
            Ok(value) if range.contains(&value) => Ok(value),
            _ => {
                let (minimum, maximum) = range.into_inner();
                bail!(self, val.span, "{what} must be from {minimum} to {maximum}, not {value}")
            }
        }
    }

    /// The scalar type that `expr` names.
    pub fn named_dtype(&mut self, expr: &Expr) -> Eval<DType> {
        let val = self.expr(expr)?;
        self.as_dtype(&val)
    }

    pub fn as_dtype(&mut self, val: &Val) -> Eval<DType> {
        match val.kind {
            Kind::Type(dtype) => Ok(dtype),
            _ => match self.named_wide(val) {
                Some(ty) => bail!(
                    self,
                    val.span,
                    "`{ty}` cannot be used here",
                    help =
                        "only variables can have 128 bits: keep two `u64` in memory and in tiles"
                ),
                None => bail!(
                    self,
                    val.span,
                    "expected a scalar type, such as `f32`, found {}",
                    self.describe(val),
                    maybe_help = self.missing_impl_help()
                ),
            },
        }
    }

    /// The shape of a tile or a shared tensor, from an array of constants.
    pub fn const_shape(&mut self, val: &Val) -> Eval<Vec<u32>> {
        let extents = try_map(&self.array(val)?, |extent| self.const_of(extent, Usize))?;
        self.checked_shape(&extents, val.span)
    }

    /// `extents` as a shape, if they are within the limits.
    pub fn checked_shape<T: Copy + Into<i128>>(
        &mut self,
        extents: &[T],
        span: Span,
    ) -> Eval<Vec<u32>> {
        self.reject(span, ir::checked_shape(extents))
    }

    /// Rejects a type that only registers hold.
    pub fn check_storable(&mut self, dtype: DType, span: Span) -> Eval<()> {
        self.reject(span, ir::check_storable(dtype))
    }

    pub fn check_rank(&mut self, rank: usize, span: Span) -> Eval<()> {
        self.reject(span, ir::check_rank(rank))
    }
}
