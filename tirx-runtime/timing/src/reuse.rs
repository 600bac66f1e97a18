//! Finds how much of a launch's traffic misses the L2 cache, from the order of its blocks.
//!
//! One cluster's trace gives the addresses that each instruction reads. A glimpse of another cluster
//! gives where its own reads start, and they are taken to go on in the same pattern. The first waves
//! of clusters then run through a sample of the cache's sets.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tirx_sim::trace::{Code, Event, FirstRead, Kind, Rows, TraceError, Tracer};

use crate::gpu::Gpu;
use crate::sample::{Sample, Traced, scramble};

/// DRAM is read in aligned bursts of this many bytes.
const BURST_BYTES: u64 = 64;
/// One burst in this many is followed through the cache.
const SAMPLING: u64 = 16;
const WAYS: usize = 16;
/// A wave's writes enter the cache in this many parts, between its reads.
const PHASES: usize = 16;
/// The budgets: steps of the simulator for one glimpse and for all, and bursts that are looked at.
const GLIMPSE_INSTRUCTIONS: u64 = 40_000;
const GLIMPSED_STEPS: u64 = 4_000_000;
const BURSTS: u64 = 40_000_000;

/// A launch's use of one buffer.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub addresses: Range<u64>,
    /// The bytes that all warps ask for, and that they write.
    pub read: f64,
    pub written: f64,
    /// The bytes of the writes that repeat none of their own cluster's.
    pub first_written: f64,
    /// The bytes that come from DRAM.
    pub fetched: f64,
    /// The share of the reads that wait for DRAM, be it for another block's miss.
    pub cold: f64,
}

impl Buffer {
    fn bytes(&self) -> f64 {
        (self.addresses.end - self.addresses.start) as f64
    }

    /// The bytes that it brings into the cache.
    pub fn allocated(&self) -> f64 {
        self.fetched.max(self.dirtied())
    }

    pub fn dirtied(&self) -> f64 {
        self.first_written.min(self.bytes())
    }
}

/// What one instruction reads.
struct Stream {
    instruction: u32,
    buffer: usize,
    /// Each with the share of its warp's trace that comes before it.
    reads: Vec<(f32, Rows)>,
    bytes: u64,
}

/// The bytes of a buffer that the simulated waves read: all, the cold ones, and those from DRAM.
#[derive(Clone, Copy, Default)]
struct Reads {
    all: f64,
    cold: f64,
    fetched: f64,
}

/// The buffers that a launch uses. `wave` is the number of clusters that run at once.
pub fn buffers(
    tracer: &mut Tracer,
    code: &Code,
    sample: &Sample,
    wave: u64,
    gpu: &Gpu,
) -> Result<Vec<Buffer>, TraceError> {
    let mut buffers = Vec::new();
    let mut streams = Vec::new();
    // Each trace stands for its share of the instructions, and the longest gives the pattern.
    let replayed: f64 =
        sample.sequence.iter().map(|&at| sample.traces[at].instructions as f64).sum();
    for (at, traced) in sample.traces.iter().enumerate().rev() {
        let uses = sample.sequence.iter().filter(|&&it| it == at).count() as f64;
        let share = uses * traced.instructions as f64 / replayed;
        let weight = share * sample.grid_instructions / traced.trace.instructions as f64;
        streams = tally(tracer, code, traced, weight, &mut buffers);
    }
    let (reads, covered) = simulate(tracer, &sample.traces[0], &streams, &buffers, wave, gpu)?;

    let mut by_size: Vec<usize> = (0..buffers.len()).collect();
    by_size.sort_by(|&a, &b| buffers[a].bytes().total_cmp(&buffers[b].bytes()));
    let mut room = gpu.memory.l2_reuse_bytes;
    for at in by_size {
        let (buffer, Reads { all, cold, fetched }) = (&mut buffers[at], reads[at]);
        let (miss_ratio, cold) = if all > 0.0 { (fetched / all, cold / all) } else { (1.0, 1.0) };
        (buffer.fetched, buffer.cold) = (buffer.read * miss_ratio, cold);
        // The first waves overstate the misses of a buffer that stays in the cache once it is there.
        room -= buffer.bytes();
        if (room > 0.0 || buffer.read <= buffer.bytes()) && buffer.fetched > buffer.bytes() {
            buffer.cold *= (buffer.bytes() / buffer.fetched).max(covered);
            buffer.fetched = buffer.bytes();
        }
    }
    Ok(buffers)
}

