//! The named barriers of a block, the barrier of a cluster, and a block's pool of registers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cluster::Cluster;
use super::memory::KEEP_BLOCK;
use super::report::{Outcome, explained, fault, illegal};
use super::step::Active;
use super::warp::{State, each};
use crate::FaultKind;
use crate::check::{CELL, Channel, Clock, Record, Spot};
use crate::program::{Barrier, Op, Reduction, Reg};
use crate::trace::Event;

/// After the 16 named barriers comes one for each warpgroup, on which `wgmma.wait_group` waits.
pub const WARPGROUP_BARRIERS: usize = 16;

#[derive(Clone, Default, Hash)]
pub struct Block {
    barriers: [BarrierState; WARPGROUP_BARRIERS + 8],
    /// Registers for each lane of one warp that `setmaxnreg` has released.
    spare_registers: u64,
}

#[derive(Clone, Copy, Default, Hash)]
struct BarrierState {
    /// In threads, of which a warp always counts as 32.
    arrived: u32,
    /// `None` stands for all that have not exited.
    expected: Option<u32>,
    /// A bit for each warp of the block that has arrived, and the last one's instruction.
    warps: u32,
    last: (usize, usize),
    voters: u32,
    votes: u32,
}

/// What the threads that have arrived somewhere have released.
pub struct Gatherings {
    /// By block and barrier.
    barriers: FxHashMap<(usize, usize), Clock>,
    /// By block.
    exited: Vec<Clock>,
    cluster: Clock,
    /// As it was when the cluster's barrier last completed.
    cluster_completed: Clock,
}

impl Gatherings {
    pub fn new(blocks: usize) -> Self {
        let (barriers, exited) = (FxHashMap::default(), vec![Clock::default(); blocks]);
        Self { barriers, exited, cluster: Clock::default(), cluster_completed: Clock::default() }
    }
}

/// A warp's wait at a barrier.
pub struct Arrival<'a> {
    pub id: usize,
    pub pc: usize,
    then: AfterRelease<'a>,
}

