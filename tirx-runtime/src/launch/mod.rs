//! Evaluates a kernel's spec for one launch, on any device.
//!
//! [`Launcher::launch`] picks a variant, makes every check that keeps the kernel inside its
//! arguments, and only then queues it. Once a variant is loaded, a launch that passes allocates
//! nothing, unless it has a list, needs a larger workspace than any before it, or
//! the log of [`faults`] is full.

mod check;
mod faults;
mod overlap;
mod select;
mod slices;
mod tensor_map;
mod workspace;

use tirx_abi::{
    DType, EntryArg, EvalError, Generic, HostExpr, KernelSpec, LIST_MEMBER_BYTES, Variant,
    ZeroDivisor,
};
use tirx_sim::Names;

use crate::backend::{Backend, Entry, Properties};
use crate::graph::Capture;
use crate::pool::Pool;
use crate::raw::Shape;
use crate::time::{Snapshots, Written};
use crate::tuning::Choices;
use crate::{Arg, Device, Error, Kernel, Refusal};
use faults::{Faults, TABLE_BYTES};
pub(crate) use faults::{Region, Table};
use slices::Slices;
use workspace::StreamWorkspaces;
pub(crate) use workspace::Workspaces;

/// What a caller asks for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a, 'b> {
    pub device: &'a Device,
    pub spec: &'a KernelSpec,
    pub with: &'a [Generic],
    pub config: Option<&'a [Generic]>,
    pub args: &'a [Arg<'b>],
}

impl Request<'_, '_> {
    fn eval(&self, expr: &HostExpr, zero: ZeroDivisor) -> Result<i128, EvalError> {
        expr.eval(&|index| self.args[index].is_some().then(|| self.args[index].value()), zero)
    }

    fn rejected(&self, refusal: Box<Refusal>) -> Error {
        Error::Refused { kernel: self.spec.name.clone(), refusal }
    }
}

/// Offsets in the scratch memory that a device allocates up front, so that a launch can be captured
/// in a graph.
mod scratch {
    /// The fault word of launches that another library captures.
    pub const EXTERNAL_FAULT_WORD: u64 = 0;
    /// What the tensor map of an empty view loads. It stays zero.
    pub const ZEROS: u64 = 256;
    /// Where the tensor map of an empty view stores.
    pub const SINK: u64 = 512;
    /// The fault words of ordinary launches.
    pub const FAULT_TABLE: u64 = 768;
    pub const BYTES: usize = FAULT_TABLE as usize + super::TABLE_BYTES;
}

/// What a device keeps between launches.
pub(crate) struct Launcher {
    pub choices: Choices,
    pub capture: Option<Capture>,
    pub faults: Faults,
    pub snapshots: Snapshots,
    pub pool: Pool,
    /// The workspaces and fault words of dropped graphs, which cannot be freed during a capture.
    garbage: Vec<u64>,
    scratch: u64,
    workspaces: StreamWorkspaces,
    /// By kernel and variant.
    loaded: Vec<Vec<Option<Loaded>>>,
    slices: Slices,
    /// Kept for its capacity alone.
    params: Vec<Param>,
}

struct Loaded {
    entry: Box<dyn Entry>,
    fault_base: u32,
}

/// One parameter of a PTX entry, with the room and alignment of a tensor map.
#[repr(C, align(64))]
struct Param {
    bytes: [u8; 128],
    len: usize,
}

impl Param {
    fn integer(bits: u64, len: u32) -> Param {
        let mut bytes = [0; 128];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        Param { bytes, len: len as usize }
    }
}

impl Launcher {
    pub fn new(backend: &dyn Backend, properties: &Properties) -> Result<Launcher, Error> {
        let mut contents = vec![u8::MAX; scratch::BYTES];
        contents[scratch::ZEROS as usize..scratch::FAULT_TABLE as usize].fill(0);
        let scratch = backend.allocate_filled(&contents)?;
        let scratch = scratch.ok_or_else(|| out_of_bytes(&properties.name, scratch::BYTES))?;
        backend.make_scratch(scratch).inspect_err(|_| backend.free_lasting(scratch))?;
        Ok(Launcher {
            choices: Choices::default(),
            capture: None,
            faults: Faults::new(
                scratch + scratch::FAULT_TABLE,
                scratch + scratch::EXTERNAL_FAULT_WORD,
            ),
            snapshots: Snapshots::default(),
            pool: Pool::default(),
            garbage: Vec::new(),
            scratch,
            workspaces: StreamWorkspaces::default(),
            loaded: Vec::new(),
            slices: Slices::default(),
            params: Vec::new(),
        })
    }

    pub fn free(&self, backend: &dyn Backend) {
        let lasting = self.workspaces.allocations().chain(self.garbage.iter().copied());
        lasting.chain(self.pool.allocations()).for_each(|address| backend.free_lasting(address));
        backend.free_lasting(self.scratch);
    }

