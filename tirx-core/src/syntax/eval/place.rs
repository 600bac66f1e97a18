//! Places: variables, their parts and elements of memory; reading and assigning them.

use super::prelude::*;
use super::record::Projection;
use super::scope::Variable;
use super::storage::as_model;
use crate::syntax::ast;
use crate::syntax::infer::Instance;

/// The most `&mut` that may lead to a value.
const MAX_INDIRECTION: usize = 16;

const GONE: &str = "this refers to a value that no longer exists";

#[derive(Clone)]
pub enum Place {
    /// A variable, or a part of it.
    Variable { id: usize, path: Vec<Step> },
    /// An element of a slice, a view or a shared tensor, or a `part` of one that is no scalar.
    Element { memory: Value, indices: Vec<Value>, part: Option<Rc<Projection>>, is_read_only: bool },
    /// A value that no variable holds.
    Temporary(Val),
}

impl Place {
    /// Whether the two are surely one place.
    pub fn is(&self, other: &Place) -> bool {
        match (self, other) {
            (Place::Variable { id, path }, Place::Variable { id: own, path: steps }) => {
                (id, path) == (own, steps)
            }
            (
                Place::Element { memory, indices, part, .. },
                Place::Element { memory: own, indices: at, part: own_part, .. },
            ) => (memory, indices, part) == (own, at, own_part),
            _ => false,
        }
    }
}

/// A step into a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Into anything but an array.
    Field(usize),
    Known(usize),
    /// By a `usize` that is known only at run time.
    Chosen(Value),
}

/// What a place is for, which decides between `Index` and `IndexMut`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    Write,
}

impl Evaluator {
    pub fn read_place(&mut self, expr: &Expr) -> Eval<Val> {
        let val = self.load_place(expr)?;
        self.copied(self.dereferenced(val))
    }

    pub fn load_place(&mut self, expr: &Expr) -> Eval<Val> {
        let place = self.place(expr, Purpose::Read)?;
        self.load(&place, expr.span)
    }

    /// What `val` refers to, or itself.
    pub fn through_refs(&mut self, val: &Val) -> Eval<Val> {
        let Kind::Ref(_) = val.kind else { return Ok(val.clone()) };
        let (place, _) = self.referent(Place::Temporary(val.clone()), val.span)?;
        self.load(&place, val.span)
    }

    /// The place that `expr` is or refers to, which must be able to change; a value of its type,
    /// or [`Kind::Unset`] if it has none yet; and whether it has a value.
    pub fn destination(&mut self, expr: &Expr) -> Eval<(Place, Val, bool)> {
        let place = self.place(expr, Purpose::Write)?;
        let span = expr.span;
        let zero = |ev: &mut Self, dtype| Val::ir(ev.ir.int(dtype, 0), span);
        if let Place::Variable { id, .. } = place
            && let variable = &self.variables[id]
            && matches!(variable.val.kind, Kind::Unset)
            && variable.binding.is_local()
        {
            let model = match variable.declared.clone().as_deref() {
                Some(ast::Type::Named(ty))
                    if !matches!(self.names().path(ty.id), Meaning::Wide(_)) =>
                {
                    let dtype = self.named_dtype(ty)?;
                    zero(self, dtype)
                }
                _ => Kind::Unset.at(span),
            };
            return Ok((place, model, false));
        }
        let (place, held) = self.referent(place, span)?;
        let model = match (&place, held) {
            (Place::Element { part: Some(part), .. }, _) => part.model().at(span),
            (&Place::Element { memory, .. }, _) => zero(self, self.dtype(memory)),
            (Place::Variable { .. }, Some(held)) => held,
            _ => {
                bail!(
                    self,
                    span,
                    "the instruction writes here, so this must be a `mut` variable",
                    help = "destinations come first; declare one, as in `let mut d = 0u32;`"
                );
            }
        };
        self.check_mutable(&place, span)?;
        Ok((place, model, true))
    }