enum AfterRelease<'a> {
    /// The instruction at which each group of lanes arrived.
    Reduce(Vec<(u32, &'a Barrier)>),
    CompleteProducts,
}

impl<'a> Cluster<'a> {
    /// Makes the warp arrive, once all its live lanes are at a barrier.
    pub fn barrier(&mut self, at: Active, barrier: &'a Barrier) -> Outcome<()> {
        let warp = &mut self.warps[at.warp];
        let id = warp.registers.u32(barrier.id, at.first_lane());
        let mut parts = Vec::new();
        for path in &warp.paths {
            let instruction = &self.grid.kernel.code[path.pc];
            let may_join =
                path.state == State::Converging && (path.pc == at.pc || !instruction.aligned);
            match &instruction.op {
                Op::Barrier(other) if may_join && other.waits == barrier.waits => {
                    parts.push((path.lanes, other))
                }
                _ => return Ok(()),
            }
        }
        let ids = parts.iter().flat_map(|&(lanes, part)| each(lanes).map(|lane| (part.id, lane)));
        if let Some(other) =
            ids.map(|(reg, lane)| warp.registers.u32(reg, lane)).find(|&other| other != id)
        {
            return fault(
                FaultKind::BarrierDivergence,
                format!("lanes of one warp name barriers {id} and {other}"),
            );
        }
        let expected = barrier.threads.map(|threads| warp.registers.u32(threads, at.first_lane()));
        let id = id as usize;
        if id >= WARPGROUP_BARRIERS {
            return illegal(format!("there is no barrier {id}; they are numbered 0 to 15"));
        }
        if let Some(threads) = expected.filter(|&threads| threads == 0 || threads % 32 != 0) {
            return illegal(format!(
                "a barrier counts a positive multiple of 32 threads, not {threads}"
            ));
        }
        let state = &mut self.blocks[warp.rank].barriers[id];
        if let (Some(earlier), Some(threads)) = (state.expected, expected)
            && earlier != threads
        {
            let message = format!(
                "barrier {id} is told to count {threads} threads while it counts {earlier}"
            );
            return fault(FaultKind::BarrierDivergence, message);
        }
        let bit = 1 << (at.warp % self.grid.warps_per_block);
        if self.memory.order.is_strict && state.warps & bit != 0 {
            let message =
                format!("the warp arrives at barrier {id} again before that has completed");
            return fault(FaultKind::BarrierDivergence, message);
        }
        (state.expected, state.warps, state.last) = (expected, state.warps | bit, (at.warp, at.pc));
        for (lanes, part) in &parts {
            if let Some((_, _, vote)) = part.reduction {
                state.voters += lanes.count_ones();
                state.votes += (warp.registers.holds(vote) & lanes).count_ones();
            }
        }
        let clock = self.gatherings.barriers.entry((warp.rank, id)).or_default();
        self.memory.order.release(at.warp, u32::MAX, clock);
        self.note(Event::Barrier { id: id as u8, threads: expected, waits: barrier.waits });
        self.arrive(at, id, barrier.waits.then_some(AfterRelease::Reduce(parts)));
        Ok(())
    }

    /// A `wgmma` is one operation of four warps, and is complete for all of them or for none.
    pub fn wait_for_warpgroup(&mut self, at: Active, keep: Option<u64>) {
        let id = WARPGROUP_BARRIERS + at.warp % self.grid.warps_per_block / 4;
        let rank = self.warps[at.warp].rank;
        self.blocks[rank].barriers[id].expected = Some(128);
        let completed = self.complete_mmas(at, keep.unwrap_or(0));
        self.gatherings.barriers.entry((rank, id)).or_default().learn(completed);
        self.arrive(at, id, Some(AfterRelease::CompleteProducts));
    }

    fn arrive(&mut self, at: Active, id: usize, wait: Option<AfterRelease<'a>>) {
        self.count(at);
        let warp = &mut self.warps[at.warp];
        warp.advance(warp.live);
        warp.blocked = wait.map(|then| Arrival { id, pc: at.pc, then });
        let rank = warp.rank;
        self.blocks[rank].barriers[id].arrived += 32;
        self.release_if_complete(rank, id);
    }

    fn warps_of(&self, rank: usize) -> Range<usize> {
        rank * self.grid.warps_per_block..(rank + 1) * self.grid.warps_per_block
    }

    /// The threads that have arrived at a barrier, and those that must.
    pub fn barrier_counts(&self, rank: usize, id: usize) -> (u32, u32) {
        let state = self.blocks[rank].barriers[id];
        let live = || self.warps[self.warps_of(rank)].iter().filter(|warp| warp.live != 0).count();
        (state.arrived, state.expected.unwrap_or_else(|| 32 * live() as u32))
    }

    fn release_if_complete(&mut self, rank: usize, id: usize) {
        if self.blocks[rank].barriers[id].arrived == 0 {
            return;
        }
        let (arrived, expected) = self.barrier_counts(rank, id);
        if arrived < expected {
            return;
        }
        let BarrierState { voters, votes, expected, .. } =
            std::mem::take(&mut self.blocks[rank].barriers[id]);
        let mut clock = self.gatherings.barriers.remove(&(rank, id)).unwrap_or_default();
        if expected.is_none() {
            clock.join(&self.gatherings.exited[rank]);
        }
        for index in self.warps_of(rank) {
            let warp = &mut self.warps[index];
            let Some(arrival) = warp.blocked.take_if(|arrival| arrival.id == id) else { continue };
            self.memory.order.acquire(index, u32::MAX, &clock);
            match arrival.then {
                AfterRelease::CompleteProducts => {}
                AfterRelease::Reduce(parts) => {
                    for (lanes, part) in parts {
                        let Some((reduction, result, _)) = part.reduction else { continue };
                        let value = match reduction {
                            Reduction::Count => votes.into(),
                            Reduction::All => (votes == voters).into(),
                            Reduction::Any => (votes > 0).into(),
                        };
                        warp.registers.write(result, lanes, &[value; 32]);
                        warp.registers.define(result, lanes);
                    }
                }
            }
        }
    }

    /// Threads that have exited are not waited for.
    pub fn release_after_exit(&mut self, at: Active) -> Outcome<()> {
        let rank = self.warps[at.warp].rank;
        let lanes = if self.warps[at.warp].live == 0 { u32::MAX } else { at.lanes };
        self.memory.order.release(at.warp, lanes, &mut self.gatherings.exited[rank]);
        (0..WARPGROUP_BARRIERS).for_each(|id| self.release_if_complete(rank, id));
        self.release_cluster_if_complete();
        if self.memory.checks && self.warps[self.warps_of(rank)].iter().all(|warp| warp.live == 0) {
            self.memory.gone[rank] = true;
            self.check_columns_freed(at, rank)?;
            let named = &self.blocks[rank].barriers[..WARPGROUP_BARRIERS];
            if let Some(open) =
                named.iter().find(|it| it.arrived > 0 && self.memory.order.is_strict)
            {
                return self.reject(
                    FaultKind::BarrierDivergence,
                    (
                        Active { warp: open.last.0, lanes: u32::MAX, pc: open.last.1 },
                        "its barrier never completes",
                    ),
                    (at, " ends the block"),
                    "match each arrival with a wait",
                );
            }
            return self.check_exit(at, rank);
        }
        Ok(())
    }

    /// Faults unless the block has seen the end of all that copies and other blocks do to its memory.
    fn check_exit(&self, at: Active, rank: usize) -> Outcome<()> {
        let (order, known) = (&self.memory.order, &self.gatherings.exited[rank]);
        for (index, cell) in self.memory.shared_cells[rank].iter().enumerate() {
            for record @ &Record { agent, time, warp, bytes, .. } in cell.history.records() {
                if record.lanes_not_in(known.lanes_at(agent, time)) == 0 {
                    continue;
                }
                let help = match order.channel(agent) {
                    _ if self.warps[usize::from(warp)].rank != rank => KEEP_BLOCK,
                    // DeepGEMM's kernels end with stores in flight, and work on hardware.
                    Channel::BulkRead if order.is_strict => {
                        "commit the store and wait for its group before the block exits"
                    }
                    Channel::Mbarrier => "wait for the copy's mbarrier before the block exits",
                    _ => continue,
                };
                let spot = Spot::Shared(rank, index * CELL + bytes.trailing_zeros() as usize);
                let mut fault = self.fault_at(FaultKind::AsyncHazard, record, spot, "");
                let what =
                    " ends the block that owns it, which does not know that access to be over";
                fault.other = Some(self.action(self.index, at.warp, at.lanes, at.pc, what));
                return explained(fault.with_help(help));
            }
        }
        Ok(())
    }

    pub fn arrive_in_cluster(&mut self, at: Active) -> Outcome<()> {
        let warp = &mut self.warps[at.warp];
        if self.memory.checks && warp.may_wait_in_cluster & at.lanes != 0 {
            let message = "it arrives at the cluster's barrier again before it has waited there";
            return fault(FaultKind::BarrierDivergence, message.into())
                .map_err(|stop| stop.with_help("put `barrier.cluster.wait` between two arrivals"));
        }
        warp.arrived_in_cluster |= at.lanes;
        warp.may_wait_in_cluster |= at.lanes;
        self.memory.order.release(at.warp, self.with_absent(at), &mut self.gatherings.cluster);
        self.release_cluster_if_complete();
        Ok(())
    }

    /// Returns whether the cluster's barrier has completed.
    pub fn wait_in_cluster(&mut self, at: Active) -> Outcome<bool> {
        let warp = &mut self.warps[at.warp];
        if at.lanes & !warp.may_wait_in_cluster != 0 {
            let message = "it waits for all threads of the cluster, and has not arrived itself";
            return fault(FaultKind::Deadlock, message.into())
                .map_err(|stop| stop.with_help("put `barrier.cluster.arrive` before each wait"));
        }
        let complete = warp.arrived_in_cluster & at.lanes == 0;
        if complete {
            warp.may_wait_in_cluster &= !at.lanes;
            self.memory.order.acquire(
                at.warp,
                self.with_absent(at),
                &self.gatherings.cluster_completed,
            );
        }
        Ok(complete)
    }

    /// The active lanes, and if they are all that is left of their warp, the others too.
    pub fn with_absent(&self, at: Active) -> u32 {
        if at.lanes == self.warps[at.warp].live { u32::MAX } else { at.lanes }
    }

    fn release_cluster_if_complete(&mut self) {
        if self.warps.iter().all(|warp| warp.live & !warp.arrived_in_cluster == 0) {
            self.warps.iter_mut().for_each(|warp| warp.arrived_in_cluster = 0);
            let Gatherings { exited, cluster, cluster_completed, .. } = &mut self.gatherings;
            exited.iter().for_each(|clock| cluster.join(clock));
            cluster_completed.clone_from(cluster);
        }
    }

    /// Returns whether the block's pool had the registers.
    pub fn set_register_count(&mut self, at: Active, count: Reg, increases: bool) -> Outcome<bool> {
        let Some(at_entry) = self.grid.registers_per_thread() else { return Ok(true) };
        let warp = &mut self.warps[at.warp];
        let (own, wanted) =
            (warp.register_count, warp.registers.u32(count, at.first_lane()).into());
        // Without `.maxnreg`, ptxas may have started the kernel with fewer than fit.
        let is_exact = own != at_entry || self.grid.kernel.directive("maxnreg").is_some();
        let is_undefined = if increases { is_exact && wanted < own } else { wanted > own };
        if is_undefined {
            let other = if increases { "use `setmaxnreg.dec`" } else { "use `setmaxnreg.inc`" };
            return illegal(format!("it asks for {wanted} registers, and the warp has {own}"))
                .map_err(|stop| stop.with_help(other));
        }
        let spare = &mut self.blocks[warp.rank].spare_registers;
        let Some(left) = (*spare + own).checked_sub(wanted) else { return Ok(false) };
        (*spare, warp.register_count) = (left, wanted);
        Ok(true)
    }
}
