//! Finds the fastest config of a kernel, and remembers it for later launches.
//!
//! `measure` tries the configs, `key` says which launches a choice is for, `choices` holds a
//! device's choices, and `file` stores them.

mod choices;
mod file;
mod key;
mod measure;

use std::fmt;
use std::path::Path;

use tirx_abi::Generic;

pub(crate) use choices::Choices;
pub(crate) use key::fingerprint;

use crate::launch::Request;
use crate::{Arg, Device, Error, Kernel};

/// What one call of `tune` found. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The kernel's name.
    pub kernel: String,
    /// The device's name.
    pub device: String,
    /// Whether the times are the simulator's estimates, and not a GPU's measurements.
    pub estimated: bool,
    /// The names of a config's parameters.
    pub names: Vec<String>,
    /// Each config, in the order written.
    pub trials: Vec<Trial>,
    /// The position in `trials` of the fastest config; of several, the first.
    pub best: usize,
}

/// How one config did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The values of its parameters.
    pub config: Vec<Generic>,
    /// The time of a launch, or why the config does not fit the device or the arguments.
    pub seconds: Result<f64, Error>,
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.estimated { "ranked by estimate" } else { "timed" };
        write!(f, "`{}` on {}, {how}:", self.kernel, self.device)?;
        for (at, Trial { config, seconds }) in self.trials.iter().enumerate() {
            let values = self.names.iter().zip(config).map(|(name, to)| format!("{name} = {to}"));
            let mark = if at == self.best { '*' } else { ' ' };
            write!(f, "\n{mark} ({}): ", values.collect::<Vec<_>>().join(", "))?;
            match seconds {
                Ok(seconds) => write!(f, "{:.3} us", seconds * 1e6)?,
                Err(reason) => write!(f, "skipped: {reason}")?,
            }
        }
        Ok(())
    }
}

impl Kernel {
    /// Tries each config on `args`, and has later launches of about this size on `device` use the
    /// fastest. It waits for the device, and leaves `&mut` arguments as they were. `NAME_kernel::tune`
    /// calls this.
    pub fn tune(
        &self,
        device: &Device,
        with: &[Generic],
        args: &[Arg<'_>],
    ) -> Result<Tuning, Error> {
        if let Some(kernel) = self.specialised(device, with)? {
            return kernel.tune(device, with, args);
        }
        let request = Request { device, spec: self.spec(), with, config: None, args };
        device.reject_in_timing("tune")?;
        let mut launcher = device.launcher()?;
        launcher.reject_in_capture("tune")?;
        let tuning = measure::configs(&mut launcher, self, &request)?;
        launcher.choices.choose(self, &request, tuning.clone());
        Ok(tuning)
    }
}

impl Device {
    /// What the last successful `tune` on this device found.
    pub fn last_tuning(&self) -> Option<Tuning> {
        self.launcher().ok()?.choices.last.clone()
    }

    /// Adds the choices of `other`, such as another stream of this GPU, as `load_tuning` does a file's.
    pub fn copy_tuning_from(&self, other: &Device) -> Result<(), Error> {
        let choices = other.launcher()?.choices.all();
        self.launcher()?.choices.extend(choices);
        Ok(())
    }

    /// Writes the choices that `tune` made or `load_tuning` read. The file is replaced atomically.
    pub fn save_tuning(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let choices = self.launcher()?.choices.all();
        file::save(path.as_ref(), choices)
    }

    /// Adds a file's choices to this device's, in place of any for the same kernel and sizes.
    ///
    /// Those for other GPUs, or for kernels that have changed since, have no effect, and are saved
    /// again. A GPU also takes those of the simulator that models it, where it has none that were
    /// measured. A file with any error adds nothing.
    pub fn load_tuning(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let loaded = file::load(path.as_ref())?;
        self.launcher()?.choices.extend(loaded);
        Ok(())
    }
}
