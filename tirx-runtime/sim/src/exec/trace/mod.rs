//! Runs single clusters of a launch for their traces.
//!
//! A run starts with the smallest `slice` that could do, and is interrupted if that turns out too
//! small. The tracer then learns from the [`Interrupt`], undoes the run's writes and starts again.

mod hazards;
mod loops;
mod observe;
mod recorder;
mod slice;
mod waits;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use self::hazards::Writes;
use self::recorder::Limits;
pub use self::recorder::{Polled, Recorder};
use self::slice::Slice;
pub use self::slice::{Purpose, Role};
use self::waits::Waits;
use super::cluster::{Cluster, Status};
use super::grid::Grid;
use crate::Error;
use crate::check::{Suspects, Watch};
use crate::trace::{Code, FirstRead, Geometry, SECTOR_BYTES, Trace, TraceError};

/// Clusters that communicate run beyond the first wave only until they have taken this many steps.
const JOINT_STEPS: u64 = 4_000_000;
/// They run in alternating order for this many passes, and then only while some wait.
const TURNING_PASSES: u64 = 2;
/// What starting a warp costs, in steps.
const STEPS_PER_START: u64 = 100;

/// Why a run ended early.
pub enum Interrupt {
    LimitReached,
    /// The slice reads what these instructions write.
    StoresMatter(Vec<usize>),
    /// A warp's path depends on another warp, or on what it has stored itself.
    WarpsCommunicate,
    ClustersCommunicate,
    Stale,
}

/// What all runs of a tracer share.
pub struct Session<'a> {
    stale: &'a [Range<u64>],
    global_writes: RefCell<Writes>,
    waits: RefCell<Waits>,
    interrupt: RefCell<Option<Interrupt>>,
}

impl Session<'_> {
    fn is_stale(&self, addresses: &Range<u64>) -> bool {
        self.stale.iter().any(|it| it.start < addresses.end && addresses.start < it.end)
    }
}

/// What a run found out about one cluster.
struct Finding {
    trace: Trace,
    instructions: u64,
}

