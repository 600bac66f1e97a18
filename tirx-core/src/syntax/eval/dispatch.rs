//! Methods, operators and associated items, which mean what type inference has found for them.

use super::closure::Closure;
use super::prelude::*;
use crate::syntax::ast::{Function, Member, MemberKind, MethodCall, Receiver, Type};
use crate::syntax::infer::{Definition, Instance};

/// A path such as `T::new`, whose call finds the function.
pub struct Associated {
    origin: Definition,
    /// The type before the `::`, unless that is a trait.
    owner: Option<Val>,
    name: Rc<str>,
}

impl Evaluator {
    /// The members of `impl`s that the expression `origin` calls from `site`.
    pub fn members(&self, origin: NodeId, site: NodeId) -> Vec<Instance> {
        self.types.callees((origin, self.instance()), (site, self.instance())).to_vec()
    }

    fn function_of(&self, instance: Instance) -> Rc<Function> {
        self.types.instance(instance).function.clone().expect("a member is a function")
    }

    pub fn method_call(&mut self, call: &MethodCall, whole: &Expr) -> Eval<Val> {
        let MethodCall { receiver, name, generics, arguments, in_unsafe } = call;
        self.check_rival(receiver, name, whole)?;
        let members = self.members(whole.id, whole.id);
        let Some(&first) = members.first() else {
            self.check_unambiguous((whole.id, self.instance()), name, whole.span)?;
            let result = self.method_expr(receiver, name, arguments, whole.span)?;
            ensure!(self, generics.is_empty(), whole.span, "`{name}` takes no generic arguments");
            return Ok(result);
        };
        let mut values = vec![self.receiver(receiver, &self.function_of(first))?];
        if matches!(&**name, "min" | "max") && arguments.is_empty() && self.is_sequence(&values[0])
        {
            // An array has the `max` of `Ord`, but that of its iterator is meant.
            return self.no_method(&values[0], name, whole.span);
        }
        values.extend(self.positional(arguments)?);
        let generics = self.generic_arguments(generics)?;
        self.activations[self.env].calling = (whole.id, *in_unsafe);
        self.call_member(&members, &generics, values, whole.span)
    }

    /// `receiver`, borrowed or dereferenced as `method` takes it.
    fn receiver(&mut self, receiver: &Expr, method: &Function) -> Eval<Val> {
        match method.receiver {
            Some(Receiver::Ref) => self.borrow(receiver),
            Some(kind @ (Receiver::Mut | Receiver::MutOrValue)) => {
                match self.base(receiver, Purpose::Write)?.0 {
                    Place::Temporary(val) if kind == Receiver::MutOrValue => Ok(val),
                    place => self.borrow_place(place, receiver.span),
                }
            }
            // An iterator stays behind its `&mut`, and so do the types that an `impl` writes with one.
            _ if method.is_stdlib || matches!(method.params[0].1, Type::Mut(_)) => {
                self.expr(receiver)
            }
            _ => {
                let val = self.expr(receiver)?;
                ensure!(
                    self,
                    !matches!(val.kind, Kind::Ref(_)) || !self.overrides_iterator(method),
                    receiver.span,
                    "this iterator's own `{}` cannot be called through a `&mut`",
                    method.name.as_deref().unwrap_or_default(),
                    help = "loop over the reference with `for`"
                );
                self.through_refs(&val)
            }
        }
    }

    fn overrides_iterator(&self, method: &Function) -> bool {
        let names = self.names();
        let is_method = |it: &Member| it.definition.as_ref().is_some_and(|it| it.id == method.id);
        names.with_member(method.name.as_deref().unwrap_or_default()).any(|it| {
            it.of_trait.as_ref().is_some_and(|it| names.stdlib("Iterator") == Some(it.name.id))
                && it.item.members.iter().any(is_method)
        })
    }

    /// Rejects a call of a type's own method where the kind of `receiver` makes it a trait's.
    fn check_rival(&mut self, receiver: &Expr, name: &str, whole: &Expr) -> Eval<()> {
        let Some(rival) = self.types.rival((whole.id, self.instance())).cloned() else {
            return Ok(());
        };
        let given = match &receiver.kind {
            ExprKind::Borrow(_) => Receiver::Ref,
            ExprKind::BorrowMut(_) => Receiver::Mut,
            ExprKind::Call(_) | ExprKind::Method(_) => rival.receiver,
            ExprKind::Path(_) => match self.expr(receiver)? {
                Val { is_read_only: true, .. } => Receiver::Ref,
                Val { kind: Kind::Ref(_), .. } => Receiver::Mut,
                _ => Receiver::Value,
            },
            _ => Receiver::Value,
        };
        let of_trait = rival.of_trait;
        ensure!(
            self,
            given != rival.receiver,
            whole.span,
            "this could be the type's own `{name}`, or that of `{of_trait}`",
            help = "call it by its path, as in `{of_trait}::{name}(..)`"
        );
        Ok(())
    }

