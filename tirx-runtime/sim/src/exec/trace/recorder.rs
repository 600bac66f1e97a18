//! Writes down what the warps of one cluster execute.

use std::ops::Range;

use super::hazards::Writes;
use super::loops::LoopWatch;
use super::slice::{Role, Slice};
use super::{Interrupt, Session};
use crate::FaultKind;
use crate::exec::report::{Outcome, fault};
use crate::exec::step::Active;
use crate::program::{Instruction, Op};
use crate::trace::{Event, FirstRead, Rows, SECTOR_BYTES, Trace};

/// A loop that repeats a poll within this many instructions only waits.
const LONGEST_WAITING_LOOP: u64 = 96;
/// A trace ends after about this many events, whatever its limit.
const MAX_EVENTS: usize = 1 << 21;

/// How much of a cluster to run and to record, in instructions.
#[derive(Clone, Copy)]
pub struct Limits {
    /// No events are kept from the round after this many on.
    pub recorded: u64,
    /// The run ends in the middle of a round after this many.
    pub executed: u64,
    /// Whether other clusters run beside it, and it goes on once the recording has ended.
    pub has_company: bool,
}

pub struct Recorder<'a> {
    pub slice: &'a Slice,
    pub session: &'a Session<'a>,
    pub limits: Limits,
    pub warps: Vec<WarpRecord>,
    /// Those to shared and local memory.
    pub own_writes: Writes,
    /// The instructions of the basic blocks that all warps have entered.
    pub instructions: u64,
    /// That count when the recording ended.
    recorded_instructions: Option<u64>,
    first_reads: Vec<FirstRead>,
    has_read: Vec<bool>,
    /// The effects of the instruction that is being executed, and whether it polls.
    effects: Vec<Event>,
    poll: Option<Polled>,
}

#[derive(Default)]
pub struct WarpRecord {
    events: Vec<Event>,
    pub instructions: u64,
    last_poll: Option<Poll>,
    pub loop_watch: LoopWatch,
}

/// What an instruction looks at, in case it is the first in a loop that waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polled {
    Mbarrier,
    Memory(u64),
}

/// A warp's record as it was before a poll.
#[derive(Clone, Copy)]
struct Poll {
    pc: usize,
    polled: Polled,
    events: usize,
    instructions: u64,
}

impl<'a> Recorder<'a> {
    pub fn new(session: &'a Session<'a>, slice: &'a Slice, limits: Limits, warps: usize) -> Self {
        Recorder {
            slice,
            session,
            limits,
            warps: std::iter::repeat_with(WarpRecord::default).take(warps).collect(),
            own_writes: Writes::default(),
            instructions: 0,
            recorded_instructions: (limits.recorded == 0).then_some(0),
            first_reads: Vec::new(),
            has_read: vec![false; slice.roles.len()],
            effects: Vec::new(),
            poll: None,
        }
    }

    /// Stops the run. The tracer looks at the interrupt, and not at the fault.
    pub fn interrupt<T>(&self, interrupt: Interrupt) -> Outcome<T> {
        self.session.interrupt.replace(Some(interrupt));
        fault(FaultKind::StepLimit, String::new())
    }

    /// Ends a round of all warps, and says whether the run should end too. Ending here leaves the
    /// warps' records about equally long.
    pub fn end_round(&mut self) -> bool {
        let Limits { recorded, has_company, .. } = self.limits;
        let events: usize = self.warps.iter().map(|warp| warp.events.len()).sum();
        if self.instructions >= recorded || events > MAX_EVENTS {
            self.recorded_instructions.get_or_insert(self.instructions);
        }
        recorded > 0 && self.recorded_instructions.is_some() && !has_company
    }

    /// Whether it keeps no more events.
    pub fn has_ended(&self) -> bool {
        self.recorded_instructions.is_some()
    }

