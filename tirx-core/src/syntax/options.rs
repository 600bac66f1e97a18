//! The arguments of `#[kernel(..)]`, and the values of generic parameters that they ask for.

use darling::FromMeta;
use darling::ast::NestedMeta;
use darling::util::{Flag, SpannedValue};
use syn::spanned::Spanned;
use tirx_abi::TypeName;

use super::generic_value;
use super::prelude::*;
use super::signature::{GenericParam, Signature, scalar_named};
use super::uses::unqualified;

const DEFAULT_MAX_VARIANTS: usize = 64;
/// The most variants, whatever `max_variants` says. More would not fit a build's time or memory.
const VARIANT_LIMIT: usize = 4096;

#[derive(FromMeta)]
struct Written {
    grid: Option<syn::Expr>,
    warps: Option<syn::Expr>,
    cluster: Option<syn::Expr>,
    targets: Option<syn::Expr>,
    #[darling(multiple)]
    with: Vec<SpannedValue<Settings>>,
    #[darling(multiple)]
    config: Vec<SpannedValue<Settings>>,
    /// Resolved before this, and here so that a typo is told of it.
    #[darling(rename = "uses")]
    _uses: Option<syn::Meta>,
    fast_math: Flag,
    jit: Flag,
    max_variants: Option<usize>,
    max_registers: Option<syn::Expr>,
    persistent: Option<Switch>,
    dependent_launch: Option<Switch>,
    aligned_only: Option<Switch>,
}

/// `option = condition`, or `option` alone for `true`.
struct Switch(syn::Expr);

impl FromMeta for Switch {
    fn from_meta(item: &syn::Meta) -> darling::Result<Self> {
        match item {
            syn::Meta::Path(path) => Ok(Switch(syn::parse_quote_spanned!(path.span()=> true))),
            _ => syn::Expr::from_meta(item).map(Switch),
        }
    }
}

/// `(A = 1, B = [2, 3])`.
struct Settings(Vec<(syn::Ident, syn::Expr)>);

impl FromMeta for Settings {
    fn from_list(items: &[NestedMeta]) -> darling::Result<Self> {
        let setting = |item: &NestedMeta| match item {
            NestedMeta::Meta(syn::Meta::NameValue(it)) => {
                Ok((it.path.require_ident()?.clone(), it.value.clone()))
            }
            _ => Err(darling::Error::custom("expected `NAME = value`").with_span(item)),
        };
        items.iter().map(setting).collect::<Result<_, _>>().map(Settings)
    }
}

/// The values that one `with(..)` or `config(..)` lists for each parameter.
struct Choices {
    span: Span,
    lists: Vec<(Name, Vec<Expr>)>,
}

/// The options of a kernel.
pub struct Options {
    pub grid: Option<Expr>,
    pub warps: Option<Expr>,
    pub cluster: Option<Expr>,
    pub max_registers: Option<Expr>,
    pub persistent: Option<Expr>,
    pub dependent_launch: Option<Expr>,
    pub aligned_only: Option<Expr>,
    /// Empty for the default.
    pub targets: Vec<Target>,
    pub fast_math: bool,
    /// Whether the kernel keeps its source, to be compiled for further values at run time.
    pub jit: bool,
    with: Choices,
    /// What `with` lists for each parameter, as written.
    written_with: Vec<(Ident, syn::Expr)>,
    configs: Vec<Choices>,
    max_variants: usize,
}

impl Options {
    /// Parses the attribute's arguments. Errors that leave the rest readable go to `parser`.
    pub fn parse(tokens: TokenStream, parser: &mut Parser) -> Fallible<Options> {
        super::nesting::check(tokens.clone())?;
        parser.check_attributes(tokens.clone());
        let items = NestedMeta::parse_meta_list(tokens).map_err(diagnostics)?;
        let written = Written::from_list(&items).map_err(|error| diagnostics(error.into()))?;
        let mut choices = |settings: &SpannedValue<Settings>| {
            let lists =
                settings.0.iter().map(|(key, value)| (parser.name(key), list(parser.expr(value))));
            Choices { span: settings.span(), lists: lists.collect() }
        };
        let lists = written.with.iter().flat_map(|with| choices(with).lists).collect();
        let with = Choices { span: Span::call_site(), lists };
        let configs = written.config.iter().map(choices).collect();
        let [grid, warps, cluster, targets, max_registers] =
            [written.grid, written.warps, written.cluster, written.targets, written.max_registers]
                .map(|option| option.map(|expr| parser.expr(&expr)));
        let [persistent, dependent_launch, aligned_only] =
            [written.persistent, written.dependent_launch, written.aligned_only]
                .map(|option| option.map(|switch| parser.expr(&switch.0)));
        Ok(Options {
            grid,
            warps,
            cluster,
            max_registers,
            persistent,
            dependent_launch,
            aligned_only,
            targets: targets.map_or(Vec::new(), |names| parse_targets(names, &mut parser.errors)),
            fast_math: written.fast_math.is_present(),
            jit: written.jit.is_present(),
            with,
            written_with: written.with.iter().flat_map(|it| it.0.clone()).collect(),
            configs,
            max_variants: written.max_variants.unwrap_or(DEFAULT_MAX_VARIANTS),
        })
    }

