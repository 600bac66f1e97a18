//! Checks values against the types that a body writes out.

use super::prelude::*;
use crate::ir;
use crate::syntax::ast::{ItemKind, Memory, Parameter, Type};
use crate::syntax::infer::{Scalar, TyKind};

impl Evaluator {
    /// `val` as the type `ty`, whose generic parameters it settles if they are open.
    pub fn ascribe(&mut self, val: &Val, ty: &Type) -> Eval<Val> {
        self.blaming(val.span, |ev| ev.ascribe_by_kind(val, ty))
    }

    fn ascribe_by_kind(&mut self, val: &Val, ty: &Type) -> Eval<Val> {
        let span = val.span;
        match (ty, &val.kind) {
            (Type::Any | Type::Bounded(_) | Type::Iterator(_), _) | (_, Kind::Absent) => {
                Ok(val.clone())
            }
            (Type::Ref(inner), Kind::Ref(place)) if place.is_loaded_late() => {
                let model = self.looked_at(val)?;
                self.ascribe(&model, inner)?;
                let place = self.read_only_place(place, span)?;
                Ok(self.element_reference(place, span))
            }
            // It is loaded only once it is known to be there.
            (Type::Ref(_), _) if val.is_unloaded() => Ok(val.clone()),
            (Type::Ref(inner), _) => {
                let referent = self.through_refs(val)?;
                let typed = self.ascribe(&referent, inner)?;
                Ok(self.shared_reference(typed))
            }
            (Type::Mut(inner), Kind::Ref(place)) => {
                let Some(held) = self.peek(place, span)? else {
                    return self.ascribe_element(val, place, inner);
                };
                self.ascribe(&held, inner)?;
                // A `&mut &mut T` stands for a `&mut T`.
                let is_reference = matches!(held.kind, Kind::Ref(_)) || self.is_slice(&held);
                if !is_reference || !self.is_never_reference(inner)? {
                    return Ok(val.clone());
                }
                let referent = self.load(place, span)?;
                self.ascribe(&referent, ty)
            }
            (Type::Mut(inner), _) if self.is_memory(val) => {
                self.check_writable(val)?;
                self.ascribe(val, inner)
            }
            (Type::Mut(inner), Kind::List(List::Part, _)) => {
                self.check_writable(val)?;
                self.ascribe(val, inner)
            }
            (Type::Function(..), _) => self.require_safe(val).map(|()| val.clone()),
            (Type::Mut(_), _) if val.is_read_only => self.reject_write(span),
            (Type::Mut(_), _) => bail!(
                self,
                span,
                "expected `&mut`, found {}",
                self.describe(val),
                help = "write `&mut` before it"
            ),
            // The parameter stands for the reference itself, as for `&mut closure`.
            (Type::Named(name), Kind::Ref(_)) if self.may_be_reference(name)? => Ok(val.clone()),
            (Type::Slice(_), Kind::Ref(_) | Kind::List(List::Part, _)) => Ok(val.clone()),
            (_, Kind::Ref(_)) => {
                let val = self.through_refs(val)?;
                self.ascribe(&val, ty)
            }
            (Type::Pointer(element, is_mut), _) => self.ascribe_pointer(val, element, *is_mut),
            (Type::Named(name), _) => self.ascribe_named(val, name),
            (Type::Tensor(memory, arguments), _) => self.ascribe_tensor(val, *memory, arguments),
            (Type::Slice(element), Kind::List(List::Array, items)) => {
                let items = try_map(items, |item| self.ascribe(item, element))?;
                Ok(Val { kind: Kind::List(List::Array, Rc::new(items)), ..*val })
            }
            (Type::Slice(element), _) => self.ascribe_slice(val, element),
            (Type::Array(element, length), _) => {
                let items = self.array(val)?;
                let length = self.solve_int(length, items.len() as i128)?;
                if length != items.len() as i128 {
                    return self.expected(&format!("an array of {length} elements"), val);
                }
                self.steps += items.len();
                let items = try_map(&items, |item| self.ascribe(item, element))?;
                Ok(Kind::List(List::Array, Rc::new(items)).at(span))
            }
            (Type::Tuple(types), Kind::List(List::Tuple, items)) if types.len() == items.len() => {
                let items = items.iter().zip(types).map(|(item, ty)| self.ascribe(item, ty));
                Ok(Kind::List(List::Tuple, Rc::new(items.collect::<Eval<_>>()?)).at(span))
            }
            (Type::Tuple(types), _) if types.is_empty() => self.expected("`()`", val),
            (Type::Tuple(types), _) => {
                self.expected(&format!("a tuple of {}", counted(types.len(), "part")), val)
            }
        }
    }

