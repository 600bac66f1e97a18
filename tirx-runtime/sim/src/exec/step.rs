//! Executes one instruction for one path: control flow here, the rest in the families' modules.

use super::cluster::Cluster;
use super::registers::Registers;
use super::report::{Outcome, fault, not_modelled};
use super::trace::{Purpose, Role};
use super::warp::{Path, State, each};
use crate::FaultKind;
use crate::check::{Channel, Taint};
use crate::program::{Instruction, Op, Reg, Row, RowFunction};

/// The lanes that execute an instruction.
#[derive(Clone, Copy)]
pub struct Active {
    pub warp: usize,
    /// Never empty.
    pub lanes: u32,
    pub pc: usize,
}

impl Active {
    pub fn first_lane(self) -> usize {
        self.lanes.trailing_zeros() as usize
    }
}

impl<'a> Cluster<'a> {
    /// Returns whether the caller still holds `path`. If not, its lanes are back in their warp.
    #[inline]
    pub fn step(&mut self, index: usize, path: &mut Path) -> Outcome<bool> {
        if let Some(recorder) = &self.recorder
            && recorder.slice.roles[path.pc] == Role::Skip
        {
            let next = recorder.slice.next[path.pc];
            self.count(Active { warp: index, lanes: path.lanes, pc: path.pc });
            path.pc = next as usize;
            return Ok(true);
        }
        let instruction = &self.grid.kernel.code[path.pc];
        let warp = &mut self.warps[index];
        let guard = instruction.guard.map_or(u32::MAX, |guard| warp.registers.holds(guard));
        let at = Active { warp: index, lanes: path.lanes & guard, pc: path.pc };
        if let Some(guard) = instruction.guard
            && warp.registers.tainted(&[guard.reg]) & path.lanes != 0
        {
            self.execute_tainted(at, path.lanes, guard.reg, instruction)?;
            path.pc += 1;
            return Ok(true);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.warps[index].loop_watch.log(at, self.grid.kernel, &warp.registers);
        }
        if at.lanes == 0 {
            self.count(at);
        } else if instruction.aligned && at.lanes != warp.live {
            self.split(at, path, State::Converging);
            return Ok(false);
        } else if !self.execute(at, instruction)? {
            self.redirect(at, path, &instruction.op)?;
            return Ok(false);
        }
        path.pc += 1;
        Ok(true)
    }

    #[inline]
    pub fn count(&mut self, at: Active) {
        self.steps += 1;
        self.counts.instructions += 1;
        if let Some(recorder) = &mut self.recorder {
            recorder.finish(at, &self.grid.kernel.code[at.pc]);
        }
        if let Some(work) = self.counts.lines.get_mut(at.pc) {
            work.executed += 1;
            work.beside_wgmma += u64::from(self.warps[at.warp].mmas.in_flight());
            work.flops += u64::from(self.grid.kernel.code[at.pc].flops * at.lanes.count_ones());
        }
    }

    /// Executes an instruction whose guard is not defined in some of `lanes`. Only arithmetic can
    /// go on, and its results are then not defined either.
    #[cold]
    fn execute_tainted(
        &mut self,
        at: Active,
        lanes: u32,
        guard: Reg,
        instruction: &'a Instruction,
    ) -> Outcome<()> {
        let registers = &self.warps[at.warp].registers;
        if !matches!(instruction.op, Op::Compute { .. }) {
            return registers.require(&[guard], lanes, "decides whether this is executed");
        }
        let taints: Vec<_> =
            each(lanes).filter_map(|lane| Some((lane, registers.taint(guard, lane)?))).collect();
        self.execute(at, instruction)?;
        for (lane, taint) in taints {
            for &reg in &instruction.writes {
                self.warps[at.warp].registers.set_taint(
                    reg,
                    lane,
                    Some(Taint { mask: !0, ..taint.clone() }),
                );
            }
        }
        Ok(())
    }

    /// Leaves the active lanes at their instruction, and sends the others on.
    fn split(&mut self, at: Active, path: &Path, state: State) {
        let warp = &mut self.warps[at.warp];
        warp.add_path(Path { pc: at.pc + 1, lanes: path.lanes & !at.lanes, ..*path });
        warp.add_path(Path { lanes: at.lanes, state, ..*path });
    }

