//! Opens a GPU or a simulator, and allocates on it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockWriteGuard, Weak};

use cudarc::driver::{CudaStream, sys::CUstream};
use tirx_abi::{Target, UnknownTarget};

use crate::backend::{Backend, Properties, cuda, cuda::Cuda, sim::Sim};
use crate::launch::{Launcher, Region};
use crate::{Buffer, BufferViewMut, Element, Error, Plain, Storable, output};

/// What the simulator is unless it is told otherwise.
const DEFAULT_SIM_TARGET: Target = Target::Sm90a;

/// A GPU with one stream, or a simulated GPU.
///
/// Work runs in the order of the calls. Clones are the same device, and can be used from any
/// thread. Each constructor makes a separate device, which rejects the buffers of others, except
/// that one stream has only one device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    kind: Kind,
    properties: Properties,
    launcher: Result<Mutex<Launcher>, Error>,
    /// Keeps a capture from beginning in the middle of another thread's call. Lock it before `launcher`.
    capture_gate: RwLock<()>,
}

enum Kind {
    Cuda(Cuda),
    Sim(Sim),
}

impl Kind {
    fn backend(&self) -> &dyn Backend {
        match self {
            Kind::Cuda(cuda) => cuda,
            Kind::Sim(sim) => sim,
        }
    }
}

