//! Operators and casts of scalars, which apply to tiles element by element.

use super::literal;
use super::math::{Class, Scalar};
use super::prelude::*;

impl Evaluator {
    pub fn unary(&mut self, function: ScalarFn, operand: &Expr, whole: &Expr) -> Eval<Val> {
        let val = self.value(operand)?;
        let span = whole.span;
        if let (Neg, &Kind::Literal(number, dtype)) = (function, &val.kind)
            && let Some(negated) = literal::negated(number, dtype)
        {
            return Ok(Kind::Literal(negated, dtype).at(span));
        }
        let (name, class) = if function == Neg { ("-", Class::Signed) } else { ("!", Class::Bits) };
        let may_wrap = !self.in_const && !self.names().is_literal(whole);
        if let Some(ty) = val.wide_type() {
            let operator = Operator { function, text: name };
            return self.wide_operator(operator, ty, &[&val], may_wrap, span);
        }
        let operands = self.operands(name, class, &[&val], span)?;
        if !may_wrap {
            self.check_overflow(name, &operands, span)?;
        }
        Ok(Val::ir(self.ir.map(function, &operands.values), span))
    }

    pub fn binary(&mut self, operator: Operator, a: &Val, b: &Val, span: Span) -> Eval<Val> {
        self.binary_checked(operator, [a, b], !self.in_const, span)
    }

    /// As [`binary`](Self::binary), where overflow is an error unless it `may_wrap`.
    pub fn binary_checked(
        &mut self,
        operator: Operator,
        [a, b]: [&Val; 2],
        may_wrap: bool,
        span: Span,
    ) -> Eval<Val> {
        let Operator { function, text } = operator;
        let is_shift = matches!(function, Shl | Shr);
        if let Some(ty) = a.wide_type().or(b.wide_type().filter(|_| !is_shift)) {
            return self.wide_operator(operator, ty, &[a, b], may_wrap, span);
        }
        let swapped = operator.is_swapped();
        let (left, right) = if swapped { (b, a) } else { (a, b) };
        match (&left.kind, &right.kind, function) {
            (Kind::List(List::Pointer(_), _), _, Add | Sub) => {
                bail!(
                    self,
                    span,
                    "a pointer has no `{text}`",
                    help = "move it with `p.add(elements)` or `p.byte_add(bytes)`"
                );
            }
            (Kind::List(List::Tuple | List::Array, _), Kind::List(..), Eq | Ne | Lt | Le) => {
                return Ok(Val::ir(self.compare_lists(operator, left, right, span)?, span));
            }
            (Kind::Layout(_), _, Mul) => return self.compose_layouts(a, b, span),
            (Kind::Target(x), Kind::Target(y), Eq | Ne) => {
                return Ok(self.truth((x == y) == (function == Eq), span));
            }
            (&Kind::Literal(x, dtype), &Kind::Literal(y, _), _) => {
                if let Some(number) = literal::fold(function, [x, y], dtype) {
                    return Ok(Kind::Literal(number, dtype).at(span));
                }
            }
            _ => {}
        }
        let mut operands = match function {
            Shl | Shr => self.shift_operands(text, [a, b], span)?,
            Eq | Ne | Lt | Le => self.operands(text, Class::Any, &[a, b], span)?,
            And | Or | Xor => self.operands(text, Class::Bits, &[a, b], span)?,
            _ => self.operands(text, Class::Number, &[a, b], span)?,
        };
        if swapped {
            operands.values.reverse();
        }
        if !may_wrap {
            self.check_overflow(text, &operands, span)?;
        }
        Ok(Val::ir(self.ir.map(function, &operands.values), span))
    }

    /// Compares two tuples or arrays of scalars. The first parts that differ decide.
    fn compare_lists(&mut self, operator: Operator, a: &Val, b: &Val, span: Span) -> Eval<Value> {
        let mut pairs = Vec::new();
        self.merge(&[a, b], &mut |ev, vals| {
            let a = ev.through_refs(vals[0])?;
            let b = ev.through_refs(vals[1])?;
            let dtype = ev.operands(operator.text, Class::Any, &[&a, &b], span)?.dtype;
            pairs.push([ev.scalar(&a, dtype)?, ev.scalar(&b, dtype)?]);
            Ok(a)
        })?;
        let if_all_equal = self.ir.int(Bool, matches!(operator.function, Eq | Le).into());
        Ok(pairs.iter().rfold(if_all_equal, |later, pair| {
            let is_equal = self.ir.map(Eq, pair);
            let decided = self.ir.map(operator.function, pair);
            self.ir.map(Select, &[is_equal, later, decided])
        }))
    }