    /// The options whose values are constants of the body.
    pub fn constants(&self) -> impl Iterator<Item = &Expr> {
        let switches = [&self.persistent, &self.dependent_launch, &self.aligned_only];
        [&self.warps, &self.cluster, &self.max_registers].into_iter().chain(switches).flatten()
    }

    /// Whether `with` lists this generic parameter.
    pub fn is_with(&self, name: &str) -> bool {
        self.with.lists.iter().any(|(key, _)| &*key.text == name)
    }

    /// Whether a config gives this generic parameter a value.
    pub fn is_config(&self, name: &str) -> bool {
        self.configs.iter().flat_map(|it| &it.lists).any(|(key, _)| &*key.text == name)
    }

    /// The values that `with` lists for this parameter.
    pub fn listed(&self, param: &GenericParam) -> Result<Vec<Generic>, Diagnostic> {
        let list = self.with.lists.iter().find(|(key, _)| *key.text == *param.name);
        values_of(param, list.map_or(&[], |(_, values)| values))
    }

    /// The types that `with` lists for this parameter, unless all are elements of slices.
    pub fn choices(&self, name: &str) -> Vec<(Generic, syn::Type)> {
        let values = match self.written_with.iter().find(|(key, _)| *text(key) == *name) {
            Some((_, syn::Expr::Array(array))) => Vec::from_iter(&array.elems),
            listed => Vec::from_iter(listed.map(|it| &it.1)),
        };
        let choice = |value: &&syn::Expr| {
            let ty: syn::Type = syn::parse2(value.to_token_stream()).ok()?;
            let named = || Generic::Named(TypeName::new(&unqualified(&ty).replace("::<", "<")));
            Some((scalar_named(&ty).map_or_else(named, Generic::Type), ty))
        };
        let choices: Option<Vec<_>> = values.iter().map(choice).collect();
        let is_element =
            |it: &(Generic, _)| matches!(it.0, Generic::Type(dtype) if !dtype.is_narrow());
        choices.filter(|all| !all.iter().all(is_element)).unwrap_or_default()
    }

    /// The values of all generic parameters, in declared order, for each specialisation of the
    /// kernel.
    ///
    /// Those for one choice of `with` are together, with configs in the order written.
    pub fn instances(&self, signature: &Signature) -> Result<Vec<Vec<Generic>>, Diagnostic> {
        self.instances_given(signature, &vec![None; signature.generics.len()])
    }

    /// The same, where each parameter that has a value in `given` keeps that, whatever is listed.
    pub fn instances_given(
        &self,
        signature: &Signature,
        given: &Partial,
    ) -> Result<Vec<Vec<Generic>>, Diagnostic> {
        let span = signature.name.span();
        let no_config = [Choices { span, lists: Vec::new() }];
        let configs = if self.configs.is_empty() { &no_config } else { self.configs.as_slice() };
        let count = configs.iter().fold(0usize, |sum, config| sum.saturating_add(config.count()));
        let count =
            count.saturating_mul(self.with.count()).saturating_mul(self.targets.len().max(1));
        let limit = self.max_variants.min(VARIANT_LIMIT);
        if count > limit {
            let message = format!("this kernel has {count} variants, and the limit is {limit}");
            let help = match count {
                ..=VARIANT_LIMIT => format!("list fewer values, or set `max_variants = {count}`"),
                _ => format!("list fewer values: `max_variants` allows at most {VARIANT_LIMIT}"),
            };
            return Err(error!(span, "{message}", help = help));
        }
        let params = &signature.generics;
        let mut instances = Vec::new();
        for with in self.with.expand(params, given.clone(), given)? {
            for config in configs {
                for values in config.expand(params, with.clone(), given)? {
                    let values = values.into_iter().zip(params);
                    let values =
                        values.map(|(value, param)| value.ok_or_else(|| config.lacks(param)));
                    instances.push(values.collect::<Result<Vec<_>, _>>()?);
                }
            }
        }
        let mut seen = rustc_hash::FxHashSet::default();
        instances.retain(|instance| seen.insert(instance.clone()));
        Ok(instances)
    }
}

