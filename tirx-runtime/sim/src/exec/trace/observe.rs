//! Finds the memory that an instruction accesses, and moves no data.

use std::ops::Range;

use super::Interrupt;
use super::hazards::generic_address;
use super::recorder::{Polled, Recorder};
use super::slice::{Purpose, Role};
use crate::exec::bulk::MAP_BYTES;
use crate::exec::cluster::Cluster;
use crate::exec::counts::wavefronts;
use crate::exec::memory::{Place, Region, Span};
use crate::exec::report::{Outcome, for_lanes};
use crate::exec::step::Active;
use crate::exec::warp::{each, mask_of};
use crate::program::{
    Address, Bulk, Extent, Instruction, LOCAL_WINDOW, MoveFragment, Op, Row, SHARED_WINDOW, Space,
    Strength, TensorAction,
};
use crate::trace::{Event, SECTOR_BYTES};

/// The bytes of one pass over shared memory.
const WAVEFRONT_BYTES: usize = 128;

/// How an instruction uses some memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Read,
    /// A read that can see what other blocks write while the kernel runs.
    Poll,
    Write,
    Update,
}

impl Use {
    fn span(self, bytes: usize, align: usize) -> Span {
        Span { bytes, align: align as u64, writes: matches!(self, Use::Write | Use::Update) }
    }
}

impl<'a> Cluster<'a> {
    /// Adds an effect to the trace, if there is one.
    pub fn note(&mut self, event: Event) {
        if let Some(recorder) = &mut self.recorder {
            recorder.note(event);
        }
    }

