//! One SM's path to memory: its load/store unit, its L1 cache, and its share of the L2 cache and DRAM.
//!
//! Each is a queue that serves requests in the order of their issue, so the time at which a request
//! completes is known when it issues. All busy SMs are taken to do the same at once, so a request
//! takes as much of a shared resource as that many requests would.

use std::collections::VecDeque;
use std::ops::Range;

use tirx_sim::trace::{Event, Rows, SECTOR_BYTES};

use crate::gpu::Gpu;
use crate::sample::scramble;

const LINE_BYTES: u64 = 128;
/// DRAM opens a page of this many lines at once.
const LINES_PER_PAGE: u64 = 8;
/// The slices of the L2 cache, each of which applies atomics on its own.
const L2_SLICES: f64 = 80.0;
/// An SM keeps issuing requests until the L2 cache or DRAM is this many cycles behind.
const BACKLOG_CYCLES: f64 = 1200.0;

/// A resource that serves one request at a time.
#[derive(Clone, Copy, Default)]
pub struct Server {
    pub free_at: f64,
    pub busy: f64,
}

impl Server {
    /// Queues a request, and returns when it has been served.
    pub fn serve(&mut self, now: f64, cycles: f64) -> f64 {
        self.free_at = self.free_at.max(now) + cycles;
        self.busy += cycles;
        self.free_at
    }
}

/// What the whole launch does with a buffer, as it bears on each access.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub addresses: Range<u64>,
    /// The bytes that DRAM moves for each byte that is read, and written.
    pub per_read: f64,
    pub per_write: f64,
    /// The share of the blocks whose reads wait for DRAM.
    pub cold: f64,
}

impl Traffic {
    fn lines(&self) -> f64 {
        (self.addresses.end - self.addresses.start).div_ceil(LINE_BYTES) as f64
    }
}

/// The block that makes an access.
#[derive(Clone, Copy)]
pub struct Requester {
    /// No two blocks of a replay have the same.
    pub number: u64,
    /// The SMs that make the same access.
    pub weight: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read {
        cached: bool,
    },
    Write,
    /// Lanes that share an address take this many turns.
    Atomic {
        turns: u8,
    },
}

#[derive(Clone, Copy, Default)]
struct CachedLine {
    tag: u64,
    sectors: u8,
    ready_at: f64,
}

pub struct MemoryPath<'a> {
    gpu: &'a Gpu,
    clock: f64,
    traffic: &'a [Traffic],
    l1: Vec<CachedLine>,
    /// When each of the latest lines that missed it arrives, oldest first.
    pending: VecDeque<f64>,
    requests: u64,
    pub load_store: Server,
    /// The banks of shared memory and the L1 cache. The load/store unit never waits for the other
    /// users, which are the tensor cores and incoming data.
    pub banks: Server,
    pub read_port: Server,
    pub write_port: Server,
    pub l2: Server,
    pub dram: Server,
    pub atomics: Server,
}

/// What some accesses ask of the L2 cache.
#[derive(Default)]
struct Requests {
    lines: f64,
    bytes: f64,
    port_cycles: f64,
    /// The bytes that would take the L2 cache, and DRAM, as long if they were whole lines.
    l2_bytes: f64,
    dram_bytes: f64,
    last_line: Option<u64>,
}

pub fn wavefronts(effects: &[Event]) -> f64 {
    effects
        .iter()
        .map(|it| if let Event::Wavefronts(count) = it { f64::from(*count) } else { 0.0 })
        .sum()
}

fn global_rows(effects: &[Event]) -> impl Iterator<Item = Rows> {
    effects.iter().filter_map(|it| if let Event::Global(rows) = it { Some(*rows) } else { None })
}

/// Calls `visit` with the number of each line that `effects` touch, and a bit for each of its sectors.
fn for_lines(effects: &[Event], mut visit: impl FnMut(u64, u8)) {
    let (mut line, mut sectors) = (0, 0u8);
    for row in global_rows(effects).flat_map(Rows::iter) {
        for next in row.start / LINE_BYTES..row.end.div_ceil(LINE_BYTES) {
            if next != line && sectors != 0 {
                visit(line, std::mem::take(&mut sectors));
            }
            let sector = |address: u64| {
                address.saturating_sub(next * LINE_BYTES).min(LINE_BYTES) / SECTOR_BYTES
            };
            (line, sectors) = (next, sectors | ((1 << sector(row.end)) - (1 << sector(row.start))));
        }
    }
    if sectors != 0 {
        visit(line, sectors);
    }
}

