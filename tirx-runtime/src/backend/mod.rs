//! What a device must do, with an implementation for CUDA and one for the simulator.
//!
//! A backend knows nothing of kernel specs. Its work takes effect in the order of the calls, except
//! as [`Backend::join_threads`] says.

pub(crate) mod cuda;
mod cuda_entry;
mod cuda_graph;
pub(crate) mod cuda_mapped;
mod cuda_threads;
mod driver;
pub(crate) mod sim;

use tirx_abi::{Param, Schedule, Target, trainium::Program};

use crate::Error;
use crate::raw::{Shape, TensorMap};

/// The facts about a device that never change.
#[derive(Clone, Debug)]
pub(crate) struct Properties {
    pub name: String,
    /// The newest target that it runs.
    pub target: Target,
    pub sm_count: u32,
    pub max_shared_bytes: u32,
    pub l2_bytes: u32,
    /// The timing model of the GPU that it is or simulates, if there is one.
    pub model: Option<&'static tirx_timing::Gpu>,
}

/// Memory and modules. Callers pass only address ranges that are allocated and not empty.
pub(crate) trait Backend: Send + Sync {
    /// Zeroed memory, aligned to 256 bytes, or `None` if there is too little.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>, Error>;

    /// Says that the contents of an allocation are of no concern to the simulator's checks.
    fn make_scratch(&self, _address: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Frees an allocation once the work that is queued has finished.
    fn free(&self, address: u64);

    /// Memory outside the stream's order, which can be allocated while the stream is captured. On a
    /// GPU it is not zeroed.
    fn allocate_lasting(&self, bytes: usize) -> Result<Option<u64>, Error> {
        self.allocate(bytes)
    }

    /// Such memory with `data` in it. This neither waits for the stream nor queues anything on it.
    fn allocate_filled(&self, data: &[u8]) -> Result<Option<u64>, Error> {
        let address = self.allocate(data.len())?;
        address.map(|address| self.write(address, data).map(|()| address)).transpose()
    }

    /// Waits for the work that is queued, and frees what `allocate_lasting` gave.
    fn free_lasting(&self, address: u64) {
        self.free(address);
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<(), Error>;

    /// Returns when `out` is filled.
    fn read(&self, address: u64, out: &mut [u8]) -> Result<(), Error>;

    /// Returns when `data` is no longer needed.
    fn write(&self, address: u64, data: &[u8]) -> Result<(), Error>;

    /// The same for `data` in pageable memory, which is staged, so that nothing need be waited for.
    fn queue_write(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        self.write(address, data)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), Error>;

    fn synchronize(&self) -> Result<(), Error>;

    /// Whether each host thread's work goes to a stream of its own.
    fn has_stream_per_thread(&self) -> bool {
        false
    }

    /// Orders this thread's later work after all that other threads have queued.
    ///
    /// With a stream per thread, launches and `zero` run concurrently with other threads' work
    /// unless this comes first. All other calls make it themselves.
    fn join_threads(&self) -> Result<(), Error> {
        Ok(())
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; 128], Error>;

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Entry>, Error>;

    /// Loads a kernel with these parameters, which only the simulator can.
    fn load_trainium(&self, _program: &Program, _params: &[Param]) -> Option<Box<dyn Entry>> {
        None
    }

    /// From now on, launches, copies on the device and `zero` are recorded and do not run.
    fn begin_capture(&self) -> Result<(), Error>;

    fn end_capture(&self) -> Result<Box<dyn Replay>, Error>;

    /// Whether work is being recorded, be it for a capture that the caller began in the driver.
    fn is_capturing(&self) -> Result<bool, Error>;
}

/// Recorded work.
pub(crate) trait Replay: Send + Sync {
    /// Queues it. Only one thread at a time may call this.
    fn launch(&self) -> Result<(), Error>;
}

/// A loaded kernel.
pub(crate) trait Entry: Send {
    /// Says what reports call the memory of later launches. Only the simulator asks `names`.
    fn name_memory(&mut self, _names: &dyn Fn() -> tirx_sim::Names) {}

    /// Says which memory later launches may write. Only the simulator asks for it.
    fn set_outputs(&mut self, _outputs: &mut dyn Iterator<Item = std::ops::Range<u64>>) {}

    /// Says how the blocks of later launches start. Their shapes still have the whole grid.
    fn set_schedule(&mut self, _schedule: Schedule) {}

    /// Queues a launch.
    ///
    /// # Safety
    /// As for [`Function::launch`](crate::raw::Function::launch).
    unsafe fn launch(
        &mut self,
        shape: &Shape,
        params: &mut dyn Iterator<Item = &[u8]>,
    ) -> Result<(), Error>;
}