    /// Executes an instruction, unless it is one that can move or hold lanes.
    #[inline]
    fn execute(&mut self, at: Active, instruction: &'a Instruction) -> Outcome<bool> {
        if self.warps[at.warp].mmas.in_flight() {
            self.check_mma_registers(at, instruction)?;
        }
        if self.memory.order.is_strict {
            self.check_strictly(at, instruction)?;
        }
        let Op::Compute { sources, outputs } = &instruction.op else {
            return self.execute_effect(at, instruction);
        };
        let warp = &mut self.warps[at.warp];
        // Lanes that are gone may as well be written too, which is faster.
        let written = at.lanes | !warp.live;
        let run = |registers: &mut Registers, _| compute(registers, written, *sources, outputs);
        warp.registers.compute(at.lanes, (&instruction.reads, &instruction.writes), None, run);
        self.count(at);
        Ok(true)
    }

    fn execute_effect(&mut self, at: Active, instruction: &'a Instruction) -> Outcome<bool> {
        if self.recorder.is_some() && !self.observe(at, instruction)? {
            self.count(at);
            return Ok(true);
        }
        let Instruction { op, reads, writes, .. } = instruction;
        let (warp, order) = (&mut self.warps[at.warp], &mut self.memory.order);
        order.tick();
        // The others pass on the taint of some of their operands.
        if let Op::Clock(_)
        | Op::ActiveMask(_)
        | Op::BranchTable { .. }
        | Op::Barrier(_)
        | Op::Mbarrier { .. }
        | Op::Bulk(_)
        | Op::Zero { .. }
        | Op::ReplaceMapField { .. } = op
        {
            warp.registers.require(reads, at.lanes, "is an operand")?;
            writes.iter().for_each(|&reg| warp.registers.define(reg, at.lanes));
        }
        match op {
            Op::Clock(to) => warp.registers.write(*to, at.lanes, &[self.steps; 32]),
            Op::ActiveMask(to) => warp.registers.write(*to, at.lanes, &[at.lanes.into(); 32]),
            Op::Nothing | Op::FenceBeforeSync | Op::FenceAfterSync => {}
            Op::Fence(scope) => each(at.lanes).for_each(|lane| order.fence(at.warp, lane, *scope)),
            &Op::ProxyFence { shared, global } => {
                let spaces = [(shared, Channel::FencedShared), (global, Channel::FencedGlobal)];
                for (_, fenced) in spaces.into_iter().filter(|space| space.0) {
                    order.proxy_fence(at.warp, at.lanes, fenced);
                }
            }
            Op::WgmmaFence => warp.mmas.fenced = true,
            Op::Sleep => warp.polling |= at.lanes,
            Op::Trap(message) => return fault(FaultKind::Trap, (*message).into()),
            Op::NotModelled(what) => return not_modelled(what),
            Op::Load(access) => self.load(at, access)?,
            Op::Store(access) => self.store(at, access)?,
            Op::Atomic { access, update, swap, results } => {
                self.atomic(at, access, *update, swap, results)?
            }
            Op::Zero { address, bytes } => self.zero(at, *address, *bytes)?,
            Op::Print(call) => self.print(at, call)?,
            Op::ClusterArrive => self.arrive_in_cluster(at)?,
            Op::ClusterWait if self.wait_in_cluster(at)? => {}
            &Op::SetRegisterCount { count, increases }
                if self.set_register_count(at, count, increases)? => {}
            Op::Mbarrier { address, action, result } => {
                self.mbarrier(at, *address, *action, *result)?
            }
            Op::CopyAsync(copy) => self.copy_async(at, copy)?,
            Op::Bulk(bulk) => self.bulk_copy(at, bulk)?,
            Op::StoreAsync { access, update, mbarrier } => {
                self.store_async(at, access, *update, *mbarrier)?
            }
            Op::Commit(queue) => self.commit(at, *queue),
            Op::Wait { queue, keep, reads_only } if self.wait(at, *queue, *keep, *reads_only) => {}
            Op::ReplaceMapField { map, field, index, value } => {
                self.replace_map_field(at, *map, *field, *index, *value)?
            }
            Op::CopyMap { to, from } => self.copy_map(at, *to, *from)?,
            Op::MoveTiles { address, tiles, transpose, store } => {
                self.move_tiles(at, *address, tiles, *transpose, *store)?
            }
            Op::ConvertFour { to, sources, function } => {
                let registers = &mut self.warps[at.warp].registers;
                registers.compute(at.lanes, (reads, writes), None, |registers, _| {
                    for lane in each(at.lanes) {
                        registers[*to][lane] = function(sources.map(|reg| registers[reg][lane]));
                    }
                });
            }
            Op::MoveByteTiles(movement) => self.move_byte_tiles(at, movement)?,
            Op::Transpose { to, from } => self.transpose(at, *to, *from)?,
            Op::MoveFragment(movement) => self.move_fragment(at, movement)?,
            Op::Mma(mma) => self.mma(at, mma, instruction)?,
            Op::Wgmma(wgmma) => self.issue_wgmma(at, wgmma)?,
            Op::Tcgen05(instruction) if self.tcgen05(at, instruction)? => {}
            _ => return Ok(false),
        }
        self.count(at);
        Ok(true)
    }