/// Adds a trace's accesses to `buffers` so many times, and returns its reads.
fn tally(
    tracer: &Tracer,
    code: &Code,
    traced: &Traced,
    weight: f64,
    buffers: &mut Vec<Buffer>,
) -> Vec<Stream> {
    let (mut streams, mut instruction) = (FxHashMap::<u32, Stream>::default(), 0);
    let mut writes = FxHashSet::default();
    for events in &traced.trace.warps {
        for (position, event) in events.iter().enumerate() {
            let rows = match *event {
                Event::Global(rows) => rows,
                Event::Execute(executed) => {
                    instruction = executed;
                    continue;
                }
                _ => continue,
            };
            let known = buffers.iter().position(|it| it.addresses.contains(&rows.start));
            let buffer = known.unwrap_or_else(|| {
                let addresses = tracer.buffer(rows.start).unwrap_or(rows.start..rows.start + 1);
                let addresses = addresses.start..addresses.end.max(rows.start + 1);
                buffers.push(Buffer {
                    addresses,
                    read: 0.0,
                    written: 0.0,
                    first_written: 0.0,
                    fetched: 0.0,
                    cold: 0.0,
                });
                buffers.len() - 1
            });
            let kind = &code.instructions[instruction as usize].kind;
            let only_writes = matches!(kind, Kind::Store | Kind::Bulk { loads: false, .. });
            if only_writes || *kind == Kind::Atomic {
                let bytes = weight * rows.total_bytes() as f64;
                buffers[buffer].written += bytes;
                buffers[buffer].first_written += if writes.insert(rows) { bytes } else { 0.0 };
            }
            if !only_writes {
                buffers[buffer].read += weight * rows.total_bytes() as f64;
                let new = || Stream { instruction, buffer, reads: Vec::new(), bytes: 0 };
                let stream = streams.entry(instruction).or_insert_with(new);
                stream.reads.push((position as f32 / events.len() as f32, rows));
                stream.bytes += rows.total_bytes();
            }
        }
    }
    let mut streams: Vec<Stream> = streams.into_values().collect();
    streams.sort_by_key(|stream| stream.instruction);
    streams
}