    /// `val as dtype`.
    pub fn cast(&mut self, val: &Val, dtype: DType, span: Span) -> Eval<Val> {
        self.ir.span = span;
        let value = match val.kind {
            Kind::List(List::Pointer(_), ref parts) if dtype.is_int() => {
                return self.cast(&parts[0], dtype, span);
            }
            _ if dtype == Bool => self.coerce(val, dtype)?,
            _ if val.wide_type().is_some() => return self.cast_wide(val, Scalar::Of(dtype), span),
            Kind::Literal(Number::Int(value), _) => self.ir.int(dtype, value),
            _ => match self.typed(val)? {
                value if self.dtype(value) == Bool && dtype.is_float() => {
                    let [zero, one] = [0, 1].map(|it| self.ir.constant(Constant::int(dtype, it)));
                    self.ir.map(Select, &[value, one, zero])
                }
                value => self.ir.cast(value, dtype),
            },
        };
        Ok(Val::ir(value, span))
    }

    /// Operands of one type in `class`, whose tiles have one shape.
    pub fn operands(
        &mut self,
        name: &str,
        class: Class,
        vals: &[&Val],
        span: Span,
    ) -> Eval<Unified> {
        let mut unified = self.operands_of_any_shapes(name, class, vals, span)?;
        self.broadcast_together(name, &mut unified.values, span)?;
        Ok(unified)
    }

    /// Operands of one type in `class`.
    pub fn operands_of_any_shapes(
        &mut self,
        name: &str,
        class: Class,
        vals: &[&Val],
        span: Span,
    ) -> Eval<Unified> {
        self.ir.span = span;
        if let Some(val) = vals.iter().find(|val| !self.is_data(val)) {
            let help = match self.type_of(val) {
                Some(Type::Shared(_) | Type::Global(..)) if self.target().is_trainium() => {
                    Some(trainium::NEEDS_GPU.into())
                }
                _ => self.operand_help(name, val),
            };
            bail!(
                self,
                val.span,
                "`{name}` does not apply to {}",
                self.describe(val),
                maybe_help = help
            );
        }
        // An `i32` beside a float has often started as `0` where `0.0` was meant.
        let dtypes = || vals.iter().map(|val| self.type_of(val).map(Type::dtype));
        if let Some(float) = dtypes().flatten().find(|dtype| dtype.is_float())
            && let Some(at) = dtypes().position(|dtype| dtype == Some(I32))
        {
            self.coerce(vals[at], float)?;
        }
        let unified = self.unify(vals)?;
        self.in_class(name, class, Scalar::Of(unified.dtype), span)?;
        Ok(unified)
    }

    /// An integer, and the count of its shift.
    fn shift_operands(&mut self, name: &str, [val, by]: [&Val; 2], span: Span) -> Eval<Unified> {
        let mut unified = self.operands(name, Class::Int, &[val], span)?;
        unified.values.push(self.shift_count(name, by, span)?);
        self.broadcast_together(name, &mut unified.values, span)?;
        Ok(unified)
    }

    /// The count of a shift, which may have any integer type.
    pub fn shift_count(&mut self, name: &str, by: &Val, span: Span) -> Eval<Value> {
        match (&by.kind, by.wide_type()) {
            (Kind::Literal(..), _) => self.coerce(by, U32),
            (_, Some(ty)) => Ok(self.as_number(by, ty)?.low()),
            _ => Ok(self.operands(name, Class::Int, &[by], span)?.values[0]),
        }
    }

    /// Stretches the tiles among `values` to one shape, as in NumPy. Scalars stay scalars.
    pub fn broadcast_together(&mut self, name: &str, values: &mut [Value], span: Span) -> Eval<()> {
        match self.ir.broadcast_together(values) {
            Err(error @ BuildError::Broadcast(..)) => {
                bail!(self, span, "`{name}` {error}", maybe_help = error.help())
            }
            other => self.reject(span, other),
        }
    }

    /// A scalar or a tile of type `dtype`, stretched to a tile of `shape`.
    pub fn stretched(&mut self, val: &Val, dtype: DType, shape: &[u32]) -> Eval<Value> {
        let value = self.coerce(val, dtype)?;
        ensure!(
            self,
            common_shape(self.shape(value), shape).as_deref() == Some(shape),
            val.span,
            "{} does not broadcast to {shape:?}",
            self.describe(val)
        );
        Ok(self.ir.broadcast(value, shape))
    }
}
