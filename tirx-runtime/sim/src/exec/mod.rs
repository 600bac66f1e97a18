//! Runs a decoded kernel over its grid.
//!
//! The unit of work is a cluster, which is one block in most launches. Clusters that cannot affect
//! each other run on all cores. Otherwise they run in order on one, and a later cluster starts
//! early only while the earlier ones wait. Either way the outcome does not depend on the host.

mod access;
mod barrier;
mod bulk;
mod byte_tiles;
mod call;
mod checked;
mod cluster;
mod collective;
mod copy;
mod counts;
mod descriptor;
mod explain;
mod grid;
mod matrix;
mod mbarrier;
mod memory;
mod operands;
mod parallel;
mod print;
mod registers;
mod report;
mod step;
mod strict;
mod tcgen05;
mod trace;
mod warp;
mod wgmma;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use self::cluster::{Cluster, Status};
use self::counts::Counts;
pub use self::grid::Grid;
use self::print::Printed;
pub use self::trace::Tracer;
use crate::check::{Suspects, Watch};
use crate::{Error, Stats};

/// While resident clusters keep changing memory, another is admitted once in this many passes.
const PASSES_PER_ADMISSION: u64 = 64;

/// One run of a launch from its start. The checks may ask for another: see [`Watch`].
struct Attempt<'a> {
    grid: &'a Grid<'a>,
    watch: &'a Watch,
    totals: Mutex<(Counts, Printed)>,
}

/// Fills `printed` even if the kernel faults.
pub fn run(grid: &Grid, printed: &mut String) -> Result<Stats, Error> {
    let parallel = !grid.kernel.blocks_interact && grid.cluster_count() > 1;
    let mut watch = Watch::new(parallel, Suspects::default());
    grid.global.stop_watching();
    loop {
        let totals = Mutex::new((Counts::new(grid), Printed::default()));
        let attempt = Attempt { grid, watch: &watch, totals };
        let failure = attempt.run();
        let (counts, text) = attempt.totals.into_inner().unwrap_or_else(PoisonError::into_inner);
        if watch.is_out_of_memory() {
            return Err(Error::ChecksOutOfMemory);
        }
        let Some(next) = watch.next_attempt(grid.global) else {
            *printed = text.into_text(failure.as_ref().map_or(u64::MAX, |failure| failure.0));
            return failure.map_or_else(|| Ok(counts.into_stats(grid)), |failure| Err(failure.1));
        };
        watch = next;
    }
}

impl<'a> Attempt<'a> {
    /// Returns the first failure, after the last cluster whose output counts.
    fn run(&self) -> Option<(u64, Error)> {
        let mut clusters = 0..self.grid.cluster_count();
        let run_one = |index| match self.run_in_order(index..index + 1) {
            Ok(()) if self.watch.is_abandoned() => Some(None),
            outcome => outcome.err().map(|error| Some((index, error))),
        };
        if self.grid.kernel.blocks_interact {
            self.run_in_order(clusters).err().map(|error| (u64::MAX, error))
        } else if self.watch.is_parallel() {
            parallel::find_map_first(clusters.end, run_one).flatten()
        } else {
            clusters.find_map(run_one).flatten()
        }
    }

    fn retire(&self, Cluster { index, counts, printed, .. }: Cluster) {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        totals.0.add(counts);
        if !printed.is_empty() {
            totals.1.add(index, printed);
        }
    }

    fn run_in_order(&self, clusters: Range<u64>) -> Result<(), Error> {
        let mut resident = Vec::new();
        let outcome = self.interleave(clusters, &mut resident);
        resident.into_iter().for_each(|(cluster, _)| self.retire(cluster));
        outcome
    }

    /// `resident` has each running cluster, and how often global memory had changed when it last ran.
    fn interleave(
        &self,
        mut waiting: Range<u64>,
        resident: &mut Vec<(Cluster<'a>, u64)>,
    ) -> Result<(), Error> {
        let (grid, room) = (self.grid, self.grid.resident_clusters());
        let (mut changes, mut now, mut fuel, mut admit) = (0, 1, grid.options.step_limit, 1);
        for pass in (1..).take_while(|_| !self.watch.is_abandoned()) {
            for index in waiting.by_ref().take(admit.min(room - resident.len())) {
                grid.check_state(resident.len() + 1)?;
                resident.push((Cluster::new(grid, self.watch, index, None), changes));
            }
            let (changes_before, mut all_stuck, mut index) = (changes, true, 0);
            while let Some((cluster, seen)) = resident.get_mut(index) {
                cluster.memory.order.now = now;
                let status = cluster.run(*seen != changes, &mut fuel)?;
                changes += cluster.memory.take_global_changes();
                (*seen, now) = (changes, cluster.memory.order.now);
                all_stuck &= status == Status::Stuck;
                if status == Status::Finished {
                    self.retire(resident.remove(index).0);
                    fuel = grid.options.step_limit;
                } else {
                    index += 1;
                }
            }
            let quiet = changes == changes_before;
            // A grid that waits as a whole fills the GPU in few passes.
            let spinning = resident.iter().filter(|(cluster, _)| cluster.is_spinning()).count();
            admit = match resident.is_empty() || quiet || pass % PASSES_PER_ADMISSION == 0 {
                true => 1 + spinning / 4,
                false => 0,
            };
            match resident.first() {
                _ if !waiting.is_empty() && resident.len() < room => {}
                None => break,
                Some((cluster, _)) if all_stuck && quiet => {
                    return Err(cluster.deadlock(waiting.end - waiting.start));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