/// The values of generic parameters, as far as they are chosen.
pub type Partial = Vec<Option<Generic>>;

impl Choices {
    fn count(&self) -> usize {
        self.lists
            .iter()
            .fold(1, |product, (_, values)| product.saturating_mul(values.len().max(1)))
    }

    /// `chosen` with each combination of these choices. The last list varies fastest.
    fn expand(
        &self,
        params: &[GenericParam],
        chosen: Partial,
        given: &Partial,
    ) -> Result<Vec<Partial>, Diagnostic> {
        let mut all = vec![chosen];
        for (key, values) in &self.lists {
            let fail = |problem| error!(key.span, "`{}` {problem}", key.text);
            let Some(at) = params.iter().position(|param| param.name == *key.text) else {
                let help = did_you_mean(&key.text, params.iter().map(|param| param.name.as_str()));
                return Err(fail("is not a generic parameter of this kernel").maybe_help(help));
            };
            if given[at].is_some() {
                continue;
            } else if all[0][at].is_some() {
                return Err(fail("is given values twice"));
            } else if values.is_empty() {
                return Err(fail("needs at least one value"));
            } else if params[at].dtype.is_none() && !params[at].with {
                return Err(fail("is a type, which the caller picks").help("move it to `with(..)`"));
            }
            let values = values_of(&params[at], values)?;
            let extend = |partial: &Partial, value| {
                [&partial[..at], &[Some(value)], &partial[at + 1..]].concat()
            };
            all =
                all.iter().flat_map(|one| values.iter().map(|&value| extend(one, value))).collect();
        }
        Ok(all)
    }

    fn lacks(&self, param: &GenericParam) -> Diagnostic {
        let name = &param.name;
        let span = if self.lists.is_empty() { param.ident().span() } else { self.span };
        error!(
            span,
            "`{name}` has no value",
            help = match param.dtype {
                None if param.integer =>
                    format!("list the types that callers may pick: `with({name} = [i32, u32])`"),
                None =>
                    format!("list the types that callers may pick: `with({name} = [f16, f32])`"),
                Some(_) => {
                    format!(
                        "give it one in every `config({name} = ..)`, or list some in `with(..)`"
                    )
                }
            }
        )
    }
}

/// The values of a list that is `written` for `param`.
fn values_of(param: &GenericParam, written: &[Expr]) -> Result<Vec<Generic>, Diagnostic> {
    match &param.choices[..] {
        [] => written.iter().map(|it| generic_value(it, param)).collect(),
        choices => distinct(choices),
    }
}

/// The values that stand for these types, of which no two may have one name.
fn distinct(choices: &[(Generic, syn::Type)]) -> Result<Vec<Generic>, Diagnostic> {
    let mut values = Vec::new();
    for (value, ty) in choices {
        if values.contains(value) {
            let help = "list each type once; tell two of one name apart by `uses(path as name)`";
            return Err(error!(first_token(ty), "`{value}` is listed twice", help = help));
        }
        values.push(*value);
    }
    Ok(values)
}

/// The elements of an array, or the one value.
fn list(expr: Expr) -> Vec<Expr> {
    match expr.kind {
        ExprKind::Array(values) => values,
        _ => vec![expr],
    }
}

fn parse_targets(names: Expr, errors: &mut Vec<Diagnostic>) -> Vec<Target> {
    let span = names.span;
    let names = list(names);
    if names.is_empty() {
        errors.push(error!(span, "`targets` needs at least one target"));
    }
    let mut targets = Vec::new();
    for name in names {
        match &name.kind {
            ExprKind::Path(path) => match path.text.parse::<Target>() {
                Ok(target) => targets.push(target),
                Err(error) => errors.push(error!(name.span, "{error}")),
            },
            _ => errors.push(error!(name.span, "expected a target, such as `sm_80`")),
        }
    }
    targets.sort_unstable();
    targets.dedup();
    targets
}
