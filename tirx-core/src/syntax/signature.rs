//! A kernel's signature, which its launcher repeats.

use tirx_abi::ParamKind;

use super::options::Options;
use super::prelude::*;
use super::uses::unqualified;

/// What a launcher repeats of a `#[kernel]` function.
pub struct Signature {
    /// Documentation and other attributes.
    pub attrs: Vec<syn::Attribute>,
    /// Who may launch it.
    pub visibility: syn::Visibility,
    /// The function's name.
    pub name: Ident,
    /// The type and const parameters, in declared order.
    pub generics: Vec<GenericParam>,
    /// Their further bounds.
    pub where_clause: Option<syn::WhereClause>,
    /// The parameters.
    pub params: Vec<KernelParam>,
}

/// A type or const parameter of a kernel.
pub struct GenericParam {
    /// Its name.
    pub name: String,
    /// Its declaration.
    pub declaration: syn::GenericParam,
    /// The type of a const parameter.
    pub dtype: Option<DType>,
    /// Whether the caller picks it. Otherwise it is part of a config.
    pub with: bool,
    /// The types that `with` lists for it, unless all are scalars.
    pub choices: Vec<(Generic, syn::Type)>,
    /// The same types in the kernel's tree.
    pub(crate) choice_types: Vec<Expr>,
    /// Whether it is bound by `Float`.
    pub(crate) float: bool,
    /// Whether it is bound by `Integer`.
    pub(crate) integer: bool,
    /// Its declaration in the kernel's tree.
    pub(crate) node: Name,
}

/// A parameter of a kernel.
pub struct KernelParam {
    /// Its name.
    pub name: Ident,
    /// How it is passed.
    pub kind: ParamKind,
    /// Whether it is in an `Option`.
    pub optional: bool,
    /// Whether `element` is sure to be a scalar type, and no struct, enum, tuple or array.
    pub is_scalar: bool,
    /// Its type, or that of its elements.
    pub element: syn::Type,
    pub(crate) dtype: Expr,
    pub(crate) pattern: Pattern,
}

impl Signature {
    /// The text of its doc comments, if it has any.
    pub(crate) fn doc(&self) -> Option<String> {
        let text = Vec::from_iter(doc_lines(&self.attrs)).join("\n");
        let lines: Vec<&str> =
            text.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
        (!text.trim().is_empty()).then(|| lines.join("\n"))
    }
}

impl GenericParam {
    /// The type among its choices that `value` stands for.
    pub(crate) fn chosen(&self, value: Generic) -> Option<&Expr> {
        self.choice_types.get(self.choices.iter().position(|it| it.0 == value)?)
    }

    /// Its name, where it is declared.
    pub fn ident(&self) -> &Ident {
        match &self.declaration {
            syn::GenericParam::Lifetime(it) => &it.lifetime.ident,
            syn::GenericParam::Type(it) => &it.ident,
            syn::GenericParam::Const(it) => &it.ident,
        }
    }
}

impl Signature {
    /// Reads the signature of `item`, unless a launcher could not repeat it. Errors go to `parser`.
    ///
    /// Without options, the caller is taken to pick the types and nothing else.
    pub(crate) fn parse(
        item: syn::ItemFn,
        options: Option<&Options>,
        parser: &mut Parser,
    ) -> Option<Signature> {
        let syn::ItemFn { attrs, vis: visibility, sig, .. } = item;
        if let syn::ReturnType::Type(_, ty) = &sig.output
            && !matches!(&**ty, syn::Type::Tuple(tuple) if tuple.elems.is_empty())
        {
            let error = error!(first_token(ty), "a kernel cannot return a value");
            parser.errors.push(error.help("store results through a `&mut [T]` parameter"));
        }
        if let Some(span) = qualifier(&sig) {
            parser.errors.push(error!(span, "a kernel is a plain `fn`"));
        }
        let errors = parser.errors.len();
        let where_clause = sig.generics.where_clause;
        let generics = sig.generics.params.into_iter();
        let generics = generics.filter_map(|param| generic(param, &where_clause, options, parser));
        let generics: Vec<_> = generics.collect();
        let params = sig.inputs.into_iter().filter_map(|it| param(it, &generics, parser)).collect();
        let signature =
            Signature { attrs, visibility, name: sig.ident, generics, where_clause, params };
        (parser.errors.len() == errors).then_some(signature)
    }
}

