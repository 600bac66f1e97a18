//! A rough model of a plan's time, which only has to rank the plans of one problem.
//!
//! Its constants are in cycles of an SM. They follow the timing model's A100 and H100.

use tirx_runtime::{DType, Device, Target};

use super::plan::{Plan, Problem, Tiling};
use crate::call::ALIGNMENT;

/// What each SM gets of DRAM when all use it, and of the L2 cache, in bytes a cycle.
const DRAM_RATE: f64 = 11.0;
const L2_RATE: f64 = 32.0;
/// The cycles from a load's issue to its data, under load.
const LATENCY: f64 = 1200.0;
/// The cycles between two dependent kernels.
const LAUNCH: f64 = 4000.0;

#[derive(Clone, Copy)]
pub struct Gpu {
    pub sms: usize,
    shared_bytes: u32,
    target: Target,
}

impl Gpu {
    pub fn of(dev: &Device) -> Gpu {
        Gpu {
            sms: dev.multiprocessor_count(),
            shared_bytes: dev.max_shared_bytes() + 1024,
            target: dev.target(),
        }
    }

    fn multiply_rate(&self, tiling: &Tiling) -> f64 {
        let uses_newest = tiling.target() != Target::Sm80
            && tiling.target() != Target::Sm90
            && tiling.tile[0] > 16;
        let half = match (self.target.capability(), uses_newest) {
            (100..120, true) => 8192.0,
            (90, true) => 4096.0,
            (90..120, false) => 2400.0,
            _ => 1024.0,
        };
        match tiling.operand {
            DType::F32 if tiling.tf32 => half / 2.0,
            DType::F32 | DType::F64 => 64.0,
            DType::I8 => half * 2.0,
            _ => half,
        }
    }

    pub fn cycles(&self, problem: &Problem, plan: &Plan) -> f64 {
        let tiling = plan.tiling;
        let [m, n, k] = problem.extents.map(|it| it as f64);
        let [bm, bn, bk] = tiling.tile.map(|it| it as f64);
        let (size, out) = (f64::from(tiling.operand.bytes()), f64::from(tiling.output.bytes()));
        let (sms, batches, splits) = (self.sms as f64, problem.batches as f64, plan.splits as f64);
        let rounds = (problem.tiles(tiling) as f64 * splits / sms).ceil();
        let resident =
            f64::from(self.shared_bytes / (tiling.variant.shared_bytes + 1024)).min(rounds);
        let iterations = (plan.split_depth(problem.extents[2]) as f64 / bk).max(1.0);
        let loaded = (bm.min(m) + bn.min(n) / tiling.cluster as f64) * bk.min(k) * size;
        let alignment = (0..2)
            .filter(|&side| !plan.packs[side])
            .filter_map(|side| problem.operands[side][usize::from(tiling.transposed[side])])
            .map(|it| it.alignment)
            .min()
            .unwrap_or(ALIGNMENT);
        let narrow = (ALIGNMENT as f64 / alignment as f64).sqrt();
        let iteration = (bm * bn * bk / self.multiply_rate(tiling))
            .max(narrow * loaded / L2_RATE)
            .max(LATENCY / (tiling.stages as f64 * resident));
        let epilogue = 300.0 / resident + bm.min(m) * bn.min(n) * out / L2_RATE;
        let in_sms = LATENCY + rounds * (iterations * iteration + epilogue);
        let in_dram = batches * ((m + n) * k * size + m * n * out * splits) / (DRAM_RATE * sms);
        let pack = |side: usize| {
            f64::from(plan.packs[side])
                * (LAUNCH + 2.0 * batches * [m, n][side] * k * size / (DRAM_RATE * sms))
        };
        let finish = f64::from(plan.finishes)
            * (LAUNCH + 60.0 * splits + batches * m * n * out * (splits + 0.5) / (L2_RATE * sms));
        in_sms.max(in_dram) + 0.1 * in_sms.min(in_dram) + pack(0) + pack(1) + finish
    }
}