    pub fn assignment(
        &mut self,
        op: Option<Operator>,
        parts: &[Expr; 2],
        whole: &Expr,
    ) -> Eval<Val> {
        let [target, source] = parts;
        let span = whole.span;
        if let Some(operator) = op {
            if let Some(result) = self.overloaded(whole, parts)? {
                return Ok(result);
            }
            let operand = self.value(source)?;
            let place = self.place(target, Purpose::Write)?;
            let old = self.load(&place, target.span)?;
            self.check_builtin_operands(operator, [&old, &operand], span)?;
            let new = self.binary(operator, &old, &operand, span)?;
            self.store(&place, &new, target.span)?;
        } else {
            let val = self.expr(source)?;
            let val = self.loaded(&val)?;
            self.assign_to(target, &val)?;
        }
        Ok(Val::unit(span))
    }

    fn assign_to(&mut self, target: &Expr, val: &Val) -> Eval<()> {
        match (&target.kind, &val.kind) {
            (ExprKind::Infer, _) => Ok(()),
            (ExprKind::Tuple(targets), Kind::List(List::Tuple, items))
            | (ExprKind::Array(targets), Kind::List(List::Array, items))
                if targets.len() == items.len() =>
            {
                targets.iter().zip(items.iter()).try_for_each(|(to, item)| self.assign_to(to, item))
            }
            (ExprKind::Tuple(targets) | ExprKind::Array(targets), _) => {
                self.expected(&counted(targets.len(), "value"), val)
            }
            _ => {
                let place = self.place(target, Purpose::Write)?;
                self.store(&place, val, target.span)
            }
        }
    }

