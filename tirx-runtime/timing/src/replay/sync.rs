//! The barriers and mbarriers of one cluster, with the times at which they complete.

use rustc_hash::FxHashMap;

/// A named barrier of a block, or the barrier of a cluster.
#[derive(Clone, Default)]
pub struct Barrier {
    /// In warps. Without an expected number, it counts all that have not exited.
    arrived: usize,
    expected: Option<usize>,
    latest: f64,
    pub waiting: Vec<usize>,
    pub phases: u64,
    pub completed_at: f64,
}

impl Barrier {
    pub fn arrive(&mut self, time: f64, expected: Option<usize>) {
        self.arrived += 1;
        self.expected = expected;
        self.latest = self.latest.max(time);
    }

    /// Ends the phase if all have arrived, and returns the warps that waited.
    pub fn complete(&mut self, live_warps: usize) -> Vec<usize> {
        if self.arrived == 0 || self.arrived < self.expected.unwrap_or(live_warps) {
            return Vec::new();
        }
        (self.arrived, self.completed_at) = (0, self.latest);
        self.phases += 1;
        std::mem::take(&mut self.waiting)
    }
}

/// Asynchronous work counts as soon as it issues, with the time at which it will complete. So a
/// phase may be known to be complete before its time.
#[derive(Default)]
pub struct Mbarrier {
    expected: i64,
    pending: i64,
    bytes: i64,
    latest: f64,
    phases: u64,
    /// By the parity of the number of phases.
    completed_at: [f64; 2],
    pub waiting: Vec<usize>,
}

pub type Mbarriers = FxHashMap<(u8, u32), Mbarrier>;

impl Mbarrier {
    pub fn new(arrivals: u32) -> Mbarrier {
        Mbarrier { expected: arrivals.into(), pending: arrivals.into(), ..Mbarrier::default() }
    }

    /// Returns the warps that waited, if this completes a phase.
    pub fn arrive(&mut self, time: f64, arrivals: i32, bytes: i32) -> Vec<usize> {
        self.pending -= i64::from(arrivals);
        self.bytes += i64::from(bytes);
        self.latest = self.latest.max(time);
        if self.pending > 0 || self.bytes != 0 {
            return Vec::new();
        }
        self.pending += self.expected;
        self.phases += 1;
        self.completed_at[self.phases as usize % 2] = self.latest;
        std::mem::take(&mut self.waiting)
    }

    /// When so many phases are complete, if that is known yet.
    pub fn completion(&self, phases: u64) -> Option<f64> {
        match self.phases.checked_sub(phases)? {
            ..=1 => Some(self.completed_at[phases as usize % 2]),
            _ => Some(0.0),
        }
    }
}
