//! Keeps errors on the user's own tokens.
//!
//! Users never see the standard library's source, but its code reports errors, and the values that
//! it makes carry its spans into the user's code. Such an error moves to the nearest expression
//! that the user has written.

use super::prelude::*;
use crate::syntax::ast::Function;

impl Evaluator {
    /// Whether `span` is in the standard library's source.
    pub fn is_in_stdlib(&self, span: Span) -> bool {
        let Some(option) = self.names().stdlib("Option") else { return false };
        let sample = self.names().adt(option).name.span;
        // In a macro, rustc gives all of the library's tokens the place of the attribute.
        match is_same_place(sample, Span::call_site()) {
            true => is_same_place(span, sample),
            false => span.file() == sample.file(),
        }
    }

    /// Runs `body`, and moves what it reports in the standard library to `span`.
    pub fn blaming<T>(&mut self, span: Span, body: impl FnOnce(&mut Self) -> Eval<T>) -> Eval<T> {
        let first = self.errors.len();
        let result = body(self);
        self.blame(first, span);
        result
    }

    /// Moves the errors from `first` on to `span`, if they are in the standard library.
    pub fn blame(&mut self, first: usize, span: Span) {
        for at in first..self.errors.len() {
            if self.is_in_stdlib(self.errors[at].span) {
                self.errors[at].span = span;
            }
        }
    }

    /// Gives what the standard library has just built or reported the place of the user's call.
    pub fn locate_stdlib(&mut self) {
        let located = (self.ir.function.insts.len(), self.errors.len());
        let (insts, errors) = std::mem::replace(&mut self.located, located);
        if let Some(span) = self.stdlib_call {
            self.ir.function.insts[insts..].iter_mut().for_each(|inst| inst.span = span);
            self.errors[errors..].iter_mut().for_each(|error| error.span = span);
        }
    }

    /// The iterator that `function` asks for an item, if it is the library's and does so.
    pub fn advanced_iterator(function: &Function, arguments: &[Val]) -> Option<Val> {
        let advances =
            matches!(function.name.as_deref(), Some("next" | "next_back" | "__at" | "__open"));
        arguments.first().filter(|_| function.is_stdlib && advances).cloned()
    }

    /// Moves the errors from `first` on from the consumer of `iterator` to the call that made it.
    /// An adaptor runs only when it is consumed, and its fields remember that call.
    pub fn blame_adaptor(&mut self, first: usize, iterator: &Val) {
        let reported = self.errors.len();
        let Some(consumer) = self.stdlib_call.filter(|_| first < reported) else { return };
        let held = self.looked_at(iterator);
        self.errors.truncate(reported);
        let Ok(Val { kind: Kind::List(List::Struct(_), fields), .. }) = held else { return };
        let Some(made) = fields.iter().rfind(|it| !self.is_in_stdlib(it.span)) else { return };
        for error in &mut self.errors[first..] {
            if is_same_place(error.span, consumer) {
                error.span = made.span;
            }
        }
    }
}

fn is_same_place(a: Span, b: Span) -> bool {
    a.start() == b.start() && a.file() == b.file()
}
