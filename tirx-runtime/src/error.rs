//! Why a call failed, as data, with the wording in one place.

use std::{io, path::PathBuf, sync::Arc};

use tirx_abi::{DType, EvalError, Location, MAX_TENSOR_MAP_EXTENT, MAX_VIEW_EXTENT, Target};

/// Why a call failed.
///
/// `Debug` gives the same text as `Display`, so that `fn main() -> Result<(), Error>` and `unwrap`
/// print a message that can be read.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The launcher rejected the arguments. Nothing has run.
    #[error("cannot launch `{kernel}`: {refusal}")]
    Refused { kernel: String, refusal: Box<Refusal> },
    /// A function of a kernel library rejected an argument. Nothing has run.
    #[error("cannot call `{function}`: `{argument}` {problem}")]
    Argument { function: &'static str, argument: &'static str, problem: Box<BadArgument> },
    /// A kernel with the option `jit` does not compile for the values of a launch. The cause is a
    /// `tirx_jit::CompileError`.
    #[error("cannot compile `{kernel}` for this launch:\n{cause}")]
    Compile { kernel: String, cause: Arc<dyn std::error::Error + Send + Sync> },
    /// A [`Registry`](crate::Registry) has no kernel of this name.
    #[error("there is no kernel `{name}`; the registry has {known:?}")]
    UnknownKernel { name: String, known: Vec<String> },
    /// An `assert!` or an index check failed in a kernel. The device is still usable.
    #[error("kernel `{kernel}` failed at {location}: {message}")]
    CheckFailed { kernel: String, location: Location, message: String },
    /// The simulator found a bug in a kernel, or rejected a request. The device is still usable.
    #[error(transparent)]
    Sim(#[from] tirx_sim::Error),
    /// `TIRX_DEVICE` names no device.
    #[error("TIRX_DEVICE is `{value}`: {reason}")]
    DeviceVariable { value: String, reason: String },
    /// A GPU was asked for where no driver is installed.
    #[error("no CUDA driver is installed; {USE_SIMULATOR}")]
    NoDriver,
    /// The driver is installed, and does not start or has no GPU that tirx can use.
    #[error("CUDA is unusable: {reason}; {USE_SIMULATOR}")]
    UnusableDriver { reason: String },
    /// A call to the driver failed. `code` is its `CUresult`.
    #[error("{call} failed: {description}")]
    Driver { call: &'static str, code: u32, description: String },
    /// The driver could not compile a module. `log` is what its compiler printed.
    #[error("the driver cannot compile the PTX of `{entry}`: {description}\n{log}")]
    Jit { entry: String, description: String, log: String },
    /// The device, or for a download the host, has too little memory.
    #[error("not enough memory on {place} for {len} `{dtype}` elements")]
    OutOfMemory { place: String, len: usize, dtype: DType },
    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into {to}; the lengths must be equal")]
    LengthMismatch { from: usize, to: usize },
    /// The two sides of a copy are on different devices.
    #[error("cannot copy between devices; download with `to_vec` and upload again")]
    CopyBetweenDevices,
    /// A profile was asked of a GPU.
    #[error("only the simulator takes profiles; use `Device::sim`, or {USE_SIMULATOR}")]
    ProfileOnGpu,
    /// The call cannot be made during [`Device::capture`](crate::Device::capture).
    #[error("cannot {action} while the device captures a graph; do it before or after `capture`")]
    InCapture { action: &'static str },
    /// The call cannot be made during [`Device::time`](crate::Device::time).
    #[error("cannot {action} while this thread times launches; do it before or after `time`")]
    InTiming { action: &'static str },
    /// A tuning file is not as tirx writes them.
    #[error("the tuning file {} is damaged: {reason}; delete it and tune again", path.display())]
    DamagedTuning { path: PathBuf, reason: String },
    /// A tuning file has a format that this release does not know.
    #[error(
        "the tuning file {} has version {found}, and this tirx reads version {known}; update tirx, or delete the file and tune again",
        path.display()
    )]
    TuningVersion { path: PathBuf, found: u64, known: u64 },
    /// Standard output did not take what a simulated kernel printed. The kernel has run.
    #[error("cannot write what the kernel printed to standard output: {cause}")]
    Print { cause: Arc<io::Error> },
    /// A file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: Arc<io::Error> },
    /// A file could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: Arc<io::Error> },
}

const USE_SIMULATOR: &str = "set TIRX_DEVICE=sim to run on the simulator";

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// What is wrong with an argument of a kernel library's function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum BadArgument {
    /// A tensor's shape disagrees with the other arguments.
    #[error("has the shape {found:?}, and the other arguments need {expected:?}")]
    Shape { found: Vec<usize>, expected: Vec<usize> },
    /// A tensor reaches past its memory.
    #[error("has {len} elements, too few for the shape {shape:?} with the strides {strides:?}")]
    Bounds { shape: Vec<usize>, strides: Vec<usize>, len: usize },
    /// A tensor does not lie in memory as the kernels need.
    #[error("has the shape {shape:?} and the strides {strides:?}; {requirement}")]
    Layout { shape: Vec<usize>, strides: Vec<usize>, requirement: &'static str },
    /// A size or an option is outside what the function takes.
    #[error("is {found}; {requirement}")]
    Value { found: String, requirement: String },
}

/// What is wrong with the arguments of a launch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Refusal {
    /// No variant has these generic parameters.
    #[error("it is not compiled for {asked}, only for {compiled}; extend its `{option}(..)`")]
    NoVariant { option: &'static str, asked: String, compiled: String },
    /// No variant runs on the device.
    #[error(
        "it is compiled for {compiled}, which an {device} device cannot run; extend its `targets`"
    )]
    NoTarget { compiled: String, device: Target },
    /// Even the smallest config needs more shared memory than the device has.
    #[error("it needs {bytes} bytes of shared memory, and the device gives a block {limit}")]
    SharedMemory { bytes: u32, limit: u32 },
    /// Only variants for aligned arguments fit the device.
    #[error("the arguments are not aligned as the variants that fit this device require")]
    Unaligned,
    /// The number of arguments is wrong.
    #[error("it takes {expected} arguments, not {found}")]
    ArgumentCount { expected: usize, found: usize },
    /// An argument has the wrong type.
    #[error("`{param}` must be `{expected}`, not `{found}`")]
    ArgumentType { param: String, expected: String, found: String },
    /// A slice is in another device's memory.
    #[error("`{param}` belongs to another device")]
    OtherDevice { param: String },
    /// A graph would outlive the borrow of one of cudarc's slices.
    #[error(
        "`{param}` is a cudarc slice, which a graph cannot keep alive; pass a `Buffer`, or a view from `borrow_raw`"
    )]
    BorrowedInGraph { param: String },
    /// The table of a list's members cannot be written while another library captures the stream.
    #[error("`{param}` is a list of slices, which only a graph from `Device::capture` can hold")]
    ListInForeignGraph { param: String },
    /// `Device::time` would restore one of cudarc's slices after its borrow has ended.
    #[error(
        "`{param}` is a cudarc slice, which `time` cannot put back as it was; pass a `Buffer`, or a view from `borrow_raw`"
    )]
    BorrowedInTiming { param: String },
    /// A borrowed address is not that of an element.
    #[error("`{param}` starts at {address:#x}, which is not aligned for `{dtype}`")]
    MisalignedPointer { param: String, address: u64, dtype: DType },
    /// A borrowed slice starts or ends within a word that a store of a narrow element would rewrite.
    #[error(
        "`{param}` has {bytes} bytes at {address:#x}, and the kernel rewrites whole words of 4 bytes to store narrow elements there; make both multiples of 4, or pass a `Buffer`"
    )]
    PartialWord { param: String, address: u64, bytes: u64 },
    /// A borrowed slice is longer than compiled code allows for.
    #[error("`{param}` has {len} elements, and a slice can have at most {MAX_VIEW_EXTENT}")]
    SliceLength { param: String, len: u64 },
    /// A `&mut` argument shares memory with another argument.
    #[error("`{written}` is `&mut`, and overlaps `{other}`")]
    Overlap { written: String, other: String },
    /// The grid has no value.
    #[error("its grid {0}")]
    Grid(EvalError),
    /// The grid is negative, or larger than the device allows.
    #[error("its grid is {grid:?}, and the device takes grids up to {limit:?}")]
    GridLimit { grid: [i128; 3], limit: [u32; 3] },
    /// The grid has more blocks than a persistent kernel can count.
    #[error("its grid has {blocks} blocks, and a persistent kernel takes up to {limit}")]
    PersistentGrid { blocks: u64, limit: u64 },
    /// The grid cannot be split into clusters.
    #[error("its grid {grid:?} is not a multiple of its cluster {cluster:?}; round the grid up")]
    GridCluster { grid: [u32; 3], cluster: [u32; 3] },
    /// An `assume` does not hold.
    #[error("`assume({condition})` at {location} is false")]
    Assumption { condition: String, location: Location },
    /// An `assume`, or the shape or strides of a view, have no value.
    #[error("{what} at {location} {cause}")]
    Arithmetic { what: String, location: Location, cause: EvalError },
    /// A view reaches past its slice.
    #[error(
        "the view of `{param}` at {location}, of shape {shape:?} and strides {strides:?}, reaches past the {len} elements of `{param}`"
    )]
    ViewBounds {
        param: String,
        location: Location,
        shape: Vec<i128>,
        strides: Vec<i128>,
        len: usize,
    },
    /// A view has an extent that compiled code does not allow for.
    #[error(
        "the view of `{param}` at {location} has an extent of {extent}; extents are 0 to {MAX_VIEW_EXTENT}"
    )]
    ViewExtent { param: String, location: Location, extent: i128 },
    /// Several elements of a stored-to view are the same memory.
    #[error(
        "the view of `{param}` at {location} is stored to, so its dimension {dim} cannot have a stride of 0"
    )]
    ZeroStride { param: String, location: Location, dim: usize },
    /// The strides of a stored-to view map several of its elements to the same memory.
    #[error(
        "the view of `{param}` at {location} is stored to, and its elements overlap: it has shape {shape:?} and strides {strides:?}; make each stride at least as large as the span of the dimensions with smaller strides"
    )]
    OverlappingView { param: String, location: Location, shape: Vec<i128>, strides: Vec<i128> },
    /// A TMA store would write past the end of each row.
    #[error(
        "TMA can store to the view of `{param}` at {location}, whose rows have {row_bytes} bytes. It writes whole units of 16 bytes, so it would overwrite what follows each row; pad the view's rows to a multiple of 16 bytes, or use `store_global`"
    )]
    RaggedTmaStore { param: String, location: Location, row_bytes: u64 },
    /// TMA cannot address a view.
    #[error(
        "TMA cannot address the view of `{param}` at {location}: {found}. It needs an address and outer strides that are multiples of 16 bytes, contiguous rows, strides below 2^40 bytes and extents up to {MAX_TENSOR_MAP_EXTENT}; pad the rows, or use `copy_async`, which takes any view"
    )]
    TensorMap { param: String, location: Location, found: String },
}
