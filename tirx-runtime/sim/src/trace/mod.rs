//! Traces: what single blocks of a launch execute, for a model of time to replay.
//!
//! A [`Tracer`] runs only the instructions that an address or a branch depends on, so it is far
//! faster than a launch. It makes no check for races, and leaves memory as it was.

mod code;

pub use self::code::{Address, Code, Instruction, Kind, Operand, Product};
pub use crate::exec::Tracer;
pub use crate::program::Queue;

/// Global memory moves in aligned sectors of this many bytes.
pub const SECTOR_BYTES: u64 = 32;

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Geometry {
    /// The clusters in the grid. Without clusters, each block counts as one.
    pub clusters: u64,
    /// The blocks in a cluster.
    pub blocks_per_cluster: usize,
    /// The warps in a block.
    pub warps_per_block: usize,
    /// The static and dynamic shared memory of a block.
    pub shared_bytes: u64,
    /// The most registers that the kernel's directives allow a thread.
    pub register_limit: Option<u64>,
}

/// What one cluster executed, up to its end or to a limit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The events of each warp, block after block.
    pub warps: Vec<Vec<Event>>,
    /// The PTX instructions that those stand for.
    pub instructions: u64,
    /// The instructions that the simulator had to execute for it, which is what it cost.
    pub steps: u64,
    /// Whether the cluster ran to its end.
    pub is_complete: bool,
    /// The first execution of each instruction that reads global memory, earliest first.
    pub first_reads: Vec<FirstRead>,
}

/// Where an instruction first read global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FirstRead {
    /// Its index in [`Code::instructions`].
    pub instruction: u32,
    /// The first sector that it read.
    pub address: u64,
    /// How many instructions the cluster had executed.
    pub after: u64,
}

/// A step of a warp. The iterations of a loop that only waits are left out.
///
/// An mbarrier is named by its block's rank in the cluster and its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The warp enters the basic block that starts at this instruction.
    Enter(u32),
    /// It executes this instruction, whose effects are the events up to the next `Enter` or
    /// `Execute`. This is left out for arithmetic, and if there is neither a guard nor an effect.
    Execute(u32),
    /// It reads or writes global memory.
    Global(Rows),
    /// It takes this many passes of 128 bytes over shared or local memory.
    Wavefronts(u32),
    /// This many of its lanes, and at least two, apply an atomic to the same address.
    Collisions(u8),
    /// It arrives at a named barrier, which counts `threads`, or else the whole block.
    #[allow(missing_docs)]
    Barrier { id: u8, threads: Option<u32>, waits: bool },
    /// It sets the arrivals that each phase of an mbarrier needs.
    #[allow(missing_docs)]
    Init { mbarrier: (u8, u32), arrivals: u32 },
    /// It arrives at an mbarrier, and adds to the bytes that the phase expects.
    #[allow(missing_docs)]
    Arrive { mbarrier: (u8, u32), arrivals: i32, bytes: i32 },
    /// The same happens once its asynchronous work is complete. `bytes` is then negative.
    #[allow(missing_docs)]
    ArriveWhenComplete { mbarrier: (u8, u32), arrivals: i32, bytes: i32 },
    /// It goes on once an mbarrier has completed this many phases.
    #[allow(missing_docs)]
    Await { mbarrier: (u8, u32), phases: u64 },
    /// It starts a `tcgen05.mma`, of which each of `blocks` blocks computes this much.
    #[allow(missing_docs)]
    Multiply { product: Product, blocks: u8 },
}

/// Equally spaced runs of whole sectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    /// The address of the first.
    pub start: u64,
    /// The length of each.
    pub bytes: u32,
    /// The distance from the start of one to the start of the next.
    pub pitch: u32,
    /// How many there are.
    pub count: u16,
}

impl Rows {
    /// The addresses of each run.
    pub fn iter(self) -> impl Iterator<Item = std::ops::Range<u64>> {
        let starts =
            (0..self.count).map(move |row| self.start + u64::from(row) * self.pitch as u64);
        starts.map(move |start| start..start + u64::from(self.bytes))
    }

    /// The bytes of all runs.
    pub fn total_bytes(self) -> u64 {
        u64::from(self.bytes) * u64::from(self.count)
    }
}

/// Why there is no trace.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    /// A launch would fail too.
    #[error(transparent)]
    Failed(#[from] crate::Error),
    /// The kernel's path depends on the contents of a buffer that the caller said is stale.
    #[error("the kernel's path depends on a buffer that earlier work has yet to write")]
    Stale,
}
