//! The procedural macros of tirx. Use them through `tirx-runtime`, which their output names.

mod carrier;
mod derive;
mod device;
mod editor;
mod language;
mod launcher;
mod rename;
mod rustdoc;
mod skeleton;

use std::panic::{AssertUnwindSafe, catch_unwind};

use proc_macro::TokenStream;
use proc_macro2::Span;
use quote::quote;
use syn::parse::Parser;
use tirx_core::{Compiled, DeviceItem, Diagnostic, Linked, Outline, Stop};

use self::carrier::Arguments;

/// Compiles a function to PTX, and replaces it by a launcher.
///
/// The body describes what one thread block does. The launcher has the function's name,
/// documentation and visibility, takes a `&Device` first, and returns a `Result`. A module
/// `NAME_kernel` beside it has `KERNEL`, `Config`, `launch_with` and `tune`.
///
/// | Option | Meaning |
/// |---|---|
/// | `grid = [n.div_ceil(256)]` | the blocks along x, y and z, worked out at each launch |
/// | `warps = 8` | the warps of a block; 4 by default |
/// | `cluster = [2, 1, 1]` | the blocks of a cluster |
/// | `targets = [sm_80, sm_90a]` | the GPUs to compile for |
/// | `with(T = [f16, f32])` | the values of generic parameters that the caller picks from |
/// | `config(BM = [128, 64])` | the values of the other const generics; may be repeated |
/// | `uses(crate::math::gelu)` | the [`#[device]`](macro@device) items that the kernel names |
/// | `fast_math` | allows approximate division and functions |
/// | `persistent` | starts only as many blocks as fit on the GPU; each takes several block indices |
/// | `dependent_launch` | lets the kernel start while the one before it on the stream drains |
/// | `aligned_only` | compiles only for aligned arguments, and rejects others |
/// | `max_registers = 128` | caps the registers of each thread |
/// | `jit` | compiles values that `with` does not list at run time; needs the crate `tirx-jit` |
/// | `max_variants = 128` | raises the limit of 64 variants |
///
/// `docs/language.md` describes what a body may contain.
#[proc_macro_attribute]
pub fn kernel(attr: TokenStream, item: TokenStream) -> TokenStream {
    let (arguments, item) = (Arguments::new(attr.into()), item.into());
    let supplier = &mut |path: &[_]| arguments.package(path);
    let linked = Linked::new(arguments.written.clone(), Clone::clone(&item), supplier);
    let linked = match linked {
        Ok(linked) => linked,
        Err(stop) => return stopped(stop, &arguments, quote!(::tirx_runtime::kernel), &item),
    };
    let compile = AssertUnwindSafe(|| tirx_core::compile(linked.options.clone(), linked.item()));
    let Compiled { signature, spec, outline, source } =
        catch_unwind(compile).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Compiled {
                signature: None,
                spec: Err(vec![Diagnostic::internal(Span::call_site(), text)]),
                outline: Outline::default(),
                source: None,
            }
        });
    // Completion needs all that comes before the cursor to stay the same as one types.
    let mut output = editor::shadow(&linked);
    output.extend(report(spec.as_ref().err().map_or(&[], Vec::as_slice)));
    output.extend(signature.map(|it| {
        launcher::expand(&it, &linked.imports, spec.as_ref().ok(), source.as_ref(), &outline)
    }));
    rename::apply(output).into()
}

/// Runs one PTX instruction in each thread. It belongs in the body of a [`macro@kernel`].
///
/// The opcode is a chain, as in `ptx!(ex2.approx.ftz.f32(y, x))`, or its exact text in a string.
/// Operands come in PTX's order, destinations first. All of it is checked at compile time, and any
/// instruction but pure arithmetic needs an `unsafe` block. `docs/ptx.md` has the rules.
#[proc_macro]
pub fn ptx(_: TokenStream) -> TokenStream {
    let error =
        Diagnostic::error(Span::call_site(), "`ptx!` belongs inside a `#[kernel]` function")
            .help("it runs on the GPU: move it into a kernel's body, or a `fn` nested there");
    syn::Error::new(error.span, error).into_compile_error().into()
}

