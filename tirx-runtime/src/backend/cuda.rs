//! The CUDA driver as a backend. All work goes to one stream.
//!
//! cudarc's safe layer owns the context and the stream. Memory, modules and launches use its lower
//! layers, since the safe one has no JIT log, tensor maps or clusters.

use std::ffi::CStr;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use tirx_abi::{DType, Target};

use super::cuda_entry::CudaEntry;
use super::cuda_graph::{self, aside};
use super::cuda_threads::ThreadEvents;
use super::driver::{self, During, describe};
use super::{Backend, Entry, Properties, Replay};
use crate::Error;
use crate::raw::TensorMap;

const JIT_LOG_BYTES: usize = 1 << 16;

/// The compute capabilities whose tensor maps have the layout that [`clear_large_tensor_bit`] knows.
const BLACKWELL: [u32; 6] = [100, 101, 103, 110, 120, 121];

#[derive(Clone)]
pub(crate) struct Cuda {
    pub stream: Arc<CudaStream>,
    /// Only a per-thread stream has these.
    threads: Option<Arc<ThreadEvents>>,
}

/// A new stream on a GPU. The default stream would not do: it cannot be captured in a graph.
pub(crate) fn new_stream(ordinal: usize) -> Result<Arc<CudaStream>, Error> {
    let context = primary_context(ordinal)?;
    // While it tracks events, cudarc calls `cuCtxSynchronize` for a context's first stream. That
    // would invalidate every capture on the GPU.
    // SAFETY: the setting belongs to this new object, which has no slices until it is restored.
    let stream = unsafe {
        context.disable_event_tracking();
        let stream = context.new_stream();
        context.enable_event_tracking();
        stream
    };
    stream.map_err(unusable)
}

pub(crate) fn primary_context(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    driver::probe()?;
    let count = CudaContext::device_count().map_err(unusable)?;
    if ordinal >= count as usize {
        let reason = format!("there is no GPU {ordinal}; the driver sees {count}");
        return Err(Error::UnusableDriver { reason });
    }
    CudaContext::new(ordinal).map_err(unusable)
}

fn unusable(error: DriverError) -> Error {
    Error::UnusableDriver { reason: describe(error) }
}

/// Makes the thread's present context current again when it is dropped.
///
/// A [`Device`](crate::Device) leaves its own context current, and libraries on CUDA's runtime take their current GPU
/// from that.
pub struct CurrentContext(Option<sys::CUcontext>);

impl CurrentContext {
    /// Notes the context. Without a driver or a context, it does nothing.
    pub fn save() -> CurrentContext {
        CurrentContext(driver::probe().ok().and_then(|()| result::ctx::get_current().ok()?))
    }
}

impl Drop for CurrentContext {
    fn drop(&mut self) {
        // SAFETY: the driver checks the handle, and tirx destroys no context that others hold.
        _ = self.0.map(|context| unsafe { result::ctx::set_current(context) });
    }
}

impl Cuda {
    pub fn new(stream: Arc<CudaStream>) -> Cuda {
        Cuda { threads: ThreadEvents::of(&stream).map(Arc::new), stream }
    }

    /// Ten times the major number, plus the minor one.
    fn capability(&self) -> Result<u32, Error> {
        let (major, minor) =
            self.stream.context().compute_capability().during("cuDeviceGetAttribute")?;
        Ok((10 * major + minor) as u32)
    }

    pub fn properties(&self) -> Result<Properties, Error> {
        use sys::CUdevice_attribute::*;
        driver::probe()?;
        let context = self.stream.context();
        let attribute = |which| {
            context.attribute(which).during("cuDeviceGetAttribute").map(|value| value as u32)
        };
        let name = context.name().during("cuDeviceGetName")?;
        let capability = self.capability()?;
        let Some(target) = Target::best_for(capability) else {
            let (major, minor) = (capability / 10, capability % 10);
            let reason =
                format!("{name} has compute capability {major}.{minor}, and tirx needs 8.0");
            return Err(Error::UnusableDriver { reason });
        };
        Ok(Properties {
            model: tirx_timing::Gpu::ALL.iter().find(|gpu| gpu.driver_name == Some(&name)),
            name,
            target,
            sm_count: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        })
    }

    /// The stream's handle, once its context is current on this thread. This also reports an error
    /// that cudarc put aside in a destructor or while ordering streams.
    pub(super) fn bind(&self) -> Result<sys::CUstream, Error> {
        self.stream.context().bind_to_thread().during("an earlier CUDA call")?;
        Ok(self.stream.cu_stream())
    }

    /// Makes a call on the stream, in order with the work of all threads. The context must be current.
    pub(super) fn in_order<T>(
        &self,
        call: impl FnOnce(sys::CUstream) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        self.join()?;
        let outcome = aside(|| call(self.stream.cu_stream()))?;
        self.record().map(|()| outcome)
    }

    fn join(&self) -> Result<(), DriverError> {
        self.threads.as_ref().map_or(Ok(()), |threads| threads.join(&self.stream))
    }

