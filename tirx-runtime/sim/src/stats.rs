//! What a launch counted.

use std::ops::AddAssign;

use crate::Site;

/// Counts over all blocks of a launch. They do not depend on the host or its number of cores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Instructions executed, counting one for each warp or divergent part of a warp.
    pub instructions: u64,
    /// The static and dynamic shared memory of one block.
    pub shared_bytes: u64,
    /// Each instruction that ran, in the order of the text. Empty without
    /// [`Options::profile`](crate::Options::profile).
    pub lines: Vec<LineStats>,
    /// The global sectors that were read plus those that were written, each counted once, in bytes.
    /// Even a perfect cache moves so much. Zero without a profile.
    pub distinct_bytes: u64,
    /// What the strict checks found that only costs speed.
    pub warnings: Vec<String>,
}

/// The counts of one PTX instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineStats {
    /// Where it is.
    pub site: Site,
    /// Its name and modifiers, such as `ld.shared.v4.b32`.
    pub opcode: String,
    /// What it did.
    pub work: Work,
}

/// What some instructions did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// How often a warp executed one.
    pub executed: u64,
    /// How many of those times a `wgmma` of that warp was in flight. Zero without
    /// [`Options::checks`](crate::Options::checks).
    pub beside_wgmma: u64,
    /// The 32-byte sectors of global memory that they touched, summed over executions.
    pub sectors: u64,
    /// The bytes of those sectors that they read or wrote.
    pub bytes_used: u64,
    /// Passes over shared memory beyond the fewest that accesses of their width need.
    pub bank_conflicts: u64,
    /// Floating-point additions and multiplications outside the tensor cores.
    pub flops: u64,
    /// Additions and multiplications on the tensor cores.
    pub tensor_flops: u64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.executed += other.executed;
        self.beside_wgmma += other.beside_wgmma;
        self.sectors += other.sectors;
        self.bytes_used += other.bytes_used;
        self.bank_conflicts += other.bank_conflicts;
        self.flops += other.flops;
        self.tensor_flops += other.tensor_flops;
    }
}

impl Stats {
    /// The bank conflicts of all [`lines`](Self::lines).
    pub fn bank_conflicts(&self) -> u64 {
        self.lines.iter().map(|line| line.work.bank_conflicts).sum()
    }
}
