//! Kernels that wait for the values of their generic parameters.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tirx_core::Interface;
use tirx_runtime::abi::KernelSource;
use tirx_runtime::{Generic, Kernel, Target};

use crate::error::{CompileError, Text};
use crate::worker;

/// Kernels by the target of a device, and by the values of their generic parameters.
type Cache = HashMap<Target, HashMap<Vec<Option<Generic>>, Arc<Kernel>>>;

/// A kernel's source, with what has been compiled from it.
#[derive(Debug)]
pub struct Template {
    interface: Interface,
    source: KernelSource,
    text: Option<Arc<Text>>,
    compiled: Mutex<Cache>,
}

/// Each `#[kernel]` function in `source`, which is Rust with `#[kernel]` and `#[device]` items.
///
/// Errors call it `file`, and the files of its modules are looked for beside that. Most mistakes are
/// reported here, and the rest when a kernel is [specialised](Template::specialise).
pub fn compile(source: &str, file: &str) -> Result<Vec<Template>, CompileError> {
    let text =
        Arc::new(Text { file: file.into(), source: source.trim_start_matches('\u{feff}').into() });
    let kernels = worker::run(Some(&text), || tirx_core::read_kernels(&text.source, file))?;
    Ok(kernels
        .into_iter()
        .map(|(interface, source)| Template::new(interface, source, Some(text.clone())))
        .collect())
}

/// Each `#[kernel]` function in the Rust file at `path`, and in its modules.
pub fn load(path: impl AsRef<Path>) -> Result<Vec<Template>, CompileError> {
    let file = path.as_ref().display().to_string();
    let source = std::fs::read_to_string(path);
    compile(
        &source.map_err(|cause| CompileError::plain(format!("cannot read {file}: {cause}")))?,
        &file,
    )
}

impl Template {
    pub(crate) fn new(
        interface: Interface,
        source: KernelSource,
        text: Option<Arc<Text>>,
    ) -> Template {
        Template { interface, source, text, compiled: Mutex::default() }
    }

    /// Its name, its parameters and its generic parameters.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// The kernel for a device whose [`target`](tirx_runtime::Device::target) is `device`.
    ///
    /// `values` has an entry for each generic parameter, in declared order. `None` stands for all
    /// the values that the kernel lists. It is compiled on the first call, and then cached.
    pub fn specialise(
        &self,
        device: Target,
        values: &[Option<Generic>],
    ) -> Result<Arc<Kernel>, CompileError> {
        if let Some(kernel) = self.cached(device, values) {
            return Ok(kernel);
        }
        // Without the lock, other threads go on launching what is there.
        let spec = worker::run(self.text.as_deref(), || {
            tirx_core::compile_source(&self.source, values, device)
        })?;
        // SAFETY: the compiler has just made this spec.
        let kernel = unsafe { Kernel::from_spec(spec) };
        Ok(self
            .cache()
            .entry(device)
            .or_default()
            .entry(values.to_vec())
            .or_insert_with(|| kernel.into())
            .clone())
    }

    /// What [`specialise`](Self::specialise) would return, if it has that already.
    pub fn cached(&self, device: Target, values: &[Option<Generic>]) -> Option<Arc<Kernel>> {
        self.cache().get(&device)?.get(values).cloned()
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.compiled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