    /// Rejects a number or an enum that the current function returns, if it declares another type.
    /// Once its paths have merged, the error could fall on one that is right.
    pub fn check_returned(&mut self, val: &Val) -> Eval<()> {
        let Some(function) =
            self.calls.last().filter(|it| !it.is_stdlib && !self.in_const).cloned()
        else {
            return Ok(());
        };
        let Type::Named(name) = &function.output else { return Ok(()) };
        let declared = match self.names().path(name.id) {
            Meaning::Type(dtype) => Some(TyKind::Scalar(Scalar::Of(dtype))),
            _ => self.types.named(name.id, self.instance()).map(|ty| self.types.kind(ty)),
        };
        let differs = match (declared, self.adt_of(val)) {
            (Some(TyKind::Scalar(_)), Some(_)) => true,
            (Some(TyKind::Scalar(Scalar::Of(dtype))), _) => {
                self.is_scalar(val) && self.dtype_of(val) != Some(dtype)
            }
            (Some(TyKind::Adt(ty)), Some(id)) => ty.id != id,
            _ => false,
        };
        if !differs {
            return Ok(());
        }
        self.reject_question_mark(val, "this function returns another type")?;
        self.ascribe(val, &function.output).map(drop)
    }

    /// Whether the type `name` is whatever it is given.
    fn may_be_reference(&mut self, name: &Expr) -> Eval<bool> {
        Ok(self.open_generic(name)?.is_some()
            || matches!(self.names().path(name.id), Meaning::Member))
    }

    /// `val`, which refers to the element of memory at `place`, without loading that.
    fn ascribe_element(&mut self, val: &Val, place: &Place, ty: &Type) -> Eval<Val> {
        self.check_mutable(place, val.span)?;
        if let Place::Element { memory, ref part, .. } = *place {
            let zero = Val::ir(self.ir.int(self.dtype(memory), 0), val.span);
            let model = part.as_ref().map_or(zero, |part| part.model().at(val.span));
            self.ascribe(&model, ty)?;
        }
        Ok(val.clone())
    }

    fn is_never_reference(&mut self, ty: &Type) -> Eval<bool> {
        Ok(match ty {
            Type::Named(name) => !self.may_be_reference(name)?,
            _ => matches!(ty, Type::Tuple(_) | Type::Array(..) | Type::Slice(_) | Type::Tensor(..)),
        })
    }

    /// `val`, which is the struct or the enum at `path`. A field whose type is a generic parameter
    /// gets the type that the path gives that, as the `T` of `Option<T>` does.
    fn ascribe_fields(&mut self, val: &Val, path: &Path) -> Eval<Val> {
        let Kind::List(list @ (List::Struct(id) | List::Enum(id)), ref parts) = val.kind else {
            return Ok(val.clone());
        };
        let adt = self.names().adt(id);
        let typed = |ev: &mut Self, fields: &[Val], variant: usize| {
            let field = |(val, (_, ty)): (&Val, &(_, Type))| {
                let Type::Named(name) = ty else { return Ok(val.clone()) };
                let is_named = |it: &Rc<Parameter>| matches!(ev.names().path(name.id), Meaning::Generic(id) if id == it.name.id);
                match adt.generics.iter().position(is_named).and_then(|at| path.generics.get(at)) {
                    Some(argument) => ev.ascribe_argument(val, argument),
                    None => Ok(val.clone()),
                }
            };
            fields.iter().zip(&adt.variants[variant].fields).map(field).collect::<Eval<Vec<_>>>()
        };
        let mut parts = Vec::clone(parts);
        if !adt.is_enum {
            parts = typed(self, &parts, 0)?;
        }
        for (variant, payload) in parts.iter_mut().skip(1).enumerate().filter(|_| adt.is_enum) {
            if let Kind::List(_, fields) = &mut payload.kind {
                *fields = Rc::new(typed(self, fields, variant)?);
            }
        }
        Ok(Val { kind: Kind::List(list, Rc::new(parts)), ..*val })
    }

