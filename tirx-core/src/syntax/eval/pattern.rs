//! Patterns, in `let` and in `match`: where they stand, and the variables that they declare.
//!
//! A pattern is [tested](super::matches) first, and bound only where it has matched. So nothing is
//! loaded through a reference that is not there.

use std::cell::OnceCell;

use super::coverage::{Space, is_exhaustive};
use super::prelude::*;
use crate::syntax::ast::{Arm, VariantPattern, positions};
use crate::syntax::limits::MAX_STEPS;

/// A variable that a pattern declares.
struct Bound {
    name: Name,
    mutable: bool,
    val: Val,
}

/// A pattern, and the value that it has to match.
pub type Subpattern<'a> = (&'a Pattern, Val);

impl Evaluator {
    /// Declares each variable of `pattern` as `kind`.
    pub fn bind_all(&mut self, pattern: &Pattern, kind: &Kind) {
        if let Some(Bound { name, mutable, val }) =
            self.bound(pattern, kind.clone().at(pattern.span))
        {
            self.declare(&name, val, Binding::local(mutable));
        }
        pattern.parts().iter().for_each(|part| self.bind_all(part, kind));
    }

    /// The variable that `pattern` declares, if it is a name and no constant.
    fn bound(&self, pattern: &Pattern, val: Val) -> Option<Bound> {
        let PatternKind::Bind { name, mutable, .. } = &pattern.kind else { return None };
        let id = match self.names().binding(pattern.id) {
            None => pattern.id,
            Some(Meaning::Variable(first)) => first,
            Some(_) => return None,
        };
        let name = Name { id, text: name.clone(), span: pattern.span };
        Some(Bound { name, mutable: *mutable, val })
    }

    /// Binds a pattern that always matches.
    pub fn bind(&mut self, pattern: &Pattern, val: &Val) -> Eval<()> {
        if let Some(part) = self.refutable_part(pattern) {
            let space = self.test(pattern, val)?.space;
            ensure!(
                self,
                self.covers(&[space]),
                part.span,
                "this pattern may not match",
                help = "use it in a `match`, or in `let .. else`"
            );
        }
        self.bind_matched(pattern, val)
    }

    /// Declares the variables of a pattern that has matched.
    fn bind_matched(&mut self, pattern: &Pattern, val: &Val) -> Eval<()> {
        let mut bound = Vec::new();
        self.collect(pattern, val, &mut bound)?;
        for Bound { name, mutable, val } in bound {
            self.declare(&name, val, Binding::local(mutable));
        }
        Ok(())
    }

    pub fn match_expr(&mut self, value: &Expr, arms: &[Arm], span: Span) -> Eval<Val> {
        let val = self.expr(value)?;
        self.arms(&val, arms, &mut Vec::new(), &OnceCell::new(), span)
    }

    pub fn let_else(&mut self, pattern: &Pattern, value: &Expr, otherwise: &Expr) -> Eval<()> {
        let val = self.expr(value)?;
        let matches = self.test(pattern, &val)?.matches;
        let leaves = |ev: &mut Self| {
            ev.expr(otherwise)?;
            bail!(ev, otherwise.span, "this block must end in `return`, `break` or `continue`")
        };
        self.choose(matches, pattern.span, |_| Ok(Val::unit(pattern.span)), leaves)?;
        self.bind_matched(pattern, &val)
    }

    /// The first arm if it matches, and else the others. Earlier arms have `covered` some values.
    fn arms(
        &mut self,
        val: &Val,
        arms: &[Arm],
        covered: &mut Vec<Space>,
        first: &OnceCell<Val>,
        span: Span,
    ) -> Eval<Val> {
        let Some((arm, rest)) = arms.split_first() else {
            bail!(
                self,
                span,
                "this `match` does not cover every value",
                help = "add an arm `_ => ..`"
            );
        };
        let matches = self.arm_matches(val, arm, rest, covered)?;
        let taken = |ev: &mut Self| {
            ev.bind_matched(&arm.pattern, val)?;
            ev.arm_value(&arm.body, first)
        };
        let others = |ev: &mut Self| ev.nested(span, |ev| ev.arms(val, rest, covered, first, span));
        self.choose(matches, span, taken, others)
    }

