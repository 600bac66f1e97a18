//! What `#[kernel(jit)]` leaves in a program: the kernel's source.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tirx_runtime::abi::KernelSource;
use tirx_runtime::{Generic, Kernel, Specialiser, Target};

use crate::{CompileError, Template, worker};

/// A kernel's source, which is read when a launch first needs it.
pub struct Embedded {
    json: &'static str,
    template: OnceLock<Result<Template, CompileError>>,
}

impl Embedded {
    /// `json` is a [`KernelSource`].
    pub const fn new(json: &'static str) -> Embedded {
        Embedded { json, template: OnceLock::new() }
    }

    fn read(&self) -> Result<Template, CompileError> {
        worker::run(None, || {
            let mut json = serde_json::Deserializer::from_str(self.json);
            // The compiler limits the depth of brackets, to more than serde_json's default.
            json.disable_recursion_limit();
            let source =
                KernelSource::deserialize(&mut json).expect("`#[kernel]` embeds a valid source");
            Ok(Template::new(tirx_core::interface(&source)?, source, None))
        })
    }
}

impl Specialiser for Embedded {
    fn specialise(
        &self,
        device: Target,
        with: &[Generic],
    ) -> Result<Arc<Kernel>, Arc<dyn std::error::Error + Send + Sync>> {
        let shared =
            |error: CompileError| -> Arc<dyn std::error::Error + Send + Sync> { Arc::new(error) };
        let template =
            self.template.get_or_init(|| self.read()).as_ref().map_err(|it| shared(it.clone()))?;
        let mut with = with.iter().copied();
        let generics = template.interface().generics.iter();
        let values =
            Vec::from_iter(generics.map(|it| if it.is_config { None } else { with.next() }));
        template.specialise(device, &values).map_err(shared)
    }
}