/// The text of each doc comment among `attrs`.
pub fn doc_lines(attrs: &[syn::Attribute]) -> impl Iterator<Item = String> {
    let docs = attrs.iter().filter(|attr| attr.path().is_ident("doc"));
    docs.filter_map(|attr| darling::FromMeta::from_meta(&attr.meta).ok())
}

fn qualifier(sig: &syn::Signature) -> Option<Span> {
    let safety = match sig.safety {
        syn::Safety::Unsafe(token) => Some(token.span),
        _ => None,
    };
    let abi = sig.abi.as_ref().map(|abi| abi.extern_token.span);
    sig.constness.map(|it| it.span).or(sig.asyncness.map(|it| it.span)).or(safety).or(abi)
}

fn generic(
    declaration: syn::GenericParam,
    where_clause: &Option<syn::WhereClause>,
    options: Option<&Options>,
    parser: &mut Parser,
) -> Option<GenericParam> {
    let (ident, dtype, float) = match &declaration {
        syn::GenericParam::Lifetime(_) => return None,
        syn::GenericParam::Type(it) => (&it.ident, None, is_bound_by(it, where_clause, &["Float"])),
        syn::GenericParam::Const(it) => {
            let ty = parser.scalar_type(&it.ty);
            let dtype = match &ty.kind {
                ExprKind::Path(path) => {
                    DType::from_name(&path.text).filter(|it| !it.is_float() && it.bits() >= 8)
                }
                _ => None,
            };
            if dtype.is_none() {
                parser.errors.push(error!(
                    ty.span,
                    "a const parameter is an integer of up to 64 bits, or a `bool`"
                ));
            }
            (&it.ident, dtype, false)
        }
    };
    let integer = match &declaration {
        syn::GenericParam::Type(it) => is_bound_by(it, where_clause, &["Integer"]),
        _ => false,
    };
    let node = parser.name(ident);
    let name = node.text.to_string();
    let with = dtype.is_none() || options.is_some_and(|it| it.is_with(&name));
    let choices = options.filter(|_| dtype.is_none()).map_or(Vec::new(), |it| it.choices(&name));
    let choice_types = choices.iter().map(|(_, ty)| parser.type_expr(ty)).collect();
    Some(GenericParam {
        name,
        declaration,
        dtype,
        with,
        choices,
        choice_types,
        float,
        integer,
        node,
    })
}

/// The traits that bound `param`, beside it and in the `where` clause.
pub(super) fn bounds<'a>(
    param: &'a syn::TypeParam,
    where_clause: &'a Option<syn::WhereClause>,
) -> impl Iterator<Item = &'a syn::Path> {
    let predicates = where_clause.iter().flat_map(|clause| &clause.predicates);
    let further = predicates.filter_map(|predicate| match predicate {
        syn::WherePredicate::Type(syn::PredicateType {
            bounded_ty: syn::Type::Path(ty),
            bounds,
            ..
        }) if ty.path.is_ident(&param.ident) => Some(bounds),
        _ => None,
    });
    param.bounds.iter().chain(further.flatten()).filter_map(trait_path)
}

pub(super) fn trait_path(bound: &syn::TypeParamBound) -> Option<&syn::Path> {
    if let syn::TypeParamBound::Trait(it) = bound { Some(&it.path) } else { None }
}

pub(super) fn is_bound_by(
    param: &syn::TypeParam,
    where_clause: &Option<syn::WhereClause>,
    traits: &[&str],
) -> bool {
    let mut names = bounds(param, where_clause).filter_map(|path| path.segments.last());
    names.any(|last| traits.iter().any(|name| last.ident == name))
}

