//! The driver for compiling at run time: one kernel, for one device, and for values of its generic
//! parameters that it need not list.

use proc_macro2::TokenStream;
use tirx_abi::{DType, Generic, KernelSource, KernelSpec, ParamKind, Target};

use crate::compile::{each_kernel, parse};
use crate::snapshot::{restore, snapshot};
use crate::syntax::signature::{GenericParam, KernelParam};
use crate::syntax::{self, Fallible, Kernel, parse::text};
use crate::{Diagnostic, check, specialise, unqualified};

/// What a caller must know of a kernel before it is compiled.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// The function's name.
    pub name: String,
    /// The text of its doc comments.
    pub doc: Option<String>,
    /// The targets that it lists; none for the default ones.
    pub targets: Vec<Target>,
    /// Its type and const parameters, in declared order.
    pub generics: Vec<GenericOutline>,
    /// Its parameters as they are written. A struct is one of these.
    pub params: Vec<ParamOutline>,
}

/// A type or const parameter of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct GenericOutline {
    /// Its name.
    pub name: String,
    /// The type of a const parameter.
    pub dtype: Option<DType>,
    /// The values that `with` lists.
    pub listed: Vec<Generic>,
    /// Whether the configs give it its values.
    pub is_config: bool,
}

/// A parameter of a kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamOutline {
    /// Its name.
    pub name: String,
    /// How it is passed.
    pub kind: ParamKind,
    /// Whether it is a scalar or a slice in an `Option`.
    pub optional: bool,
    /// Its type or that of its elements, as it is written but for paths.
    pub element: String,
}

/// Each `#[kernel]` function in the Rust `source`, in order.
///
/// It reports the mistakes that show before a kernel's instructions are selected, with the first
/// values that it lists. `file` is as for [`compile_file`](crate::compile_file).
pub fn read_kernels(source: &str, file: &str) -> Fallible<Vec<(Interface, KernelSource)>> {
    each_kernel(source, file, |kernel, scanned| {
        let interface = describe(&kernel)?;
        if interface.generics.iter().all(|it| it.is_config || !it.listed.is_empty()) {
            let target = interface.targets.first().copied().unwrap_or(Target::Sm80);
            let instances = kernel.options.instances(&kernel.signature)?;
            let elaborated = syntax::elaborate(&kernel, &instances[0], target)?;
            // Trainium's checks are part of its lowering.
            elaborated.through(|it| if target.is_trainium() { Ok(()) } else { check::all(it) })?;
        }
        Ok((interface, snapshot(scanned.arguments, scanned.item)))
    })
}

/// The interface of the kernel in `source`.
pub fn interface(source: &KernelSource) -> Fallible<Interface> {
    describe(&parsed(restore(source))?)
}

/// Compiles `source` for a device of the target `device`.
///
/// `values` has an entry for each generic parameter. Where that is `None`, the kernel's own lists
/// apply.
pub fn compile_source(
    source: &KernelSource,
    values: &[Option<Generic>],
    device: Target,
) -> Fallible<KernelSpec> {
    let kernel = parsed(restore(source))?;
    let params = &kernel.signature.generics;
    let given = Vec::from_iter((0..params.len()).map(|at| values.get(at).copied().flatten()));
    for (param, value) in params.iter().zip(&given) {
        value.map_or(Ok(()), |value| check_value(param, value))?;
    }
    let instances = kernel.options.instances_given(&kernel.signature, &given)?;
    let build = |targets: &[Target]| specialise::instances(&kernel, &instances, targets);

    let listed = &kernel.options.targets;
    let runnable = Vec::from_iter(listed.iter().copied().filter(|&it| device.includes(it)));
    match (&listed[..], device) {
        // As in a macro, a body that tells only two targets apart may not compile for a third.
        ([], Target::Sm100a) => build(&[device]).or_else(|_| build(&[Target::Sm80])),
        ([], Target::Sm90a) => build(&[device]),
        ([], _) => build(&[Target::Sm80]),
        // The launcher then says that the device runs none of them.
        _ if runnable.is_empty() => build(listed),
        _ => build(&runnable),
    }
}

fn parsed([options, item]: [TokenStream; 2]) -> Fallible<Kernel> {
    parse(options, item).map_err(|it| it.errors)
}

fn describe(kernel: &Kernel) -> Fallible<Interface> {
    if !kernel.errors.is_empty() {
        return Err(kernel.errors.clone());
    }
    let (signature, options) = (&kernel.signature, &kernel.options);
    let generic = |param: &GenericParam| {
        let (name, is_config) = (param.name.clone(), options.is_config(&param.name));
        Ok(GenericOutline { name, dtype: param.dtype, listed: options.listed(param)?, is_config })
    };
    let param = |it: &KernelParam| ParamOutline {
        name: text(&it.name).to_string(),
        kind: it.kind,
        optional: it.optional,
        element: unqualified(&it.element),
    };
    Ok(Interface {
        name: text(&signature.name).to_string(),
        doc: signature.doc(),
        targets: options.targets.clone(),
        generics: signature.generics.iter().map(generic).collect::<Result<_, Diagnostic>>()?,
        params: signature.params.iter().map(param).collect(),
    })
}

/// Makes the checks of a value that rustc makes of a listed one.
fn check_value(param: &GenericParam, value: Generic) -> Result<(), Diagnostic> {
    let expected = match (param.dtype, value) {
        (Some(DType::Bool), Generic::Bool(_)) => return Ok(()),
        (Some(dtype), Generic::Int(number))
            if dtype != DType::Bool && dtype.wrap(number) == number =>
        {
            return Ok(());
        }
        (Some(dtype), _) => format!("a value of `{dtype}`"),
        (None, Generic::Type(dtype)) if param.float && !dtype.is_float() => "a float type".into(),
        (None, Generic::Type(dtype)) if param.integer && !dtype.is_int() => {
            "an integer type".into()
        }
        (None, Generic::Type(_)) => return Ok(()),
        (None, _) if param.chosen(value).is_some() => return Ok(()),
        (None, _) => "a scalar type, or a struct or an enum that `with` lists".into(),
    };
    let message = format!("`{}` cannot be `{value}`", param.name);
    Err(Diagnostic::error(param.ident().span(), message).help(format!("give it {expected}")))
}
