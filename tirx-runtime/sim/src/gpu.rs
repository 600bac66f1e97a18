//! The simulated GPU, as its host sees it.

use std::ops::Range;

use tirx_abi::{STRICT_PTX_MARK, Target};
use tirx_ptx::{ErrorKind, OpcodeError};

use crate::global::GlobalMemory;
use crate::program::{Kernel, Preset};
use crate::trace::{TraceError, Tracer};
use crate::{Error, Names, Stats, decode, exec};

/// The driver's workspace for a cooperative launch: its size, and the counter of `grid.sync()`.
const GRID_WORKSPACE_BYTES: u64 = 8;

/// A simulated GPU with its memory. It stays usable after any error.
pub struct Gpu {
    target: Target,
    memory: GlobalMemory,
    printed: String,
}

/// A PTX module, decoded for the [`Gpu`] that loaded it.
pub struct Module {
    kernels: Vec<(String, Kernel)>,
    /// Whether it lacks [`STRICT_PTX_MARK`].
    is_foreign: bool,
}

/// The shape and arguments of one kernel launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The name of the `.entry`.
    pub entry: &'a str,
    /// Blocks in the grid: x, y, z.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Blocks in a cluster. `None` takes the kernel's `.reqnctapercluster`, or else one block.
    pub cluster: Option<[u32; 3]>,
    /// Dynamic shared memory for each block, in bytes.
    pub shared_bytes: u32,
    /// The little-endian bytes of each parameter, in order.
    pub params: &'a [&'a [u8]],
}

/// How to simulate a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The warp instructions that one block or cluster may execute before it is taken to be in an
    /// endless loop: 100 million unless changed. Matrix instructions and bulk copies count as many.
    pub step_limit: u64,
    /// Whether to look for races, undefined values and asynchronous hazards: true unless changed.
    pub checks: bool,
    /// Whether the checks of a `#[kernel]` also reject what PTX does not promise, but other
    /// compilers rely on, such as `cp.async` feeding `wgmma` with no proxy fence: true unless changed.
    pub strict: bool,
    /// The same for PTX that tirx did not compile: false unless changed.
    pub strict_foreign: bool,
    /// Whether to fill [`Stats::lines`].
    pub profile: bool,
    /// With a seed, `.approx` and `.full` instructions err by up to what PTX allows them, and half
    /// of the time by just that. Equal operands still give equal results. Without one, they give
    /// the nearest result.
    pub perturb: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            step_limit: 100_000_000,
            checks: true,
            strict: true,
            strict_foreign: false,
            profile: false,
            perturb: None,
        }
    }
}

impl Gpu {
    /// A GPU of the architecture that `target` names, with nothing allocated.
    pub fn new(target: Target) -> Self {
        Self { target, memory: GlobalMemory::default(), printed: String::new() }
    }

    /// The architecture.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Becomes another architecture, keeping its memory.
    pub fn set_target(&mut self, target: Target) {
        self.target = target;
    }