fn param(input: syn::FnArg, generics: &[GenericParam], parser: &mut Parser) -> Option<KernelParam> {
    let (attrs, pattern, ty) = match input {
        syn::FnArg::Typed(syn::PatType { attrs, pat, ty, .. }) => (attrs, *pat, *ty),
        syn::FnArg::Receiver(it) => {
            parser.errors.push(error!(first_token(&it), "a kernel cannot take `self`"));
            return None;
        }
    };
    let syn::Pat::Ident(syn::PatIdent { ident, by_ref: None, subpat: None, .. }) = &pattern else {
        parser
            .errors
            .push(error!(first_token(&pattern), "a kernel's parameter needs a plain name"));
        return None;
    };
    let is_scalar = |ty: &syn::Type| {
        let is_generic =
            |name: &str| generics.iter().any(|it| it.name == name && it.choices.is_empty());
        scalar_named(ty).is_some() || is_generic(&unqualified(ty))
    };
    // The `Option` of a struct is an enum like any other.
    let held = optional_type(&ty).filter(|inner| slice_of(inner).is_some() || is_scalar(inner));
    let (kind, element) = passing(held.unwrap_or(&ty));
    if let Some(problem) = unsupported(element, kind, held.is_some()) {
        parser.errors.push(problem);
        return None;
    }
    Some(KernelParam {
        name: ident.clone(),
        kind,
        optional: held.is_some(),
        is_scalar: is_scalar(element),
        element: element.clone(),
        dtype: parser.type_expr(element),
        pattern: parser.under(&attrs, |parser| parser.pattern(&pattern)),
    })
}

/// The scalar type that `ty` is, by its last name.
pub(super) fn scalar_named(ty: &syn::Type) -> Option<DType> {
    let syn::Type::Path(path) = ungrouped(ty) else { return None };
    DType::from_name(&path.path.segments.last()?.ident.to_string())
}

/// How a parameter of this type is passed, and its own type or that of its elements.
fn passing(ty: &syn::Type) -> (ParamKind, &syn::Type) {
    let Some((is_mutable, element)) = slice_of(ty) else { return (ParamKind::Scalar, ty) };
    let (kind, is_written, element) = match slice_of(element) {
        Some((has_mutable_members, element)) if has_mutable_members == is_mutable => {
            (ParamKind::List, is_mutable, element)
        }
        _ => (ParamKind::Slice, is_mutable, element),
    };
    (if is_written { kind.writable() } else { kind }, element)
}

/// Whether a reference to a slice is `&mut`, and the type of its elements.
fn slice_of(ty: &syn::Type) -> Option<(bool, &syn::Type)> {
    let syn::Type::Reference(reference) = ungrouped(ty) else { return None };
    let syn::Type::Slice(slice) = ungrouped(&reference.elem) else { return None };
    Some((reference.mutability.is_some(), &slice.elem))
}

/// What keeps a launcher from passing `element` in this way, as far as its syntax shows.
fn unsupported(element: &syn::Type, kind: ParamKind, is_optional: bool) -> Option<Diagnostic> {
    let help = match ungrouped(element) {
        _ if kind.is_list() && is_optional => "a list cannot be optional; pass an empty one",
        syn::Type::Path(_) | syn::Type::Array(_) | syn::Type::Tuple(_) => return None,
        _ if slice_of(element).is_some() => "a list of slices is `&[&[T]]` or `&mut [&mut [T]]`",
        syn::Type::Reference(_) if kind == ParamKind::Scalar => {
            "take it by value; or to have it in memory, take a slice, `&[T]` or `&mut [T]`"
        }
        _ => {
            "a kernel takes scalars, structs, enums, tuples and arrays, slices, and lists of slices"
        }
    };
    Some(error!(first_token(element), "this type is not supported as a parameter", help = help))
}

/// The `T` of `Option<T>`.
pub(super) fn optional_type(ty: &syn::Type) -> Option<&syn::Type> {
    let syn::Type::Path(path) = ungrouped(ty) else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "Option")?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let syn::GenericArgument::Type(inner) = arguments.args.first()? else { return None };
    Some(inner)
}

/// `ty` without the invisible brackets that `macro_rules!` puts around it.
fn ungrouped(ty: &syn::Type) -> &syn::Type {
    match ty {
        syn::Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}