    /// Executes an instruction that moves or holds lanes, and returns them all to their warp.
    fn redirect(&mut self, at: Active, path: &Path, op: &'a Op) -> Outcome<()> {
        let state = match op {
            Op::Collective(_) | Op::Barrier(_) | Op::Wait { .. } => State::Converging,
            Op::ClusterWait | Op::SetRegisterCount { .. } | Op::Tcgen05(_) => State::Waiting,
            _ => return self.transfer_control(at, path, op),
        };
        self.split(at, path, state);
        match op {
            Op::Collective(collective) => self.collective(at, collective.kind),
            Op::Barrier(barrier) => self.barrier(at, barrier),
            Op::Wait { keep, .. } => {
                self.wait_for_warpgroup(at, *keep);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn transfer_control(&mut self, at: Active, path: &Path, op: &'a Op) -> Outcome<()> {
        self.count(at);
        self.warps[at.warp].add_path(Path {
            pc: at.pc + 1,
            lanes: path.lanes & !at.lanes,
            ..*path
        });
        match op {
            Op::Branch { label } => self.jump(at, path.depth, *label),
            Op::BranchTable { index, labels } => {
                for lane in each(at.lanes) {
                    let index = self.warps[at.warp].registers.u32(*index, lane);
                    let Some(&label) = labels.get(index as usize) else {
                        let message =
                            format!("branch to entry {index} of a table of {}", labels.len());
                        return fault(FaultKind::OutOfBounds, message)
                            .map_err(|stop| stop.in_lane(lane));
                    };
                    self.jump(Active { lanes: 1 << lane, ..at }, path.depth, label);
                }
            }
            Op::Call(call) => self.call(at, call)?,
            Op::Return => self.return_from_call(at),
            _ => self.exit(at)?,
        }
        Ok(())
    }

    fn jump(&mut self, at: Active, depth: usize, label: usize) {
        let (warp, pc) = (&mut self.warps[at.warp], self.grid.kernel.labels[label]);
        let mut state = State::Ready;
        if pc <= at.pc && (warp.polling & at.lanes != 0 || self.steps > self.turn_ends) {
            warp.polling &= !at.lanes;
            state = State::Yielded;
        }
        warp.add_path(Path { pc, lanes: at.lanes, depth, state });
        if pc <= at.pc
            && self.recorder.as_ref().is_some_and(|it| it.slice.purpose == Purpose::Branches)
        {
            self.end_iteration(at);
        }
    }

    fn exit(&mut self, at: Active) -> Outcome<()> {
        self.require_copies_over(at)?;
        self.events += 1;
        let warp = &mut self.warps[at.warp];
        warp.live &= !at.lanes;
        // Whoever waited for these lanes no longer has to.
        let converging = warp.paths.iter_mut().filter(|path| path.state == State::Converging);
        converging.for_each(|path| path.state = State::Ready);
        self.release_after_exit(at)
    }
}

/// Computes every output before it writes any.
#[inline]
fn compute(
    registers: &mut Registers,
    lanes: u32,
    sources: [Reg; 4],
    outputs: &[(Reg, RowFunction)],
) {
    let mut result: Row = [0; 32];
    let Some(((to, function), rest)) = outputs.split_first() else { return };
    function(sources.map(|source| &registers[source]), &mut result);
    if !rest.is_empty() {
        compute(registers, lanes, sources, rest);
    }
    registers.write(*to, lanes, &result);
}
