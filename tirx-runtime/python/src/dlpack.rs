//! Borrows another library's tensor by [DLPack](https://dmlc.github.io/dlpack/latest/).
//!
//! A type that has the C exchange table, as PyTorch's does, is asked through that, with no call
//! of Python. Any other is asked by `__dlpack__`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};

use pyo3::exceptions::PyTypeError;
use pyo3::types::PyDict;
use pyo3::{ffi, intern, prelude::*};
use tirx_runtime::DType;

use crate::devices::Stream;
use crate::error::{bad_argument, mismatch};

const MAJOR_VERSION: u32 = 1;
const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// The number by which `__dlpack__` knows the legacy default stream.
const LEGACY_STREAM: usize = 1;

#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

#[repr(C)]
struct ManagedVersioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut ManagedVersioned)>,
    flags: u64,
    tensor: DlTensor,
}

#[repr(C)]
struct ExchangeTable {
    version: [u32; 2],
    earlier: *const ExchangeTable,
    allocate: *const c_void,
    export: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut ManagedVersioned) -> c_int,
    import: *const c_void,
    export_unowned: *const c_void,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// Keeps a tensor's memory alive. It must be dropped with the GIL, which its lifetime shows.
#[expect(dead_code, reason = "the fields are there to be dropped")]
pub enum Owner<'py> {
    Exported(Exported<'py>),
    /// A capsule that is never marked as used, so its own destructor frees the tensor.
    Capsule(Bound<'py, PyAny>),
}

pub struct Exported<'py>(NonNull<ManagedVersioned>, #[allow(dead_code)] Python<'py>);

impl Drop for Exported<'_> {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours to delete, once.
        unsafe { self.0.as_ref().deleter.inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// Where a tensor is, and how it lies there.
#[derive(Clone, Debug)]
pub struct Description {
    /// The number of its GPU; `None` on the CPU.
    pub gpu: Option<usize>,
    pub address: u64,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In elements. Those that reach no element are 0.
    pub strides: Vec<usize>,
    pub is_read_only: bool,
}

impl Description {
    /// The elements from its first to its last.
    pub fn span(&self) -> usize {
        let last = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(extent, stride)| extent.saturating_sub(1) * stride);
        if self.shape.contains(&0) { 0 } else { 1 + last.sum::<usize>() }
    }

    pub fn bytes(&self) -> usize {
        self.span() * self.dtype.bytes() as usize
    }

    pub fn is_contiguous(&self) -> bool {
        let mut dims = self.shape.iter().zip(&self.strides).rev().filter(|dim| *dim.0 > 1);
        self.span() == 0
            || dims
                .try_fold(1, |inner, (extent, &stride)| (stride == inner).then_some(inner * extent))
                .is_some()
    }
}

fn element_type(tensor: &DlTensor) -> Option<DType> {
    use DType::*;
    Some(match (tensor.type_code, tensor.bits, tensor.lanes) {
        (0, 8, 1) => I8,
        (0, 16, 1) => I16,
        (0, 32, 1) => I32,
        (0, 64, 1) => I64,
        // Kernels view narrow types in bytes, and the second of these is two floats of 4 bits.
        (1, 8, 1) | (17, 4, 2) => U8,
        (1, 16, 1) => U16,
        (1, 32, 1) => U32,
        (1, 64, 1) => U64,
        (2, 16, 1) => F16,
        (2, 32, 1) => F32,
        (2, 64, 1) => F64,
        (4, 16, 1) => Bf16,
        (6, 8, 1) => Bool,
        (10, 8, 1) => F8e4m3,
        (12, 8, 1) => F8e5m2,
        (14, 8, 1) => F8e8m0,
        _ => return None,
    })
}

fn gpu_of(name: &str, device_type: i32, id: i32) -> PyResult<Option<usize>> {
    match device_type {
        CPU | CUDA_HOST => Ok(None),
        CUDA | CUDA_MANAGED => Ok(Some(id as usize)),
        _ => Err(bad_argument(name, "is neither on the CPU nor on a CUDA GPU")),
    }
}

