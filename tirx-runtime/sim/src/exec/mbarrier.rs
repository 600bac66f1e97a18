//! Mbarriers, and the asynchronous work that reports to them.
//!
//! That work reports only when a thread tests the mbarrier and would otherwise have to wait.

use std::fmt;

use super::cluster::Cluster;
use super::memory::{Place, Region, Span};
use super::report::{Outcome, explained, fault, for_lanes, illegal};
use super::step::Active;
use super::trace::Polled;
use crate::FaultKind;
use crate::check::{Agent, Channel, Clock, Entry, Mode, Record};
use crate::program::{Address, MbarrierAction, RANK_SHIFT, Reg, SHARED_BASE, Strength};
use crate::trace::Event;

/// The largest count of arrivals or bytes.
const MAX_COUNT: i64 = (1 << 20) - 1;
/// What the eight bytes of a valid mbarrier hold. Its state is kept elsewhere.
const MARK: [u8; 8] = *b"mbarrier";
/// More copies and arrivals in flight than this report early, which bounds the simulator's memory.
const MAX_IN_FLIGHT: usize = 1 << 16;

pub struct Mbarrier {
    offset: usize,
    completed_phases: u64,
    expected: i64,
    pending: i64,
    pending_bytes: i64,
    in_flight: Vec<InFlight>,
    /// The agent of the copies that report to it.
    agent: Agent,
    initialised: Record,
    /// What has been released to it, and that as of its last completed phase.
    gathered: Clock,
    completed: Clock,
}

/// Work that will bring arrivals or bytes, and with them the news that it is over.
struct InFlight {
    arrivals: i64,
    bytes: i64,
    over: Entry,
}

impl fmt::Display for Mbarrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { completed_phases: phase, expected, pending, pending_bytes, .. } = self;
        let offset = self.offset as u64 - SHARED_BASE;
        write!(
            f,
            "the mbarrier at shared offset {offset}, whose phase {phase} lacks {pending} of {expected} arrivals and {pending_bytes} bytes"
        )
    }
}

impl Mbarrier {
    /// The bytes that it lacks, or if negative has too many, when nothing else holds up its phase.
    pub fn byte_error(&self) -> Option<i64> {
        (self.pending == 0).then_some(self.pending_bytes)
    }

    fn change(&mut self, arrivals: i64, bytes: i64) -> Outcome<()> {
        if !(0..=MAX_COUNT).contains(&(self.pending - arrivals)) {
            return illegal(format!("{arrivals} more arrive at {self}"));
        }
        if (self.pending_bytes + bytes).abs() > MAX_COUNT {
            return illegal(format!("{} more bytes overflow {self}", bytes.abs()));
        }
        self.pending -= arrivals;
        self.pending_bytes += bytes;
        if self.pending == 0 && self.pending_bytes == 0 {
            self.completed_phases += 1;
            self.pending = self.expected;
            self.completed.clone_from(&self.gathered);
        }
        Ok(())
    }
}

fn key_of(place: Place) -> Outcome<u32> {
    match place.region {
        Region::Shared(rank) => Ok((rank << RANK_SHIFT | place.offset) as u32),
        _ => fault(FaultKind::OutOfBounds, "an mbarrier must be in shared memory".into()),
    }
}

/// What a trace calls the mbarrier with this key.
fn traced(key: u32) -> (u8, u32) {
    ((key >> RANK_SHIFT) as u8, key % (1 << RANK_SHIFT))
}