    fn ascribe_argument(&mut self, val: &Val, argument: &Expr) -> Eval<Val> {
        match &argument.kind {
            ExprKind::Type(ty) => self.ascribe(val, ty),
            ExprKind::Path(_) if !matches!(val.kind, Kind::Ref(_) | Kind::Absent) => {
                self.ascribe_named(val, argument)
            }
            _ => Ok(val.clone()),
        }
    }

    fn ascribe_slice(&mut self, val: &Val, element: &Type) -> Eval<Val> {
        if let (Some(ir::Type::List(_)), Type::Ref(_) | Type::Mut(_) | Type::Named(_)) =
            (self.type_of(val), element)
        {
            return Ok(val.clone());
        }
        let Some((slice, &ir::Type::Slice(found))) = self.in_ir(val) else {
            return self.expected("a slice", val);
        };
        let is_of_scalars = self.ir.function.record(slice).is_none();
        match element {
            Type::Named(element) if is_of_scalars => match self.solve_type(element, found)? {
                dtype if dtype == found => Ok(val.clone()),
                dtype => self.expected(&format!("`&[{dtype}]`"), val),
            },
            _ if is_of_scalars => Ok(val.clone()),
            _ => self.ascribe_records(val, element),
        }
    }

    /// `memory`, which holds structs or arrays, if those have the type `element`.
    fn ascribe_records(&mut self, memory: &Val, element: &Type) -> Eval<Val> {
        let model = self.records_in(memory).ok_or(Stop::Error)?.model.at(memory.span);
        self.ascribe(&model, element).map(|_| memory.clone())
    }

    fn ascribe_named(&mut self, val: &Val, name: &Expr) -> Eval<Val> {
        if let Some(id) = self.open_generic(name)? {
            if !self.is_scalar(val) {
                // The parameter stands for a whole tensor, or for a list.
                return Ok(val.clone());
            }
            let value = self.typed(val)?;
            self.variables[id].val = Kind::Type(self.dtype(value)).at(name.span);
        } else if let Some(ty) = self.types.named(name.id, self.instance())
            && !matches!(
                self.names().item(name.id),
                Some(ItemKind::Const(_) | ItemKind::Function(_) | ItemKind::Trait(_))
            )
        {
            return match (self.names().item(name.id), &name.kind) {
                (Some(ItemKind::Adt(_)), ExprKind::Path(path)) => {
                    let val = self.ascribe_inferred(&self.dereferenced(val.clone()), ty)?;
                    if path.generics.is_empty() { Ok(val) } else { self.ascribe_fields(&val, path) }
                }
                _ => self.ascribe_inferred(val, ty),
            };
        }
        match self.expr(name)? {
            Val { kind: Kind::Compound(ty), .. } => self.ascribe_inferred(val, ty),
            named => {
                let dtype = self.as_dtype(&named)?;
                Ok(Val::ir(self.scalar(val, dtype)?, val.span))
            }
        }
    }

    /// Whether only scalars, or tuples of them, have the type `ty`.
    pub fn declares_scalars(&self, ty: &Type) -> bool {
        let names = self.names();
        let is_numeric =
            |bound: &Expr| ["Float", "Element", "Integer"].iter().any(|it| bound.is_path(it));
        match ty {
            Type::Ref(inner) => self.declares_scalars(inner),
            Type::Tuple(parts) => parts.iter().all(|part| self.declares_scalars(part)),
            Type::Named(name) => match (names.path(name.id), names.item(name.id)) {
                (Meaning::Generic(id), _) => {
                    names.parameter(id).is_none_or(|it| it.bounds.iter().any(is_numeric))
                }
                (_, Some(ItemKind::Alias(alias))) => self.declares_scalars(&alias.ty),
                (meaning, _) => matches!(meaning, Meaning::Type(_) | Meaning::Wide(_)),
            },
            _ => false,
        }
    }