/// Locks a mutex whose data stays valid even if a thread panics while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    /// The first CUDA GPU or, where no driver is installed, the simulator as `sm_90a`.
    ///
    /// Falling back is announced once on standard error. A driver that is installed and fails is an
    /// error. The environment variable `TIRX_DEVICE` overrides the choice: `cuda`, `cuda:1`, `sim`
    /// or `sim:sm_80`.
    pub fn open() -> Result<Device, Error> {
        let choice = std::env::var_os("TIRX_DEVICE").unwrap_or_default();
        match choice.to_string_lossy().trim() {
            "" => Self::first_gpu_or_simulator(),
            choice => Self::named(choice),
        }
    }

    fn first_gpu_or_simulator() -> Result<Device, Error> {
        static ANNOUNCEMENT: Once = Once::new();
        match Self::cuda(0) {
            Err(Error::NoDriver) => {
                ANNOUNCEMENT.call_once(|| {
                    output::announce(&format!("no CUDA driver is installed, so kernels run on the simulator, as {DEFAULT_SIM_TARGET}"));
                });
                Ok(Self::sim(DEFAULT_SIM_TARGET))
            }
            opened => opened,
        }
    }

    fn named(value: &str) -> Result<Device, Error> {
        let invalid = |reason: &str| Error::DeviceVariable {
            value: value.to_owned(),
            reason: reason.to_owned(),
        };
        match (value, value.split_once(':')) {
            ("cuda", _) => Self::cuda(0),
            ("sim", _) => Ok(Self::sim(DEFAULT_SIM_TARGET)),
            (_, Some(("cuda", ordinal))) => Self::cuda(
                ordinal.parse().map_err(|_| invalid("a GPU's number must follow `cuda:`"))?,
            ),
            (_, Some(("sim", target))) => target
                .parse()
                .map(Self::sim)
                .map_err(|error: UnknownTarget| invalid(&error.to_string())),
            _ => Err(invalid("expected `cuda`, `cuda:1`, `sim` or `sim:sm_90a`")),
        }
    }

    /// The CUDA GPU of this number, with a new stream in its primary context.
    pub fn cuda(ordinal: usize) -> Result<Device, Error> {
        let device = Self::from_stream(cuda::new_stream(ordinal)?);
        device.backend()?;
        Ok(device)
    }

    /// The GPU of a cudarc stream. Work goes to that stream, in order with the caller's own.
    ///
    /// If the stream has a device already, this returns that one.
    ///
    /// It neither waits for the stream nor queues anything on it. If tirx cannot use the GPU, every call on the
    /// device that returns a `Result` says why.
    pub fn from_stream(stream: Arc<CudaStream>) -> Device {
        // Devices on one stream share buffers, so they must also share their failed checks.
        static DEVICES: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());
        let find = |devices: &[Weak<Inner>]| {
            let mut alive = devices.iter().filter_map(Weak::upgrade).map(Device);
            alive.find(|device| device.cuda_stream() == Some(&stream))
        };
        if let Some(known) = find(&lock(&DEVICES)) {
            return known;
        }
        // This calls the driver, so it must not hold the lock.
        let device = Self::on_gpu(Cuda::new(stream.clone()));
        let mut devices = lock(&DEVICES);
        devices.retain(|known| known.strong_count() > 0);
        let known = find(&devices);
        if known.is_none() && device.backend().is_ok() {
            devices.push(Arc::downgrade(&device.0));
        }
        drop(devices);
        known.unwrap_or(device)
    }

    /// The GPU of this number, with all work on a stream that another library owns.
    ///
    /// # Safety
    /// `stream` must be of that GPU's primary context, and be alive whenever the device queues work,
    /// waits or is dropped.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: CUstream) -> Result<Device, Error> {
        let context = cuda::primary_context(ordinal)?;
        // SAFETY: the caller vouches for the stream.
        let device = Self::from_stream(unsafe { context.wrap_borrowed_stream(stream) });
        device.backend()?;
        Ok(device)
    }

    fn on_gpu(cuda: Cuda) -> Device {
        match cuda.properties() {
            Ok(properties) => Self::new(Kind::Cuda(cuda), properties),
            Err(error) => {
                let name = "unusable GPU".to_owned();
                let properties = Properties {
                    name,
                    target: Target::Sm80,
                    sm_count: 1,
                    max_shared_bytes: 0,
                    l2_bytes: 0,
                    model: None,
                };
                Device(Arc::new(Inner {
                    kind: Kind::Cuda(cuda),
                    properties,
                    launcher: Err(error),
                    capture_gate: RwLock::default(),
                }))
            }
        }
    }

    /// A new simulated GPU.
    pub fn sim(target: Target) -> Device {
        Self::sim_with_options(target, tirx_sim::Options::default())
    }

    /// A new simulated GPU that runs every launch with these options.
    pub fn sim_with_options(target: Target, options: tirx_sim::Options) -> Device {
        let (sim, properties) = Sim::new(target, options, tirx_timing::Gpu::for_target(target));
        Self::new(Kind::Sim(sim), properties)
    }

    /// A new simulated GPU whose times are estimated for `gpu`. It reports that GPU's number of SMs,
    /// so that a persistent kernel gets the grid that it would there.
    pub fn sim_of(gpu: &'static tirx_timing::Gpu, options: tirx_sim::Options) -> Device {
        let (sim, properties) = Sim::new(gpu.target, options, Some(gpu));
        Self::new(Kind::Sim(sim), Properties { sm_count: gpu.sms as u32, ..properties })
    }

    fn new(kind: Kind, properties: Properties) -> Device {
        let launcher = Launcher::new(kind.backend(), &properties).map(Mutex::new);
        Device(Arc::new(Inner { kind, properties, launcher, capture_gate: RwLock::default() }))
    }

    /// The product name, such as `NVIDIA H100 80GB HBM3` or `simulator (sm_90a)`.
    pub fn name(&self) -> &str {
        &self.0.properties.name
    }

    /// The newest target that it runs: `Sm90a` on an H100, and `Sm80` on an RTX 3090.
    pub fn target(&self) -> Target {
        self.0.properties.target
    }

    /// Whether it runs kernels that are compiled for `target`.
    pub fn runs(&self, target: Target) -> bool {
        self.target().includes(target)
    }

    /// The number of streaming multiprocessors (SMs). The simulator has 8, except during
    /// [`time`](Self::time) and if it comes from [`sim_of`](Self::sim_of).
    pub fn multiprocessor_count(&self) -> usize {
        let modelled = self.model().filter(|_| self.simulator().is_some_and(Sim::is_estimating));
        modelled.map_or(self.0.properties.sm_count as usize, |gpu| gpu.sms as usize)
    }

    /// The timing model of the GPU that it is or simulates, if there is one.
    pub fn model(&self) -> Option<&'static tirx_timing::Gpu> {
        self.0.properties.model
    }

    /// The most shared memory that a block can have.
    pub fn max_shared_bytes(&self) -> u32 {
        self.0.properties.max_shared_bytes
    }

    /// The size of its L2 cache. The simulator has none.
    pub fn l2_bytes(&self) -> usize {
        self.0.properties.l2_bytes as usize
    }

    /// Whether it is the simulator.
    pub fn is_simulator(&self) -> bool {
        self.cuda_stream().is_none()
    }

    /// The stream that its work goes to, for events, graphs and libraries; `None` on the simulator.
    pub fn cuda_stream(&self) -> Option<&Arc<CudaStream>> {
        self.gpu().map(|cuda| &cuda.stream)
    }

    /// What the simulator counted in the last launch, if that succeeded; `None` on a GPU.
    pub fn last_sim_stats(&self) -> Option<tirx_sim::Stats> {
        self.simulator()?.last_stats()
    }

    /// Calls `launches`, and counts for each source line what the kernels that it launches on this
    /// simulator do. Print the result to see a table.
    pub fn profile(
        &self,
        launches: impl FnOnce() -> Result<(), Error>,
    ) -> Result<tirx_sim::Profile, Error> {
        self.simulator().ok_or(Error::ProfileOnGpu)?.profile(launches)
    }

    /// What the simulator's last launch printed, which also went to standard output; `None` on a
    /// GPU.
    pub fn last_sim_output(&self) -> Option<String> {
        self.simulator().map(Sim::last_output)
    }

    /// Waits for all queued work, and reports a check that failed in a launch by this thread.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.wait(None)
    }

    /// Reports a check that has failed by now in any thread's launch, without waiting for the device.
    ///
    /// On a GPU, it sees the launches and other libraries' graphs that follow its first call. From
    /// then on those share a word in host memory, so none ever waits, and a failed check goes to
    /// whichever thread polls or waits first. A kernel that is still running may fail again.
    pub fn poll_checks(&self) -> Result<(), Error> {
        let Some(cuda) = self.gpu() else { return self.synchronize() };
        let mut launcher = self.launcher()?;
        launcher.faults.start_polling(cuda)?;
        launcher.faults.poll()
    }

    /// Like `synchronize`, and also reports a check that failed in a launch that wrote to `read`.
    pub(crate) fn wait(&self, read: Option<&Region>) -> Result<(), Error> {
        self.uncaptured("wait for the device", |backend| {
            // Other threads can go on launching while this one waits.
            backend.synchronize()?;
            self.launcher()?.take_failed_check(backend, read)
        })
    }

    /// A buffer of `len` zeros.
    pub fn zeros<T: Storable>(&self, len: usize) -> Result<Buffer<T>, Error> {
        Buffer::zeros(self, len)
    }

    /// A buffer of `len` elements with unspecified values, for results that pass between launches.
    ///
    /// Unlike [`zeros`](Self::zeros), it queues no work and can be made during a capture. A GPU
    /// reuses its memory for later scratch buffers, and frees that with the device. The simulator
    /// sets every bit, so that a float that is read before it is written is NaN.
    pub fn scratch<T: Element + Plain>(&self, len: usize) -> Result<Buffer<T>, Error> {
        Buffer::scratch(self, len)
    }

    /// A buffer with a copy of `values`.
    pub fn upload<T: Storable>(&self, values: &[T]) -> Result<Buffer<T>, Error> {
        let mut buffer = self.zeros(values.len())?;
        buffer.copy_from_slice(values)?;
        Ok(buffer)
    }

    /// A view of `len` elements at the device address `ptr`, which something else owns.
    ///
    /// # Safety
    /// The elements must be memory of this device, and stay allocated until all work that is given
    /// the view has run. Work on other streams that uses them must be ordered with this device's.
    /// Such work includes each launch of a [`Graph`](crate::Graph) that recorded the view, and all of
    /// a call of [`time`](Self::time) during which the view is written.
    pub unsafe fn borrow_raw<T: Storable>(&self, ptr: u64, len: usize) -> BufferViewMut<'_, T> {
        BufferViewMut::new(self, ptr, len)
    }

    pub(crate) fn gpu(&self) -> Option<&Cuda> {
        if let Kind::Cuda(cuda) = &self.0.kind { Some(cuda) } else { None }
    }

    pub(crate) fn simulator(&self) -> Option<&Sim> {
        if let Kind::Sim(sim) = &self.0.kind { Some(sim) } else { None }
    }

    pub(crate) fn backend(&self) -> Result<&dyn Backend, Error> {
        let usable = self.0.launcher.as_ref().map_err(Error::clone);
        usable.map(|_| self.0.kind.backend())
    }

    /// Does `work`, an `action` that a graph cannot hold. No capture begins meanwhile.
    pub(crate) fn uncaptured<T>(
        &self,
        action: &'static str,
        work: impl FnOnce(&dyn Backend) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _shared = self.0.capture_gate.read().unwrap_or_else(PoisonError::into_inner);
        self.launcher()?.reject_in_capture(action)?;
        work(self.backend()?)
    }

    /// Waits for the calls of `uncaptured` that are under way, and holds up new ones.
    pub(crate) fn exclude_uncaptured(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.capture_gate.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn launcher(&self) -> Result<MutexGuard<'_, Launcher>, Error> {
        self.0.launcher.as_ref().map(lock).map_err(Error::clone)
    }
}

/// Devices are equal if they take each other's buffers.
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Ok(launcher) = &self.launcher {
            lock(launcher).free(self.kind.backend());
        }
    }
}