    /// Frees the memory of a dropped graph now, or at a later wait if that is not possible.
    pub fn free_graph_memory(&mut self, backend: &dyn Backend, memory: &[u64]) {
        self.garbage.extend(memory);
        if !self.garbage.is_empty()
            && self.capture.is_none()
            && matches!(backend.is_capturing(), Ok(false))
        {
            // The next wait repeats a collection that fails, and reports why.
            _ = self.collect(backend);
        }
    }

    /// The garbage may hold fault words, so it is freed only once those have been read.
    fn collect(&mut self, backend: &dyn Backend) -> Result<(), Error> {
        self.faults.collect(backend)?;
        self.garbage.drain(..).for_each(|address| backend.free_lasting(address));
        Ok(())
    }

    /// Reports a check that failed in a launch by this thread, or in one that wrote to `read`.
    pub fn take_failed_check(
        &mut self,
        backend: &dyn Backend,
        read: Option<&Region>,
    ) -> Result<(), Error> {
        self.collect(backend)?;
        self.faults.report(read)
    }

    pub fn reject_in_capture(&self, action: &'static str) -> Result<(), Error> {
        self.capture.as_ref().map_or(Ok(()), |_| Err(Error::InCapture { action }))
    }

    /// Comes before a copy to `written`, be it queued or recorded.
    pub fn note_write(&mut self, device: &Device, written: Written) -> Result<(), Error> {
        let Some(capture) = &mut self.capture else {
            return self.snapshots.preserve(device, [written]);
        };
        capture.written.push(written);
        Ok(())
    }

    /// Checks what no config bears on, and returns the slices among the arguments.
    pub fn check_arguments(&mut self, request: &Request) -> Result<&Slices, Error> {
        let rejected = |refusal| request.rejected(refusal);
        let params = select::signature(request).map_err(rejected)?;
        if let Some(capture) = &mut self.capture {
            // Taking a cudarc slice's address waits for its events, which would end the capture.
            if let Some((param, _)) =
                params.iter().zip(request.args).find(|(_, arg)| arg.is_cudarc())
            {
                return Err(rejected(
                    Refusal::BorrowedInGraph { param: param.name.clone() }.into(),
                ));
            }
            capture.record(request.args.iter().flat_map(Arg::slices).filter_map(Arg::memory))?;
        }
        if self.snapshots.is_active()
            && let Some((param, _)) = params
                .iter()
                .zip(request.args)
                .find(|(param, arg)| param.kind.is_written() && arg.is_cudarc())
        {
            return Err(rejected(Refusal::BorrowedInTiming { param: param.name.clone() }.into()));
        }
        self.slices.gather(request, params).map_err(rejected)?;
        Ok(&self.slices)
    }

    pub fn launch(&mut self, kernel: &Kernel, request: &Request) -> Result<(), Error> {
        self.check_arguments(request)?;
        if request.config.is_none()
            && let config @ Some(_) = self.choices.config(kernel, request)
        {
            // A config may ask more of its arguments than their size class says.
            match self.launch_checked(kernel.id(), &Request { config, ..*request }) {
                Err(Error::Refused { .. }) => {}
                outcome => return outcome,
            }
        }
        self.launch_checked(kernel.id(), request)
    }