    /// Allocates zeroed memory, aligned to 256 bytes, and returns its address. Pages cost the host
    /// nothing until they are written.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        self.memory.allocate(bytes)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        self.memory.free(address)
    }

    /// Lets kernels race on the allocation at `address`, and store anything to it.
    pub fn make_scratch(&mut self, address: u64) -> Result<(), Error> {
        self.memory.find(address, 0).map(|(allocation, _)| allocation.make_scratch())
    }

    /// Copies memory at `address` to the host.
    pub fn read(&self, address: u64, out: &mut [u8]) -> Result<(), Error> {
        let (allocation, offset) = self.memory.find(address, out.len() as u64)?;
        allocation.read(offset, out);
        Ok(())
    }

    /// Copies `data` from the host to memory at `address`.
    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<(), Error> {
        let (allocation, offset) = self.memory.find(address, data.len() as u64)?;
        allocation.write(offset, data);
        Ok(())
    }

    /// Decodes every kernel of a PTX module, and allocates its variables.
    pub fn load(&mut self, ptx: &str) -> Result<Module, Error> {
        if self.target.is_trainium() {
            return Err(Error::InvalidLaunch(format!("`{}` runs no PTX", self.target)));
        }
        let invalid = |errors: Vec<tirx_ptx::Error>| {
            Error::InvalidPtx(errors.iter().map(|e| (e.line, e.kind.to_string())).collect())
        };
        let module = tirx_ptx::parse(ptx).map_err(invalid)?;
        // The simulator could run these, but a GPU would not load them.
        let mut too_new = tirx_ptx::validate(&module);
        too_new.retain(|error| {
            matches!(
                error.kind,
                ErrorKind::Opcode(OpcodeError::Target { .. } | OpcodeError::Version { .. })
            )
        });
        if !too_new.is_empty() {
            return Err(invalid(too_new));
        }
        if let Err(message) = check_header(&module, self.target) {
            let line = module.target.map_or(1, |target| target.line);
            return Err(Error::InvalidPtx(vec![(line, message)]));
        }
        let kernels = decode::module(&module, &mut self.memory)?;
        Ok(Module { kernels, is_foreign: !ptx.lines().any(|line| line == STRICT_PTX_MARK) })
    }

    /// Runs a kernel to its end. After a fault, buffers hold whatever had been written.
    pub fn launch(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
    ) -> Result<Stats, Error> {
        self.launch_named(module, launch, options, &Names::default())
    }

    /// Like [`launch`](Self::launch), with the names that a fault should give to memory.
    pub fn launch_named(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        names: &Names,
    ) -> Result<Stats, Error> {
        let mut printed = String::new();
        let outcome =
            self.with_grid(module, launch, options, names, |grid| exec::run(grid, &mut printed));
        self.printed = printed;
        outcome
    }

    /// Calls `sample` with a tracer of a launch, which leaves all but scratch memory as it is.
    ///
    /// The kernel's path must not depend on the `stale` addresses. Of the options, only the step
    /// limit counts.
    pub fn trace<T>(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        names: &Names,
        stale: &[Range<u64>],
        sample: impl FnOnce(&mut Tracer) -> Result<T, TraceError>,
    ) -> Result<T, TraceError> {
        let options = Options { checks: false, profile: false, perturb: None, ..*options };
        self.with_grid(module, launch, &options, names, |grid| {
            sample(&mut Tracer::new(grid, stale))
        })
    }

    /// The addresses of the allocation that holds `address`.
    pub fn allocation(&self, address: u64) -> Option<Range<u64>> {
        self.memory.find(address, 0).ok().map(|(it, _)| it.base..it.base + it.bytes)
    }

    /// Whether `address` is in an allocation that [`make_scratch`](Self::make_scratch) was given.
    pub fn is_scratch(&self, address: u64) -> bool {
        self.memory.find(address, 0).is_ok_and(|(allocation, _)| allocation.is_scratch())
    }

    /// Starts keeping a copy of each page of memory that is overwritten, other than scratch memory.
    pub fn checkpoint(&mut self) {
        self.memory.checkpoint();
    }

    /// Undoes all writes since the latest open [`checkpoint`](Self::checkpoint), and closes that.
    pub fn roll_back(&mut self) {
        self.memory.roll_back();
    }

    fn with_grid<T, E: From<Error>>(
        &mut self,
        module: &Module,
        launch: &Launch,
        options: &Options,
        names: &Names,
        run: impl FnOnce(&exec::Grid) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some((_, kernel)) = module.kernels.iter().find(|(name, _)| name == launch.entry) else {
            let names: Vec<_> = module.kernels.iter().map(|(name, _)| name).collect();
            let message =
                format!("there is no kernel `{}`; the module has {names:?}", launch.entry);
            return Err(Error::InvalidLaunch(message).into());
        };
        let strict = if module.is_foreign { options.strict_foreign } else { options.strict };
        let options = Options { strict, ..*options };
        // A kernel that looks for the workspace is taken to be launched cooperatively.
        let is_cooperative =
            kernel.presets.iter().any(|it| matches!(it.1, Preset::GridWorkspace(_)));
        let workspace = is_cooperative.then(|| self.allocate(GRID_WORKSPACE_BYTES)).transpose()?;
        let outcome = exec::Grid::new(kernel, &self.memory, self.target, launch, options, names)
            .map_err(E::from)
            .and_then(|grid| run(&grid.with_workspace(workspace)));
        workspace.map_or(Ok(()), |address| self.free(address))?;
        outcome
    }

    /// What the last launch printed with `vprintf` before it ended or faulted, block after block.
    pub fn printed(&self) -> &str {
        &self.printed
    }
}

/// Whether a GPU would load the module. One for an older architecture runs on all newer ones.
fn check_header(module: &tirx_ptx::Module, gpu: Target) -> Result<(), String> {
    let name = module.target_name().ok_or("the module has no `.target`")?;
    let runs = match (name.parse::<Target>(), name["sm_".len()..].parse::<u32>()) {
        (Ok(target), _) => target.runs_on(gpu.capability()),
        (_, capability) => capability.is_ok_and(|capability| capability <= gpu.capability()),
    };
    if !runs {
        return Err(format!("PTX for {name} does not run on {gpu}"));
    }
    match module.address_size {
        Some(64) => Ok(()),
        _ => Err("the module must have `.address_size 64`".into()),
    }
}