    /// Rejects a copy of `val` that stands for a `clone`, if a part of it has a `Clone` of its own.
    pub fn check_cloned_by_copy(&mut self, val: &Val) -> Eval<()> {
        let Kind::List(list, parts) = &val.kind else { return Ok(()) };
        let names = self.types.names.clone();
        let mut clones = names.with_member("clone").filter(|it| it.of_trait.is_some()).peekable();
        if clones.peek().is_none() {
            return Ok(());
        }
        if let List::Struct(id) | List::Enum(id) = *list {
            ensure!(
                self,
                !clones.any(|it| names.is_for(it, id)),
                val.span,
                "this holds a `{}`, whose own `clone` only a direct call runs",
                names.adt(id).name.text,
                help = "clone that part by itself, or derive `Clone` for it"
            );
        }
        let mut owned = parts.iter().filter(|it| !it.is_read_only);
        owned.try_for_each(|it| self.check_cloned_by_copy(&it.at(val.span)))
    }

    /// The result of the operator `whole`, if an `impl` defines it for its operands.
    pub fn overloaded(&mut self, whole: &Expr, operands: &[Expr]) -> Eval<Option<Val>> {
        let members = self.members(whole.id, whole.id);
        let Some(&first) = members.first() else { return Ok(None) };
        let mut values = Vec::new();
        if self.function_of(first).receiver == Some(Receiver::Mut) {
            values.push(self.receiver(&operands[0], &self.function_of(first))?);
        }
        values.extend(try_map(&operands[values.len()..], |it| self.expr(it))?);
        self.activations[self.env].calling = (whole.id, false);
        self.call_member(&members, &[], values, whole.span).map(Some)
    }

    /// Rejects a struct or an enum among the `operands` of a built-in operator.
    pub fn check_builtin_operands(
        &mut self,
        operator: Operator,
        operands: [&Val; 2],
        span: Span,
    ) -> Eval<()> {
        if !operands.iter().any(|it| it.holds_adt()) {
            return Ok(());
        }

        let [left, right] = operands.map(|it| self.describe(it));
        let help = self.operator_help(operator, operands);
        bail!(self, span, "`{}` does not apply to {left} and {right}", operator.text, help = help)
    }

    /// Calls the one of `members` that suits the `arguments`.
    pub fn call_member(
        &mut self,
        members: &[Instance],
        generics: &[Val],
        arguments: Vec<Val>,
        span: Span,
    ) -> Eval<Val> {
        let suits = |&member: &Instance| {
            let function = self.function_of(member);
            let mut params = function.params.iter().zip(&arguments);
            params.all(|(param, argument)| self.is_passed_as(argument, &param.1))
        };
        let member = match (members, &Vec::from_iter(members.iter().copied().filter(suits))[..]) {
            (&[only], _) | (_, &[only]) => only,
            _ => bail!(
                self,
                span,
                "several `impl`s fit this call",
                help = "name the types, as in `<Type as Trait<f32>>::name(..)`"
            ),
        };
        let parent = self.types.instance(member).parent.unwrap_or_default();
        let closure =
            Closure::of_member(self.function_of(member), self.activation_of(parent), member);
        self.call(
            &Kind::Callable(Callee::Function(closure), generics.into()).at(span),
            arguments,
            span,
        )
    }

    /// Whether `val` agrees with `ty` in what type inference leaves out.
    fn is_passed_as(&self, val: &Val, ty: &Type) -> bool {
        let is_mut = matches!(val.kind, Kind::Ref(_)) && !val.is_read_only;
        match ty {
            Type::Ref(_) => val.is_read_only,
            Type::Mut(_) => is_mut,
            Type::Tensor(..) => !self.is_scalar(val),
            _ => !val.is_read_only && !is_mut && !self.is_tile(val),
        }
    }

    fn check_unambiguous(&mut self, origin: Definition, name: &str, span: Span) -> Eval<()> {
        ensure!(
            self,
            !self.types.is_ambiguous(origin),
            span,
            "nothing says which `{name}` this is",
            help = "write the type of its result, or name it as in `<Type as Trait>::{name}`"
        );
        Ok(())
    }

