//! Structs and enums.
//!
//! A struct is the list of its fields. An enum is a tag, which is the position of its variant, and
//! then a tuple of fields for each variant. That of a variant which no path makes is
//! [absent](Kind::Absent), so an enum costs only what can be in it.

use super::prelude::*;
use crate::syntax::ast::{Adt, AdtId, StructLiteral, VariantForm};
use crate::syntax::infer::Constructor;

impl Evaluator {
    pub fn constructor(&self, path: NodeId) -> Option<Constructor> {
        self.types.constructor(path, self.instance())
    }

    /// What `path` means in a struct literal or a pattern.
    pub fn require_constructor(&mut self, path: &Expr) -> Eval<Constructor> {
        if let Some(constructor) = self.constructor(path.id) {
            return Ok(constructor);
        }
        let found = self.expr(path)?;
        self.expected("a struct or a variant of an enum", &found)
    }

    /// A variant as an expression: a value, or a function that makes one.
    pub fn variant_value(&mut self, constructor: Constructor, span: Span) -> Eval<Val> {
        let adt = self.names().adt(constructor.adt);
        match adt.variants[constructor.variant].form {
            VariantForm::Unit => self.construct(constructor, Vec::new(), span),
            VariantForm::Tuple => {
                Ok(Kind::Callable(Callee::Constructor(constructor), Rc::new([])).at(span))
            }
            VariantForm::Named => {
                let path = adt.path(constructor.variant);
                bail!(self, span, "`{path}` has named fields", help = "write `{path} {{ .. }}`")
            }
        }
    }

    pub fn struct_literal(&mut self, literal: &StructLiteral, span: Span) -> Eval<Val> {
        let constructor = self.require_constructor(&literal.path)?;
        let adt = self.names().adt(constructor.adt);
        let declared = &adt.variants[constructor.variant].fields;
        let mut fields = vec![None; declared.len()];
        for (name, value) in &literal.fields {
            let at = self.field_position(&adt, constructor.variant, &name.text, name.span)?;
            ensure!(self, fields[at].is_none(), name.span, "`{}` is given twice", name.text);
            let val = self.expr(value)?;
            // An adaptor's fields remember the call that made it, for its errors.
            fields[at] = Some(Val { span: self.stdlib_call.unwrap_or(val.span), ..val });
        }
        if let Some(base) = &literal.base {
            let base = self.value(base)?;
            let others = self.fields_of(&base, constructor.adt)?;
            fields
                .iter_mut()
                .zip(&*others)
                .for_each(|(field, it)| _ = field.get_or_insert(it.clone()));
        }
        if let Some(at) = fields.iter().position(Option::is_none) {
            let path = adt.path(constructor.variant);
            bail!(self, span, "`{path}` needs the field `{}`", declared[at].0);
        }
        self.construct(constructor, fields.into_iter().flatten().collect(), span)
    }

    pub fn field_position(
        &mut self,
        adt: &Adt,
        variant: usize,
        name: &str,
        span: Span,
    ) -> Eval<usize> {
        let declared = &adt.variants[variant];
        if let Some(at) = declared.field(name) {
            return Ok(at);
        }
        let names = Vec::from_iter(declared.fields.iter().map(|field| format!("`{}`", field.0)));
        let is_method =
            self.names().with_member(name).any(|it| self.names().is_for(it, adt.name.id));
        let help = match is_method {
            true => Some(format!("to call the method, write `{name}(..)`")),
            false => (!names.is_empty()).then(|| format!("its fields are {}", names.join(", "))),
        };
        bail!(self, span, "`{}` has no field `{name}`", adt.path(variant), maybe_help = help)
    }

    /// The fields of `val`, which must be the struct `id`.
    pub fn fields_of(&mut self, val: &Val, id: AdtId) -> Eval<Rc<Vec<Val>>> {
        match &val.kind {
            Kind::List(List::Struct(own), fields) if *own == id => Ok(fields.clone()),
            _ => self.expected(&format!("`{}`", self.names().adt(id).name.text), val),
        }
    }

    /// Makes a struct or a variant. The fields may settle its const generics, as arguments do.
    pub fn construct(
        &mut self,
        constructor: Constructor,
        fields: Vec<Val>,
        span: Span,
    ) -> Eval<Val> {
        let adt = self.names().adt(constructor.adt);
        let declared = &adt.variants[constructor.variant].fields;
        self.check_count(Some(&adt.path(constructor.variant)), declared.len(), fields.len(), span)?;
        let env = self.activate_apart(constructor.instance);
        let fields = self.within(env, |ev| {
            let typed = fields.iter().zip(declared).map(|(val, field)| ev.ascribe(val, &field.1));
            typed.collect::<Eval<Vec<Val>>>()
        })?;
        if !adt.is_enum {
            return self.list(List::Struct(constructor.adt), fields, span);
        }
        let tag = self.tag(&adt, constructor.variant);
        let mut payloads = vec![None; adt.variants.len()];
        payloads[constructor.variant] = Some(fields);
        self.enum_value(constructor.adt, tag, payloads, span)
    }

    /// The tag of a variant. That of an enum with two variants is a condition.
    pub fn tag(&mut self, adt: &Adt, variant: usize) -> Value {
        self.ir.int(if adt.variants.len() <= 2 { Bool } else { U32 }, variant as i128)
    }