/// Traces the clusters of one launch. [`Gpu::trace`](crate::Gpu::trace) makes one.
pub struct Tracer<'a> {
    grid: &'a Grid<'a>,
    session: Session<'a>,
    /// The stores that every slice executes.
    stores: BTreeSet<usize>,
    /// One for each [`Purpose`].
    slices: [Slice; 3],
    counting: Purpose,
    /// Once clusters are known to communicate, the instructions of each that has run with the
    /// others.
    joint_counts: Option<BTreeMap<u64, u64>>,
    first_wave_chain: u64,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, stale: &'a [Range<u64>]) -> Self {
        let stores = BTreeSet::new();
        Tracer {
            grid,
            session: Session {
                stale,
                global_writes: RefCell::default(),
                waits: RefCell::default(),
                interrupt: RefCell::new(None),
            },
            slices: slices(grid, &stores),
            stores,
            counting: Purpose::Branches,
            joint_counts: None,
            first_wave_chain: 0,
        }
    }

    /// The kernel's instructions.
    pub fn code(&self) -> Code {
        Code::of(self.grid.kernel)
    }

    /// The size of the launch.
    pub fn geometry(&self) -> Geometry {
        Geometry {
            clusters: self.grid.cluster_count(),
            blocks_per_cluster: self.grid.blocks_per_cluster,
            warps_per_block: self.grid.warps_per_block,
            shared_bytes: self.grid.shared_bytes(),
            register_limit: self.grid.registers_per_thread(),
        }
    }

    /// The whole sectors of the named buffer that holds `address`, or else its allocation.
    pub fn buffer(&self, address: u64) -> Option<Range<u64>> {
        let mut named = self.grid.names.buffers.iter().map(|it| {
            let bytes = it.len.saturating_mul(it.element_bits.into()).div_ceil(8);
            it.address / SECTOR_BYTES * SECTOR_BYTES..it.address.saturating_add(bytes)
        });
        let allocation = || self.grid.global.nearest(address).map(|it| it.base..it.base + it.bytes);
        named.find(|it| it.contains(&address)).or_else(allocation)
    }

    /// How many clusters wait for each other in turn, as far as the traces so far have shown.
    pub fn longest_chain(&self) -> f64 {
        let waves = self.grid.cluster_count() as f64 / self.grid.resident_clusters() as f64;
        self.first_wave_chain as f64 * waves.max(1.0)
    }

    /// The trace of a cluster. It ends soon after `limit` instructions, with all warps about equally
    /// far.
    ///
    /// If its path depends on other clusters, the whole first wave runs, and one of those stands for it.
    pub fn record(&mut self, cluster: u64, limit: u64) -> Result<Trace, TraceError> {
        let limits = Limits { recorded: limit.max(1), executed: u64::MAX, has_company: false };
        Ok(self.find(cluster, limits)?.trace)
    }

    /// Where some clusters first read global memory within `limit` instructions each, and the steps
    /// that finding out took. It leaves out the last clusters if they would take over `budget` steps.
    pub fn first_reads(
        &mut self,
        clusters: Range<u64>,
        limit: u64,
        budget: u64,
    ) -> Result<(Vec<Vec<FirstRead>>, u64), TraceError> {
        // Each sees what the earlier ones have written, so that each takes other work from a queue.
        let limits = Limits { recorded: 0, executed: limit, has_company: true };
        self.attempt(|tracer| {
            let (mut all, mut steps) = (Vec::new(), 0);
            for cluster in clusters.clone() {
                let Finding { trace, .. } =
                    tracer.run_alone(cluster, Purpose::Addresses, limits)?;
                steps += trace.steps;
                all.push(trace.first_reads);
                if steps > budget {
                    break;
                }
            }
            Ok((all, steps))
        })
    }

    /// The instructions of a cluster's whole trace, and the steps that counting them took.
    pub fn count(&mut self, cluster: u64) -> Result<(u64, u64), TraceError> {
        if let Some(counts) = self.joint_counts.as_ref().filter(|counts| !counts.is_empty()) {
            let stand_in =
                counts.get(&cluster).or(counts.values().nth(cluster as usize % counts.len()));
            return Ok((stand_in.copied().unwrap_or_default(), 0));
        }
        let limits = Limits { recorded: 0, executed: u64::MAX, has_company: false };
        let Finding { instructions, trace } = self.find(cluster, limits)?;
        Ok((instructions, trace.steps))
    }

    fn find(&mut self, cluster: u64, limits: Limits) -> Result<Finding, TraceError> {
        self.attempt(|tracer| {
            let purpose = if limits.recorded == 0 { tracer.counting } else { Purpose::Addresses };
            match tracer.joint_counts {
                None => tracer.run_alone(cluster, purpose, limits),
                Some(_) => tracer.run_together(cluster, limits),
            }
        })
    }

    /// Repeats `run` until nothing interrupts it.
    fn attempt<T>(&mut self, run: impl Fn(&mut Self) -> Result<T, Error>) -> Result<T, TraceError> {
        loop {
            self.grid.global.checkpoint();
            let outcome = run(self);
            self.grid.global.roll_back();
            match self.session.interrupt.take() {
                None | Some(Interrupt::LimitReached) => match outcome {
                    Ok(found) => return Ok(found),
                    // The smaller slice does not see every store that could matter.
                    Err(_) if self.counting == Purpose::Synchronisation => {
                        self.counting = Purpose::Addresses;
                    }
                    Err(error) => return Err(error.into()),
                },
                Some(Interrupt::StoresMatter(stores)) => {
                    self.stores.extend(stores);
                    self.slices = slices(self.grid, &self.stores);
                }
                Some(Interrupt::WarpsCommunicate) => self.counting = Purpose::Synchronisation,
                Some(Interrupt::ClustersCommunicate) => {
                    self.counting = Purpose::Synchronisation;
                    self.joint_counts = Some(BTreeMap::new());
                }
                Some(Interrupt::Stale) => return Err(TraceError::Stale),
            }
        }
    }

    fn start<'b>(
        &'b self,
        watch: &'b Watch,
        index: u64,
        purpose: Purpose,
        limits: Limits,
    ) -> Cluster<'b> {
        let warps = self.grid.warps_per_block * self.grid.blocks_per_cluster;
        let recorder = Recorder::new(&self.session, &self.slices[purpose as usize], limits, warps);
        Cluster::new(self.grid, watch, index, Some(recorder))
    }

    fn run_alone(&self, index: u64, purpose: Purpose, limits: Limits) -> Result<Finding, Error> {
        let watch = Watch::new(false, Suspects::default());
        let mut cluster = self.start(&watch, index, purpose, limits);
        let mut fuel = self.grid.options.step_limit;
        loop {
            let is_limit = |it: &mut Interrupt| matches!(it, Interrupt::LimitReached);
            match cluster.run(false, &mut fuel) {
                Ok(Status::Polling) => {}
                Ok(Status::Stuck) if !limits.has_company => return Err(cluster.deadlock(0)),
                Err(error) if self.session.interrupt.borrow_mut().take_if(is_limit).is_none() => {
                    return Err(error);
                }
                Ok(Status::Finished | Status::Stuck) | Err(_) => return Ok(finding(cluster)),
            }
        }
    }

    /// Runs as many clusters at once as the GPU holds, until the first wave has finished.
    fn run_together(&mut self, wanted: u64, limits: Limits) -> Result<Finding, Error> {
        let (watch, grid) = (Watch::new(false, Suspects::default()), self.grid);
        let (room, mut waiting) = (grid.resident_clusters(), 0..grid.cluster_count());
        let wanted = wanted % room as u64;
        let (mut resident, mut counts, mut found) = (Vec::new(), BTreeMap::new(), None);
        let (mut changes, mut steps, mut chain, mut backwards) = (0, 0, 0, false);
        let (mut passes, mut any_stuck) = (0, false);
        let has_counts = self.joint_counts.as_ref().is_some_and(|it| !it.is_empty());
        self.session.waits.take();
        loop {
            for index in waiting.by_ref().take(room - resident.len()) {
                let recorded = if index == wanted { limits.recorded } else { 0 };
                let purpose = if recorded > 0 { Purpose::Addresses } else { self.counting };
                let limits = Limits { recorded, executed: u64::MAX, has_company: true };
                let cluster = self.start(&watch, index, purpose, limits);
                resident.push((cluster, changes, grid.options.step_limit));
            }
            let (changes_before, mut all_stuck) = (changes, true);
            // Going backwards makes a cluster wait that needs an earlier one, and forwards ends all
            // such waits in one pass. Keeping the order deals out a queue of work in even strides.
            backwards ^= std::mem::take(&mut any_stuck) || passes < TURNING_PASSES;
            passes += 1;
            resident.sort_by_key(|it| if backwards { !it.0.index } else { it.0.index });
            for (mut cluster, seen, mut fuel) in std::mem::take(&mut resident) {
                let status = cluster.run(seen != changes, &mut fuel)?;
                changes += cluster.memory.take_global_changes();
                all_stuck &= status == Status::Stuck;
                any_stuck |= status == Status::Stuck;
                // Once an earlier run has counted all clusters, only the recording matters.
                let has_ended = cluster.recorder.as_ref().is_some_and(Recorder::has_ended);
                if has_counts && cluster.index == wanted && has_ended {
                    return Ok(finding(cluster));
                }
                if status != Status::Finished {
                    resident.push((cluster, changes, fuel));
                    continue;
                }
                let (index, finding) = (cluster.index, finding(cluster));
                steps += finding.trace.steps;
                counts.insert(index, finding.instructions);
                found = found.or((index == wanted).then_some(finding));
            }
            let in_first_wave = resident.iter().any(|it| it.0.index < room as u64);
            if !in_first_wave && chain == 0 {
                chain = self.session.waits.borrow().longest_chain();
            }
            let is_done = resident.is_empty() && waiting.is_empty();
            if let Some(found) =
                found.take_if(|_| is_done || (!in_first_wave && steps > JOINT_STEPS))
            {
                drop(resident);
                self.joint_counts = Some(counts);
                self.first_wave_chain = chain;
                return Ok(found);
            }
            if let Some((cluster, ..)) = resident
                .iter()
                .min_by_key(|it| it.0.index)
                .filter(|_| all_stuck && changes == changes_before)
            {
                return Err(cluster.deadlock(waiting.end - waiting.start));
            }
        }
    }
}

fn slices(grid: &Grid, stores: &BTreeSet<usize>) -> [Slice; 3] {
    [Purpose::Addresses, Purpose::Synchronisation, Purpose::Branches]
        .map(|purpose| Slice::new(grid.kernel, purpose, stores))
}

fn finding(cluster: Cluster) -> Finding {
    let has_finished = cluster.warps.iter().all(|warp| warp.live == 0);
    let recorder = cluster.recorder.expect("the tracer gives each cluster a recorder");
    let (instructions, steps) =
        (recorder.instructions, cluster.steps + STEPS_PER_START * cluster.warps.len() as u64);
    Finding { trace: Trace { steps, ..recorder.into_trace(has_finished) }, instructions }
}