/// # Safety
/// `tensor` must be as DLPack specifies.
unsafe fn describe(name: &str, tensor: &DlTensor, flags: u64) -> PyResult<Description> {
    let dtype =
        element_type(tensor).ok_or_else(|| bad_argument(name, "has a dtype that kernels lack"))?;
    let rank = tensor.rank as usize;
    let (mut shape, mut strides) = (vec![0; rank], vec![0; rank]);
    let mut inner = 1;
    for dim in (0..rank).rev() {
        // SAFETY: both arrays have `rank` entries, but the strides may be null for row-major order.
        let (extent, stride) = unsafe {
            (
                *tensor.shape.add(dim),
                if tensor.strides.is_null() { inner } else { *tensor.strides.add(dim) },
            )
        };
        let stride = usize::try_from(if extent > 1 { stride } else { 0 });
        strides[dim] = stride
            .map_err(|_| bad_argument(name, "has a negative stride; pass a contiguous copy"))?;
        shape[dim] = extent as usize;
        inner = inner.saturating_mul(extent);
    }
    if tensor.data.is_null() && !shape.contains(&0) {
        return Err(bad_argument(name, "has no memory: it is freed, fake, or wraps other tensors"));
    }
    Ok(Description {
        gpu: gpu_of(name, tensor.device_type, tensor.device_id)?,
        address: tensor.data.addr() as u64 + tensor.byte_offset,
        dtype,
        shape,
        strides,
        is_read_only: flags & READ_ONLY != 0,
    })
}

/// What `object` points to, if it is a capsule of this name.
fn contents<T>(object: &Bound<'_, PyAny>, name: &CStr) -> Option<NonNull<T>> {
    // SAFETY: both calls take any object, and the second cannot fail after the first.
    unsafe {
        let is_valid = ffi::PyCapsule_IsValid(object.as_ptr(), name.as_ptr()) != 0;
        NonNull::new(
            is_valid.then(|| ffi::PyCapsule_GetPointer(object.as_ptr(), name.as_ptr()))?.cast(),
        )
    }
}

fn exchange_table(object: &Bound<'_, PyAny>) -> PyResult<Option<&'static ExchangeTable>> {
    let capsule =
        object.get_type().getattr_opt(intern!(object.py(), "__dlpack_c_exchange_api__"))?;
    let table = capsule.and_then(|it| contents::<ExchangeTable>(&it, c"dlpack_exchange_api"));
    let mut versions = std::iter::successors(table, |it| {
        // SAFETY: a table lives as long as the process, and every version starts with these two fields.
        NonNull::new(unsafe { (*it.as_ptr()).earlier }.cast_mut())
    });
    // SAFETY: as above, and one of our major version has all of our fields.
    Ok(unsafe {
        versions.find(|it| (*it.as_ptr()).version[0] == MAJOR_VERSION).map(|it| it.as_ref())
    })
}

/// Borrows the tensor `object`. If it is on a GPU, its pending work comes before what is then queued
/// on `stream`; and if there is no `stream` yet, that becomes its library's current one.
pub fn borrow<'py>(
    name: &str,
    object: &Bound<'py, PyAny>,
    stream: &mut Option<Stream>,
) -> PyResult<(Description, Owner<'py>)> {
    let py = object.py();
    // PyTorch exports a view that it negates lazily without the sign.
    if let Some(is_negated) = object.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(bad_argument(name, "is a negated view; pass its `resolve_neg()`"));
    }
    let Some(table) = exchange_table(object)? else {
        return borrow_by_method(name, object, stream);
    };
    let mut managed = null_mut();
    // SAFETY: the table is that of the object's type, and this thread has the GIL.
    let status = unsafe { (table.export)(object.as_ptr(), &mut managed) };
    let exported = NonNull::new(managed).filter(|_| status == 0).map(|it| Exported(it, py));
    let exported = exported.ok_or_else(|| cannot_export(name, py, PyErr::fetch(py)))?;
    // SAFETY: the library has just made it.
    let managed = unsafe { exported.0.as_ref() };
    // SAFETY: the same.
    let tensor = unsafe { describe(name, &managed.tensor, managed.flags) }?;
    if let Some(gpu) = tensor.gpu {
        let mut handle = null_mut();
        // SAFETY: the library has a tensor on this device, and this thread has the GIL.
        if unsafe { (table.current_stream)(managed.tensor.device_type, gpu as i32, &mut handle) }
            != 0
        {
            return Err(PyErr::fetch(py));
        }
        let own = Stream { gpu, handle: handle.expose_provenance() };
        // Only the method can order one stream after another.
        if *stream.get_or_insert(own) != own {
            return borrow_by_method(name, object, stream);
        }
    }
    Ok((tensor, Owner::Exported(exported)))
}

