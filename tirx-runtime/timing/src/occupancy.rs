//! How many blocks an SM holds at once.

use tirx_sim::trace::Geometry;

use crate::gpu::Gpu;

/// The system takes this much shared memory for each block.
const RESERVED_SHARED_BYTES: u64 = 1024;
/// A block has to opt in to more shared memory than this.
const DEFAULT_SHARED_BYTES: u64 = 48 << 10;
/// Shared memory and each thread's registers are allocated in these units.
const SHARED_UNIT: u64 = 128;
const REGISTER_UNIT: u32 = 8;
/// The sizes that an SM's shared memory can be set to.
const CARVE_OUTS_KIB: [u64; 9] = [8, 16, 32, 64, 100, 132, 164, 196, 228];

/// The blocks that are resident on an SM, and what keeps out one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The blocks that fit.
    pub blocks: u32,
    /// Their warps.
    pub warps: u32,
    /// The resource that runs out first.
    pub limit: Limit,
    /// The registers of a thread, as the model predicts them.
    pub registers: u32,
    /// The shared memory of a block.
    pub shared_bytes: u64,
}

/// A resource of an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Limit {
    Warps,
    Blocks,
    SharedMemory,
    Registers,
}

impl Limit {
    /// What a report calls it.
    pub fn name(self) -> &'static str {
        match self {
            Limit::Warps => "the SM's warps",
            Limit::Blocks => "the SM's blocks",
            Limit::SharedMemory => "shared memory",
            Limit::Registers => "registers",
        }
    }
}

impl Occupancy {
    pub(crate) fn of(geometry: &Geometry, registers: u32, gpu: &Gpu) -> Occupancy {
        let (limits, warps) = (gpu.target.limits(), geometry.warps_per_block as u32);
        let shared = (geometry.shared_bytes + RESERVED_SHARED_BYTES).next_multiple_of(SHARED_UNIT);
        // Each scheduler has a quarter of the registers for its own warps.
        let per_warp = 32 * registers.max(1).next_multiple_of(REGISTER_UNIT);
        let bounds = [
            (limits.warps_per_sm / warps, Limit::Warps),
            (limits.blocks_per_sm, Limit::Blocks),
            ((shared_capacity(gpu) / shared) as u32, Limit::SharedMemory),
            (gpu.sm.registers / 4 / per_warp * 4 / warps, Limit::Registers),
        ];
        let (blocks, limit) =
            bounds.into_iter().reduce(|a, b| if b.0 < a.0 { b } else { a }).unwrap_or(bounds[0]);
        let blocks = blocks.max(1);
        Occupancy {
            blocks,
            warps: blocks * warps,
            limit,
            registers,
            shared_bytes: geometry.shared_bytes,
        }
    }

    /// What the shared memory of the resident blocks leaves of the L1 cache.
    ///
    /// A kernel that opts in to more than the default is taken to get the largest carve-out, which
    /// Triton's launcher asks for.
    pub(crate) fn l1_bytes(&self, gpu: &Gpu) -> u64 {
        if self.shared_bytes > DEFAULT_SHARED_BYTES {
            return gpu.sm.l1_bytes.saturating_sub(shared_capacity(gpu));
        }
        let used = u64::from(self.blocks) * (self.shared_bytes + RESERVED_SHARED_BYTES);
        let carve_out = CARVE_OUTS_KIB.into_iter().map(|kib| kib << 10).find(|&it| it >= used);
        gpu.sm.l1_bytes.saturating_sub(carve_out.unwrap_or(used))
    }
}

fn shared_capacity(gpu: &Gpu) -> u64 {
    u64::from(gpu.target.max_shared_bytes()) + RESERVED_SHARED_BYTES
}