    fn arm_matches(
        &mut self,
        val: &Val,
        arm: &Arm,
        later: &[Arm],
        covered: &mut Vec<Space>,
    ) -> Eval<Value> {
        let test = self.test(&arm.pattern, val)?;
        if let Some(guard) = &arm.guard {
            // Rust would try the guard again for each alternative that matches.
            ensure!(
                self,
                !self.has_alternative_binding(&arm.pattern),
                guard.span,
                "a guard cannot follow alternatives that declare variables",
                help = "write an arm for each alternative"
            );
            return self.and_then(test.matches, arm.pattern.span, |ev| {
                ev.bind_matched(&arm.pattern, val)?;
                ev.condition(guard)
            });
        }
        covered.push(test.space);
        let is_last = later.iter().all(|arm| arm.guard.is_some());
        Ok(if is_last && self.covers(covered) { self.ir.int(Bool, 1) } else { test.matches })
    }

    /// `first && second`.
    pub fn and_then(
        &mut self,
        first: Value,
        span: Span,
        second: impl FnOnce(&mut Self) -> Eval<Value>,
    ) -> Eval<Value> {
        let second = |ev: &mut Self| Ok(Val::ir(second(ev)?, span));
        let both = self.choose(first, span, second, |ev| Ok(ev.truth(false, span)))?;
        self.scalar(&both, Bool)
    }

    fn covers(&mut self, spaces: &[Space]) -> bool {
        let mut budget = MAX_STEPS;
        let is_covered = is_exhaustive(spaces, &mut budget);
        self.steps += MAX_STEPS - budget;
        is_covered == Some(true)
    }

    fn has_alternative_binding(&self, pattern: &Pattern) -> bool {
        matches!(self.names().binding(pattern.id), Some(Meaning::Variable(_)))
            || pattern.parts().iter().any(|part| self.has_alternative_binding(part))
    }

    fn collect(&mut self, pattern: &Pattern, val: &Val, bound: &mut Vec<Bound>) -> Eval<()> {
        let parts = match &pattern.kind {
            PatternKind::Wild | PatternKind::Value(_) => return Ok(()),
            PatternKind::Rest => bail!(self, pattern.span, "`..` cannot stand here"),
            PatternKind::Bind { .. } => {
                if matches!(val.kind, Kind::Type(_) | Kind::Compound(_) | Kind::Unset) {
                    return self.expected("a value", val);
                }
                let Some(mut variable) = self.bound(pattern, val.clone()) else { return Ok(()) };
                let is_late = matches!(&val.kind, Kind::Ref(place) if place.is_loaded_late());
                if variable.mutable || !(is_late || matches!(val.kind, Kind::List(..))) {
                    variable.val = self.loaded(val)?;
                }
                bound.push(variable);
                return Ok(());
            }
            PatternKind::Or(cases) => return self.collect_alternatives(cases, val, bound),
            _ => self.subpatterns(pattern, val)?,
        };
        parts.iter().try_for_each(|(part, val)| self.collect(part, val, bound))
    }

    /// Each variable gets its value from the first alternative that matches.
    fn collect_alternatives(
        &mut self,
        cases: &[Pattern],
        val: &Val,
        bound: &mut Vec<Bound>,
    ) -> Eval<()> {
        let declared = |ev: &Self, case: &Pattern| {
            let mut ids = Vec::new();
            ev.declared_by(case, &mut ids);
            ids.sort_by_key(|it| it.name.id);
            ids.dedup_by_key(|it| it.name.id);
            ids
        };
        let ids = |all: &[Bound]| Vec::from_iter(all.iter().map(|it| it.name.id));
        let variables = declared(self, &cases[0]);
        if let Some(case) = cases.iter().find(|case| ids(&declared(self, case)) != ids(&variables))
        {
            bail!(self, case.span, "each alternative must declare the same variables");
        } else if variables.is_empty() {
            return Ok(());
        }
        let Kind::List(_, vals) = self.first_alternative(cases, val)?.kind else { return Ok(()) };
        bound.extend(
            variables.into_iter().zip(&*vals).map(|(it, val)| Bound { val: val.clone(), ..it }),
        );
        Ok(())
    }

