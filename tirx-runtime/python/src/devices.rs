//! The devices of the process: one for each stream that has been launched on, and the simulators.
//!
//! They are never dropped, since the graphs that other libraries have captured use their modules.

use std::ptr::with_exposed_provenance_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tirx_runtime::cudarc::driver::DriverError;
use tirx_runtime::{CurrentContext, Device, Error, Target};

use crate::error::{bad_argument, from_runtime};

/// Another library's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    pub gpu: usize,
    pub handle: usize,
}

struct Devices {
    streams: Vec<(Stream, Device)>,
    simulators: Vec<Device>,
    /// What CPU tensors run on, unless the kernel is for another target.
    simulated: Target,
}

fn devices() -> MutexGuard<'static, Devices> {
    static DEVICES: Mutex<Devices> = Mutex::new(Devices {
        streams: Vec::new(),
        simulators: Vec::new(),
        simulated: Target::Sm90a,
    });
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The simulator for a kernel that lists these `targets`, or none.
pub fn simulator(targets: &[Target]) -> Device {
    let mut devices = devices();
    let preferred = devices.simulated;
    let runs_there = targets.iter().any(|&it| preferred.includes(it));
    let target = targets.last().copied().filter(|_| !runs_there).unwrap_or(preferred);
    let known = devices.simulators.iter().find(|it| it.target() == target).cloned();
    known.unwrap_or_else(|| {
        let new = Device::sim(target);
        devices.simulators.push(new.clone());
        new
    })
}

pub fn on_stream(stream: Stream) -> Result<Device, Error> {
    let mut devices = devices();
    if let Some((_, device)) = devices.streams.iter().find(|known| known.0 == stream) {
        return Ok(device.clone());
    }
    let _restore = CurrentContext::save();
    // SAFETY: the stream is the current one of a tensor's library, on that tensor's GPU. The device
    // only ever uses it in calls that have just been given this handle.
    let device =
        unsafe { Device::from_raw_stream(stream.gpu, with_exposed_provenance_mut(stream.handle)) }?;
    device.poll_checks()?;
    if let Some((_, first)) = devices.streams.first() {
        device.copy_tuning_from(first)?;
    }
    devices.streams.push((stream, device.clone()));
    Ok(device)
}

/// Gives every stream the choices of `tuned`, since a graph is captured on a stream of its own.
pub fn share_tuning(tuned: &Device) -> Result<(), Error> {
    if tuned.is_simulator() {
        return Ok(());
    }
    devices().streams.iter().try_for_each(|(_, device)| device.copy_tuning_from(tuned))
}

/// Waits for all work on the GPUs that kernels have been launched on.
///
/// Raises `KernelFault` if a check has failed in any of those kernels.
#[pyfunction]
pub fn synchronize(py: Python<'_>) -> PyResult<()> {
    let all = Vec::from_iter(devices().streams.iter().map(|(_, device)| device.clone()));
    let wait = |device: &Device| {
        let _restore = CurrentContext::save();
        // The stream's owner may have destroyed it, so this waits for the whole GPU.
        let waited = device.cuda_stream().map_or(Ok(()), |stream| stream.context().synchronize());
        let failed = |error: DriverError| Error::Driver {
            call: "cuCtxSynchronize",
            code: error.0 as u32,
            description: error.to_string(),
        };
        waited.map_err(failed).and_then(|()| device.poll_checks())
    };
    py.detach(|| all.iter().try_for_each(wait)).map_err(from_runtime)
}

pub fn parse_target(name: &str) -> PyResult<Target> {
    name.parse()
        .map_err(|cause| bad_argument("target", format_args!("is not one of tirx's: {cause}")))
}

/// Runs CPU tensors on the simulator of `target` from now on. At first that is `"sm_90a"`.
///
/// A kernel whose `targets` it cannot run gets a simulator of the last of those.
#[pyfunction]
pub fn simulate(target: &str) -> PyResult<()> {
    devices().simulated = parse_target(target)?;
    Ok(())
}
