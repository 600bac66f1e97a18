//! References. A `&mut` is a place, and a `&` is a value through which nothing can be written.

use super::prelude::*;

/// The instructions that return another name for a tensor in memory, but a copy of a register tile.
const VIEWS: [&str; 9] = [
    "slice",
    "transpose",
    "permute",
    "reshape",
    "rearrange",
    "squeeze",
    "unsqueeze",
    "view",
    "bitcast",
];

impl Evaluator {
    /// `&expr`.
    pub fn borrow(&mut self, expr: &Expr) -> Eval<Val> {
        let (place, _) = self.base(expr, Purpose::Read)?;
        match self.read_only_place(&place, expr.span)? {
            Place::Temporary(val) => Ok(val),
            place => Ok(self.element_reference(place, expr.span)),
        }
    }

    /// A reference to a place in memory, which can write it if anything can.
    pub fn element_reference(&self, mut place: Place, span: Span) -> Val {
        let mut is_shared = false;
        if let Place::Element { memory, is_read_only, .. } = &mut place {
            *is_read_only |= self.ir.function.check_writable(*memory).is_err();
            is_shared = *is_read_only;
        }
        Val { is_read_only: is_shared, ..Kind::Ref(Rc::new(place)).at(span) }
    }

    /// `val`, with each `&` of an element of memory in it loaded, where its variant is the enum's.
    pub fn loaded(&mut self, val: &Val) -> Eval<Val> {
        let has_unloaded = |val: &Val| {
            let mut found = false;
            val.for_each_leaf(&mut |leaf| found |= leaf.is_unloaded());
            found
        };
        let Kind::List(list, items) = &val.kind else {
            return if val.is_unloaded() { self.through_refs(val) } else { Ok(val.clone()) };
        };
        if !has_unloaded(val) {
            return Ok(val.clone());
        }
        let item = |(at, item): (usize, &Val)| match list {
            List::Enum(_) if has_unloaded(item) => {
                let tag = self.typed(&items[0])?;
                let is_variant = self.has_tag(tag, at - 1);
                self.choose(
                    is_variant,
                    val.span,
                    |ev| ev.loaded(item),
                    |_| Ok(Kind::Absent.at(val.span)),
                )
            }
            _ => self.loaded(item),
        };
        let items = items.iter().enumerate().map(item).collect::<Eval<_>>()?;
        Ok(Val { kind: Kind::List(*list, Rc::new(items)), ..*val })
    }

    /// `val` behind a `&`. A view or a shared tensor only names its memory, and can still write it.
    pub fn shared_reference(&self, val: Val) -> Val {
        let is_handle = self.is_memory(&val) && !matches!(self.type_of(&val), Some(Type::Slice(_)))
            || matches!(val.kind, Kind::List(List::Pointer(_), _))
            || self.is_iterator(&val);
        Val { is_read_only: val.is_read_only || !is_handle, ..val }
    }

    /// The standard library's iterators yield `&mut`s from behind a `&self`.
    pub fn is_iterator(&self, val: &Val) -> bool {
        matches!(val.kind, Kind::List(List::Struct(id), _) if self.names().adt(id).is_stdlib)
    }

    /// A copy of what a `&` refers to. Memory is not copied, and so stays as writable as it is.
    pub fn dereferenced(&self, val: Val) -> Val {
        let is_borrowed =
            self.is_address(&val) || matches!(val.kind, Kind::Ref(_) | Kind::List(List::Part, _));
        Val { is_read_only: val.is_read_only && is_borrowed, ..val }
    }

    pub fn read_only_place(&mut self, place: &Place, span: Span) -> Eval<Place> {
        if let Place::Element { memory, indices, part, .. } = place
            && place.is_loaded_late()
        {
            let (indices, part) = (indices.clone(), part.clone());
            return Ok(Place::Element { memory: *memory, indices, part, is_read_only: true });
        }
        let val = self.load(place, span)?;
        Ok(Place::Temporary(self.shared_reference(val)))
    }