impl<'a> MemoryPath<'a> {
    pub fn new(gpu: &'a Gpu, clock: f64, traffic: &'a [Traffic], l1_bytes: u64) -> Self {
        let idle = Server::default();
        MemoryPath {
            gpu,
            clock,
            traffic,
            l1: vec![CachedLine::default(); (l1_bytes / LINE_BYTES).max(1) as usize],
            pending: VecDeque::new(),
            requests: 0,
            load_store: idle,
            banks: idle,
            read_port: idle,
            write_port: idle,
            l2: idle,
            dram: idle,
            atomics: idle,
        }
    }

    /// When an access to shared memory can issue.
    pub fn takes_shared_at(&self) -> f64 {
        self.load_store.free_at - self.gpu.sm.queue_depth
    }

    /// When an access to global memory can issue.
    pub fn takes_global_at(&self) -> f64 {
        self.takes_shared_at().max(self.drained_at() - BACKLOG_CYCLES)
    }

    /// When all requests have been served.
    pub fn drained_at(&self) -> f64 {
        let servers = [self.read_port, self.write_port, self.l2, self.dram, self.atomics];
        servers.iter().fold(0.0, |time, server| server.free_at.max(time))
    }

    /// Returns when the load/store unit has made so many passes over the banks.
    pub fn pass(&mut self, now: f64, wavefronts: f64) -> f64 {
        self.banks.serve(now, wavefronts);
        self.load_store.serve(now, wavefronts.max(1.0))
    }

    /// A warp's access to global memory. Returns when it completes.
    pub fn access(&mut self, now: f64, effects: &[Event], access: Access, by: Requester) -> f64 {
        let (memory, mut requests) = (&self.gpu.memory, Requests::default());
        let (mut lines, mut bytes, mut hits_ready_at, mut missed) = (0.0, 0.0, 0.0f64, Vec::new());
        // Blocks replay the same trace, so they find each other's lines only in a buffer that is small
        // enough to stay in the cache.
        let is_small =
            self.traffic_of(effects).is_some_and(|it| 2.0 * it.lines() <= self.l1.len() as f64);
        let owner = if is_small { 0 } else { by.number };
        for_lines(effects, |line, mut sectors| {
            lines += 1.0;
            bytes += f64::from(sectors.count_ones()) * SECTOR_BYTES as f64;
            if access == (Access::Read { cached: true }) {
                let tag = line ^ owner << 44;
                let index = ((u128::from(scramble(tag)) * self.l1.len() as u128) >> 40) as usize;
                let cached = &mut self.l1[index];
                if cached.tag != tag {
                    *cached = CachedLine { tag, ..CachedLine::default() };
                }
                hits_ready_at = hits_ready_at.max(cached.ready_at);
                sectors &= !cached.sectors;
                cached.sectors |= sectors;
                missed.extend((sectors != 0).then_some(index));
            }
            requests.add(self.gpu, access, line, sectors);
        });
        let copies = wavefronts(effects);
        let least = if copies > 0.0 { self.gpu.sm.copy_interval.max(copies) } else { 1.0 };
        let cycles = (lines * self.gpu.sm.line_interval).max(least);
        self.banks.serve(now, copies.max(bytes / LINE_BYTES as f64));
        // A line that is pending holds its place in the cache.
        let evicted = (self.pending.len() + missed.len())
            .saturating_sub(self.l1.len())
            .min(self.pending.len());
        let has_room_at = self.pending.drain(..evicted).fold(now, f64::max);
        let sent = self.load_store.serve(has_room_at, cycles);
        let done = self.request(sent, effects, access, bytes, &requests, by);
        self.pending.extend(std::iter::repeat_n(done, missed.len()));
        missed.into_iter().for_each(|index| self.l1[index].ready_at = done);
        done.max(hits_ready_at).max(sent + memory.l1_latency - 1.0)
    }

