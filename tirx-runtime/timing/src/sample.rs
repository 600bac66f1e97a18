//! Picks the clusters that stand for a grid, and traces them.
//!
//! A survey counts the instructions of many clusters, which is cheap. Dealing those out to the SMs
//! in order shows which SM finishes last, and a few waves of its clusters are replayed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tirx_sim::trace::{Event, SECTOR_BYTES, Trace, TraceError, Tracer};

/// The PTX instructions that a replay should not exceed. Its cost is in proportion.
const REPLAYED_INSTRUCTIONS: u64 = 1_200_000;
/// More waves than this tell nothing new.
const REPLAYED_WAVES: u64 = 12;
/// The clusters that are counted to see whether a grid is even, and then if it is not.
const SURVEYS: [u64; 2] = [48, 3000];
/// A survey takes about this many steps of the simulator at most.
const SURVEY_STEPS: u64 = 3_000_000;
/// Clusters whose instructions differ by less than one in this many are alike.
const TOLERANCE: u64 = 32;
/// A cluster is idle if it moves no data, and most work is in clusters this many times as long.
const IDLE_RATIO: f64 = 32.0;
/// The most clusters that are traced.
const TRACES: usize = 4;
/// Of a larger grid, only the last clusters are dealt out one by one.
const DEALT_CLUSTERS: u64 = 1 << 15;

pub struct Sample {
    pub traces: Vec<Traced>,
    /// The clusters to replay, in order, as positions in `traces`.
    pub sequence: Vec<usize>,
    /// The SMs, or groups of them for clusters, that have as many clusters as the last to finish.
    pub busy_at_end: u64,
    /// The clusters and instructions of the SM that finishes last.
    pub clusters: u64,
    pub instructions: f64,
    /// The instructions of all clusters.
    pub grid_instructions: f64,
}

pub struct Traced {
    pub trace: Trace,
    /// Those of the whole cluster, of which the trace may have only the start.
    pub instructions: u64,
}

/// A cluster from each of some equal parts of the grid, with its instructions.
struct Survey {
    clusters: u64,
    counts: Vec<(u64, u64)>,
}

/// Mixes the bits of a number, so that a choice does not fall in step with a pattern in the kernel.
pub fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 24
}

fn part(whole: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(whole) * u128::from(numerator) / u128::from(denominator)) as u64
}

impl Survey {
    /// `steps` are what counting a cluster is expected to cost. Returns what it did cost.
    fn take(tracer: &mut Tracer, size: u64, steps: u64) -> Result<(Survey, u64), TraceError> {
        let (clusters, mut spent) = (tracer.geometry().clusters, 0);
        let size = size.min(SURVEY_STEPS / steps.max(1)).clamp(1, clusters);
        let counts = (0..size).map(|at| {
            let (start, end) = (part(clusters, at, size), part(clusters, at + 1, size));
            // The edges of a grid are the likeliest to differ.
            let cluster = match at {
                0 => start,
                _ if end == clusters => end - 1,
                _ => start + scramble(at) % (end - start),
            };
            let (instructions, steps) = tracer.count(cluster)?;
            spent += steps;
            Ok((cluster, instructions))
        });
        let counts = counts.collect::<Result<_, TraceError>>()?;
        Ok((Survey { clusters, counts }, spent / size))
    }

    fn is_uneven(&self) -> bool {
        self.counts.iter().any(|it| !is_alike(it.1, self.counts[0].1))
    }

    /// Leaves out idle clusters if they are the majority, or a sample might have no others.
    fn without_idle(self, tracer: &mut Tracer) -> Result<Survey, TraceError> {
        let sum = |power| self.counts.iter().map(|it| (it.1 as f64).powi(power)).sum::<f64>();
        let least = sum(2) / sum(1) / IDLE_RATIO;
        let (counts, short): (Vec<(u64, u64)>, Vec<_>) =
            self.counts.iter().partition(|it| it.1 as f64 >= least);
        if short.len() <= counts.len() || counts.is_empty() {
            return Ok(self);
        }
        let typical = tracer.record(short[short.len() / 2].0, REPLAYED_INSTRUCTIONS / 64)?;
        let moves_data =
            |it: &Event| matches!(it, Event::Global(rows) if rows.total_bytes() > SECTOR_BYTES);
        if typical.warps.iter().flatten().any(moves_data) {
            return Ok(self);
        }
        Ok(Survey {
            clusters: part(self.clusters, counts.len() as u64, self.counts.len() as u64),
            counts,
        })
    }

    /// The surveyed cluster that stands for this one.
    fn stand_in(&self, cluster: u64) -> (u64, u64) {
        self.counts[part(self.counts.len() as u64, cluster, self.clusters) as usize]
    }