impl<'a> Cluster<'a> {
    pub fn mbarrier_place(&self, at: Active, lane: usize, address: Address) -> Outcome<Place<'a>> {
        self.resolve(at, lane, address, Span::natural(MARK.len(), true))
    }

    /// The key of the mbarrier at `place`, which must be valid for this thread.
    fn find_mbarrier(&mut self, at: Active, lane: usize, place: Place) -> Outcome<u32> {
        let key = key_of(place)?;
        let marked = self.memory.read_value(place, MARK.len()).to_le_bytes() == MARK;
        let access = Record { strength: Strength::Cluster, ..self.record(at, lane, Mode::Read) };
        // A thread of another block must be done with it before its own block exits.
        let remote = key as usize >> RANK_SHIFT != self.warps[at.warp].rank;
        if remote {
            self.memory.load(place, &mut [0; 8], access);
        }
        let problem = match (self.mbarriers.get(&key), marked) {
            (Some(state), true) => {
                let init = state.initialised;
                if !self.memory.checks || self.memory.order.unordered(&access, &init) == 0 {
                    return Ok(key);
                }
                let mut fault =
                    self.fault_at(FaultKind::Race, &access, place.spot(), ", an mbarrier");
                let what = " initialises it, and nothing orders the two";
                fault.other = Some(self.action(
                    self.index,
                    init.warp.into(),
                    init.lanes,
                    init.pc as usize,
                    what,
                ));
                let barrier =
                    if remote { "a barrier of the cluster" } else { "`sync()` (`bar.sync`)" };
                return explained(fault.with_help(format!("put {barrier} after `mbarrier.init`")));
            }
            (Some(_), false) => "has been overwritten",
            (None, _) => "is not initialised",
        };
        let offset = place.offset as u64 - SHARED_BASE;
        fault(FaultKind::Uninitialized, format!("the mbarrier at shared offset {offset} {problem}"))
    }

    fn state(&mut self, key: u32) -> &mut Mbarrier {
        self.mbarriers.get_mut(&key).expect("keys come from `find_mbarrier`")
    }

    pub fn mbarrier(
        &mut self,
        at: Active,
        address: Address,
        action: MbarrierAction,
        result: Reg,
    ) -> Outcome<()> {
        // The lanes whose test passes, for each mbarrier.
        let mut passed: Vec<(u32, u32)> = Vec::new();
        for_lanes(at.lanes, |lane| {
            let place = self.mbarrier_place(at, lane, address)?;
            let (value, key) = (self.act(at, lane, place, action)?, key_of(place)?);
            self.warps[at.warp].registers[result][lane] = value;
            match (action, value, passed.last_mut()) {
                (MbarrierAction::Test { .. }, 1, Some(last)) if last.0 == key => {
                    last.1 |= 1 << lane
                }
                (MbarrierAction::Test { .. }, 1, _) => passed.push((key, 1 << lane)),
                _ => {}
            }
            Ok(())
        })?;
        for (key, lanes) in passed {
            let lanes = self.with_absent(Active { lanes, ..at });
            self.memory.order.acquire(at.warp, lanes, &self.mbarriers[&key].completed);
        }
        Ok(())
    }

    fn act(
        &mut self,
        at: Active,
        lane: usize,
        place: Place<'a>,
        action: MbarrierAction,
    ) -> Outcome<u64> {
        let number =
            |cluster: &Self, reg| i64::from(cluster.warps[at.warp].registers.u32(reg, lane));
        if let MbarrierAction::Init { count } = action {
            self.init_mbarrier(place, number(self, count), self.record(at, lane, Mode::Write))?;
            return Ok(0);
        }
        let key = self.find_mbarrier(at, lane, place)?;
        let (arrivals, bytes) = match action {
            MbarrierAction::Test { phase } => {
                return self.test(at, lane, key, number(self, phase) as u64);
            }
            MbarrierAction::Init { .. } | MbarrierAction::Invalidate => {
                return self.retire(key).map(|()| 0);
            }
            MbarrierAction::ArriveAfterCopies { counted } => {
                if !counted {
                    self.state(key).pending += 1;
                    self.note(Event::Arrive { mbarrier: traced(key), arrivals: -1, bytes: 0 });
                }
                return self.arrive_after(at, lane, place, Channel::Copy).map(|()| 0);
            }
            MbarrierAction::Arrive { count, expect_bytes, .. } => {
                (number(self, count), number(self, expect_bytes))
            }
            MbarrierAction::Expect { bytes } => (0, number(self, bytes)),
            MbarrierAction::Complete { bytes } => (0, -number(self, bytes)),
        };
        // An arrival that the phase has no room for is meant for the next one.
        if arrivals > self.state(key).pending {
            self.complete_in_flight(key)?;
        }
        self.release_to(at, lane, key);
        let state = self.state(key);
        if let MbarrierAction::Arrive { leaves: true, .. } = action {
            state.expected -= arrivals;
        }
        let token = (state.pending as u64) << 1 | (state.completed_phases % 2);
        state.change(arrivals, bytes)?;
        let (arrivals, bytes) = (arrivals as i32, bytes as i32);
        self.note(Event::Arrive { mbarrier: traced(key), arrivals, bytes });
        Ok(token)
    }

    fn release_to(&mut self, at: Active, lane: usize, key: u32) {
        self.events += 1;
        if let Some(state) = self.mbarriers.get_mut(&key) {
            self.memory.order.release(at.warp, 1 << lane, &mut state.gathered);
        }
    }

    fn init_mbarrier(&mut self, place: Place<'a>, count: i64, mut access: Record) -> Outcome<()> {
        if !(1..=MAX_COUNT).contains(&count) {
            return illegal(format!("an mbarrier counts 1 to {MAX_COUNT} arrivals, not {count}"));
        }
        let key = key_of(place)?;
        // If several lanes initialise it at once, any of them will do.
        access.strength = Strength::Collective;
        access.lanes |= self
            .mbarriers
            .get(&key)
            .filter(|old| old.initialised.time == access.time)
            .map_or(0, |old| old.initialised.lanes);
        self.retire(key)?;
        self.memory.store(place, &MARK, access, None)?;
        let state = Mbarrier {
            offset: place.offset,
            completed_phases: 0,
            expected: count,
            pending: count,
            pending_bytes: 0,
            in_flight: Vec::new(),
            agent: self.memory.order.mbarrier_agent(key),
            initialised: access,
            gathered: Clock::default(),
            completed: Clock::default(),
        };
        self.mbarriers.insert(key, state);
        self.note(Event::Init { mbarrier: traced(key), arrivals: count as u32 });
        Ok(())
    }

    fn retire(&mut self, key: u32) -> Outcome<()> {
        self.events += 1;
        match self.mbarriers.remove(&key) {
            Some(state) if state.in_flight.iter().any(|work| work.bytes > 0) => {
                let message = format!("a copy is still in flight to {state}");
                fault(FaultKind::AsyncHazard, message)
                    .map_err(|stop| stop.with_help("wait for the phase first"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the latest phase with the parity of `phase` is complete.
    fn test(&mut self, at: Active, lane: usize, key: u32, phase: u64) -> Outcome<u64> {
        if self.state(key).completed_phases % 2 == phase % 2 {
            self.complete_in_flight(key)?;
        }
        let phases = self.state(key).completed_phases;
        let complete = phases % 2 != phase % 2;
        if complete {
            self.note(Event::Await { mbarrier: traced(key), phases });
        } else {
            self.warps[at.warp].poll(1 << lane, at.pc, Some(key));
            self.recorder.iter_mut().for_each(|recorder| recorder.note_poll(Polled::Mbarrier));
        }
        Ok(complete.into())
    }

    /// Starts a copy of `bytes` that will report to the mbarrier at `place`, and returns its write.
    pub fn attach_copy(
        &mut self,
        at: Active,
        lane: usize,
        place: Place<'a>,
        bytes: usize,
    ) -> Outcome<Record> {
        let key = self.find_mbarrier(at, lane, place)?;
        let write = Record { agent: self.state(key).agent, ..self.record(at, lane, Mode::Write) };
        self.require_fenced_init(at, &write, &self.mbarriers[&key].initialised)?;
        let over = Entry { agent: write.agent, time: write.time, lanes: u32::MAX };
        self.attach(at, lane, key, InFlight { arrivals: 0, bytes: bytes as i64, over })?;
        Ok(write)
    }

    /// Arrives at the mbarrier at `place` once this thread's earlier work on `channel` is over.
    pub fn arrive_after(
        &mut self,
        at: Active,
        lane: usize,
        place: Place<'a>,
        channel: Channel,
    ) -> Outcome<()> {
        let (key, order) = (self.find_mbarrier(at, lane, place)?, &self.memory.order);
        let over =
            Entry { agent: order.agent(channel, at.warp), time: order.now, lanes: 1 << lane };
        self.attach(at, lane, key, InFlight { arrivals: 1, bytes: 0, over })
    }

    fn attach(&mut self, at: Active, lane: usize, key: u32, work: InFlight) -> Outcome<()> {
        self.release_to(at, lane, key);
        let (arrivals, bytes) = (work.arrivals as i32, -work.bytes as i32);
        self.note(Event::ArriveWhenComplete { mbarrier: traced(key), arrivals, bytes });
        let state = self.state(key);
        state.in_flight.push(work);
        if state.in_flight.len() > MAX_IN_FLIGHT {
            self.complete_in_flight(key)?;
        }
        Ok(())
    }

    fn complete_in_flight(&mut self, key: u32) -> Outcome<()> {
        for InFlight { arrivals, bytes, over } in std::mem::take(&mut self.state(key).in_flight) {
            self.events += 1;
            let state = self.state(key);
            state.gathered.learn(over);
            state.change(arrivals, -bytes)?;
        }
        Ok(())
    }
}