    pub(super) fn record(&self) -> Result<(), DriverError> {
        self.threads.as_ref().map_or(Ok(()), |threads| threads.record(&self.stream))
    }

    /// Waits for the work of all threads.
    pub(super) fn drain(&self) -> Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        self.join()?;
        aside(|| self.stream.synchronize())
    }

    /// Runs a destructor's calls, and puts any error aside for the next call to report.
    pub(super) fn clean_up(&self, calls: impl FnOnce() -> Result<(), DriverError>) {
        let context = self.stream.context();
        let earlier = context.check_err();
        context.record_err(earlier.and(context.bind_to_thread().and_then(|()| calls())));
    }

    /// The time between an event before what `work` queues and one after.
    pub fn seconds(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<f64, Error> {
        let timed = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let start = self.stream.record_event(timed).during("cuEventRecord")?;
        work()?;
        let end = self.stream.record_event(timed).during("cuEventRecord")?;
        Ok(f64::from(aside(|| start.elapsed_ms(&end)).during("cuEventElapsedTime")?) / 1e3)
    }

    fn compile(&self, ptx: &str, entry: &str) -> Result<sys::CUmodule, Error> {
        use sys::CUjit_option::*;
        self.bind()?;
        let image = [ptx.as_bytes(), b"\0"].concat();
        let mut log = vec![0u8; JIT_LOG_BYTES];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        let mut module = null_mut();
        // SAFETY: the image ends in NUL, each option has a value, and the log has the stated size.
        let status = aside(|| unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                image.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
            .result()
        });
        status.map(|()| module).map_err(|error| Error::Jit {
            entry: entry.to_owned(),
            description: describe(error),
            log: CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
        })
    }
}

