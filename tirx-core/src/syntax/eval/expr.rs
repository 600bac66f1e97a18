//! Evaluates each kind of expression, mostly by handing it on.

use std::cell::OnceCell;

use super::flow::Jump;
use super::prelude::*;
use super::value::MAX_ARRAY_BYTES;
use crate::syntax::infer::Scalar;

impl Evaluator {
    /// The value of `expr`, seen through any `&mut`.
    pub fn value(&mut self, expr: &Expr) -> Eval<Val> {
        let val = self.expr(expr)?;
        self.through_refs(&val)
    }

    pub fn expr(&mut self, expr: &Expr) -> Eval<Val> {
        self.nested(expr.span, |ev| ev.dispatch(expr))
    }

    /// Runs `body` one level deeper, within the limits.
    pub fn nested<T>(&mut self, span: Span, body: impl FnOnce(&mut Self) -> Eval<T>) -> Eval<T> {
        self.step(span)?;
        self.depth += 1;
        let first = self.errors.len();
        let result = body(self);
        self.blame(first, span);
        self.depth -= 1;
        result
    }

    // Each arm is one call, which keeps this frame of the recursion small.
    fn dispatch(&mut self, expr: &Expr) -> Eval<Val> {
        use ExprKind::*;
        let span = expr.span;
        match &expr.kind {
            &Number(number, suffix) => self.number(expr.id, (number, suffix), span),
            Text(text) => Ok(Kind::Text(text.clone()).at(span)),
            &Wide(bits, ty) => Ok(self.wide_constant(ty, bits as i128, span)),
            &Bool(value) => Ok(self.truth(value, span)),
            Infer => Ok(Kind::Unset.at(span)),
            Path(path) => self.copy_of_path(path, expr),
            Type(_) => self.named_type(expr.id, span),
            Struct(literal) => self.struct_literal(literal, span),
            Intrinsic(intrinsic, operands) => self.intrinsic(*intrinsic, operands, expr),
            Fault(message) => self.fault(message, span),
            Unary(function, operand) => self.unary_expr(*function, operand, expr),
            Binary(operator, operands) => self.binary_expr(*operator, operands, expr),
            Lazy(operator, operands) => self.lazy(*operator, operands, span),
            Assign(operator, parts) => self.assignment(*operator, parts, expr),
            Cast(parts) => self.cast_expr(parts, span),
            BorrowMut(place) => self.borrow_mut(place),
            Borrow(place) => self.borrow(place),
            Tuple(items) => self.list_expr(List::Tuple, items, span),
            Array(items) => self.list_expr(List::Array, items, span),
            Repeat(item, length) => self.repeat_expr(item, length, span),
            Range { ends, inclusive } => self.range_expr(ends, *inclusive, span),
            Deref(_) | Field(..) | Index(_) => self.read_place(expr),
            Call(call) => self.call_expr(call, expr.id, span),
            Method(call) => self.method_call(call, expr),
            Closure { function, moves } => self.closure(function, *moves, span),
            Block(block) => self.block(block, span),
            Labelled(label, block) => {
                self.leavable(Role::Labelled, Some(label), span, |ev| ev.block(block, span))
            }
            Const(block) => self.constant(block),
            If(parts) => self.if_expr(parts, &OnceCell::new(), span),
            Match(value, arms) => self.match_expr(value, arms, span),
            Loop(it) => self.loop_expr(it, span),
            Break(label, value) => self.break_expr(label.as_ref(), value.as_deref(), span),
            Continue(label) => self.continue_expr(label.as_ref(), span),
            Return(value) => self.return_expr(value.as_deref(), span),
            Assert(condition, message) => self.assert(condition, message, span),
            Ptx(instruction) => self.ptx(instruction, span),
            Assume(condition, text) => self.assume(condition, text, span),
        }
    }

    pub fn truth(&mut self, value: bool, span: Span) -> Val {
        Val::ir(self.ir.int(Bool, value.into()), span)
    }

    pub fn usize(&mut self, value: impl Into<i128>, span: Span) -> Val {
        Val::ir(self.ir.int(Usize, value.into()), span)
    }

    /// A scalar `bool`.
    pub fn condition(&mut self, expr: &Expr) -> Eval<Value> {
        let val = self.value(expr)?;
        ensure!(
            self,
            !self.is_tile(&val),
            val.span,
            "a condition is one `bool`, not {}",
            self.describe(&val),
            help = "choose between elements with `where_(cond, x, y)`, or test them all with `reduce(cond, |a, b| a & b)`"
        );
        self.scalar(&val, Bool)
    }

    fn unary_expr(&mut self, function: ScalarFn, operand: &Expr, whole: &Expr) -> Eval<Val> {
        match self.overloaded(whole, std::slice::from_ref(operand))? {
            Some(result) => Ok(result),
            None => self.unary(function, operand, whole),
        }
    }

    fn binary_expr(&mut self, operator: Operator, operands: &[Expr; 2], whole: &Expr) -> Eval<Val> {
        if let Some(result) = self.overloaded(whole, operands)? {
            return Ok(result);
        }
        let a = self.value(&operands[0])?;
        let b = self.value(&operands[1])?;
        self.check_builtin_operands(operator, [&a, &b], whole.span)?;
        // Outside a constant, a division by zero has a value.
        let divides = matches!(operator.function, Div | Rem);
        let may_wrap = !self.in_const && (divides || !self.names().is_literal(whole));
        self.binary_checked(operator, [&a, &b], may_wrap, whole.span)
    }

    fn copy_of_path(&mut self, path: &Path, expr: &Expr) -> Eval<Val> {
        let val = self.path(path, expr)?;
        self.copied(val)
    }

