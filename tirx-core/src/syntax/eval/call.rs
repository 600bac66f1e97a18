//! Calls. Closures and nested functions are inlined where they are called.

use super::closure::Closure;
use super::prelude::*;
use super::scope::Env;
use crate::syntax::ast::{Call, Function, Type};

impl Evaluator {
    pub fn call_expr(&mut self, call: &Call, site: NodeId, span: Span) -> Eval<Val> {
        // A call borrows its callee, so a closure's state is not copied.
        let callee = match &call.callee.kind {
            ExprKind::Path(path) => self.callee(path, &call.callee)?,
            _ => self.nested(span, |ev| ev.load_place(&call.callee))?,
        };
        let callee = self.through_refs(&callee)?;
        let callee = self.found_builtin(callee, site)?;
        let calling = (site, call.in_unsafe);
        if let Kind::Callable(Callee::Builtin(builtin), generics) = &callee.kind {
            return self.call_builtin(builtin, generics, &call.arguments, calling, span);
        }
        let arguments = self.positional(&call.arguments)?;
        self.activations[self.env].calling = calling;
        self.call(&callee, arguments, span)
    }

    /// `callee`, or the built-in function that it turns out to be when `site` calls it.
    fn found_builtin(&mut self, callee: Val, site: NodeId) -> Eval<Val> {
        let Kind::Callable(Callee::Associated(it), _) = &callee.kind else { return Ok(callee) };
        Ok(self.as_builtin(it, site, callee.span)?.unwrap_or(callee))
    }

    /// The values of arguments that may not have keywords.
    pub fn positional(&mut self, arguments: &[Argument]) -> Eval<Vec<Val>> {
        try_map(arguments, |argument| match &argument.keyword {
            Some(keyword) => {
                bail!(self, keyword.span, "this call takes no `name = value` arguments")
            }
            None => self.expr(&argument.value),
        })
    }

    pub fn call(&mut self, callee: &Val, arguments: Vec<Val>, span: Span) -> Eval<Val> {
        let (site, _) = self.activations[self.env].calling;
        let callee = self.through_refs(callee)?;
        let callee = &self.found_builtin(callee, site)?;
        match &callee.kind {
            Kind::Callable(Callee::Function(closure), generics) => {
                let is_mapped = |&at: &usize| {
                    let mut has_tile = false;
                    arguments[at].for_each_leaf(&mut |leaf| has_tile |= self.is_tile(leaf));
                    has_tile
                        && closure.function.params.get(at).is_some_and(|it| self.takes_scalars(it))
                };
                let mapped: Vec<usize> = (0..arguments.len()).filter(is_mapped).collect();
                if !mapped.is_empty() {
                    return self.call_for_each_element(callee, arguments, &mapped, span);
                }
                self.inline(closure, generics, arguments, span)
            }
            Kind::Callable(Callee::Method(method, dtype), generics) if generics.is_empty() => {
                self.call_method(method, *dtype, arguments, span)
            }
            Kind::Callable(Callee::Method(..), _) => {
                bail!(self, span, "this takes no generic arguments")
            }
            &Kind::Callable(Callee::Constructor(it), _) => self.construct(it, arguments, span),
            Kind::Callable(Callee::Associated(it), generics) => {
                self.call_member(&self.associated_members(it, site), generics, arguments, span)
            }
            Kind::Callable(Callee::Builtin(builtin), generics)
                if library::conversion(builtin.name).is_some() =>
            {
                self.call_conversion(builtin, generics, arguments, span)
            }
            Kind::Callable(Callee::Builtin(_), _) => bail!(
                self,
                callee.span,
                "an instruction cannot be passed",
                help = "call it in a closure"
            ),
            Kind::Compound(_)
                if self.adt_of(callee).is_some_and(|id| !self.names().adt(id).is_enum) =>
            {
                let name =
                    self.names().adt(self.adt_of(callee).ok_or(Stop::Error)?).name.text.clone();
                bail!(
                    self,
                    callee.span,
                    "`{name}` has named fields",
                    help = "write `{name} {{ .. }}`"
                )
            }
            _ => self.expected("a function or a closure", callee),
        }
    }

    /// Whether a parameter is declared as scalars. A closure's type is part of its pattern.
    fn takes_scalars(&self, (pattern, ty): &(Pattern, Type)) -> bool {
        match &pattern.kind {
            PatternKind::Typed(_, ty) => self.declares_scalars(ty),
            _ => self.declares_scalars(ty),
        }
    }

    /// Checks the number of arguments. Only a closure has no name.
    pub fn check_count(
        &mut self,
        name: Option<&str>,
        takes: usize,
        given: usize,
        span: Span,
    ) -> Eval<()> {
        ensure!(
            self,
            takes == given,
            span,
            "{} takes {}, not {given}",
            title(name),
            counted(takes, "argument")
        );
        Ok(())
    }

