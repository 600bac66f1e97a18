//! Schedules the warps of one cluster, and notices when they can never finish.
//!
//! Each warp runs as far as it can before the next starts, which is the order that a missing
//! barrier survives least. A warp that may be spinning yields at its next backward branch.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::barrier::{Block, Gatherings};
use super::counts::Counts;
use super::grid::Grid;
use super::mbarrier::Mbarrier;
use super::memory::Memory;
use super::report::{Outcome, fault};
use super::trace::Recorder;
use super::warp::{Path, State, Warp};
use crate::check::Watch;
use crate::{Error, FaultKind};

/// A warp yields after this many steps even without polling, since a plain load can spin too.
const TURN_STEPS: u64 = 20_000;
/// A trace may end after any round, so its turns are short.
const TRACED_TURN_STEPS: u64 = 400;
/// The idle rounds after which states are first compared, and the longest cycle that is found.
const FIRST_COMPARISON: u64 = 16;
const LONGEST_CYCLE: u64 = 8;
const ROUNDS_AFTER_FAULT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Finished,
    /// It is looking at global memory, perhaps for another cluster's store.
    Polling,
    /// It only repeats itself, unless another cluster changes global memory.
    Stuck,
}

/// The instruction families add their methods in the sibling modules.
pub struct Cluster<'a> {
    pub grid: &'a Grid<'a>,
    pub index: u64,
    /// The warps of all blocks, block after block.
    pub warps: Vec<Warp<'a>>,
    pub blocks: Vec<Block>,
    pub gatherings: Gatherings,
    pub memory: Memory<'a>,
    /// By address in the cluster's shared memory.
    pub mbarriers: FxHashMap<u32, Mbarrier>,
    pub counts: Counts,
    pub printed: Vec<u8>,
    /// Only a cluster that is traced has one.
    pub recorder: Option<Recorder<'a>>,
    /// Instructions so far, with the long ones weighted.
    pub steps: u64,
    /// The step at which the running warp must yield.
    pub turn_ends: u64,
    /// Counts exits and changes to mbarriers.
    pub events: u64,
    pub polled_global: bool,
    /// Rounds in which a warp yielded, since the last event or change to global memory.
    idle_rounds: u64,
    fingerprint: u64,
    stuck: bool,
}

impl<'a> Cluster<'a> {
    pub fn new(
        grid: &'a Grid<'a>,
        watch: &'a Watch,
        index: u64,
        recorder: Option<Recorder<'a>>,
    ) -> Self {
        let slots = recorder.as_ref().map_or(&grid.every_row, |it| &it.slice.slots);
        let warps = 0..grid.warps_per_block * grid.blocks_per_cluster;
        Self {
            grid,
            index,
            warps: warps.map(|warp| Warp::new(grid, slots, index, warp)).collect(),
            blocks: vec![Block::default(); grid.blocks_per_cluster],
            gatherings: Gatherings::new(grid.blocks_per_cluster),
            memory: Memory::new(grid, watch, index),
            mbarriers: FxHashMap::default(),
            counts: Counts::new(grid),
            printed: Vec::new(),
            recorder,
            steps: 0,
            turn_ends: 0,
            events: 0,
            polled_global: false,
            idle_rounds: 0,
            fingerprint: 0,
            stuck: false,
        }
    }

    /// Gives the warps turns until the cluster finishes or may be waiting for another.
    /// `disturbed` says that another has changed global memory since the last call.
    pub fn run(&mut self, disturbed: bool, fuel: &mut u64) -> Result<Status, Error> {
        if disturbed {
            (self.idle_rounds, self.stuck) = (0, false);
        }
        while !self.stuck {
            let (steps, progress) = (self.steps, self.progress());
            let limit = steps.saturating_add(*fuel);
            self.polled_global = false;
            for warp in 0..self.warps.len() {
                self.take_turn(warp, limit).inspect_err(|error| self.run_on(warp, error, limit))?;
            }
            *fuel = limit.saturating_sub(self.steps);
            if self.warps.iter().all(|warp| warp.live == 0)
                || self.memory.watch.is_abandoned()
                || self.recorder.as_mut().is_some_and(Recorder::end_round)
            {
                return Ok(Status::Finished);
            }
            if self.steps == steps {
                return Err(self.deadlock(0));
            }
            if self.progress() != progress {
                self.idle_rounds = 0;
            } else if self.is_spinning() {
                self.stuck = self.repeats();
            }
            if self.polled_global && !self.stuck {
                return Ok(Status::Polling);
            }
        }
        Ok(Status::Stuck)
    }