/// Runs the first waves through the cache. Returns each buffer's reads, and the share of the grid
/// that they are from.
fn simulate<'a>(
    tracer: &mut Tracer,
    reference: &Traced,
    streams: &'a [Stream],
    buffers: &[Buffer],
    wave: u64,
    gpu: &Gpu,
) -> Result<(Vec<Reads>, f64), TraceError> {
    let clusters = tracer.geometry().clusters;
    let written = buffers.iter().map(Buffer::dirtied).sum::<f64>() / clusters as f64;
    let mut cache = Cache::new(gpu.memory.l2_reuse_bytes);
    let mut reads = vec![Reads::default(); buffers.len()];
    let length = glimpse_length(reference, streams);
    // The clusters of a wave, and their warps, go through their traces together.
    let in_stream = |(at, stream): (usize, &'a Stream)| stream.reads.iter().map(move |it| (at, it));
    let mut order = Vec::from_iter(streams.iter().enumerate().flat_map(in_stream));
    order.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
    let (mut done, mut spent, mut bursts) = (0, 0, 0);
    while done < clusters && !streams.is_empty() && spent < GLIMPSED_STEPS && bursts < BURSTS {
        // How many clusters of the wave read each stream at each distance from the reference.
        let mut shifts = vec![FxHashMap::<u64, f64>::default(); streams.len()];
        let first = done;
        let (wave, steps) =
            tracer.first_reads(first..clusters.min(first + wave), length, GLIMPSED_STEPS)?;
        spent += steps;
        done += wave.len() as u64;
        for (cluster, starts) in (first..).zip(&wave).filter(|it| !it.1.is_empty()) {
            let own = shifts_of(cluster, starts, reference, streams);
            for ((shifts, shift), stream) in shifts.iter_mut().zip(own).zip(streams) {
                let size = padded_bytes(&buffers[stream.buffer].addresses) as i64;
                *shifts.entry((shift as i64).rem_euclid(size) as u64).or_default() += 1.0;
            }
        }
        let shifts = Vec::from_iter(shifts.into_iter().map(Vec::from_iter));
        let phase_length = order.len().div_ceil(PHASES);
        for phase in order.chunks(phase_length) {
            for &(at, &(_, rows)) in phase {
                let buffer = streams[at].buffer;
                let (addresses, reads) = (&buffers[buffer].addresses, &mut reads[buffer]);
                for &(shift, readers) in &shifts[at] {
                    bursts += cache.read(rows, addresses, shift, readers, first, reads);
                }
            }
            cache.write(written * wave.len() as f64 * phase.len() as f64 / order.len() as f64);
            if bursts > 2 * BURSTS {
                break;
            }
        }
    }
    Ok((reads, done as f64 / clusters as f64))
}

/// The instructions after which most of a cluster's reads have shown where they start.
fn glimpse_length(reference: &Traced, streams: &[Stream]) -> u64 {
    let mut left = (streams.iter().map(|it| it.bytes).sum::<u64>() * 9).div_ceil(10);
    let mut length = 0;
    for read in reference.trace.first_reads.iter().take_while(|it| it.after < GLIMPSE_INSTRUCTIONS)
    {
        let stream = streams.binary_search_by_key(&read.instruction, |it| it.instruction);
        length = if left > 0 { read.after + 1 } else { break };
        left = left.saturating_sub(stream.map_or(0, |at| streams[at].bytes));
    }
    length
}

/// For each stream, the distance of a cluster's reads from the reference's.
fn shifts_of(
    cluster: u64,
    starts: &[FirstRead],
    reference: &Traced,
    streams: &[Stream],
) -> Vec<u64> {
    let starts: FxHashMap<u32, u64> =
        starts.iter().map(|it| (it.instruction, it.address)).collect();
    let (mut own, mut of_buffer) = (vec![None; streams.len()], FxHashMap::default());
    for read in &reference.trace.first_reads {
        let stream = streams.binary_search_by_key(&read.instruction, |it| it.instruction);
        if let (Ok(at), Some(start)) = (stream, starts.get(&read.instruction)) {
            own[at] = Some(start.wrapping_sub(read.address));
            of_buffer.insert(streams[at].buffer, start.wrapping_sub(read.address));
        }
    }
    // A read that the glimpse did not reach follows its buffer's others, or else lies anywhere.
    let anywhere = scramble(cluster + 1) * BURST_BYTES;
    let shift =
        |(stream, own): (&Stream, Option<u64>)| own.or(of_buffer.get(&stream.buffer).copied());
    streams.iter().zip(own).map(|it| shift(it).unwrap_or(anywhere)).collect()
}

/// Shifted reads wrap around at this many bytes.
fn padded_bytes(buffer: &Range<u64>) -> u64 {
    (buffer.end - buffer.start).next_multiple_of(BURST_BYTES)
}

/// A sample of the sets of a cache that evicts what was used least recently.
struct Cache {
    /// Each burst, most recent first, with the wave that fetched it.
    sets: Vec<[(u64, u64); WAYS]>,
    /// The bursts that have been written, which no read names.
    written: u64,
}

impl Cache {
    fn new(bytes: f64) -> Cache {
        let sets = bytes as usize / (BURST_BYTES * SAMPLING) as usize / WAYS;
        Cache { sets: vec![[(u64::MAX, 0); WAYS]; sets.max(1)], written: 0 }
    }

    /// Returns the wave that fetched a burst, unless this one has to.
    fn touch(&mut self, burst: u64, wave: u64) -> Option<u64> {
        let index = (scramble(burst) / SAMPLING) as usize % self.sets.len();
        let set = &mut self.sets[index];
        let way = set.iter().position(|it| it.0 == burst);
        let fetched_by = way.map(|way| set[way].1);
        set[..=way.unwrap_or(WAYS - 1)].rotate_right(1);
        set[0] = (burst, fetched_by.unwrap_or(wave));
        fetched_by
    }

    /// Has `readers` clusters read `rows`, shifted within their buffer. Returns the bursts.
    fn read(
        &mut self,
        rows: Rows,
        buffer: &Range<u64>,
        shift: u64,
        readers: f64,
        wave: u64,
        reads: &mut Reads,
    ) -> u64 {
        let size = padded_bytes(buffer);
        // Every burst of a small buffer counts, or the sample might miss it altogether.
        let sampling = if size < 64 * BURST_BYTES * SAMPLING { 1 } else { SAMPLING };
        let mut bursts = 0;
        for row in rows.iter() {
            let start =
                row.start + shift - if row.start + shift >= buffer.start + size { size } else { 0 };
            let end = start + (row.end - row.start);
            for burst in start / BURST_BYTES..end.div_ceil(BURST_BYTES) {
                bursts += 1;
                if scramble(burst) & (sampling - 1) != 0 {
                    continue;
                }
                let bytes = end.min((burst + 1) * BURST_BYTES) - start.max(burst * BURST_BYTES);
                let (bytes, fetched_by) = (readers * bytes as f64, self.touch(burst, wave));
                reads.all += bytes;
                reads.cold += if fetched_by.is_none_or(|it| it == wave) { bytes } else { 0.0 };
                reads.fetched += if fetched_by.is_none() { BURST_BYTES as f64 } else { 0.0 };
            }
        }
        bursts
    }

    fn write(&mut self, bytes: f64) {
        let bursts = (bytes as u64 / (BURST_BYTES * SAMPLING)).min((self.sets.len() * WAYS) as u64);
        for burst in self.written..self.written + bursts {
            self.touch(burst, 0);
        }
        self.written += bursts;
    }
}