    /// `Owner::name`, where the owner is a type or a trait.
    pub fn member_path(&mut self, path: &Path, whole: &Expr) -> Eval<Val> {
        let span = whole.span;
        let members = self.members(whole.id, whole.id);
        if self.types.named(whole.id, self.instance()).is_some() {
            return self.named_type(whole.id, span);
        } else if !members.is_empty() {
            return self.call_member(&members, &[], Vec::new(), span);
        }
        let prefix = path.prefix.as_deref().expect("a member has an owner");
        let is_of_trait = self.names().as_trait(prefix.id).is_some();
        let owner = (!is_of_trait).then(|| self.expr(prefix)).transpose()?;
        let associated =
            Associated { origin: (whole.id, self.instance()), owner, name: path.name.clone() };
        let mut declared = self.names().with_member(&path.name).flat_map(|it| it.members());
        if declared.any(|it| it.name.text == path.name && it.kind == MemberKind::Function) {
            return Ok(
                Kind::Callable(Callee::Associated(Rc::new(associated)), Rc::new([])).at(span)
            );
        }
        drop(declared);
        self.builtin_member(&associated, span)
    }

    /// What `associated` calls from `site`, unless it is a member of an `impl`.
    pub fn as_builtin(
        &mut self,
        associated: &Associated,
        site: NodeId,
        span: Span,
    ) -> Eval<Option<Val>> {
        let is_member = !self.associated_members(associated, site).is_empty();
        (!is_member).then(|| self.builtin_member(associated, span)).transpose()
    }

    pub fn associated_members(&self, associated: &Associated, site: NodeId) -> Vec<Instance> {
        self.types.callees(associated.origin, (site, self.instance())).to_vec()
    }

    fn builtin_member(&mut self, associated: &Associated, span: Span) -> Eval<Val> {
        let Associated { origin, owner, name } = associated;
        self.check_unambiguous(*origin, name, span)?;
        if let Some(ty) = owner.as_ref().and_then(|owner| self.named_wide(owner)) {
            return self.wide_member(ty, name, span);
        }
        match owner {
            &Some(Val { kind: Kind::Type(dtype), .. }) => {
                Ok(self.associated(dtype, name, span)?.at(span))
            }
            Some(owner @ Val { kind: Kind::Compound(_), .. }) => {
                let help = self.missing_member_help(owner, name);
                bail!(self, span, "{} has no `{name}`", self.describe(owner), maybe_help = help)
            }
            Some(other) => self.expected("a type", other),
            None if &**name == "into_iter" => bail!(
                self,
                span,
                "expected a range, an array, a slice or an iterator",
                help = "to count, write `0..n`; for the elements of a tile, call a function of scalars on it, or use `reduce`"
            ),
            None => bail!(
                self,
                span,
                "no `impl` has `{name}` for these types",
                maybe_help = self.missing_impl_help()
            ),
        }
    }

    /// How to get the member `name` of `owner`, a value or a type.
    pub fn missing_member_help(&self, owner: &Val, name: &str) -> Option<String> {
        let names = self.names();
        let of_trait = names.with_member(name).find_map(|it| it.of_trait.as_ref());
        let Some(id) = self.adt_of(owner) else {
            let of_trait = &of_trait.filter(|it| !names.is_stdlib(it))?.name.text;
            let owner = self.describe(owner);
            return Some(format!(
                "`{name}` belongs to `{of_trait}`, which {owner} does not implement"
            ));
        };
        let adt = names.adt(id);
        let is_value = matches!(owner.kind, Kind::List(..));
        if is_value && !adt.is_stdlib && !adt.is_enum && adt.variants[0].field(name).is_some() {
            return Some(format!(
                "it is a field: write `.{name}`, or `(value.{name})(..)` to call it"
            ));
        } else if is_value
            && !adt.is_stdlib
            && names.with_member(name).any(|it| names.is_for(it, id))
        {
            return Some(format!("it takes no `self`: write `{}::{name}(..)`", adt.name.text));
        }
        let own = names.implementations().iter().filter(|it| names.is_for(it, adt.name.id));
        let members = own.flat_map(|it| it.members()).map(|it| &it.name);
        let known = members.chain(adt.variants.iter().map(|it| &it.name).filter(|_| adt.is_enum));
        let known = known.map(|it| &*it.text).filter(|it| !it.starts_with("__") && *it != name);
        let from_trait = of_trait.filter(|_| !adt.is_stdlib).map(|it| {
            format!(
                "`{name}` belongs to `{}`, which `{}` does not implement",
                it.name.text, adt.name.text
            )
        });
        let is_apart = !is_value
            && !adt.is_stdlib
            && !names.implementations().iter().any(|it| names.is_for(it, id));
        let apart = "declare it in an `impl` in the kernel, or in a `#[device] mod` with the type";
        from_trait.or_else(|| did_you_mean(name, known)).or(is_apart.then(|| apart.into()))
    }
}