    /// Whether the enum with this `tag` is `variant`.
    pub fn has_tag(&mut self, tag: Value, variant: usize) -> Value {
        match (self.dtype(tag), variant) {
            (Bool, 0) => self.ir.map(Not, &[tag]),
            (Bool, _) => tag,
            (dtype, _) => {
                let own = self.ir.int(dtype, variant as i128);
                self.ir.map(Eq, &[tag, own])
            }
        }
    }

    /// An enum with the fields of each variant that its `tag` can name.
    pub fn enum_value(
        &mut self,
        id: AdtId,
        tag: Value,
        payloads: Vec<Option<Vec<Val>>>,
        span: Span,
    ) -> Eval<Val> {
        let adt = self.names().adt(id);
        let payload = |(fields, variant): (Option<Vec<Val>>, &crate::syntax::ast::Variant)| {
            // A variant with no fields takes no registers, so a loop need not find out if it occurs.
            match fields.or(variant.fields.is_empty().then(Vec::new)) {
                Some(fields) => Kind::List(List::Tuple, Rc::new(fields)).at(span),
                None => Kind::Absent.at(span),
            }
        };
        let payloads = payloads.into_iter().zip(&adt.variants).map(payload);
        self.list(List::Enum(id), [Val::ir(tag, span)].into_iter().chain(payloads).collect(), span)
    }

    /// `Some(held)` if `is_some`, and else `None`.
    pub fn optional(&mut self, is_some: Value, held: Val, span: Span) -> Eval<Val> {
        let Some(option) = self.names().stdlib("Option") else {
            bail!(self, span, "`Option` cannot be used here");
        };
        let held = (self.int_const(is_some) != Some(0)).then(|| vec![held]);
        self.enum_value(option, is_some, vec![None, held], span)
    }

    /// If `val` is an `Option`: whether it is `Some`, and what it holds if it can be.
    pub fn open_option(&self, val: &Val) -> Option<(Value, Option<Val>)> {
        let Kind::List(List::Enum(id), parts) = &val.kind else { return None };
        let (is_some, _) =
            self.in_ir(&parts[0]).filter(|_| self.names().stdlib("Option") == Some(*id))?;
        let Kind::List(_, held) = &parts[2].kind else { return Some((is_some, None)) };
        Some((is_some, Some(held[0].at(val.span))))
    }

    /// `val as dtype`, where `val` is the enum `id` with this tag.
    pub fn discriminant(&mut self, id: AdtId, tag: &Val, dtype: DType, span: Span) -> Eval<Val> {
        let adt = self.names().adt(id);
        ensure!(
            self,
            dtype.is_int() && adt.variants.iter().all(|it| it.fields.is_empty()),
            span,
            "`{}` cannot be cast to `{dtype}`",
            adt.name.text,
            help =
                "an enum with no fields can be cast to an integer; use `match` for anything else"
        );
        let tag = self.typed(tag)?;
        let position = self.at(span).cast(tag, dtype);
        // Between two written discriminants, a variant's is its position plus a constant.
        let mut offset = self.ir.int(dtype, 0);
        for (at, value) in self.discriminants(id)?.into_iter().enumerate() {
            if adt.variants[at].discriminant.is_none() {
                continue;
            }
            let own = self.ir.int(dtype, value - at as i128);
            let first = self.ir.int(U32, at as i128);
            let tag = self.at(span).cast(tag, U32);
            let applies = self.ir.map(Le, &[first, tag]);
            offset = if at == 0 { own } else { self.ir.map(Select, &[applies, own, offset]) };
        }
        Ok(Val::ir(self.at(span).map(Add, &[position, offset]), span))
    }

    /// The discriminant of each variant of the enum `id`.
    fn discriminants(&mut self, id: AdtId) -> Eval<Vec<i128>> {
        let mut values = Vec::new();
        for variant in &self.names().adt(id).variants {
            values.push(match &variant.discriminant {
                Some(written) => {
                    let instance = self.types.declaration(id).ok_or(Stop::Error)?;
                    let env = self.activate_apart(instance);
                    let written = self.within(env, |ev| ev.constant(written))?;
                    self.const_int(&written)?
                }
                None => values.last().map_or(0, |last| last + 1),
            });
        }
        Ok(values)
    }

    /// How many variants have a lower discriminant than that of `val`. A struct has one variant.
    pub fn variant_rank(&mut self, val: &Val) -> Eval<Val> {
        let span = val.span;
        let Kind::List(List::Enum(id), parts) = self.through_refs(val)?.kind else {
            return Ok(Val::ir(self.ir.int(U32, 0), span));
        };
        let tag = self.typed(&parts[0])?;
        let values = self.discriminants(id)?;
        let mut sorted = values.clone();
        sorted.sort_unstable();
        let mut rank = self.at(span).cast(tag, U32);
        for (at, value) in values.iter().enumerate().filter(|&(at, it)| sorted[at] != *it) {
            let own = self.ir.int(U32, sorted.partition_point(|it| it < value) as i128);
            let applies = self.has_tag(tag, at);
            rank = self.ir.map(Select, &[applies, own, rank]);
        }
        Ok(Val::ir(rank, span))
    }
}