    fn mean(&self) -> f64 {
        self.counts.iter().map(|it| it.1 as f64).sum::<f64>() / self.counts.len() as f64
    }

    /// The stand-ins of the clusters from `first` on that the busiest SM gets, if each goes to the
    /// slot that is free first.
    fn busiest(&self, first: u64, sms: u64, slots: u64) -> Vec<(u64, u64)> {
        let mut free: BinaryHeap<_> = (0..sms * slots).map(|slot| Reverse((0u64, slot))).collect();
        let (mut dealt, is_uneven) = (vec![Vec::new(); sms as usize], self.is_uneven());
        for cluster in first..self.clusters {
            let Some(Reverse((time, slot))) = free.pop() else { break };
            let stand_in = if is_uneven { self.stand_in(cluster) } else { self.counts[0] };
            dealt[(slot % sms) as usize].push(stand_in);
            free.push(Reverse((time.saturating_add(stand_in.1), slot)));
        }
        let load = |own: &Vec<(u64, u64)>| own.iter().map(|it| u128::from(it.1)).sum::<u128>();
        dealt.into_iter().max_by_key(load).unwrap_or_default()
    }
}

fn is_alike(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= a.max(b) / TOLERANCE
}

impl Sample {
    /// `sms` counts the SMs of a cluster as one, and each holds `slots` clusters at once.
    pub fn take(tracer: &mut Tracer, sms: u64, slots: u64) -> Result<Sample, TraceError> {
        // A first trace shows what the counts depend on, and finds a deadlock where it starts.
        tracer.record(0, REPLAYED_INSTRUCTIONS / 64)?;
        // An extent or a mask that is wrong shows at the end of the grid.
        tracer.record(tracer.geometry().clusters - 1, REPLAYED_INSTRUCTIONS / 64)?;
        let steps = tracer.count(0)?.1;
        let (mut survey, steps) = Survey::take(tracer, SURVEYS[0], steps)?;
        if survey.is_uneven() && survey.clusters > SURVEYS[0] {
            survey = Survey::take(tracer, SURVEYS[1], steps)?.0;
        }
        let survey = survey.without_idle(tracer)?;
        let skipped_waves = survey.clusters.saturating_sub(DEALT_CLUSTERS) / (sms * slots);
        let dealt = survey.busiest(skipped_waves * sms * slots, sms, slots);
        let dealt_instructions: f64 = dealt.iter().map(|it| it.1 as f64).sum();
        let clusters = skipped_waves * slots + dealt.len() as u64;

        let per_wave = dealt_instructions / dealt.len() as f64 * slots as f64;
        let waves = ((REPLAYED_INSTRUCTIONS as f64 / per_wave) as u64).clamp(1, REPLAYED_WAVES);
        let length = (waves * slots + clusters % slots).min(dealt.len() as u64);
        let chosen =
            (0..length).map(|at| dealt[part(dealt.len() as u64, 2 * at + 1, 2 * length) as usize]);
        let chosen: Vec<(u64, u64)> = chosen.collect();

        let mut by_size = chosen.clone();
        by_size.sort_by_key(|&(cluster, instructions)| (Reverse(instructions), cluster));
        let mut kinds: Vec<_> =
            (0..TRACES).map(|at| by_size[at * (by_size.len() - 1) / (TRACES - 1)]).collect();
        kinds.dedup_by(|a, b| is_alike(a.1, b.1));
        let nearest = |instructions: u64| {
            (0..kinds.len()).min_by_key(|&at| kinds[at].1.abs_diff(instructions))
        };
        let sequence: Vec<usize> = chosen.iter().filter_map(|it| nearest(it.1)).collect();

        // Clusters that are too long are all cut to the same fraction.
        let wanted: f64 = sequence.iter().map(|&at| kinds[at].1 as f64).sum();
        let fraction = 2.0 * REPLAYED_INSTRUCTIONS as f64 / wanted;
        let traces = kinds.iter().map(|&(cluster, instructions)| {
            let limit = if fraction >= 1.0 {
                2.0 * REPLAYED_INSTRUCTIONS as f64
            } else {
                instructions as f64 * fraction / 2.0
            };
            Ok(Traced { trace: tracer.record(cluster, limit as u64)?, instructions })
        });
        Ok(Sample {
            traces: traces.collect::<Result<_, TraceError>>()?,
            sequence,
            busy_at_end: (survey.clusters - 1) % sms + 1,
            clusters,
            instructions: dealt_instructions + (skipped_waves * slots) as f64 * survey.mean(),
            grid_instructions: survey.clusters as f64 * survey.mean(),
        })
    }
}
