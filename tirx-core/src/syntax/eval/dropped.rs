//! Rejects statements that only compute a result and drop it, such as `dot(a, b, acc);`.

use super::Output;
use super::prelude::*;

impl Evaluator {
    pub fn expr_statement(&mut self, expr: &Expr) -> Eval<()> {
        let earlier = self.variables.len();
        let outer = std::mem::replace(&mut self.unchanged, earlier);
        let val = self.expr(expr);
        let has_effect = self.unchanged < earlier;
        self.unchanged = self.unchanged.min(outer);

        let mut has_data = false;
        let val = val?;
        val.for_each_leaf(&mut |leaf| has_data |= self.is_data(leaf));
        let last = last_operation(expr);
        let only_computes = match &last.kind {
            ExprKind::Call(call) => match self.names().path(call.callee.id) {
                Meaning::Builtin(builtin) => builtin.output != Output::Previous,
                _ => !has_effect,
            },
            ExprKind::Method(_) => !has_effect,
            ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Cast(_) => true,
            _ => false,
        };
        if has_data && only_computes && self.stdlib_call.is_none() {
            let help = match self.is_iterator(&val) {
                true => {
                    "an iterator does nothing until it is consumed: use `for_each` or a `for` loop"
                }
                false => {
                    "it changes none of its operands: assign the result, as in `x = ..;`, or drop it with `let _ = ..;`"
                }
            };
            self.lints.push(error!(last.span, "the result of this is dropped unused", help = help));
        }
        Ok(())
    }

    /// Notes that the current statement does more than compute a value, or would for other
    /// generic arguments or on another target.
    pub fn note_effect(&mut self) {
        self.unchanged = 0;
    }
}

/// The operation that gives the value of `expr`, on its first path.
fn last_operation(expr: &Expr) -> &Expr {
    match &expr.kind {
        ExprKind::Block(Block { tail: Some(tail), .. }) => last_operation(tail),
        ExprKind::If(parts) => last_operation(&parts[1]),
        ExprKind::Match(_, arms) => arms.first().map_or(expr, |arm| last_operation(&arm.body)),
        _ => expr,
    }
}