    fn declared_by(&self, pattern: &Pattern, found: &mut Vec<Bound>) {
        found.extend(self.bound(pattern, Val::unit(pattern.span)));
        pattern.parts().iter().for_each(|part| self.declared_by(part, found));
    }

    /// The values that the first of `cases` to match gives its variables, as a tuple.
    fn first_alternative(&mut self, cases: &[Pattern], val: &Val) -> Eval<Val> {
        let Some((case, rest)) = cases.split_first() else { return Ok(Kind::Absent.at(val.span)) };
        let own = |ev: &mut Self| {
            let mut own = Vec::new();
            ev.collect(case, val, &mut own)?;
            own.sort_by_key(|it| it.name.id);
            ev.list(List::Tuple, own.into_iter().map(|it| it.val).collect(), case.span)
        };
        let matches = self.test(case, val)?.matches;
        self.choose(matches, case.span, own, |ev| {
            ev.nested(case.span, |ev| ev.first_alternative(rest, val))
        })
    }

    /// The patterns directly inside one that has no alternatives, each with its part of `val`.
    pub fn subpatterns<'a>(
        &mut self,
        pattern: &'a Pattern,
        val: &Val,
    ) -> Eval<Vec<Subpattern<'a>>> {
        match &pattern.kind {
            PatternKind::Typed(inner, ty) => Ok(vec![(inner, self.ascribe(val, ty)?)]),
            PatternKind::Deref(inner) => {
                let referent = self.through_refs(val)?;
                Ok(vec![(inner, self.dereferenced(referent))])
            }
            PatternKind::Both(parts) => Ok(parts.iter().map(|part| (part, val.clone())).collect()),
            PatternKind::Tuple(parts) => match self.through_refs(val)?.kind {
                Kind::List(List::Tuple, items) => self.fields(pattern, parts, &[], &items, val),
                _ => self.misfit(pattern, val),
            },
            PatternKind::Array(parts) => self.elements(pattern, parts, val),
            PatternKind::Variant(it) => self.variant_fields(pattern, it, val),
            _ => Ok(Vec::new()),
        }
    }

    pub fn misfit<T>(&mut self, pattern: &Pattern, val: &Val) -> Eval<T> {
        let held = self.through_refs(val)?;
        bail!(self, pattern.span, "this pattern does not fit {}", self.describe(&held))
    }

    /// `parts`, each with the one of `items` in its position. Those lie at `path` in `whole`.
    fn fields<'a>(
        &mut self,
        pattern: &Pattern,
        parts: &'a [Pattern],
        path: &[Step],
        items: &[Val],
        whole: &Val,
    ) -> Eval<Vec<Subpattern<'a>>> {
        let Some(parts) = positions(parts, items.len()) else { return self.misfit(pattern, whole) };
        try_map(&parts, |&(at, part)| self.field_for(part, path, at, items, whole))
    }

    /// Behind a `&mut`, a field is matched as a `&mut` too.
    fn field_for<'a>(
        &mut self,
        part: &'a Pattern,
        path: &[Step],
        at: usize,
        items: &[Val],
        whole: &Val,
    ) -> Eval<Subpattern<'a>> {
        if let (Kind::Ref(_), false, PatternKind::Bind { name, mutable: true, .. }) =
            (&whole.kind, whole.is_read_only, &part.kind)
        {
            bail!(
                self,
                part.span,
                "`{name}` is a `&mut` here already, so it cannot be marked `mut`",
                help = "write through it as `*{name}`"
            );
        }
        Ok((part, self.borrowed_part(whole, &[path, &[Step::Field(at)]].concat(), &items[at])?))
    }

    fn variant_fields<'a>(
        &mut self,
        pattern: &Pattern,
        it: &'a VariantPattern,
        val: &Val,
    ) -> Eval<Vec<Subpattern<'a>>> {
        let constructor = self.require_constructor(&it.path)?;
        let adt = self.names().adt(constructor.adt);
        let (path, items) = match self.through_refs(val)?.kind {
            Kind::List(List::Struct(id), items) if id == constructor.adt => (Vec::new(), items),
            Kind::List(List::Enum(id), items) if id == constructor.adt => {
                let at = 1 + constructor.variant;
                let Kind::List(_, fields) = &items[at].kind else {
                    return self.misfit(pattern, val);
                };
                (vec![Step::Field(at)], fields.clone())
            }
            _ => return self.misfit(pattern, val),
        };
        let written = adt.path(constructor.variant);
        let Some(names) = &it.names else {
            let has = counted(items.len(), "field");
            ensure!(
                self,
                positions(&it.parts, items.len()).is_some(),
                pattern.span,
                "`{written}` has {has}"
            );
            return self.fields(pattern, &it.parts, &path, &items, val);
        };
        let is_named = |field: &&(Rc<str>, _)| names.iter().any(|name| name.text == field.0);
        let missing = adt.variants[constructor.variant].fields.iter().find(|it| !is_named(it));
        let fields = names.iter().zip(&it.parts).map(|(name, part)| {
            let at = self.field_position(&adt, constructor.variant, &name.text, name.span)?;
            self.field_for(part, &path, at, &items, val)
        });
        let fields = fields.collect::<Eval<_>>()?;
        if let Some((name, _)) = missing.filter(|_| names.len() == it.parts.len()) {
            bail!(
                self,
                pattern.span,
                "this pattern lacks the field `{name}`",
                help = "name it, or end with `..`"
            );
        }
        Ok(fields)
    }

    /// The `parts` of an array or slice pattern. Those after a `..` count from the end.
    fn elements<'a>(
        &mut self,
        pattern: &Pattern,
        parts: &'a [Pattern],
        val: &Val,
    ) -> Eval<Vec<Subpattern<'a>>> {
        let span = pattern.span;
        let Some(length) = self.length_of(val)? else { return self.misfit(pattern, val) };
        let known = self.int_const(length).map(|it| it as usize);
        if known.is_some_and(|length| positions(parts, length).is_none()) {
            return self.misfit(pattern, val);
        }
        let rest = parts.iter().position(Pattern::is_rest);
        let mut found = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            let [before, after, others] =
                [at, parts.len() - at, parts.len() - 1].map(|it| self.ir.int(Usize, it as i128));
            found.push(match (&part.kind, rest) {
                (PatternKind::Rest, _) => continue,
                (PatternKind::Both(named), Some(rest)) if at == rest => {
                    // The pattern may be bound after a failed check, where the slice is too short.
                    let others = self.at(span).map(Min, &[others, length]);
                    let before = self.ir.map(Min, &[before, length]);
                    let count = self.ir.map(Sub, &[length, others]);
                    (&named[0], self.rest_of(val, before, count, span)?)
                }
                (_, Some(rest)) if at > rest => {
                    let at = self.at(span).map(Sub, &[length, after]);
                    (part, self.element_of(val, at, span)?)
                }
                _ => (part, self.element_of(val, before, span)?),
            });
        }
        Ok(found)
    }

    /// What `name @ ..` binds: an array, if `source` is one by value.
    fn rest_of(&mut self, source: &Val, start: Value, count: Value, span: Span) -> Eval<Val> {
        match (&source.kind, self.int_const(start), self.int_const(count)) {
            (Kind::List(List::Array, items), Some(start), Some(count)) => {
                let items = items[start as usize..][..count as usize].to_vec();
                Ok(Val { kind: Kind::List(List::Array, Rc::new(items)), span, ..*source })
            }
            _ => self.part_of(source, start, count, span),
        }
    }
}