    /// The place `*reference`. Only a `&mut` leads to one that can change.
    pub fn dereference(&mut self, reference: &Expr, purpose: Purpose) -> Eval<Place> {
        let span = reference.span;
        let holder = self.nested(span, |ev| ev.place(reference, purpose))?;
        match self.peek(&holder, span)? {
            Some(Val { kind: Kind::Ref(_), is_read_only: false, .. }) => {
                match self.load(&holder, span)?.kind {
                    Kind::Ref(place) => Ok(Place::clone(&place)),
                    _ => Ok(holder),
                }
            }
            Some(held) if self.is_memory(&held) || held.is_part() => Ok(holder),
            Some(Val { kind: Kind::List(List::Pointer(_), _), .. }) => {
                bail!(
                    self,
                    span,
                    "a pointer cannot be dereferenced in a kernel",
                    help = "load or store through it with `ptx!`"
                )
            }
            _ => {
                let (place, _) = self.referent(holder, span)?;
                self.read_only_place(&place, span)
            }
        }
    }

    /// `&mut expr`.
    pub fn borrow_mut(&mut self, expr: &Expr) -> Eval<Val> {
        let place = self.place(expr, Purpose::Write)?;
        let span = expr.span;
        if let Place::Temporary(val) = &place
            && self.is_tile(val)
            && self.looks_like_view(expr)
        {
            bail!(
                self,
                span,
                "this is a copy of a register tile, so changing it would not change that tile",
                help = "give the copy a name, change it, and rebuild the tile, as with `concat`"
            );
        }
        // Through a `&mut &[T]`, the variable can be made another slice.
        if let Place::Variable { id, .. } = place
            && matches!(self.variables[id].binding, Binding::LetMut)
            && !matches!(expr.kind, ExprKind::Deref(_))
            && self.peek(&place, span)?.is_some_and(|it| self.is_slice(&it))
        {
            return Ok(Kind::Ref(Rc::new(place)).at(span));
        }
        self.borrow_place(place, span)
    }

    pub fn borrow_place(&mut self, place: Place, span: Span) -> Eval<Val> {
        let place = match self.peek(&place, span)? {
            // Whether memory may be written is a matter of the parameter that it comes from.
            Some(val) if self.is_memory(&val) || val.is_part() => return self.load(&place, span),
            Some(val) if matches!(place, Place::Temporary(_)) && !val.is_read_only => {
                let origin = (self.activations[self.env].calling.0, self.instance());
                let id = self.new_variable("value".into(), val, Binding::LetMut, origin);
                Place::Variable { id, path: Vec::new() }
            }
            _ => place,
        };
        self.check_mutable(&place, span)?;
        Ok(Kind::Ref(Rc::new(place)).at(span))
    }

    fn looks_like_view(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Method(call) => VIEWS.contains(&&*call.name),
            ExprKind::Call(call) => matches!(self.names().path(call.callee.id),
                Meaning::Builtin(builtin) if VIEWS.contains(&builtin.name)),
            _ => false,
        }
    }

    /// The `item` at `path` in `whole`, behind the kind of reference that `whole` is, if it is one.
    pub fn borrowed_part(&mut self, whole: &Val, path: &[Step], item: &Val) -> Eval<Val> {
        match whole.kind {
            Kind::Ref(_) => {
                let (place, _) = self.referent(Place::Temporary(whole.clone()), whole.span)?;
                match path
                    .iter()
                    .try_fold(place, |place, &step| self.part(place, step, whole.span))?
                {
                    Place::Temporary(val) => Ok(val),
                    part @ Place::Element { .. } => Ok(self.element_reference(part, whole.span)),
                    part => self.borrow_place(part, whole.span),
                }
            }
            _ if whole.is_read_only => Ok(self.shared_reference(item.clone())),
            _ => Ok(item.clone()),
        }
    }

    /// Rejects a write to memory that comes from a `&[T]`.
    pub fn check_writable(&mut self, memory: &Val) -> Eval<()> {
        if let Kind::Ir(value) = memory.kind {
            self.reject(memory.span, self.ir.function.check_writable(value))?;
        }
        if memory.is_read_only { self.reject_write(memory.span) } else { Ok(()) }
    }

    pub fn reject_write<T>(&mut self, span: Span) -> Eval<T> {
        bail!(
            self,
            span,
            "this is behind a `&`, so it cannot change",
            help = "borrow it as `&mut`, as with `&mut self`, or use a `_mut` method such as `iter_mut()`"
        )
    }

    /// `result`, which an instruction has made from `source`. Memory from a `&` stays read-only.
    pub fn derived(&self, result: Val, source: &Val) -> Val {
        let inherits = source.is_read_only && self.is_address(source) && self.is_address(&result);
        Val { is_read_only: result.is_read_only || inherits, ..result }
    }
}
