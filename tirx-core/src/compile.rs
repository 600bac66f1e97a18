//! The driver: from the tokens of a `#[kernel]` function to its [`KernelSpec`].

use std::rc::Rc;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use tirx_abi::{Generic, KernelSource, KernelSpec, Target};

use crate::ir::{Function, Malformed};
use crate::snapshot::snapshot;
use crate::specialise::{self, MAX_ERRORS};
use crate::syntax::parse::{Parser, parse_tokens};
use crate::syntax::resolve::{self, Outline};
use crate::syntax::{
    self, Fallible, Kernel, options::Options, scan, signature::Signature, uses::DeviceItem,
};
use crate::{Diagnostic, DiagnosticKind, Label, Pass, check, file_of, passes, trn};

/// What [`compile`] returns.
pub struct Compiled {
    /// The signature, if it could be read: there even when the body has errors, so that callers
    /// of the kernel still compile.
    pub signature: Option<Signature>,
    /// The kernel, or what is wrong with it.
    pub spec: Fallible<KernelSpec>,
    /// The names in its body, for rustc to confirm. It is empty if the kernel does not parse.
    pub outline: Outline,
    /// Its tokens, if it has the option `jit`.
    pub source: Option<KernelSource>,
}

/// Compiles the function `item`, under `#[kernel(attr)]`, into which its `uses` have been put.
pub fn compile(attr: TokenStream, item: TokenStream) -> Compiled {
    match parse(attr.clone(), item.clone()) {
        Ok(kernel) => {
            let source = kernel.options.jit.then(|| snapshot(attr, item));
            let spec = build(&kernel, None);
            Compiled { signature: Some(kernel.signature), spec, outline: kernel.outline, source }
        }
        Err(Unparsed { signature, errors }) => Compiled {
            signature: signature.map(|it| *it),
            spec: Err(errors),
            outline: Outline::default(),
            source: None,
        },
    }
}

/// The names in a `#[device]` item, for rustc to confirm; or its mistakes that show without a
/// caller. In another crate, a caller could not point at them.
pub fn check_device(item: &DeviceItem) -> Fallible<Outline> {
    let kernel =
        parse(quote::quote!(grid = [1], warps = 32), item.trial()).map_err(|it| it.errors)?;
    let is_for_trainium =
        |error: &Diagnostic| error.kind == DiagnosticKind::NeedsTarget(Target::Trn2);
    match syntax::elaborate(&kernel, &[], Target::Sm90a) {
        // There, too much depends on the constants that a caller passes.
        Err(errors) if errors.iter().any(is_for_trainium) => Ok(kernel.outline),
        outcome => outcome?.through(|_| Ok(kernel.outline)),
    }
}

/// Compiles each `#[kernel]` function in the Rust `source`, in order.
///
/// `file` names the source in errors, and the files of its modules are looked for beside it. A
/// `target` replaces each kernel's own targets.
pub fn compile_file(source: &str, file: &str, target: Option<Target>) -> Fallible<Vec<KernelSpec>> {
    each_kernel(source, file, |kernel, _| build(&kernel, target))
}

/// Why a function that was built by hand does not compile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FunctionError {
    /// It has no body or no grid, a number of warps outside 1 to 32, or parameters of its own.
    #[error(
        "`{0}` is no kernel: that needs a body, a grid, 1 to 32 warps, and parameters from `Builder::param`"
    )]
    NoKernel(String),
    /// Its IR breaks an invariant.
    #[error("the IR is malformed: {0}")]
    Malformed(#[from] Malformed),
    /// It has mistakes that a `#[kernel]` could have too, each with its fix where that is known.
    #[error("{}", .0.join("\n"))]
    Rejected(Vec<String>),
}

/// Checks and compiles a kernel that was made with [`Builder`](crate::ir::Builder).
pub fn compile_function(function: &Function) -> Result<KernelSpec, FunctionError> {
    let has_params = function.params.len() == function.regions[function.body].params.len();
    if !(function.has_body
        && has_params
        && (!function.grid.is_empty() || function.target.is_trainium())
        && (1..=32).contains(&function.warps))
    {
        return Err(FunctionError::NoKernel(function.name.clone()));
    }
    function.verify()?;
    let lines = |error: &Diagnostic| {
        [error.to_string()]
            .into_iter()
            .chain(error.labels.iter().map(Label::to_string))
            .collect::<Vec<_>>()
    };
    let variants = passes::variants(function)
        .map_err(|errors| FunctionError::Rejected(errors.iter().flat_map(lines).collect()))?;
    Ok(KernelSpec { name: function.name.clone(), with: Vec::new(), config: Vec::new(), variants })
}

/// The checked tile IR of each `#[kernel]` function in `source`, for each value of its generics.
pub fn tile_ir(source: &str, file: &str, target: Target) -> Fallible<Vec<Function>> {
    each_specialisation(source, file, |kernel, generics| {
        let elaborated = syntax::elaborate(kernel, generics, target)?;
        // Trainium's checks are part of its lowering.
        elaborated.through(|it| {
            if target.is_trainium() { trn::compile(it).map(drop) } else { check::all(it) }
        })?;
        Ok(elaborated.function)
    })
}

