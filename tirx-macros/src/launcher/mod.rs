//! Writes a kernel's launcher and its module, from its signature and its compiled form.
//!
//! The module cannot see the names around a kernel that is inside a function, so it uses none.
//! Where it must speak of the user's types, it declares a trait, which is implemented beside it.

mod config;
mod generics;
mod params;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use tirx_abi::{DType, KernelSource, KernelSpec};
use tirx_core::{Imports, Outline, Signature};

struct Launcher<'a> {
    signature: &'a Signature,
    imports: &'a Imports,
    module: Ident,
}

/// Without a `spec` the kernel has errors, and the items are there only for its callers' sake.
pub fn expand(
    signature: &Signature,
    imports: &Imports,
    spec: Option<&KernelSpec>,
    source: Option<&KernelSource>,
    outline: &Outline,
) -> TokenStream {
    let Signature { attrs, visibility, name, .. } = signature;
    let launcher = Launcher { signature, imports, module: format_ident!("{}_kernel", name) };
    let module = &launcher.module;
    let json = spec.map(serde_json::to_string).transpose().expect("a spec is plain data");
    let json = Literal::string(&json.unwrap_or_default());
    let jit = source.map(|source| {
        let json = Literal::string(&serde_json::to_string(source).expect("tokens are plain data"));
        quote!(.specialised_by({
            static JIT: ::tirx_jit::Embedded = ::tirx_jit::Embedded::new(#json);
            &JIT
        }))
    });
    let about = format!("The variants of the kernel `{}`.", name.unraw());
    let with_values = spec.and_then(|spec| crate::rustdoc::with_values(signature, spec));
    let config = config::declare(signature, spec);
    let functions = launcher.module_functions();
    let [choice_traits, choice_impls] = launcher.choices();
    let [argument_trait, argument_impls] = launcher.argument_trait();

    let (generics, predicates) = (launcher.generics_as_written(), launcher.predicates());
    let params = signature.params.iter().map(|param| launcher.parameter(param));
    let dev = hidden("dev");
    let with = launcher.with(&quote!(#module::));
    let args = launcher.arguments(false);
    // Inside the launcher, the skeleton has the kernel's lint levels.
    let skeleton = crate::skeleton::expand(outline, name);
    // A name that was misread may be the cause of an error, so rustc checks the names even then.
    let levels = spec.is_none().then(|| quote!(#[allow(unused_variables)]));
    quote! {
        #(#attrs)*
        #with_values
        #[allow(dead_code, clippy::too_many_arguments, clippy::missing_errors_doc)]
        #[allow(clippy::multiple_bound_locations, clippy::needless_pass_by_value)]
        #visibility fn #name<#(#generics),*>(#dev: &::tirx_runtime::Device, #(#params),*)
            -> ::core::result::Result<(), ::tirx_runtime::Error>
        where #(#predicates),*
        {
            #levels
            #skeleton
            #module::KERNEL.launch(#dev, #with, ::core::option::Option::None, #args)
        }

        #choice_impls
        #argument_impls

        #[doc = #about]
        #[allow(dead_code, nonstandard_style, unreachable_pub, clippy::too_many_arguments)]
        #visibility mod #module {
            /// The PTX, what the launcher checks, and the compiler's report.
            pub static KERNEL: ::tirx_runtime::Kernel =
                // SAFETY: the compiler has just made this spec. Without one, the build fails.
                unsafe { ::tirx_runtime::Kernel::from_json(#json) } #jit;

            #[doc(hidden)]
            pub const IS_KERNEL: bool = true;

            #choice_traits
            #argument_trait
            #config
            #functions
        }
    }
}

/// A name that no parameter of the kernel can clash with.
fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn scalar_type(dtype: DType) -> TokenStream {
    let name = format_ident!("{}", dtype.name());
    match dtype.is_narrow() || (dtype.is_float() && dtype.bits() < 32) {
        true => quote!(::tirx_runtime::prelude::#name),
        false => quote!(::core::primitive::#name),
    }
}

impl Launcher<'_> {
    /// `launch_with` and `tune`.
    fn module_functions(&self) -> TokenStream {
        let params = Vec::from_iter(
            self.signature
                .params
                .iter()
                .enumerate()
                .map(|(at, param)| self.module_parameter(at, param)),
        );
        let generics = self.module_generics();
        let dev = hidden("dev");
        let config = hidden("config");
        let values = config::values(self.signature, &config);
        let (with, args) = (self.with(&quote!()), self.arguments(true));
        let tuning = hidden("tuning");
        quote! {
        /// Launches the kernel in this config, which must be one of [`Config::ALL`].
        #[allow(unused_variables, clippy::missing_errors_doc)]
        pub fn launch_with<#(#generics),*>(
            #dev: &::tirx_runtime::Device,
            #config: Config,
            #(#params),*
        ) -> ::core::result::Result<(), ::tirx_runtime::Error> {
            KERNEL.launch(#dev, #with, ::core::option::Option::Some(&#values), #args)
        }

        /// Times each config that fits the device and these arguments, and returns the fastest,
        /// which later launches of about this size then use. `&mut` arguments are left as they
        /// were.
        ///
        /// The simulator ranks by estimate. `Device::last_tuning` has the times.
        #[allow(unused_variables, clippy::missing_errors_doc, clippy::missing_panics_doc)]
        pub fn tune<#(#generics),*>(#dev: &::tirx_runtime::Device, #(#params),*)
            -> ::core::result::Result<Config, ::tirx_runtime::Error>
        {
            let #tuning = KERNEL.tune(#dev, #with, #args)?;
            ::core::result::Result::Ok(*Config::ALL
                .iter()
                .find(|#config| #tuning.trials[#tuning.best].config == #values)
                .expect("`Config::ALL` lists every config that was compiled"))
        }
        }
    }
}