    pub fn note(&mut self, new: Event) {
        use Event::{Arrive, ArriveWhenComplete};
        match (self.effects.last_mut(), new) {
            (
                Some(Arrive { mbarrier: old, arrivals, bytes }),
                Arrive { mbarrier, arrivals: a, bytes: b },
            )
            | (
                Some(ArriveWhenComplete { mbarrier: old, arrivals, bytes }),
                ArriveWhenComplete { mbarrier, arrivals: a, bytes: b },
            ) if *old == mbarrier => (*arrivals, *bytes) = (*arrivals + a, *bytes + b),
            (Some(last @ (Event::Await { .. } | Event::Init { .. })), _) if *last == new => {}
            _ => self.effects.push(new),
        }
    }

    /// Notes an access to some global memory, beside any others of the same instruction.
    pub fn note_global(&mut self, addresses: Range<u64>) {
        let start = addresses.start / SECTOR_BYTES * SECTOR_BYTES;
        let bytes = (addresses.end.next_multiple_of(SECTOR_BYTES) - start) as u32;
        if let Some(Event::Global(rows)) = self.effects.last_mut()
            && let Ok(distance) = u32::try_from(start.wrapping_sub(rows.start))
            && rows.bytes == bytes
            && rows.count < u16::MAX
            && (rows.count == 1 || u64::from(distance) == u64::from(rows.count) * rows.pitch as u64)
        {
            rows.pitch = distance / u32::from(rows.count);
            rows.count += 1;
        } else {
            self.effects.push(Event::Global(Rows { start, bytes, pitch: 0, count: 1 }));
        }
    }

    pub fn note_global_read(&mut self, pc: usize, address: u64) {
        if !std::mem::replace(&mut self.has_read[pc], true) {
            let (address, after) = (address / SECTOR_BYTES * SECTOR_BYTES, self.instructions);
            self.first_reads.push(FirstRead { instruction: pc as u32, address, after });
        }
    }

    pub fn note_poll(&mut self, polled: Polled) {
        self.poll = Some(polled);
    }

    /// Records an instruction with its effects, once it has been executed or skipped.
    pub fn finish(&mut self, at: Active, instruction: &Instruction) {
        let (warp, is_recording) = (&mut self.warps[at.warp], self.recorded_instructions.is_none());
        let before = warp.instructions;
        if let length @ 1.. = self.slice.block_lengths[at.pc] {
            warp.instructions = warp.instructions.saturating_add(length.into());
            warp.events.extend(is_recording.then_some(Event::Enter(at.pc as u32)));
        }
        let polled = self.poll.take();
        if let Some(last) = warp.last_poll {
            let is_recent = warp.instructions - last.instructions <= LONGEST_WAITING_LOOP;
            let repeats = polled == Some(last.polled) || last.polled == Polled::Mbarrier;
            if last.pc == at.pc && is_recent && repeats {
                warp.instructions = last.instructions;
                warp.events.truncate(if is_recording { last.events } else { usize::MAX });
                warp.last_poll = None;
            } else if !is_recent
                || !(self.effects.is_empty() || matches!(instruction.op, Op::Load(_)))
            {
                warp.last_poll = None;
            }
        }
        if let Some(polled) = polled
            && warp.last_poll.is_none_or(|last| last.polled != Polled::Mbarrier)
        {
            let (events, instructions) = (warp.events.len(), warp.instructions);
            warp.last_poll = Some(Poll { pc: at.pc, polled, events, instructions });
        }
        self.instructions = (self.instructions - before).saturating_add(warp.instructions);

        let is_guarded = instruction.guard.is_some() && self.slice.roles[at.pc] != Role::Skip;
        let is_news = is_guarded && at.lanes != 0 && !matches!(instruction.op, Op::Compute { .. });
        if is_recording && (is_news || !self.effects.is_empty()) {
            warp.events.push(Event::Execute(at.pc as u32));
            warp.events.extend(&self.effects);
        }
        self.effects.clear();
    }

    /// `has_finished` says whether the cluster ran to its end.
    pub fn into_trace(self, has_finished: bool) -> Trace {
        let instructions = self.recorded_instructions.unwrap_or(self.instructions);
        Trace {
            warps: self.warps.into_iter().map(|warp| warp.events).collect(),
            instructions,
            steps: 0,
            is_complete: has_finished && instructions == self.instructions,
            first_reads: self.first_reads,
        }
    }
}