impl Backend for Cuda {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.bind()?;
        // The driver rejects a size of 0.
        let bytes = bytes.max(1);
        // SAFETY: the stream is alive, and the memory is zeroed before anything reads it.
        let allocate = |stream| unsafe { result::malloc_async(stream, bytes) };
        let allocated = match self.stream.context().has_async_alloc() {
            true => unless_full(self.in_order(allocate))?,
            false => self.allocate_lasting(bytes)?,
        };
        let Some(address) = allocated else { return Ok(None) };
        self.zero(address, bytes).inspect_err(|_| self.free(address))?;
        Ok(Some(address))
    }

    fn allocate_lasting(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.bind()?;
        // SAFETY: callers zero what they use of it.
        unless_full(aside(|| unsafe { result::malloc_sync(bytes.max(1)) }))
    }

    fn allocate_filled(&self, data: &[u8]) -> Result<Option<u64>, Error> {
        let Some(address) = self.allocate_lasting(data.len())? else { return Ok(None) };
        // SAFETY: the range is allocated, `data` stays borrowed until the copy has ended, and nothing
        // else has the stream.
        let fill = || unsafe {
            let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
            let copied = result::memcpy_htod_async(address, data, stream);
            copied.and(result::stream::synchronize(stream)).and(result::stream::destroy(stream))
        };
        let filled = aside(fill).during("cuMemcpyHtoDAsync");
        filled.map(|()| Some(address)).inspect_err(|_| self.free_lasting(address))
    }

    fn free_lasting(&self, address: u64) {
        // SAFETY: the owner frees it once, and only this stream's earlier work uses it.
        let free = || aside(|| unsafe { result::free_sync(address) });
        self.clean_up(|| self.drain().and_then(|()| free()));
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<(), Error> {
        let stream = self.bind()?;
        // SAFETY: the range is allocated, and is freed only in this stream's order.
        let queued = unsafe { result::memset_d8_async(address, 0, bytes, stream) };
        queued.and_then(|()| self.record()).during("cuMemsetD8Async")
    }

    fn free(&self, address: u64) {
        // SAFETY: the owner frees it once, and only this stream's earlier work uses it.
        let free = |stream| unsafe { result::free_async(address, stream) };
        match self.stream.context().has_async_alloc() {
            true => self.clean_up(|| self.in_order(free)),
            false => self.free_lasting(address),
        }
    }

    fn read(&self, address: u64, out: &mut [u8]) -> Result<(), Error> {
        self.bind()?;
        // SAFETY: the range is allocated, and `out` stays borrowed until the copy has ended.
        let copy = |stream| unsafe { result::memcpy_dtoh_async(out, address, stream) };
        self.in_order(copy).during("cuMemcpyDtoHAsync")?;
        self.synchronize()
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.queue_write(address, data)?;
        self.synchronize()
    }

    fn queue_write(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.bind()?;
        // SAFETY: the range is allocated. The driver has read pageable memory when it returns, and
        // `write` keeps any other borrowed until the copy has ended.
        let copy = |stream| unsafe { result::memcpy_htod_async(address, data, stream) };
        self.in_order(copy).during("cuMemcpyHtoDAsync")
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), Error> {
        self.bind()?;
        // SAFETY: both ranges are allocated, and are freed only in this stream's order.
        let copy = |stream| unsafe { result::memcpy_dtod_async(to, from, bytes, stream) };
        self.in_order(copy).during("cuMemcpyDtoDAsync")
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.drain().during("cuStreamSynchronize")
    }

    fn has_stream_per_thread(&self) -> bool {
        self.threads.is_some()
    }

    fn join_threads(&self) -> Result<(), Error> {
        self.join().during("cuStreamWaitEvent")
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error> {
        use sys::{CUtensorMapFloatOOBfill::*, CUtensorMapSwizzle::*};
        self.bind()?;
        let rank = map.dims.len();
        let swizzle = match map.swizzle_bytes {
            0 => Some(CU_TENSOR_MAP_SWIZZLE_NONE),
            32 => Some(CU_TENSOR_MAP_SWIZZLE_32B),
            64 => Some(CU_TENSOR_MAP_SWIZZLE_64B),
            128 => Some(CU_TENSOR_MAP_SWIZZLE_128B),
            _ => None,
        };
        let element_strides = [1; 5];
        let lengths_agree = rank <= element_strides.len()
            && map.box_dims.len() == rank
            && map.strides_bytes.len() + 1 == rank;
        let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
        let status = match swizzle.filter(|_| lengths_agree) {
            // SAFETY: each array has as many entries as the driver reads for this rank.
            Some(swizzle) => unsafe {
                sys::cuTensorMapEncodeTiled(
                    &mut encoded,
                    map_type(map.dtype),
                    rank as u32,
                    ptr::without_provenance_mut(map.address as usize),
                    map.dims.as_ptr(),
                    map.strides_bytes.as_ptr(),
                    map.box_dims.as_ptr(),
                    element_strides.as_ptr(),
                    sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                    match map.fill_nan {
                        true => CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
                        false => CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                    },
                )
            },
            None => sys::CUresult::CUDA_ERROR_INVALID_VALUE,
        };
        // The driver never says which rule a map breaks, and the simulator does.
        let explained = |error| super::sim::encode(map).err().unwrap_or(error);
        status.result().during("cuTensorMapEncodeTiled").map_err(explained)?;
        if is_small(map) && BLACKWELL.contains(&self.capability()?) {
            clear_large_tensor_bit(&mut encoded);
        }
        Ok(std::array::from_fn(|at| encoded.opaque[at / 8].to_le_bytes()[at % 8]))
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Entry>, Error> {
        Ok(Box::new(CudaEntry::new(self, self.compile(ptx, entry)?, entry)?))
    }

    fn begin_capture(&self) -> Result<(), Error> {
        cuda_graph::begin(self)
    }

    fn end_capture(&self) -> Result<Box<dyn Replay>, Error> {
        cuda_graph::end(self)
    }

    fn is_capturing(&self) -> Result<bool, Error> {
        cuda_graph::is_capturing(&self.stream).during("cuStreamIsCapturing")
    }
}

fn unless_full(allocated: Result<u64, DriverError>) -> Result<Option<u64>, Error> {
    match allocated {
        Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
        other => other.map(Some).during("cuMemAlloc"),
    }
}

/// Whether the tensor spans less than 128 KiB, measured as CUTLASS does.
fn is_small(map: &TensorMap) -> bool {
    let element_bytes = u64::from(map.dtype.bytes());
    let strides = [element_bytes].into_iter().chain(map.strides_bytes.iter().copied());
    let reaches = map
        .dims
        .iter()
        .zip(strides)
        .map(|(extent, stride)| extent.saturating_sub(1).saturating_mul(stride));
    reaches.fold(element_bytes, u64::saturating_add) < 128 << 10
}

/// Applies the workaround in the release notes of NVIDIA's driver 595.71.05, for a small tensor.
///
/// Drivers set bit 85 for small tensors that are not dense, which makes TMA on Blackwell fault now
/// and then. CUTLASS and Triton clear it up to CUDA 13.1. Later drivers are reported to have the bug
/// too, and a correct one leaves the bit clear, so the driver's version is not tested.
fn clear_large_tensor_bit(map: &mut sys::CUtensorMap) {
    map.opaque[1] &= !(1 << 21);
}

fn map_type(dtype: DType) -> sys::CUtensorMapDataType {
    use sys::CUtensorMapDataType::*;
    match dtype {
        DType::F16 => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        DType::Bf16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        DType::F32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        DType::F64 => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        // The driver copies any other type as an integer of its size.
        _ => match (dtype.bytes(), dtype.is_signed()) {
            (..=1, _) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            (2, _) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            (3..=4, false) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            (3..=4, true) => CU_TENSOR_MAP_DATA_TYPE_INT32,
            (5.., false) => CU_TENSOR_MAP_DATA_TYPE_UINT64,
            (5.., true) => CU_TENSOR_MAP_DATA_TYPE_INT64,
        },
    }
}