/// Each `#[kernel]` function in `source` as it is after `pass`, for each value of its generics.
///
/// Without a `target`, each kernel is built for the first of its own.
pub fn emit(source: &str, file: &str, target: Option<Target>, pass: Pass) -> Fallible<String> {
    let texts = each_specialisation(source, file, |kernel, generics| {
        let target = target.or(kernel.options.targets.first().copied()).unwrap_or(Target::Sm80);
        let text =
            syntax::elaborate(kernel, generics, target)?.through(|it| passes::print(it, pass))?;
        Ok(match generics {
            [] => text,
            _ => format!(
                "// With {}.\n{text}",
                specialise::describe(&kernel.signature, generics, None)
            ),
        })
    })?;
    Ok(texts.join("\n"))
}

fn each_specialisation<T>(
    source: &str,
    file: &str,
    mut compile: impl FnMut(&Kernel, &[Generic]) -> Fallible<T>,
) -> Fallible<Vec<T>> {
    let kernels = each_kernel(source, file, |kernel, _| {
        if !kernel.errors.is_empty() {
            return Err(kernel.errors);
        }
        let instances = kernel.options.instances(&kernel.signature)?;
        instances.iter().map(|generics| compile(&kernel, generics)).collect::<Result<Vec<_>, _>>()
    })?;
    Ok(kernels.into_iter().flatten().collect())
}

pub(crate) fn each_kernel<T>(
    source: &str,
    file: &str,
    mut compile: impl FnMut(Kernel, scan::Scanned) -> Fallible<T>,
) -> Fallible<Vec<T>> {
    let mut compiled = Vec::new();
    let mut errors = Vec::new();
    for scanned in scan::Crate::read(source, file)?.kernels() {
        let result = scanned.and_then(|it| {
            let kernel = parse(it.arguments.clone(), it.item.clone()).map_err(|it| it.errors)?;
            it.check(&kernel.outline)?;
            compile(kernel, it)
        });
        match result {
            Ok(kernel) => compiled.push(kernel),
            Err(more) => errors.extend(more),
        }
    }
    if errors.is_empty() { Ok(compiled) } else { Err(errors) }
}

/// A kernel with errors that keep it from being evaluated.
pub(crate) struct Unparsed {
    signature: Option<Box<Signature>>,
    pub errors: Vec<Diagnostic>,
}

/// Parses the options, the signature and the body apart, so that each reports its own errors.
pub(crate) fn parse(attr: TokenStream, item: TokenStream) -> Result<Kernel, Unparsed> {
    let mut parser = Parser::default();
    let options = Options::parse(attr, &mut parser);
    let options = parser.gather(options);

    let mut head: Vec<TokenTree> = item.into_iter().collect();
    let empty = Group::new(Delimiter::Brace, TokenStream::new());
    let body = match head.last_mut() {
        Some(TokenTree::Group(body)) => Some(TokenTree::from(std::mem::replace(body, empty))),
        _ => None,
    };
    let item = parser.gather(parse_tokens(head.iter().cloned().collect()));
    let block = body.as_ref().filter(|_| item.is_some());
    let block = block.and_then(|body| parser.gather(parse_tokens(body.clone().into())));
    let signature = item.and_then(|item| Signature::parse(item, options.as_ref(), &mut parser));
    let parsed = block.map(|block| parser.block(&block));
    if parsed.is_some() {
        // The attributes before `fn` belong to the launcher.
        let is_fn = |token: &TokenTree| matches!(token, TokenTree::Ident(word) if word == "fn");
        let others = std::mem::take(&mut parser.errors);
        parser.check_attributes(head.into_iter().skip_while(|it| !is_fn(it)).chain(body).collect());
        parser.errors = merged(others, parser.errors);
    }
    let resolved = match (&signature, &options, &parsed) {
        (Some(signature), Some(options), Some(body)) if parser.errors.is_empty() => {
            let resolved = resolve::kernel(signature, options, body, &mut parser);
            parser.gather(resolved)
        }
        _ => None,
    };
    match (signature, options, parsed, resolved) {
        (Some(signature), Some(options), Some(body), Some((names, outline))) => Ok(Kernel {
            file: file_of(signature.name.span()),
            signature,
            options,
            body,
            names: Rc::new(names),
            outline,
            errors: parser.survivable,
        }),
        (signature, ..) => Err(Unparsed {
            signature: signature.map(Box::new),
            errors: merged(parser.survivable, parser.errors),
        }),
    }
}

/// Both lists as one, in the order of the source if each has errors.
fn merged(mut first: Vec<Diagnostic>, second: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let needs_sorting = !first.is_empty() && !second.is_empty();
    first.extend(second);
    if needs_sorting {
        first.sort_by_cached_key(|error| error.span.start());
    }
    first.truncate(MAX_ERRORS);
    first
}

/// Compiles `kernel` for its own targets, or for `only` that one.
fn build(kernel: &Kernel, only: Option<Target>) -> Fallible<KernelSpec> {
    let targets = only.as_ref().map_or(&kernel.options.targets[..], std::slice::from_ref);
    match specialise::kernel(kernel, targets) {
        Ok(spec) if kernel.errors.is_empty() => Ok(spec),
        outcome => Err(merged(kernel.errors.clone(), outcome.err().unwrap_or_default())),
    }
}