    fn launch_checked(&mut self, kernel_id: usize, request: &Request) -> Result<(), Error> {
        let Request { device, spec, args, .. } = *request;
        let rejected = |refusal| request.rejected(refusal);
        let backend = device.backend()?;

        let index = select::variant(request, &self.slices).map_err(rejected)?;
        let variant = &spec.variants[index];
        let Some(grid) = check::grid(request, variant).map_err(rejected)? else {
            return Ok(());
        };
        check::assumptions(request, variant).map_err(rejected)?;
        check::views(request, variant).map_err(rejected)?;
        self.slices.check_whole_words(request, variant).map_err(rejected)?;

        let loaded = match grown(grown(&mut self.loaded, kernel_id), index) {
            Some(loaded) => loaded,
            vacant => vacant.insert(load(backend, spec, variant, &mut self.faults)?),
        };
        self.params.clear();
        let mut positions = 0..;
        for arg in &variant.args {
            self.params.push(match *arg {
                EntryArg::Scalar(at) => Param::integer(args[at].bits, args[at].dtype.bytes()),
                EntryArg::Pointer(at) if variant.params[at].kind.is_list() => {
                    let table = self.slices.table(at);
                    let position = positions.next().unwrap_or_default();
                    let address = match &mut self.capture {
                        _ if table.is_empty() => Some(0),
                        Some(capture) => capture.keep_list(backend, table)?,
                        None if backend.is_capturing()? => {
                            let param = variant.params[at].name.clone();
                            return Err(rejected(Refusal::ListInForeignGraph { param }.into()));
                        }
                        None => {
                            let workspaces = self.workspaces.of_this_thread(backend)?;
                            workspaces.filled(backend, position, &table, device.is_simulator())?
                        }
                    };
                    let bytes = args[at].bits as usize * LIST_MEMBER_BYTES as usize;
                    Param::integer(address.ok_or_else(|| out_of_bytes(device.name(), bytes))?, 8)
                }
                EntryArg::Pointer(at) => Param::integer(self.slices.address(at), 8),
                EntryArg::Len(at) => Param::integer(args[at].bits, 8),
                EntryArg::Workspace(_, dtype, ref len) => {
                    let position = positions.next().unwrap_or_default();
                    let workspaces = match &mut self.capture {
                        Some(capture) => &mut capture.workspaces,
                        None => self.workspaces.of_this_thread(backend)?,
                    };
                    Param::integer(workspace(workspaces, position, request, dtype, len)?, 8)
                }
                EntryArg::IsSome(at) => Param::integer(args[at].is_some().into(), 1),
                EntryArg::FaultWord => {
                    let written = self.slices.regions();
                    let word = match &mut self.capture {
                        Some(capture) => log_recorded(&mut capture.fault_tables, device, written)?,
                        None => self.faults.log_launch(backend, written)?,
                    };
                    Param::integer(word, 8)
                }
                EntryArg::FaultBase => Param::integer(loaded.fault_base.into(), 4),
                EntryArg::TensorMap(ref map) | EntryArg::RaggedTensorMap(ref map, _) => {
                    let address = self.slices.address(variant.views[map.view].param);
                    let tensor =
                        tensor_map::Tensor::of(request, variant, map, address, self.scratch);
                    let mut tensor = tensor.map_err(rejected)?;
                    if let EntryArg::RaggedTensorMap(_, dim) = *arg {
                        tensor.make_ragged(dim);
                    }
                    let bytes = backend.encode(&tensor.tiled(map))?;
                    Param { bytes, len: bytes.len() }
                }
            });
        }

        // cudarc's slices belong to their callers' streams, and tirx's buffers to the whole device.
        if args.iter().any(Arg::is_buffer) {
            backend.join_threads()?;
        }
        let written = || self.slices.written(args);
        match &mut self.capture {
            Some(capture) => capture.written.extend(written()),
            None => self.snapshots.preserve(device, written())?,
        }
        loaded.entry.name_memory(&|| Names {
            buffers: self.slices.names(&variant.params),
            shared: variant.shared_tensors.clone(),
        });
        loaded.entry.set_outputs(&mut written().map(|it| it.address..it.address + it.bytes as u64));
        let Variant { threads, cluster, shared_bytes, .. } = *variant;
        let shape = Shape { grid, block: [threads, 1, 1], cluster, shared_bytes };
        let params = &mut self.params.iter().map(|param| &param.bytes[..param.len]);
        // SAFETY: the parameters are those that the spec lists, and the checks above are all that
        // the compiler needs to keep the kernel inside them. Their memory is borrowed now, and is
        // freed only after the work that is queued.
        unsafe { loaded.entry.launch(&shape, params)? };
        args.iter().for_each(|arg| arg.release(device));
        Ok(())
    }
}

/// The entry at `index` of a table that grows as needed.
pub(crate) fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

fn workspace(
    workspaces: &mut Workspaces,
    position: usize,
    request: &Request,
    dtype: DType,
    len: &HostExpr,
) -> Result<u64, Error> {
    let device = request.device;
    let len = request.eval(len, ZeroDivisor::AsInKernel).map_or(usize::MAX, |len| len as usize);
    let address = match len.checked_mul(dtype.bytes() as usize) {
        Some(bytes) if bytes <= isize::MAX as usize => {
            workspaces.zeroed(device.backend()?, position, bytes, device.is_simulator())?
        }
        _ => None,
    };
    address.ok_or_else(|| Error::OutOfMemory { place: device.name().to_owned(), len, dtype })
}

/// Logs a launch in the tables of the graph that records it, and returns its fault word.
fn log_recorded(
    tables: &mut Vec<Table>,
    device: &Device,
    written: impl Iterator<Item = Region>,
) -> Result<u64, Error> {
    if let Some(table) = tables.last_mut().filter(|table| table.has_room(0)) {
        return Ok(table.log(written));
    }
    let backend = device.backend()?;
    let address = backend.allocate_lasting(TABLE_BYTES)?;
    let mut table = Table::new(address.ok_or_else(|| out_of_bytes(device.name(), TABLE_BYTES))?);
    let word = backend.make_scratch(table.address).map(|()| table.log(written));
    tables.push(table);
    word
}

fn out_of_bytes(device: &str, len: usize) -> Error {
    Error::OutOfMemory { place: device.to_owned(), len, dtype: DType::U8 }
}

fn load(
    backend: &dyn Backend,
    spec: &KernelSpec,
    variant: &Variant,
    faults: &mut Faults,
) -> Result<Loaded, Error> {
    let core = variant.trainium.as_ref().and_then(|it| backend.load_trainium(it, &variant.params));
    let mut entry = core.map_or_else(|| backend.load(&variant.ptx, &variant.entry), Ok)?;
    entry.set_schedule(variant.schedule);
    Ok(Loaded { entry, fault_base: faults.register(&spec.name, &variant.faults) })
}

/// The result of a step that may reject the launch.
type Checked<T> = Result<T, Box<Refusal>>;
