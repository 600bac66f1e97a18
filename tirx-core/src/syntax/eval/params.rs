//! Binds a kernel's parameters.
//!
//! A struct, an enum, a tuple or an array arrives as its scalars, in the order that
//! [`tirx_abi::Param`] describes.

use tirx_abi::{Param, ParamKind, Record};

use super::prelude::*;
use super::value::MAX_PARTS;
use crate::syntax::ast::{self, Adt};
use crate::syntax::infer::{AdtTy, Scalar, Ty, TyKind};
use crate::syntax::parse::text;
use crate::syntax::signature::KernelParam;

impl Evaluator {
    pub(super) fn bind_param(&mut self, param: &KernelParam) -> Eval<()> {
        let (name, span) = (text(&param.name).to_string(), param.name.span());
        if let (ExprKind::Path(path), Meaning::Unknown(_)) =
            (&param.dtype.kind, self.names().path(param.dtype.id))
            && path.name.starts_with(char::is_uppercase)
        {
            let name = &path.text;
            ensure!(
                self,
                !super::unknown::allocates(name),
                param.dtype.span,
                "`{name}` allocates, which a kernel cannot",
                help = "take a slice, `&[T]` or `&mut [T]`, and pass a buffer"
            );
            bail!(
                self,
                param.dtype.span,
                "cannot find the type `{name}` in this kernel",
                help = "mark it `#[device]`, and add `uses({name})` to `#[kernel(..)]`"
            );
        }
        let element = self.expr(&param.dtype)?;
        ensure!(
            self,
            !self.target().is_trainium()
                || matches!(element.kind, Kind::Type(_)) && !param.kind.is_list(),
            element.span,
            "a Trainium kernel takes only scalars and slices of them"
        );
        let layout = match element.kind {
            Kind::Compound(ty) if param.kind == ParamKind::Scalar => {
                let value = self.aggregate(name, ty, element.span)?;
                return self.bind(&param.pattern, &value.at(span));
            }
            Kind::Compound(ty) => Some(self.stored_layout(ty, element.span)?),
            _ => None,
        };
        let dtype = if layout.is_some() { U8 } else { self.as_dtype(&element)? };
        self.check_storable(dtype, element.span)?;
        let record = layout.as_ref().map(|it| Record {
            name: it.name.clone(),
            bytes: it.bytes,
            alignment: it.alignment,
        });
        let plain = Param::new(name, dtype, param.kind);
        let held = self.ir.function_param(Param { optional: param.optional, record, ..plain });
        self.records.extend(layout.map(|layout| (held, layout)));
        let mut value = Val::ir(held, span);
        if param.optional {
            let is_some = self.at(span).emit(Op::IsSome(held), Type::Scalar(Bool));
            value = self.optional(is_some, value, span)?;
        }
        self.bind(&param.pattern, &value)
    }

    /// A value of type `ty`, made of new parameters whose names start with `name`.
    fn aggregate(&mut self, name: String, ty: Ty, span: Span) -> Eval<Val> {
        self.step(span)?;
        let (list, parts) = match self.types.kind(ty) {
            TyKind::Scalar(Scalar::Of(dtype)) => return self.scalar_param(name, dtype, span),
            TyKind::Scalar(wide) => {
                let list = if wide == Scalar::I128 { List::I128 } else { List::U128 };
                let halves = ["low", "high"]
                    .map(|half| self.scalar_param(format!("{name}.{half}"), U64, span));
                return self.list(list, halves.into_iter().collect::<Eval<_>>()?, span);
            }
            TyKind::Adt(ty) => return self.adt_param(name, &ty, span),
            TyKind::Tuple(parts) => {
                let part = |(at, &ty)| (format!("{name}.{at}"), ty);
                (List::Tuple, parts.iter().enumerate().map(part).collect())
            }
            TyKind::Array(item, length) => {
                let length = self.known_length(length, span)?.min(MAX_PARTS + 1);
                (List::Array, (0..length).map(|at| (format!("{name}[{at}]"), item)).collect())
            }
            _ => return self.not_for_host(&name, span),
        };
        let parts = self.aggregates(parts, span)?;
        self.list(list, parts, span)
    }

    fn aggregates(&mut self, parts: Vec<(String, Ty)>, span: Span) -> Eval<Vec<Val>> {
        parts.into_iter().map(|(name, ty)| self.aggregate(name, ty, span)).collect()
    }

    fn scalar_param(&mut self, name: String, dtype: DType, span: Span) -> Eval<Val> {
        self.check_storable(dtype, span)?;
        Ok(Val::ir(self.ir.function_param(Param::new(name, dtype, ParamKind::Scalar)), span))
    }

    fn adt_param(&mut self, name: String, ty: &AdtTy, span: Span) -> Eval<Val> {
        let adt = self.names().adt(ty.id);
        self.check_fields_for_host(&adt, span)?;
        let fields = |prefix: &str, variant: usize| {
            let names = adt.variants[variant].fields.iter().map(|it| format!("{prefix}.{}", it.0));
            names.zip(ty.fields(&adt, variant).iter().copied()).collect()
        };
        if !adt.is_enum {
            let fields = self.aggregates(fields(&name, 0), span)?;
            return self.list(List::Struct(ty.id), fields, span);
        }
        let variants = adt.variants.iter().map(|it| it.name.text.to_string()).collect();
        let position = Param { variants, ..Param::new(name.clone(), U32, ParamKind::Scalar) };
        let position = self.ir.function_param(position);
        let first = self.tag(&adt, 0);
        let zero = self.at(span).int(U32, 0);
        let tag =
            if self.dtype(first) == Bool { self.ir.map(Ne, &[position, zero]) } else { position };
        let payload = |(at, variant): (usize, &ast::Variant)| {
            self.aggregates(fields(&format!("{name}.{}", variant.name.text), at), span).map(Some)
        };
        let payloads = adt.variants.iter().enumerate().map(payload).collect::<Eval<_>>()?;
        self.enum_value(ty.id, tag, payloads, span)
    }

    /// Rejects the tensors and the references among the fields, which inference takes for their elements.
    pub(super) fn check_fields_for_host(&mut self, adt: &Adt, span: Span) -> Eval<()> {
        fn is_data(ty: &ast::Type) -> bool {
            match ty {
                ast::Type::Array(item, _) => is_data(item),
                ast::Type::Tuple(parts) => parts.iter().all(is_data),
                _ => matches!(ty, ast::Type::Named(_)),
            }
        }
        match adt.variants.iter().flat_map(|it| &it.fields).find(|field| !is_data(&field.1)) {
            Some((field, _)) => self.not_for_host(&format!("{}.{field}", adt.name.text), span),
            None => Ok(()),
        }
    }

    fn not_for_host<T>(&mut self, name: &str, span: Span) -> Eval<T> {
        bail!(
            self,
            span,
            "`{name}` has a type that exists only in kernels",
            help = "pass each slice as a parameter of its own, and build the value in the body"
        )
    }

    pub(super) fn known_length(&mut self, length: Ty, span: Span) -> Eval<usize> {
        match self.inferred_length(length, span)? {
            Some(length) => Ok(length),
            None => bail!(self, span, "the length of an array in this type is not known"),
        }
    }
}