    pub fn place(&mut self, expr: &Expr, purpose: Purpose) -> Eval<Place> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Path(path) if path.generics.is_empty() => {
                let id = match self.names().path(expr.id) {
                    Meaning::Variable(declaration) => {
                        Some(self.variable(declaration).ok_or(Stop::Error)?)
                    }
                    Meaning::Item(item) => self.item_variable(item, &path.text, span),
                    _ => None,
                };
                match id {
                    Some(id) => Ok(Place::Variable { id, path: Vec::new() }),
                    None => self.expr(expr).map(Place::Temporary),
                }
            }
            ExprKind::Deref(reference) => self.dereference(reference, purpose),
            ExprKind::Field(base, name) => self.field(base, name, purpose, span),
            ExprKind::Index(parts) => self.indexed(parts, purpose, expr),
            _ => self.expr(expr).map(Place::Temporary),
        }
    }

    fn field(&mut self, base: &Expr, name: &str, purpose: Purpose, span: Span) -> Eval<Place> {
        let (place, held) = self.base(base, purpose)?;
        let among = |names: &[&str]| names.iter().position(|&it| it == name);
        let at = match held.as_ref().map(|it| &it.kind) {
            Some(Kind::List(List::Tuple, items)) => {
                name.parse().ok().filter(|&at| at < items.len())
            }
            Some(Kind::List(List::Range { .. }, _)) => among(&["start", "end"]),
            Some(&Kind::List(List::Struct(id), _)) => {
                Some(self.field_position(&self.names().adt(id), 0, name, span)?)
            }
            Some(Kind::Axes(special)) => {
                let Some(axis) = among(&["x", "y", "z"]) else {
                    bail!(self, span, "the fields are `x`, `y` and `z`, not `{name}`");
                };
                self.ir.span = span;
                return Ok(Place::Temporary(Val::ir(self.special(special(axis)), span)));
            }
            _ => None,
        };
        let Some(at) = at else {
            let base = self.load(&place, span)?;
            bail!(self, span, "{} has no field `{name}`", self.describe(&base));
        };
        self.part(place, Step::Field(at), span)
    }

    /// The place that `expr` is or refers to, and [what it holds](Self::peek).
    pub fn base(&mut self, expr: &Expr, purpose: Purpose) -> Eval<(Place, Option<Val>)> {
        let place = self.nested(expr.span, |ev| ev.place(expr, purpose))?;
        self.referent(place, expr.span)
    }

    pub fn referent(&mut self, mut place: Place, span: Span) -> Eval<(Place, Option<Val>)> {
        for _ in 0..MAX_INDIRECTION {
            match self.peek(&place, span)? {
                Some(Val { kind: Kind::Ref(_), is_read_only, .. }) => {
                    if let Kind::Ref(target) = self.load(&place, span)?.kind {
                        place = Place::clone(&target);
                    }
                    if is_read_only {
                        place = self.read_only_place(&place, span)?;
                    }
                }
                Some(held) if held.is_read_only => {
                    return Ok((self.read_only_place(&place, span)?, Some(held)));
                }
                held => return Ok((place, held)),
            }
        }
        bail!(self, span, "this is behind more than {MAX_INDIRECTION} references")
    }

    /// A value like the one in `place`, for no instructions; `None` for a scalar in memory.
    pub fn peek(&mut self, place: &Place, span: Span) -> Eval<Option<Val>> {
        match place {
            Place::Variable { id, path } => {
                let known =
                    |step: &Step| if let Step::Chosen(_) = step { Step::Known(0) } else { *step };
                let val = self.held_by(*id, span)?;
                let val = self.with_models(*id, val);
                self.extract(&val, &path.iter().map(known).collect::<Vec<_>>(), span).map(Some)
            }
            Place::Element { part, .. } => {
                Ok(part.as_ref().filter(|it| !it.is_scalar()).map(|it| it.model().at(span)))
            }
            Place::Temporary(val) => Ok(Some(val.at(span))),
        }
    }

    pub fn part(&mut self, place: Place, step: Step, span: Span) -> Eval<Place> {
        if let Place::Variable { id, mut path } = place {
            path.push(step);
            return Ok(Place::Variable { id, path });
        } else if let Place::Element { memory, mut indices, part: Some(mut part), is_read_only } =
            place
        {
            self.project(Rc::make_mut(&mut part), &mut indices, step)?;
            return Ok(Place::Element { memory, indices, part: Some(part), is_read_only });
        }
        let whole = self.load(&place, span)?;
        let part = self.extract(&whole, &[step], span)?;
        Ok(Place::Temporary(if whole.is_read_only { self.shared_reference(part) } else { part }))
    }

    fn indexed(
        &mut self,
        [base, index]: &[Expr; 2],
        purpose: Purpose,
        whole: &Expr,
    ) -> Eval<Place> {
        let span = whole.span;
        let (place, held) = self.base(base, purpose)?;
        let overloads =
            self.members(whole.id, if purpose == Purpose::Write { base.id } else { whole.id });
        if !overloads.is_empty() {
            return self.overloaded_index(&overloads, place, index, purpose, span);
        }
        let index = self.value(index)?;
        let is_array = matches!(held, Some(Val { kind: Kind::List(List::Array, _), .. }));
        if self.range(&index).is_some() {
            let source = match place {
                Place::Variable { .. } if is_array && purpose == Purpose::Write => {
                    self.borrow_place(place, base.span)?
                }
                Place::Element { .. } if is_array => self.element_reference(place, base.span),
                _ => self.load(&place, base.span)?,
            };
            return self.checked_part(&source, &index, span).map(Place::Temporary);
        }
        let Some(held @ Val { kind: Kind::List(List::Array | List::Part, _), .. }) = held else {
            let memory = self.load(&place, base.span)?;
            return self.index_memory(&memory, &index, span);
        };
        // What is peeked at may be another element of an array of slices.
        let source = if is_array { held } else { self.load(&place, base.span)? };
        ensure!(
            self,
            !self.is_tile(&index),
            index.span,
            "expected a scalar `usize`, found {}",
            self.describe(&index),
            help = "for a tile of indices, use `lookup(array, indices)`"
        );
        let length = self.length_of(&source)?.ok_or(Stop::Error)?;
        let known = self.int_const(length).map(|it| it as usize);
        let at = self.bounded_index(&index, known.unwrap_or(usize::MAX))?;
        ensure!(self, !is_array || known != Some(0), span, "this array has no elements");
        let inside = self.at(span).map(Lt, &[at, length]);
        let what =
            known.map_or("a slice".into(), |it| format!("an array of {}", counted(it, "element")));
        self.ir.assert(inside, &format!("index out of range for {what}"));
        match known.filter(|_| is_array) {
            Some(length) => self.part(place, self.step_to(at, length), span),
            None => self.element_place(&source, at, span),
        }
    }

    /// `*Index::index(&base, index)`, or the same with `IndexMut`.
    fn overloaded_index(
        &mut self,
        overloads: &[Instance],
        base: Place,
        index: &Expr,
        purpose: Purpose,
        span: Span,
    ) -> Eval<Place> {
        let base = match purpose {
            Purpose::Read => self.load(&base, span).map(|it| self.shared_reference(it))?,
            Purpose::Write => self.borrow_place(base, span)?,
        };
        let arguments = vec![base, self.expr(index)?];
        let reference = self.call_member(overloads, &[], arguments, span)?;
        Ok(self.referent(Place::Temporary(reference), span)?.0)
    }

    /// A `usize` that is not known to be `length` or more.
    ///
    /// A copy of an unrolled loop's body may never run, so there this is left to run time.
    pub fn bounded_index(&mut self, index: &Val, length: usize) -> Eval<Value> {
        let at = self.scalar(index, Usize)?;
        match self.int_const(at) {
            Some(at) if at >= length as i128 && (self.in_const || !self.in_unrolled) => {
                bail!(self, index.span, "index {at} is out of range for a length of {length}")
            }
            _ => Ok(at),
        }
    }

    pub fn load(&mut self, place: &Place, span: Span) -> Eval<Val> {
        match place {
            Place::Variable { id, path } => {
                let held = self.held_by(*id, span)?;
                self.note_read(*id, path);
                let part = self.extract(&held, path, span)?;
                self.without_storage(*id, part)
            }
            Place::Element { memory, indices, part: Some(part), is_read_only } => Ok(Val {
                is_read_only: *is_read_only,
                ..self.load_record(*memory, indices, part, span)?
            }),
            Place::Element { memory, indices, .. } => {
                self.ir.span = span;
                let ty = Type::Scalar(self.dtype(*memory));
                let load = Op::LoadElement { memory: *memory, indices: indices.clone() };
                Ok(Val::ir(self.ir.emit(load, ty), span))
            }
            Place::Temporary(val) => Ok(val.at(span)),
        }
    }

    pub fn store(&mut self, place: &Place, val: &Val, span: Span) -> Eval<()> {
        if let Place::Variable { id, path } = place
            && path.is_empty()
            && matches!(self.variables[*id].val.kind, Kind::Unset)
            && self.variables[*id].binding.is_local()
        {
            let val = match self.variables[*id].declared.clone() {
                Some(ty) => self.ascribe(val, &ty)?,
                None => val.clone(),
            };
            let val = self.with_storage(*id, val)?;
            self.write(*id, val);
            return Ok(());
        }
        self.check_assigned_through(place, val, span)?;
        self.check_mutable(place, span)?;
        match place {
            Place::Variable { id, path } if self.store_in_storage(*id, path, val, span)? => {}
            Place::Variable { id, path } => {
                let old = self.held_by(*id, span)?;
                let new = self.replace(&old, path, val, span)?;
                let new = self.with_storage(*id, new)?;
                self.write(*id, new);
            }
            Place::Element { memory, indices, part: Some(part), .. } => {
                self.store_record(*memory, indices, part, val, span)?
            }
            Place::Element { memory, indices, .. } => {
                let value = self.scalar(val, self.dtype(*memory))?;
                self.note_effect();
                self.at(span).effect(Op::StoreElement {
                    memory: *memory,
                    indices: indices.clone(),
                    value,
                });
            }
            Place::Temporary(_) => {}
        }
        Ok(())
    }

    /// Rejects `reference = val` where `*reference = val` is meant.
    fn check_assigned_through(&mut self, place: &Place, val: &Val, span: Span) -> Eval<()> {
        if let Place::Variable { id, path } = place
            && let Variable {
                name, val: Val { kind: Kind::Ref(_), is_read_only: false, .. }, ..
            } = &self.variables[*id]
            && path.is_empty()
            && (self.is_data(val) || self.adt_of(val).is_some())
        {
            bail!(
                self,
                span,
                "`{name}` is a `&mut`, and this is {}",
                self.describe(val),
                help = "write through it as `*{name}`"
            );
        }
        Ok(())
    }

    pub fn check_mutable(&mut self, place: &Place, span: Span) -> Eval<()> {
        match place {
            Place::Variable { id, .. } => {
                let variable = &self.variables[*id];
                let name = &variable.name;
                match variable.binding {
                    Binding::LetMut => Ok(()),
                    _ if matches!(variable.val.kind, Kind::Poison) => Err(Stop::Error),
                    Binding::Let => {
                        bail!(
                            self,
                            span,
                            "`{name}` is not `mut`, so it cannot change",
                            help = "declare it as `mut {name}`"
                        )
                    }
                    _ => bail!(self, span, "`{name}` is a constant, and cannot change"),
                }
            }
            &Place::Element { memory, is_read_only, .. } => {
                self.check_writable(&Val { is_read_only, ..Val::ir(memory, span) })
            }
            Place::Temporary(val) if val.is_read_only => self.reject_write(span),
            Place::Temporary(val) => {
                bail!(self, span, "cannot assign to {}", self.describe(val))
            }
        }
    }

    /// The list that `step` goes into.
    fn descend<'a>(
        &mut self,
        val: &'a Val,
        step: Step,
        span: Span,
    ) -> Eval<(List, &'a Rc<Vec<Val>>)> {
        let needed = if let Step::Known(at) | Step::Field(at) = step { at } else { 0 };
        match &val.kind {
            Kind::List(list, items) if needed < items.len() => Ok((*list, items)),
            _ => bail!(self, span, "{GONE}"),
        }
    }

    fn extract(&mut self, val: &Val, path: &[Step], span: Span) -> Eval<Val> {
        let Some((&step, rest)) = path.split_first() else { return Ok(val.at(span)) };
        match (&val.kind, step) {
            (Kind::Absent, _) => return Ok(val.at(span)),
            (Kind::Stored(stored), _) => return Ok(self.load_at(stored, path, span)),
            (_, Step::Chosen(_)) => {
                if let Some(entry) = self.look_up(val, path, span)? {
                    return Ok(entry);
                }
            }
            _ => {}
        }
        let (_, items) = self.descend(val, step, span)?;
        match step {
            Step::Known(at) | Step::Field(at) => self.extract(&items[at], rest, span),
            Step::Chosen(index) => {
                let mut chosen = self.extract(&items[0], rest, span)?;
                for (at, item) in items.iter().enumerate().skip(1) {
                    let item = self.extract(item, rest, span)?;
                    chosen = self.select_at(index, at, &item, &chosen, span)?;
                }
                Ok(chosen)
            }
        }
    }

    /// `old`, with `new` at the end of `path`.
    fn replace(&mut self, old: &Val, path: &[Step], new: &Val, span: Span) -> Eval<Val> {
        let Some((&step, rest)) = path.split_first() else {
            return self.conform(&as_model(old)?, new);
        };
        if old.is_absent() {
            return Ok(old.clone());
        }
        let (list, items) = self.descend(old, step, span)?;
        let mut items = Vec::clone(items);
        self.steps += items.len() / 64;
        match step {
            Step::Known(at) | Step::Field(at) => {
                items[at] = self.replace(&items[at], rest, new, span)?
            }
            Step::Chosen(index) => {
                for (at, item) in items.iter_mut().enumerate() {
                    let replaced = self.replace(item, rest, new, span)?;
                    *item = self.select_at(index, at, &replaced, item, span)?;
                }
            }
        }
        Ok(Kind::List(list, Rc::new(items)).at(old.span))
    }

    /// `yes` where `index` is `at`, and `no` elsewhere.
    fn select_at(&mut self, index: Value, at: usize, yes: &Val, no: &Val, span: Span) -> Eval<Val> {
        self.step(span)?;
        let at = self.at(span).int(Usize, at as i128);
        let condition = self.ir.map(Eq, &[index, at]);
        self.select(condition, yes, no, span)
    }
}
