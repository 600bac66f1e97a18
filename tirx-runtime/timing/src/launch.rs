//! Estimates one launch: samples its grid, replays the sample, and scales that to the whole.

use std::collections::BTreeMap;

use tirx_sim::trace::{Code, Geometry, TraceError, Tracer};

use crate::gpu::Gpu;
use crate::machine::Program;
use crate::occupancy::Occupancy;
use crate::replay::{Outcome, Plan, Traffic, replay};
use crate::report::{Estimate, Line, Resource, Stall, descending, line_name};
use crate::reuse::{self, Buffer};
use crate::sample::Sample;

/// A launch is replayed again at its own clock if DRAM, which keeps its speed, is busier than this.
const BUSY_DRAM: f64 = 0.5;
/// A block hears from another after this many trips to the L2 cache: the data's store, the flag's
/// store, the flag's load, and the data's load.
const TRIPS_PER_LINK: f64 = 4.0;

/// All that the model needs from the simulator.
pub struct Sampled {
    pub geometry: Geometry,
    pub program: Program,
    pub occupancy: Occupancy,
    pub sample: Sample,
    pub buffers: Vec<Buffer>,
    pub longest_chain: f64,
}

impl Sampled {
    pub fn take(tracer: &mut Tracer, gpu: &Gpu) -> Result<Sampled, TraceError> {
        let geometry = tracer.geometry();
        let program = Program::assemble(tracer.code(), &geometry, gpu);
        let occupancy = Occupancy::of(&geometry, program.registers, gpu);
        let (groups, slots) =
            (gpu.sms / geometry.blocks_per_cluster as u64, occupancy.blocks.into());
        let sample = Sample::take(tracer, groups, slots)?;
        let buffers = reuse::buffers(tracer, &program.code, &sample, groups * slots, gpu)?;
        Ok(Sampled {
            geometry,
            program,
            occupancy,
            sample,
            buffers,
            longest_chain: tracer.longest_chain(),
        })
    }

    /// `dirty_bytes` are in the L2 cache at the start, and `overhead` is the time of the launch itself.
    pub fn estimate(&self, kernel: &str, gpu: &Gpu, dirty_bytes: f64, overhead: f64) -> Estimate {
        let Sampled { geometry, program, occupancy, sample, buffers, longest_chain } = self;
        let blocks_per_cluster = geometry.blocks_per_cluster;
        let blocks = geometry.clusters * blocks_per_cluster as u64;
        let sms = gpu.sms - gpu.sms % blocks_per_cluster as u64;
        let (traffic, dram_bytes) = traffic(buffers, dirty_bytes, gpu);
        let scaling = Scaling::of(sample, occupancy.blocks as usize);
        let (occupancy, marks, traffic) = (*occupancy, scaling.marks, &traffic[..]);
        let chain = longest_chain * TRIPS_PER_LINK * gpu.memory.l2_latency;
        // Even the blocks that the sample leaves out as idle have to start.
        let starts = (blocks / sms) as f64 * gpu.sm.block_interval;
        let replay_at = |clock| {
            let outcome = replay(&Plan {
                gpu,
                clock,
                program,
                sample,
                traffic,
                occupancy,
                blocks_per_cluster,
                sms,
                marks,
            });
            (scaling.cycles(&outcome).max(chain).max(starts), outcome)
        };
        let share = |busy: f64, cycles: f64| {
            (busy * sample.instructions / scaling.replayed / cycles).min(1.0)
        };

        let (mut cycles, mut outcome) = replay_at(gpu.boost_clock);
        let use_of = |resource| {
            outcome.busy.iter().find(|it| it.0 == resource).map_or(0.0, |it| share(it.1, cycles))
        };
        let in_sms = use_of(Resource::Tensor) + gpu.issue_power * use_of(Resource::Issue);
        let power = in_sms * blocks.min(sms) as f64 / gpu.sms as f64
            + gpu.traffic_power * use_of(Resource::L2);
        let clock = clock(gpu, power, cycles / gpu.boost_clock);
        if use_of(Resource::Dram) > BUSY_DRAM {
            (cycles, outcome) = replay_at(clock);
        }
        let mut utilisation = Vec::from_iter(
            outcome.busy.iter().map(|&(resource, busy)| (resource, share(busy, cycles))),
        );
        utilisation.sort_by(descending);
        let (stalls, lines) = stalls(&outcome, &program.code);
        Estimate {
            kernel: kernel.to_owned(),
            seconds: overhead + cycles / clock,
            overhead,
            clock,
            blocks,
            occupancy,
            spilled: program.spilled,
            waves: blocks as f64 / (sms * u64::from(occupancy.blocks)) as f64,
            sms: [blocks.min(sms), gpu.sms],
            utilisation,
            dram_bytes,
            stalls,
            lines,
            is_chain: cycles <= chain,
            timeline: outcome.timeline.finish(clock),
        }
    }
}