    fn ascribe_tensor(&mut self, val: &Val, memory: Memory, arguments: &[Rc<Expr>]) -> Eval<Val> {
        if let (Memory::Shared, Some(_), Some(ir::Type::Shared(words))) =
            (memory, self.records_in(val), self.type_of(val))
        {
            let extents = words.shape[..words.shape.len() - 1].to_vec();
            let mut fits = extents.len() == arguments.len() - 1;
            for (written, &extent) in arguments[1..].iter().zip(&extents) {
                fits &= self.solve_int(written, extent.into())? == extent.into();
            }
            ensure!(
                self,
                fits,
                val.span,
                "this shared tensor has the shape {extents:?}, and its declared type another"
            );
            let model = self.records_in(val).ok_or(Stop::Error)?.model.at(val.span);
            return self.ascribe_named(&model, &arguments[0]).map(|_| val.clone());
        }
        let (found, extents): (_, Vec<i128>) = match (memory, self.type_of(val)) {
            (Memory::Tile, Some(ir::Type::Tile(it)))
            | (Memory::Tmem, Some(ir::Type::Tmem(it)))
            | (Memory::Shared, Some(ir::Type::Shared(it))) => {
                (it.dtype, it.shape.iter().map(|&extent| extent.into()).collect())
            }
            (Memory::Global, Some(&ir::Type::Global(dtype, rank))) => (dtype, vec![rank as i128]),
            _ => return self.expected(&format!("a `{memory:?}`"), val),
        };
        let dtype = self.solve_type(&arguments[0], found)?;
        let mut written = Vec::new();
        for (at, extent) in arguments[1..].iter().enumerate() {
            written.push(self.solve_int(extent, extents.get(at).copied().unwrap_or(1))?);
        }
        if written == extents && memory == Memory::Tile {
            return Ok(Val::ir(self.coerce(val, dtype)?, val.span));
        } else if written == extents && dtype == found {
            return Ok(val.clone());
        }
        let written: Vec<_> = written.iter().map(i128::to_string).collect();
        self.expected(&format!("`{memory:?}<{dtype}, {}>`", written.join(", ")), val)
    }

    /// The generic parameter that `expr` names, if it has no value yet.
    fn open_generic(&mut self, expr: &Expr) -> Eval<Option<usize>> {
        let (Meaning::Generic(id), ExprKind::Path(path)) = (self.names().path(expr.id), &expr.kind)
        else {
            return Ok(None);
        };
        let id = self.generic_variable(id, &path.text, expr.span)?;
        Ok(matches!(self.variables[id].val.kind, Kind::Unset).then_some(id))
    }

    /// The value of `expr`, which becomes `found` if it is `_` or an open generic parameter.
    fn solve(&mut self, expr: &Expr, found: Val) -> Eval<Val> {
        if let Some(id) = self.open_generic(expr)? {
            self.variables[id].val = found.clone();
            if let (&Binding::Generic(ty), Kind::Ir(_)) = (&self.variables[id].binding, &found.kind)
            {
                self.solved.insert(self.types.representative(ty), found.clone());
            }
        }
        if matches!(expr.kind, ExprKind::Infer) { Ok(found) } else { self.value(expr) }
    }

    pub fn solve_type(&mut self, expr: &Expr, found: DType) -> Eval<DType> {
        let val = self.solve(expr, Kind::Type(found).at(expr.span))?;
        self.as_dtype(&val)
    }

    fn solve_int(&mut self, expr: &Expr, found: i128) -> Eval<i128> {
        let found = self.usize(found, expr.span);
        let val = self.solve(expr, found)?;
        self.const_of(&val, Usize)
    }
}
