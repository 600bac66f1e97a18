//! A rough model of a plan's time, which only has to rank the plans of one problem.
//!
//! Times are in cycles and rates in bytes a cycle for one SM, which makes them about the same on
//! every GPU. Apart from the rates of arithmetic, the constants are fitted to the timing model's
//! estimates for `f16` plans on an H100.

use tirx_runtime::{DType, Device, Target};

use super::plan::{Plan, Problem, Tiling};
use crate::call::ALIGNMENT;

const DRAM_RATE: f64 = 8.4;
const LOAD_RATE: f64 = 46.0;
const STORE_RATE: f64 = 26.0;
/// The rate at which the parts of a split K are read back.
const FINISH_RATE: f64 = 5.9;
/// The time from when a stage is free until it is full again.
const LOAD_LATENCY: f64 = 2700.0;
/// The time that a further kernel adds, and that each part of K adds to the last one.
const LAUNCH: f64 = 3900.0;
const PART: f64 = 135.0;
/// The shared memory that the driver reserves for each block.
const RESERVED_BYTES: u32 = 1024;

#[derive(Clone, Copy)]
pub struct Gpu {
    pub sms: usize,
    shared_bytes: u32,
    target: Target,
}

impl Gpu {
    pub fn of(dev: &Device) -> Gpu {
        let shared_bytes = dev.max_shared_bytes() + RESERVED_BYTES;
        Gpu { sms: dev.multiprocessor_count(), shared_bytes, target: dev.target() }
    }

    /// The multiply-adds of an SM in a cycle.
    fn arithmetic_rate(&self, tiling: &Tiling) -> f64 {
        let of_halves = match (self.target.capability(), tiling.has_producer()) {
            (100..120, true) => 8192.0,
            (90, true) => 4096.0,
            (90..120, false) => 2400.0,
            _ => 1024.0,
        };
        match tiling.operand {
            DType::F32 if tiling.tf32 => of_halves / 2.0,
            DType::F32 | DType::F64 => 64.0,
            DType::I8 => of_halves * 2.0,
            _ => of_halves,
        }
    }

    pub fn cycles(&self, problem: &Problem, plan: &Plan) -> f64 {
        let [m, n, k] = problem.extents.map(|it| it as f64);
        let (size, output_size) = plan.tiling.element_bytes();
        let (sms, batches, splits) = (self.sms as f64, problem.batches as f64, plan.splits as f64);
        let blocks = problem.tiles(plan.tiling) as f64 * splits;
        let waves = (blocks / sms).ceil();
        let in_sms = waves * self.block_cycles(problem, plan, waves);

        // The parts of a split K stay partly in the L2 cache, and an SM that is left without a
        // block gives the others only some of its share of DRAM.
        let stored = m * n * output_size * if plan.finishes { 0.7 * splits } else { 1.0 };
        let imbalance = (waves * sms / blocks).powf(0.7);
        let in_dram = imbalance * batches * ((m + n) * k * size + stored) / (DRAM_RATE * sms);
        let mut cycles = in_sms.max(in_dram) + 0.16 * in_sms.min(in_dram);

        for (extent, _) in [m, n].into_iter().zip(plan.packs).filter(|operand| operand.1) {
            cycles += LAUNCH + 2.0 * batches * extent * k * size / (DRAM_RATE * sms);
        }
        if plan.finishes {
            let bytes = batches * m * n * output_size * (splits + 0.5);
            cycles += LAUNCH + PART * splits + bytes / (FINISH_RATE * sms);
        }
        cycles
    }

    /// The time that a block adds to an SM which runs `waves` of them.
    fn block_cycles(&self, problem: &Problem, plan: &Plan, waves: f64) -> f64 {
        let tiling = plan.tiling;
        let [m, n, k] = problem.extents.map(|it| it as f64);
        let [bm, bn, bk] = tiling.tile.map(|it| it as f64);
        let (size, output_size) = tiling.element_bytes();
        let resident = self.shared_bytes / (tiling.variant.shared_bytes + RESERVED_BYTES);
        let stages_in_flight = tiling.stages as f64 * f64::from(resident).min(waves);

        let misalignment = (ALIGNMENT / problem.operand_alignment(plan)) as f64;
        let loaded = (bm.min(m) + bn.min(n) / tiling.cluster as f64) * bk.min(k) * size;
        let iteration = (bm * bn * bk / self.arithmetic_rate(tiling))
            .max(misalignment.cbrt() * loaded / LOAD_RATE)
            .max(LOAD_LATENCY / stages_in_flight);
        // A producer warp hides a tile's first loads behind the epilogue of the tile before.
        let per_element = if tiling.has_producer() { 0.083 } else { 0.113 };
        let epilogue = bm * bn * per_element + bm.min(m) * bn.min(n) * output_size / STORE_RATE;
        plan.split_depth(problem.extents[2]) as f64 / bk * iteration + epilogue
    }
}