    fn lazy(&mut self, operator: Operator, [a, b]: &[Expr; 2], span: Span) -> Eval<Val> {
        let a = self.value(a)?;
        let first = self.coerce(&a, Bool)?;
        let second = |ev: &mut Self| {
            let b = ev.value(b)?;
            ev.coerce(&b, Bool).map(|_| b)
        };
        let is_and = operator.function == And;
        if self.ty(first).is_tile() {
            let b = second(self)?;
            return self.binary(operator, &a, &b, span);
        }
        let second = |ev: &mut Self| {
            let b = second(ev)?;
            ensure!(
                ev,
                !ev.is_tile(&b),
                span,
                "`{}` cannot join a scalar to a tile",
                operator.text,
                help = format!(
                    "use `{}`, with parentheses around each comparison",
                    &operator.text[1..]
                )
            );
            Ok(b)
        };
        let decided = |ev: &mut Self| Ok(ev.truth(!is_and, span));
        let result = if is_and {
            self.choose(first, span, second, decided)
        } else {
            self.choose(first, span, decided, second)
        };
        Ok(result?.at(span))
    }

    fn cast_expr(&mut self, [value, ty]: &[Expr; 2], span: Span) -> Eval<Val> {
        let value = self.value(value)?;
        let to = match self.inferred(ty.id) {
            Some(scalar) => scalar,
            None => {
                let named = self.expr(ty)?;
                self.named_wide(&named).map_or_else(|| self.as_dtype(&named).map(Scalar::Of), Ok)?
            }
        };
        let number = match &value.kind {
            Kind::List(List::Enum(id), parts) => {
                self.discriminant(*id, &parts[0], to.dtype().unwrap_or(I64), span)?
            }
            _ => value,
        };
        match to {
            Scalar::Of(dtype) => self.cast(&number, dtype, span),
            _ => self.cast_wide(&number, to, span),
        }
    }

    fn list_expr(&mut self, list: List, items: &[Expr], span: Span) -> Eval<Val> {
        let items = try_map(items, |item| self.expr(item))?;
        let has_scalar = items.iter().any(|item| self.is_scalar(item));
        let tile = items.iter().find(|item| self.is_tile(item));
        if let (List::Array, true, Some(tile)) = (list, has_scalar, tile) {
            bail!(
                self,
                tile.span,
                "{} cannot be in an array with scalars",
                self.describe(tile),
                help = "offsets are scalars; for a tile of indices, use `gather` or `scatter`"
            );
        }
        match list {
            List::Array => self.homogeneous(items, span),
            _ => self.list(list, items, span),
        }
    }

    fn repeat_expr(&mut self, written: &Expr, length: &Expr, span: Span) -> Eval<Val> {
        let before = self.ir.function.insts.len();
        let item = self.expr(written)?;
        // Copies of a new tensor would all name the same memory, so each element gets its own.
        let is_new = self.names_memory(&item)
            && self.ir.function.insts[before..].iter().any(|inst| inst.op.allocates());
        let length = self.value(length)?;
        let length = self.const_of(&length, Usize)?.min(MAX_ARRAY_BYTES as i128 + 1);
        let mut items = vec![item; length as usize];
        for later in items.iter_mut().skip(1) {
            *later = if is_new { self.expr(written)? } else { self.copied(later.clone())? };
        }
        self.list(List::Array, items, span)
    }

    fn names_memory(&self, val: &Val) -> bool {
        match &val.kind {
            Kind::List(_, items) => items.iter().any(|item| self.names_memory(item)),
            _ => self.is_memory(val),
        }
    }

    fn range_expr(
        &mut self,
        written: &[Option<Expr>; 2],
        inclusive: bool,
        span: Span,
    ) -> Eval<Val> {
        let mut ends = vec![Kind::Absent.at(span); 2];
        for (end, written) in ends.iter_mut().zip(written) {
            let Some(written) = written else { continue };
            let val = self.value(written)?;
            if let Some(ty) = val.wide_type() {
                let help = "count in `u64`, or compare with `<` and `>`";
                bail!(self, val.span, "a range cannot be of `{ty}` in a kernel", help = help);
            } else if !self.is_scalar(&val) {
                return self.expected("a number", &val);
            }
            *end = val;
        }
        Ok(Kind::List(List::Range { inclusive }, Rc::new(ends)).at(span))
    }

    fn if_expr(
        &mut self,
        [condition, then, otherwise]: &[Expr; 3],
        first: &OnceCell<Val>,
        span: Span,
    ) -> Eval<Val> {
        let condition = self.condition(condition)?;
        let others = |ev: &mut Self| match &otherwise.kind {
            ExprKind::If(parts) => {
                ev.nested(otherwise.span, |ev| ev.if_expr(parts, first, otherwise.span))
            }
            _ => ev.arm_value(otherwise, first),
        };
        self.choose(condition, span, |ev| ev.arm_value(then, first), others)
    }

    fn assert(&mut self, condition: &Expr, message: &str, span: Span) -> Eval<Val> {
        let condition = self.condition(condition)?;
        if self.in_const && self.int_const(condition) == Some(0) {
            bail!(self, span, "{message}");
        }
        self.note_effect();
        self.at(span).assert(condition, message);
        Ok(Val::unit(span))
    }

    fn fault(&mut self, message: &str, span: Span) -> Eval<Val> {
        ensure!(self, !self.in_const, span, "{message}");
        self.note_effect();
        let never = self.ir.int(Bool, 0);
        self.at(span).assert(never, message);
        Err(Stop::Jump(Jump::Fault))
    }

    fn assume(&mut self, condition: &Expr, text: &str, span: Span) -> Eval<Val> {
        let condition = self.condition(condition)?;
        self.note_effect();
        if self.int_const(condition) != Some(1) {
            self.at(span).effect(Op::Assume(condition, text.to_owned()));
        }
        Ok(Val::unit(span))
    }
}