    fn recorder(&mut self) -> &mut Recorder<'a> {
        self.recorder.as_mut().expect("only a cluster that is traced observes")
    }

    /// Records the accesses of an instruction, and says whether it must be executed too.
    pub fn observe(&mut self, at: Active, instruction: &'a Instruction) -> Outcome<bool> {
        let recorder = self.recorder();
        if recorder.instructions >= recorder.limits.executed {
            return recorder.interrupt(Interrupt::LimitReached);
        }
        let (slice, op) = (recorder.slice, &instruction.op);
        let is_executed = slice.roles[at.pc] == Role::Execute;
        let rows = |tiles: usize| Active { lanes: u32::MAX >> (32 - 8 * tiles), ..at };
        let moving = |stores| if stores { Use::Write } else { Use::Read };
        match op {
            &Op::Mbarrier { result, .. } if slice.roles[at.pc] == Role::Pass => {
                self.warps[at.warp].registers.write(result, at.lanes, &[1; 32]);
            }
            Op::Barrier(_) | Op::Mbarrier { .. } if slice.purpose == Purpose::Branches => {
                return recorder.interrupt(Interrupt::WarpsCommunicate);
            }
            Op::Load(access) if access.address.space != Space::Param => {
                let is_weak = access.semantics.strength == Strength::Weak;
                let usage = if is_weak { Use::Read } else { Use::Poll };
                self.observe_lanes(at, access.address, access.bytes(), usage)?;
            }
            Op::Store(access) => {
                self.observe_lanes(at, access.address, access.bytes(), Use::Write)?
            }
            Op::Atomic { access, .. } => {
                let usage = if slice.needs_result(instruction) { Use::Update } else { Use::Write };
                self.observe_lanes(at, access.address, access.bytes(), usage)?;
                let bases = &self.warps[at.warp].registers[access.address.base];
                let sharers = |of: usize| at.lanes & mask_of(|lane| bases[lane] == bases[of]);
                if let Some(most @ 2..) = each(at.lanes).map(|of| sharers(of).count_ones()).max() {
                    self.recorder().note(Event::Collisions(most as u8));
                }
            }
            Op::StoreAsync { access, mbarrier, .. } => {
                self.observe_lanes(at, access.address, access.bytes(), Use::Write)?;
                for_lanes(if is_executed { 0 } else { at.lanes }, |lane| {
                    let mbarrier = self.mbarrier_place(at, lane, *mbarrier)?;
                    self.attach_copy(at, lane, mbarrier, access.bytes()).map(drop)
                })?;
            }
            Op::MoveTiles { address, tiles, store, .. } => {
                self.observe_lanes(rows(tiles.len()), *address, 16, moving(*store))?;
            }
            Op::MoveByteTiles(it) => {
                let (at, usage) = (rows(it.tiles.len()), moving(it.stores()));
                self.observe_lanes(at, it.address, it.row_bytes(), usage)?;
            }
            Op::MoveFragment(movement) => self.observe_fragment(at, movement)?,
            Op::CopyAsync(copy) => {
                let registers = &self.warps[at.warp].registers;
                let sizes = &registers[copy.source_bytes];
                let reading = mask_of(|lane| sizes[lane] as u32 != 0);
                let lanes = at.lanes & reading & !registers.holds(copy.ignore_source);
                // A short read stays within the sector of its first byte.
                self.observe_lanes(Active { lanes, ..at }, copy.from, 1, Use::Read)?;
                self.observe_lanes(at, copy.to, copy.bytes, Use::Write)?;
            }
            Op::Bulk(bulk) => for_lanes(at.lanes, |lane| self.observe_bulk(at, lane, bulk))?,
            &Op::Zero { address, bytes } => {
                let bytes = self.warps[at.warp].registers.u32(bytes, at.first_lane());
                self.observe_run(at, at.first_lane(), address, bytes as usize, Use::Write)?;
            }
            &Op::CopyMap { to, from } => {
                self.observe_run(at, at.first_lane(), from, MAP_BYTES, Use::Read)?;
                self.observe_run(at, at.first_lane(), to, MAP_BYTES, Use::Write)?;
            }
            Op::Wgmma(_) => self.read_anywhere_in_shared(at)?,
            Op::Tcgen05(instruction) => match &instruction.action {
                TensorAction::Mma(mma) => {
                    let blocks = 1 + u8::from(instruction.paired);
                    let product = self.tensor_product(at, mma, blocks.into())?;
                    self.recorder().note(Event::Multiply { product, blocks });
                    self.read_anywhere_in_shared(at)?;
                }
                TensorAction::Copy(_) => self.read_anywhere_in_shared(at)?,
                _ => {}
            },
            _ => {}
        }
        Ok(is_executed)
    }

    /// An access of `bytes` by each active lane.
    fn observe_lanes(
        &mut self,
        at: Active,
        address: Address,
        bytes: usize,
        usage: Use,
    ) -> Outcome<()> {
        if at.lanes == 0 {
            return Ok(());
        }
        let bases = &self.warps[at.warp].registers[address.base];
        let mut addresses: Row = bases.map(|base| base.wrapping_add(address.offset) & address.mask);
        // An inactive lane adds nothing if it repeats an active one.
        let first = addresses[at.first_lane()];
        each(!at.lanes).for_each(|lane| addresses[lane] = first);
        let (lowest, highest) =
            addresses.iter().fold((u64::MAX, 0), |(low, high), &it| (low.min(it), high.max(it)));
        let resolve = |extreme: u64| {
            let lane = each(at.lanes).find(|&lane| addresses[lane] == extreme).unwrap_or_default();
            let thread = self.thread(at, lane);
            let place =
                self.memory.resolve(thread, address.space, extreme, usage.span(bytes, bytes));
            place.map_err(|stop| stop.in_lane(lane))
        };
        let (start, last) = (resolve(lowest)?, resolve(highest)?);
        let recorder = self.recorder();
        match start.region {
            Region::Global(_) => {
                addresses.sort_unstable();
                let mut run = lowest..lowest;
                for address in addresses {
                    if address >= run.end.next_multiple_of(SECTOR_BYTES) + SECTOR_BYTES {
                        recorder.note_global(run.clone());
                        run.start = address;
                    }
                    run.end = address + bytes as u64;
                }
                recorder.note_global(run);
            }
            Region::Shared(_) => {
                recorder.note(Event::Wavefronts(wavefronts(&addresses, at.lanes, bytes)))
            }
            // Local memory is interleaved so that a warp's accesses are coalesced.
            Region::Local(_) => recorder.note(Event::Wavefronts(bytes.div_ceil(4) as u32)),
            Region::Params => {}
        }
        self.note_use(at, start..last.plus(bytes), usage)
    }

    /// An access of consecutive bytes.
    fn observe_run(
        &mut self,
        at: Active,
        lane: usize,
        address: Address,
        bytes: usize,
        usage: Use,
    ) -> Outcome<()> {
        let start = self.resolve(at, lane, address, usage.span(bytes, 1))?;
        self.observe_place(at, start, bytes, usage)
    }

    fn observe_place(&mut self, at: Active, start: Place, bytes: usize, usage: Use) -> Outcome<()> {
        match generic_address(start) {
            Some(address) if start.is_global() => {
                self.recorder().note_global(address..address + bytes as u64);
            }
            _ => self.recorder().note(Event::Wavefronts(bytes.div_ceil(WAVEFRONT_BYTES) as u32)),
        }
        self.note_use(at, start..start.plus(bytes), usage)
    }

    fn observe_fragment(&mut self, at: Active, movement: &MoveFragment) -> Outcome<()> {
        let MoveFragment { address, ref fragment, columns, column_major, stride, store } =
            *movement;
        let last = fragment.places.iter().flatten().max().copied().unwrap_or_default();
        let rows = usize::from(last) / columns + 1;
        let (lines, length) = if column_major { (columns, rows) } else { (rows, columns) };
        let bytes = fragment.element.bits() as usize / 8;
        let pitch = self.warps[at.warp].registers[stride][0] as u32 as u64 * bytes as u64;
        (0..lines as u64).try_for_each(|line| {
            let address = Address { offset: address.offset.wrapping_add(line * pitch), ..address };
            self.observe_run(
                at,
                0,
                address,
                length * bytes,
                if store { Use::Write } else { Use::Read },
            )
        })
    }

    fn observe_bulk(&mut self, at: Active, lane: usize, bulk: &Bulk) -> Outcome<()> {
        let bytes = if let Extent::Bytes(bytes) = bulk.extent {
            let bytes = self.warps[at.warp].registers.u32(bytes, lane) as usize;
            self.observe_run(at, lane, bulk.from, bytes, Use::Read)?;
            self.observe_run(at, lane, bulk.to, bytes, Use::Write)?;
            bytes
        } else {
            let map = self.resolve(at, lane, bulk.tensor_map(), Use::Read.span(MAP_BYTES, 64))?;
            // A trace needs the map even if it moves no data.
            if let Some(map) = generic_address(map) {
                self.need(map..map + MAP_BYTES as u64)?;
            }
            let boxes = self.boxes(at, lane, bulk)?;
            let (global, shared) =
                if boxes.loads { (Use::Read, Use::Write) } else { (Use::Write, Use::Read) };
            for addresses in (0..boxes.rows()).filter_map(|row| boxes.inside_tensor(row)) {
                let (thread, bytes) = (self.thread(at, lane), addresses.end - addresses.start);
                let span = global.span(bytes as usize, 1);
                let row = self.memory.resolve(thread, Space::Global, addresses.start, span)?;
                self.observe_place(at, row, span.bytes, global)?;
            }
            self.observe_place(at, boxes.tile, boxes.rows() * boxes.pitch(), shared)?;
            boxes.rows() * boxes.row_bytes()
        };
        if self.recorder().slice.roles[at.pc] == Role::Execute {
            return Ok(());
        }
        self.deliver(at, lane, bulk, &[], bytes, None)
    }

    fn read_anywhere_in_shared(&mut self, at: Active) -> Outcome<()> {
        match self.recorder().slice.roles[at.pc] {
            Role::Execute => self.need(SHARED_WINDOW..SHARED_WINDOW + self.grid.shared_end),
            _ => Ok(()),
        }
    }

    /// Interrupts the trace if an access shows that the slice is too small.
    fn note_use(&mut self, at: Active, places: Range<Place>, usage: Use) -> Outcome<()> {
        let (Some(start), Some(end)) = (generic_address(places.start), generic_address(places.end))
        else {
            return Ok(());
        };
        let is_global = places.start.is_global();
        let is_scratch = matches!(places.start.region, Region::Global(it) if it.is_scratch());
        let (cluster, op) = (self.index, &self.grid.kernel.code[at.pc].op);
        let tries_lock = matches!(op, Op::Atomic { update, .. } if !update.commutes());
        let recorder = self.recorder();
        let is_executed = recorder.slice.roles[at.pc] == Role::Execute;
        if is_executed && is_global && recorder.limits.has_company {
            let waits = &mut *recorder.session.waits.borrow_mut();
            if usage == Use::Poll || (usage == Use::Update && tries_lock) {
                waits.poll(cluster, start);
            } else if usage != Use::Read {
                waits.write(cluster, start);
            }
        }
        if usage != Use::Write && is_global {
            recorder.note_global_read(at.pc, start);
        }
        if matches!(usage, Use::Write | Use::Update) {
            // The host looks in scratch memory for the checks that have failed.
            if is_scratch && !is_executed && !matches!(op, Op::Bulk(_)) {
                return recorder.interrupt(Interrupt::StoresMatter(vec![at.pc]));
            }
            if !is_global {
                recorder.own_writes.add(at.pc, start..end);
            } else if recorder.session.global_writes.borrow_mut().add(at.pc, start..end) {
                // A cluster that waits for this must look again.
                self.memory.global_changes += 1;
            }
        }
        if usage == Use::Write || !is_executed || is_scratch {
            return Ok(());
        }
        if usage != Use::Read {
            if is_global && !self.recorder().limits.has_company {
                return self.recorder().interrupt(Interrupt::ClustersCommunicate);
            }
            if usage == Use::Poll || tries_lock {
                self.recorder().note_poll(Polled::Memory(start));
            }
            // Taking turns shares a queue of work evenly among the clusters.
            self.polled_global |= is_global;
            self.warps[at.warp].polling |= at.lanes;
        }
        self.need(start..end)
    }

    /// Interrupts the trace unless `addresses` hold what they would in a launch.
    fn need(&mut self, addresses: Range<u64>) -> Outcome<()> {
        let is_on_chip = self.grid.global.nearest(addresses.start).is_none();
        let has_calls = !self.grid.kernel.functions.is_empty();
        let recorder = self.recorder();
        let (session, slice) = (recorder.session, recorder.slice);
        if session.is_stale(&addresses) {
            return recorder.interrupt(Interrupt::Stale);
        }
        let global_writes = session.global_writes.borrow();
        let writes = if is_on_chip { &recorder.own_writes } else { &global_writes };
        let skipped = writes.overlapping(&addresses).filter(|&pc| slice.roles[pc] != Role::Execute);
        let stores: Vec<usize> = skipped.collect();
        // Every store to local memory is executed in a kernel that has calls.
        let is_argument = has_calls && addresses.start >= LOCAL_WINDOW;
        match slice.purpose {
            Purpose::Branches if !stores.is_empty() || (is_on_chip && !is_argument) => {
                recorder.interrupt(Interrupt::WarpsCommunicate)
            }
            _ if stores.is_empty() => Ok(()),
            _ => recorder.interrupt(Interrupt::StoresMatter(stores)),
        }
    }
}