fn cannot_export(name: &str, py: Python<'_>, cause: PyErr) -> PyErr {
    // The rest is a C++ backtrace, which the cause keeps.
    let text = cause.value(py).to_string();
    let summary = text.lines().next().unwrap_or_default();
    let error = bad_argument(name, format_args!("cannot be passed by DLPack: {summary}"));
    error.set_cause(py, Some(cause));
    error
}

fn borrow_by_method<'py>(
    name: &str,
    object: &Bound<'py, PyAny>,
    stream: &mut Option<Stream>,
) -> PyResult<(Description, Owner<'py>)> {
    let py = object.py();
    let device = object.getattr_opt(intern!(py, "__dlpack_device__"))?;
    let (device_type, id) =
        device.ok_or_else(|| mismatch(name, "a tensor", object))?.call0()?.extract()?;
    let keywords = PyDict::new(py);
    if let Some(gpu) = gpu_of(name, device_type, id)? {
        let own = match *stream {
            Some(known) if known.gpu != gpu => {
                return Err(bad_argument(name, "is on another GPU than the tensors before it"));
            }
            Some(known) => known,
            None => Stream {
                gpu,
                handle: interop(py)?
                    .call_method1(intern!(py, "current_stream"), (object, gpu))?
                    .extract()?,
            },
        };
        keywords.set_item(intern!(py, "stream"), stream.insert(own).handle.max(LEGACY_STREAM))?;
    }
    let (capsule, dtype) = match export(object, &keywords) {
        Ok(capsule) => (capsule, None),
        Err(cause) => {
            let plain = interop(py)?.call_method1(intern!(py, "exportable"), (object,))?;
            let (plain, dtype) = plain
                .extract::<Option<(Bound<PyAny>, Option<String>)>>()?
                .ok_or_else(|| cannot_export(name, py, cause))?;
            (
                export(&plain, &keywords).map_err(|cause| cannot_export(name, py, cause))?,
                dtype.and_then(|it| DType::from_name(&it)),
            )
        }
    };
    // SAFETY: a capsule's name says what it holds, and a tensor is read only at a version that we know.
    let tensor = unsafe {
        match (
            contents::<ManagedVersioned>(&capsule, c"dltensor_versioned"),
            contents::<Managed>(&capsule, c"dltensor"),
        ) {
            (Some(it), _) if it.as_ref().version[0] == MAJOR_VERSION => {
                describe(name, &it.as_ref().tensor, it.as_ref().flags)
            }
            (_, Some(it)) => describe(name, &it.as_ref().tensor, 0),
            _ => Err(bad_argument(name, "has a version of DLPack that tirx does not know")),
        }
    }?;
    let dtype = dtype.filter(|it| it.bytes() == tensor.dtype.bytes()).unwrap_or(tensor.dtype);
    Ok((Description { dtype, ..tensor }, Owner::Capsule(capsule)))
}

fn export<'py>(
    object: &Bound<'py, PyAny>,
    keywords: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, versioned) = (object.py(), keywords.copy()?);
    versioned.set_item(intern!(py, "max_version"), (MAJOR_VERSION, 0))?;
    match object.call_method(intern!(py, "__dlpack__"), (), Some(&versioned)) {
        // Libraries from before DLPack 1.0 do not take that keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            object.call_method(intern!(py, "__dlpack__"), (), Some(keywords))
        }
        outcome => outcome,
    }
}

fn interop(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "tirx._interop"))
}