    /// After one warp has used unwritten memory, lets the others get as far as they can. If one of
    /// them then writes it, the true fault is a race, and the next attempt reports that.
    fn run_on(&mut self, stopped: usize, error: &Error, limit: u64) {
        if matches!(error, Error::Fault(fault) if fault.kind == FaultKind::Uninitialized) {
            let mut running: Vec<usize> =
                (0..self.warps.len()).filter(|&warp| warp != stopped).collect();
            for _ in 0..ROUNDS_AFTER_FAULT {
                running.retain(|&warp| self.take_turn(warp, limit).is_ok());
            }
        }
    }

    /// Whether a warp of it seems to be waiting in a loop.
    pub fn is_spinning(&self) -> bool {
        self.warps.iter().flat_map(|warp| &warp.paths).any(|path| path.state == State::Yielded)
    }

    fn progress(&self) -> u64 {
        self.events + self.memory.global_changes
    }

    /// Counts an idle round, and says whether it ends in the state that an earlier one did. States
    /// are costly to compare, so that is done ever more rarely.
    fn repeats(&mut self) -> bool {
        self.idle_rounds += 1;
        let since_reference = self.idle_rounds - (1 << self.idle_rounds.ilog2());
        if self.idle_rounds < FIRST_COMPARISON || since_reference > LONGEST_CYCLE {
            return false;
        }
        let mut hasher = FxHasher::default();
        (&self.blocks, &self.memory.shared, &self.memory.local).hash(&mut hasher);
        for warp in &self.warps {
            (&warp.registers, &warp.paths, warp.blocked.is_some(), warp.arrived_in_cluster)
                .hash(&mut hasher);
        }
        if since_reference == 0 {
            self.fingerprint = hasher.finish();
        }
        since_reference > 0 && self.fingerprint == hasher.finish()
    }

    fn take_turn(&mut self, index: usize, step_limit: u64) -> Result<(), Error> {
        let warp = &mut self.warps[index];
        if warp.blocked.is_some() {
            return Ok(());
        }
        warp.paths.iter_mut().for_each(|path| path.state = State::Ready);
        warp.last_poll = None;
        let turn = if self.recorder.is_some() { TRACED_TURN_STEPS } else { TURN_STEPS };
        self.turn_ends = self.steps + turn;
        while self.warps[index].blocked.is_none()
            && let Some(mut path) = self.warps[index].take_path()
        {
            let outcome = self.follow(index, &mut path, step_limit);
            outcome.map_err(|stop| self.report(*stop, index, path))?;
        }
        match &self.warps[index].paths[..] {
            paths @ [_, ..] if paths.iter().all(|path| path.state == State::Converging) => {
                Err(self.divergence(index))
            }
            _ => Ok(()),
        }
    }

    /// Runs a path until it must stop or another might be further behind, and puts it back.
    fn follow(&mut self, warp: usize, path: &mut Path, step_limit: u64) -> Outcome<()> {
        while self.steps < step_limit {
            if !self.step(warp, path)? {
                return Ok(());
            }
            if !self.warps[warp].paths.is_empty() {
                self.warps[warp].add_path(*path);
                return Ok(());
            }
        }
        let limit = self.grid.options.step_limit;
        fault(
            FaultKind::StepLimit,
            format!(
                "the block is still running after {limit} steps; unless this loop is endless, raise the step limit"
            ),
        )
    }
}