    /// A bulk copy, which passes by the load/store unit and the L1 cache. Returns when it completes.
    pub fn bulk(&mut self, now: f64, effects: &[Event], access: Access, by: Requester) -> f64 {
        let mut requests = Requests::default();
        for_lines(effects, |line, sectors| requests.add(self.gpu, access, line, sectors));
        self.request(now, effects, access, requests.bytes, &requests, by)
    }

    fn traffic_of(&self, effects: &[Event]) -> Option<&'a Traffic> {
        let start = global_rows(effects).next()?.start;
        self.traffic.iter().find(|it| it.addresses.contains(&start))
    }

    /// Sends `requests` to the L2 cache, for accesses of `bytes` of which the L1 cache had the rest.
    fn request(
        &mut self,
        now: f64,
        effects: &[Event],
        access: Access,
        bytes: f64,
        requests: &Requests,
        by: Requester,
    ) -> f64 {
        let Some(traffic) = self.traffic_of(effects) else { return now };
        let (memory, lines) = (&self.gpu.memory, traffic.lines());
        let (port, per_byte) = match access {
            Access::Read { .. } => (&mut self.read_port, traffic.per_read),
            Access::Write => (&mut self.write_port, traffic.per_write),
            Access::Atomic { .. } => (&mut self.write_port, traffic.per_read + traffic.per_write),
        };
        let dram_rate = memory.dram_bandwidth / self.clock;
        let from_dram = self.dram.serve(
            now,
            by.weight * (bytes + requests.dram_bytes - requests.bytes) * per_byte / dram_rate,
        );
        if requests.bytes == 0.0 {
            return now;
        }
        let mut served = port.serve(now, requests.port_cycles);
        let rate = memory.l2_rate * lines / (lines + memory.l2_half_rate_lines);
        served = served.max(self.l2.serve(now, by.weight * requests.l2_bytes / rate));
        if let Access::Atomic { turns } = access {
            let slices = lines.min(L2_SLICES);
            let sectors = by.weight * (requests.bytes / SECTOR_BYTES as f64 + f64::from(turns - 1));
            served = served.max(self.atomics.serve(now, sectors * memory.atomic_interval / slices));
        }
        // The blocks that run first miss, and find all their data in DRAM or on its way.
        let draw = (scramble(by.number ^ traffic.addresses.start) % 1024) as f64 / 1024.0;
        self.requests += 1;
        let delay = slowest_of(requests.lines, self.requests) - 1.0;
        if access != Access::Write && draw < traffic.cold {
            (served + memory.l2_latency)
                .max(from_dram + memory.dram_latency + delay * memory.dram_spread)
        } else {
            served + memory.l2_latency + delay * memory.l2_spread
        }
    }
}

/// The longest of `count` delays that are distributed exponentially with a mean of 1.
fn slowest_of(count: f64, seed: u64) -> f64 {
    let uniform = ((scramble(seed) % 1024) as f64 + 0.5) / 1024.0;
    -(1.0 - uniform.powf(count.recip())).ln()
}

impl Requests {
    /// Adds a request for some sectors of one line.
    fn add(&mut self, gpu: &Gpu, access: Access, line: u64, sectors: u8) {
        let (memory, bytes) = (&gpu.memory, f64::from(sectors.count_ones()) * SECTOR_BYTES as f64);
        let rate = if matches!(access, Access::Read { .. }) {
            memory.read_port
        } else {
            memory.write_port
        };
        if sectors != 0 {
            let is_half = sectors & 0b11 == 0 || sectors & 0b1100 == 0;
            let is_far = self
                .last_line
                .replace(line)
                .is_some_and(|last| last.abs_diff(line) >= LINES_PER_PAGE);
            self.lines += 1.0;
            self.bytes += bytes;
            self.port_cycles += (bytes / rate).max(memory.request_interval);
            self.l2_bytes += bytes.max(memory.l2_request_bytes);
            self.dram_bytes +=
                if is_half && is_far { bytes * memory.half_line_cost } else { bytes };
        }
    }
}