    fn inline(
        &mut self,
        closure: &Closure,
        generics: &[Val],
        arguments: Vec<Val>,
        span: Span,
    ) -> Eval<Val> {
        let function = &closure.function;
        let env = self.enter(closure, arguments.len(), span)?;
        if function.is_stdlib && self.stdlib_call.is_none() {
            arguments.iter().try_for_each(|argument| self.require_safe(argument))?;
        }
        let iterator = Self::advanced_iterator(function, &arguments);
        self.calls.push(function.clone());
        self.locate_stdlib();
        let caller = self.stdlib_call;
        self.stdlib_call = function.is_stdlib.then(|| caller.unwrap_or(span));
        let (outer_call, errors) = (self.ir.call, self.errors.len());
        let is_own = caller.is_none() && span.file() == self.ir.function.span.file();
        self.ir.call = if is_own { Some(span) } else { outer_call };
        let result = self.within(env, |ev| {
            // Where the library makes the call, a mistake is in the user's adaptor or closure.
            let call = caller.filter(|_| !function.is_stdlib).unwrap_or(span);
            ev.blaming(call, |ev| ev.bind_arguments(function, generics, arguments, call))?;
            let result = ev.leavable(Role::Function, None, span, |ev| {
                let tail = ev.expr(&function.body)?;
                ev.check_returned(&tail).map(|()| tail)
            })?;
            Ok(ev.ascribe(&result, &function.output)?.at(span))
        });
        self.locate_stdlib();
        if let Some(iterator) = iterator {
            self.blame_adaptor(errors, &iterator);
        }
        self.stdlib_call = caller;
        self.ir.call = outer_call;
        for error in self.errors[errors..].iter_mut().filter(|_| is_own) {
            error.note_call(span);
        }
        self.calls.pop();
        result
    }

    /// Checks a call of `closure` with this many arguments, and adds its activation.
    fn enter(&mut self, closure: &Closure, arguments: usize, span: Span) -> Eval<Env> {
        let function = &closure.function;
        let name = function.name.as_deref();
        self.check_count(name, function.params.len(), arguments, span)?;
        let caller = &self.activations[self.env];
        let (site, in_unsafe) = caller.calling;
        let definition = (function.id, self.activations[closure.parent].instance);
        let called = || self.types.callees(definition, (site, caller.instance)).first().copied();
        let instance = closure.instance.or_else(called);
        if function.is_unsafe && !in_unsafe {
            bail!(
                self,
                span,
                "{} is an `unsafe fn`, so a call needs an `unsafe` block",
                title(name),
                help = "write `unsafe {{ .. }}` around the call"
            );
        }
        let Some(instance) = instance else {
            bail!(
                self,
                span,
                "the types in {} cannot be inferred for this call",
                title(name),
                help = "call it by its own name"
            );
        };
        self.steps += closure.captures.len();
        let captures = closure.captures.iter().map(|it| (it.capture.variable, it.variable));
        Ok(self.activate(instance, Some(closure.parent), captures.collect()))
    }

    fn bind_arguments(
        &mut self,
        function: &Function,
        generics: &[Val],
        mut arguments: Vec<Val>,
        call: Span,
    ) -> Eval<()> {
        if let Some(extra) = generics.get(function.generics.len()) {
            let takes = counted(function.generics.len(), "generic argument");
            bail!(self, extra.span, "this function takes {takes}");
        }
        for (at, param) in function.generics.iter().enumerate() {
            let id = param.name.id;
            let val = match (
                generics.get(at).filter(|val| !matches!(val.kind, Kind::Unset)),
                &param.ty,
            ) {
                (None, _) => Kind::Unset.at(call),
                (Some(val @ Val { kind: Kind::Compound(_), .. }), None) => val.clone(),
                (Some(val), None) => Kind::Type(self.as_dtype(val)?).at(val.span),
                (Some(val), Some(ty)) => self.ascribe(val, ty)?,
            };
            let binding =
                self.types.generic(id, self.instance()).map_or(Binding::Item, Binding::Generic);
            self.declare(&param.name, val, binding);
        }
        for (argument, (_, ty)) in arguments.iter_mut().zip(&function.params) {
            *argument = self.ascribe(argument, ty)?;
        }
        let mut params = function.params.iter().zip(&arguments);
        params.try_for_each(|((pattern, _), argument)| self.bind(pattern, argument))
    }

    /// Rejects an `unsafe fn` where a safe one is expected, since that may be called anywhere.
    pub fn require_safe(&mut self, val: &Val) -> Eval<()> {
        match &val.kind {
            Kind::Callable(Callee::Function(closure), _) if closure.function.is_unsafe => {
                bail!(
                    self,
                    val.span,
                    "an `unsafe fn` cannot be passed as a safe function",
                    help = "pass a closure that calls it in an `unsafe` block"
                )
            }
            _ => Ok(()),
        }
    }
}

fn title(name: Option<&str>) -> String {
    name.map_or("this closure".into(), |name| format!("`{name}`"))
}