/// Makes an item available to kernels, in any module or crate.
///
/// It goes on a `fn`, a `const`, a `struct`, an `enum`, a `type`, or an inline `mod` that may also
/// hold `impl`, `trait` and `use`. It comes before any `#[derive]`.
///
/// | Option | Meaning |
/// |---|---|
/// | `uses(crate::math::gelu)` | the `#[device]` items that it names, as for a [kernel](macro@kernel) |
/// | `host` | hands all of it to rustc too; otherwise the host gets only types and constants |
///
/// `docs/device-items.md` has the rules.
#[proc_macro_attribute]
pub fn device(attr: TokenStream, item: TokenStream) -> TokenStream {
    let (arguments, item) = (Arguments::new(attr.into()), item.into());
    let supplier = &mut |path: &[_]| arguments.package(path);
    let item = match DeviceItem::new(arguments.written.clone(), Clone::clone(&item), supplier) {
        Ok(item) => item,
        Err(stop) => return stopped(stop, &arguments, quote!(::tirx_runtime::device), &item),
    };
    // rustc's own copy serves the editor better than any view.
    let view = (!item.is_for_host).then(|| editor::view(item.declarations()));
    let checked = match tirx_core::check_device(&item) {
        Ok(outline) => device::skeleton(&item, outline),
        Err(errors) => report(&errors),
    };
    let expanded = device::expand(&item);
    rename::apply(quote!(#view #checked #expanded)).into()
}

/// What `item` expands to while it lacks a package, or cannot be linked.
fn stopped(
    stop: Stop,
    arguments: &Arguments,
    attribute: proc_macro2::TokenStream,
    item: &proc_macro2::TokenStream,
) -> TokenStream {
    match stop {
        Stop::Missing(path) => rename::apply(arguments.fetch(&path, attribute, item)).into(),
        Stop::Errors(errors) => report(&errors).into(),
    }
}

fn report(errors: &[Diagnostic]) -> proc_macro2::TokenStream {
    // A macro on stable Rust cannot attach a note to an error, so each label is an error too.
    let with_labels = |error: &Diagnostic| {
        let mut text = error.to_string();
        // rustc shows an error in another crate's tokens at the attribute that has brought them.
        if error.span.start().line > 0 && error.span.file() != Span::call_site().file() {
            text +=
                &format!("\nnote: this is at {}:{}", error.span.file(), error.span.start().line);
        }
        let mut all = syn::Error::new(error.span, text);
        all.extend(error.labels.iter().map(|label| syn::Error::new(label.span, label)));
        all.into_compile_error()
    };
    errors.iter().map(with_labels).collect()
}

/// What `#[kernel]` and `#[device]` have rust-analyzer expand in place of a body.
#[doc(hidden)]
#[proc_macro]
pub fn __editor_view(items: TokenStream) -> TokenStream {
    rename::apply(tirx_core::editor_view(items.into())).into()
}

/// Declares the documented functions of `tirx_runtime::language`.
#[doc(hidden)]
#[proc_macro]
pub fn __instructions(entries: TokenStream) -> TokenStream {
    language::functions.parse(entries).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Declares the documented methods of `tirx_runtime::language::Tensor`.
#[doc(hidden)]
#[proc_macro]
pub fn __methods(entries: TokenStream) -> TokenStream {
    language::methods.parse(entries).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Fails to compile unless `tirx_runtime::language` declares every built-in.
#[doc(hidden)]
#[proc_macro]
pub fn __require_all_builtins(_: TokenStream) -> TokenStream {
    language::require_all().into()
}

/// Declares a macro beside a function of `tirx_runtime::math`. A kernel takes `math::erf` for a
/// `#[device]` item, and that macro tells it to use the built-in.
#[doc(hidden)]
#[proc_macro]
pub fn __math_package(name: TokenStream) -> TokenStream {
    let name = syn::parse_macro_input!(name as syn::Ident);
    let carrier = quote::format_ident!("__tirx_math_{name}");
    let public = syn::Visibility::Public(Default::default());
    let declaration = carrier::declare(&carrier, &tirx_core::Package::of_math(&name), &public);
    quote!(#declaration #[doc(hidden)] pub use #carrier as #name;).into()
}