/// What each access costs DRAM, and the bytes that it moves in all.
///
/// A line that enters the cache evicts another, which goes to DRAM if it is dirty. What is written
/// last stays in the cache.
fn traffic(buffers: &[Buffer], dirty_bytes: f64, gpu: &Gpu) -> (Vec<Traffic>, f64) {
    let total = |bytes: fn(&Buffer) -> f64| buffers.iter().map(bytes).sum::<f64>();
    let (allocated, capacity) = (total(Buffer::allocated).max(1.0), gpu.memory.l2_dirty_bytes);
    let evicting = dirty_bytes.min(allocated) / allocated;
    let written_back = (1.0 - capacity / allocated).max(0.0);
    let traffic = buffers.iter().map(|buffer| {
        let only_written = buffer.allocated() - buffer.fetched;
        Traffic {
            addresses: buffer.addresses.clone(),
            per_read: buffer.fetched * (1.0 + evicting) / buffer.read.max(1.0),
            per_write: (buffer.dirtied() * written_back + only_written * evicting)
                / buffer.written.max(1.0),
            cold: buffer.cold,
        }
    });
    (
        traffic.collect(),
        total(|it| it.fetched) + evicting * allocated + written_back * total(Buffer::dirtied),
    )
}

/// How a replay's time grows into that of the SM that finishes last.
struct Scaling {
    /// The instructions of the replay, and the two counts between which its rate is steady.
    replayed: f64,
    marks: [u64; 2],
    /// The instructions of the waves that it leaves out, cut short as its own are.
    left_out: f64,
    /// The true instructions, over those two together.
    stretch: f64,
}

impl Scaling {
    fn of(sample: &Sample, slots: usize) -> Scaling {
        let length = sample.sequence.len();
        let replayed: f64 =
            sample.sequence.iter().map(|&at| sample.traces[at].trace.instructions as f64).sum();
        let (per_cluster, waves) = (replayed / length as f64, length / slots);
        let per_wave = per_cluster * slots as f64;
        // Whole waves lie between the marks, since the blocks of a wave may all be in step.
        let marks = if waves < 2 {
            [0.0, per_wave]
        } else {
            [per_wave / 2.0, (waves as f64 - 0.5) * per_wave]
        };
        let left_out = (sample.clusters - length as u64) as f64 * per_cluster;
        let stretch = sample.instructions / (replayed + left_out);
        Scaling { replayed, marks: marks.map(|it| it as u64), left_out, stretch }
    }

    fn cycles(&self, outcome: &Outcome) -> f64 {
        let rate =
            (outcome.marks[1] - outcome.marks[0]) / (self.marks[1] - self.marks[0]).max(1) as f64;
        // A short replay can borrow from the queues, which the whole launch cannot.
        let busiest = outcome.busy.iter().fold(0.0, |most, it| it.1.max(most)) / self.replayed;
        ((outcome.end + self.left_out * rate.max(busiest)) * self.stretch).max(1.0)
    }
}

/// The clock of a kernel that would draw so much power, in units of that of the tensor cores, for so
/// long at the boost clock.
fn clock(gpu: &Gpu, power: f64, seconds: f64) -> f64 {
    let load = power * seconds / (seconds + gpu.power_window);
    gpu.boost_clock - (gpu.boost_clock - gpu.sustained_clock) * load
}

/// The shares of the warps' time by cause and by line.
fn stalls(outcome: &Outcome, code: &Code) -> (Vec<(Stall, f64)>, Vec<Line>) {
    let total = outcome.stalls.as_flattened().iter().sum::<f64>().max(1.0);
    let none = Stall::ALL.map(|stall| (stall, 0.0));
    let (mut by_cause, mut by_line) = (none, BTreeMap::new());
    for (instruction, cycles) in code.instructions.iter().zip(&outcome.stalls) {
        for shares in [&mut by_cause, by_line.entry(line_name(&instruction.site)).or_insert(none)] {
            shares.iter_mut().zip(cycles).for_each(|(share, cycles)| share.1 += cycles / total);
        }
    }
    let line = |(name, mut shares): (String, [(Stall, f64); Stall::ALL.len()])| {
        shares.sort_by(descending);
        Line { name, share: shares.iter().map(|it| it.1).sum(), cause: shares[0].0 }
    };
    let mut lines: Vec<Line> = by_line.into_iter().map(line).filter(|it| it.share > 0.0).collect();
    lines.sort_by(|a, b| b.share.total_cmp(&a.share));
    by_cause.sort_by(descending);
    (by_cause.into(), lines)
}
