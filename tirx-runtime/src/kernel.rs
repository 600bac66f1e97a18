//! A compiled kernel, as the macro embeds it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tirx_abi::{Generic, KernelSpec, Target};

use crate::{Arg, Device, Error};

/// A compiled kernel: the `KERNEL` in the module that `#[kernel]` adds beside a launcher.
pub struct Kernel {
    json: &'static str,
    parsed: OnceLock<Parsed>,
    specialiser: Option<&'static dyn Specialiser>,
}

/// Compiles a kernel that has the option `jit`, so that the runtime need not link the compiler.
#[doc(hidden)]
pub trait Specialiser: Sync + std::panic::RefUnwindSafe {
    /// The kernel for these values of `with`, on a device of this target.
    fn specialise(
        &self,
        device: Target,
        with: &[Generic],
    ) -> Result<Arc<Kernel>, Arc<dyn std::error::Error + Send + Sync>>;
}

struct Parsed {
    id: usize,
    spec: KernelSpec,
    fingerprint: OnceLock<u64>,
}

impl Parsed {
    fn new(spec: KernelSpec) -> Parsed {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Parsed { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), spec, fingerprint: OnceLock::new() }
    }
}

impl Kernel {
    /// A kernel that `#[kernel]` has compiled.
    ///
    /// # Safety
    /// `json` must be a spec as the compiler made it. The launcher trusts what it says of its PTX.
    #[doc(hidden)]
    pub const unsafe fn from_json(json: &'static str) -> Kernel {
        Kernel { json, parsed: OnceLock::new(), specialiser: None }
    }

    /// This kernel, with `specialiser` for the values of generic parameters that it lacks.
    #[doc(hidden)]
    pub const fn specialised_by(mut self, specialiser: &'static dyn Specialiser) -> Kernel {
        self.specialiser = Some(specialiser);
        self
    }

    /// The kernel that stands in for this one, if this is not compiled for `with` and can be.
    pub(crate) fn specialised(
        &self,
        device: &Device,
        with: &[Generic],
    ) -> Result<Option<Arc<Kernel>>, Error> {
        let is_missing = || self.spec().variants.iter().all(|variant| variant.with != with);
        let specialiser =
            self.specialiser.filter(|_| with.len() == self.spec().with.len() && is_missing());
        let kernel = specialiser.map(|it| it.specialise(device.target(), with)).transpose();
        kernel.map_err(|cause| Error::Compile { kernel: self.spec().name.clone(), cause })
    }

    /// A kernel that was compiled at run time.
    ///
    /// # Safety
    /// `spec` must be as the compiler made it. The launcher trusts what it says of its PTX.
    pub unsafe fn from_spec(spec: KernelSpec) -> Kernel {
        Kernel { json: "", parsed: OnceLock::from(Parsed::new(spec)), specialiser: None }
    }

    fn parsed(&self) -> &Parsed {
        self.parsed.get_or_init(|| {
            let mut json = serde_json::Deserializer::from_str(self.json);
            // The compiler limits the depth of expressions, to more than serde_json's default.
            json.disable_recursion_limit();
            let spec = KernelSpec::deserialize(&mut json).expect("`#[kernel]` embeds a valid spec");
            Parsed::new(spec)
        })
    }

    /// A small number that no other kernel of this process has. It indexes a device's tables.
    pub(crate) fn id(&self) -> usize {
        self.parsed().id
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        *self.parsed().fingerprint.get_or_init(|| crate::tuning::fingerprint(self.spec()))
    }

    /// Its variants, with their parameters, checks and PTX.
    pub fn spec(&self) -> &KernelSpec {
        &self.parsed().spec
    }

    /// The PTX of the first variant for `target`, which is the default config's aligned one.
    pub fn ptx(&self, target: Target) -> Option<&str> {
        let variant = self.spec().variants.iter().find(|variant| variant.target == target);
        variant.filter(|_| !target.is_trainium()).map(|variant| &*variant.ptx)
    }

    /// The NKI module of the first variant for a Trainium `target`.
    pub fn nki(&self, target: Target) -> Option<&str> {
        let variant = self.spec().variants.iter().find(|variant| variant.target == target)?;
        variant.trainium.as_ref().map(|program| &*program.nki)
    }

    /// What the compiler decided for each variant.
    pub fn report(&self) -> String {
        self.spec().report()
    }

    /// Writes the files that `tirx build` writes, creating `dir` if needed, and returns their paths.
    pub fn write_to(&self, dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        let dir = dir.as_ref();
        let failed = |path: &Path, cause: std::io::Error| Error::Write {
            path: path.to_owned(),
            cause: cause.into(),
        };
        std::fs::create_dir_all(dir).map_err(|cause| failed(dir, cause))?;
        let write = |(name, text): (String, String)| {
            let path = dir.join(name);
            std::fs::write(&path, text).map_err(|cause| failed(&path, cause))?;
            Ok(path)
        };
        crate::build_files(self.spec()).into_iter().map(write).collect()
    }

    /// Checks `args`, and queues the best variant for them on `device`. Launchers call this.
    ///
    /// `with` holds the generic parameters that the caller picks. Without a `config`, it uses the one
    /// that [`tune`](Self::tune) chose for such arguments, or else the first that fits the device.
    pub fn launch(
        &self,
        device: &Device,
        with: &[Generic],
        config: Option<&[Generic]>,
        args: &[Arg<'_>],
    ) -> Result<(), Error> {
        if let Some(kernel) = self.specialised(device, with)? {
            return kernel.launch(device, with, config, args);
        }
        let request = crate::launch::Request { device, spec: self.spec(), with, config, args };
        device.launcher()?.launch(self, &request)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.spec().name).finish()
    }
}
