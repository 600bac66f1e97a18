//! The timing model on the example kernels, beside published figures and beside each other.

use serde_json::Value;
use tirx_examples::attention::{self, launch_hopper, launch_simple};
use tirx_examples::matmul::{BLayout, Problem, Step};
use tirx_runtime::prelude::*;
use tirx_runtime::timing::{Bound, Resource};
use tirx_runtime::{Error, Timing};

use crate::prefix_sum::prefix_sum;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn matmul(target: Target, step: Step, size: usize) -> Result<Timing, Error> {
    let dev = Device::sim(target);
    let (a, mut c) = (dev.zeros::<bf16>(2 * size * size)?, dev.zeros(size * size)?);
    let problem = Problem { m: size, n: size, k: size, b_layout: BLayout::Nk };
    dev.time(|| {
        step.launch(&dev, problem, a.slice(..size * size), a.slice(size * size..), c.slice_mut(..))
    })
}

#[test]
fn a_clustered_matmul_is_near_the_best_published_speed() -> Outcome {
    let timing = matmul(Target::Sm90a, Step::Clustered, 8192)?;
    // Kernels of this design reach about 800 TFLOP/s on an H100 SXM.
    let rate = 2.0 * 8192f64.powi(3) / timing.duration().as_secs_f64();
    assert!((740e12..860e12).contains(&rate), "{timing}");
    assert_eq!(timing.launches().next().unwrap().bound(), Bound::Throughput(Resource::Tensor));
    Ok(())
}

#[test]
fn each_step_of_the_matmul_is_faster_than_the_one_before() -> Outcome {
    let steps = [
        (Target::Sm90a, Step::Simple),
        (Target::Sm90a, Step::Pipelined),
        (Target::Sm90a, Step::Hopper),
        (Target::Sm100a, Step::Blackwell),
    ];
    let times = steps.map(|(target, step)| matmul(target, step, 4096).unwrap().duration());
    assert!(times.is_sorted_by(|a, b| a > b), "{times:?}");
    Ok(())
}

#[test]
fn tuning_sees_what_more_stages_gain() -> Outcome {
    #[kernel(grid = [m / 64], config(STAGES = [2, 5]))]
    fn skinny<const STAGES: usize>(m: usize, k: usize, a: &[f16], b: &[f16], c: &mut [f32]) {
        let (a, b, row) = (global_view(a, [m, k]), global_view(b, [k, 64]), block_idx().x * 64);
        let mut acc = register_tensor::<f32>([64, 64]);
        #[pipeline(stages = STAGES)]
        for i in (0..k).step_by(32) {
            acc = dot(load_global(a, [row, i], [64, 32]), load_global(b, [i, 0], [32, 64]), acc);
        }
        store_global(global_view(c, [m, 64]), acc, [row, 0]);
    }
    for dev in [Target::Sm80, Target::Sm90a].map(Device::sim) {
        let (m, k) = (1024, 16384);
        let (a, b) = (dev.zeros::<f16>(m * k)?, dev.zeros::<f16>(k * 64)?);
        // So few blocks are bound by the latency of their loads.
        assert_eq!(skinny_kernel::tune(&dev, m, k, &a, &b, dev.zeros::<f32>(m * 64)?)?.stages, 5);
    }
    Ok(())
}

#[test]
fn blocks_that_wait_for_each_other_in_turn_bound_a_prefix_sum() -> Outcome {
    let dev = Device::sim(Target::Sm80);
    let (x, mut y) = (dev.zeros::<i32>(4096 << 14)?, dev.zeros::<i32>(4096 << 14)?);
    let timing = dev.time(|| prefix_sum(&dev, &x, &mut y))?;
    // No block can hear from another in less than a trip to the L2 cache, of 206 cycles.
    assert!(timing.duration().as_secs_f64() > 16384.0 * 206.0 / 1.41e9, "{timing}");
    assert_eq!(timing.launches().next().unwrap().bound(), Bound::Chain);
    Ok(())
}

/// The share of warp 0's softmax during which its own MMAs, or any others, are in its tensor core.
fn overlap(timing: &Timing) -> Result<f64, Box<dyn std::error::Error>> {
    let file = tempfile::NamedTempFile::new()?;
    timing.write_trace(&file)?;
    let trace: Value = serde_json::from_slice(&std::fs::read(&file)?)?;
    let events = trace["traceEvents"].as_array().ok_or("no events")?;
    let slices = |track: &str, title: &str| {
        let thread = &events.iter().find(|it| it["args"]["name"] == track).unwrap()["tid"];
        let own = events
            .iter()
            .filter(|it| it["tid"] == *thread && it["name"].as_str().unwrap().starts_with(title));
        Vec::from_iter(own.map(|it| [&it["ts"], &it["dur"]].map(|it| it.as_f64().unwrap())))
    };
    let (softmax, mmas) =
        (slices("block slot 0, warp 0", "special functions"), slices("tensor core 0", "MMA"));
    let common = |[a, a_length]: [f64; 2], [b, b_length]: [f64; 2]| {
        ((a + a_length).min(b + b_length) - a.max(b)).max(0.0)
    };
    let shared: f64 =
        softmax.iter().flat_map(|&it| mmas.iter().map(move |&mma| common(it, mma))).sum();
    Ok(shared / softmax.iter().map(|it| it[1]).sum::<f64>())
}

#[test]
fn the_timeline_shows_which_attention_overlaps_its_softmax() -> Outcome {
    let dev = Device::sim(Target::Sm90a);
    let problem = attention::Problem {
        batch: 1,
        heads: 16,
        kv_heads: 16,
        q_len: 2048,
        kv_len: 2048,
        head_size: 128,
        causal: false,
        scale: 0.1,
    };
    let (x, mut out) = (dev.zeros::<f16>(problem.q_elements())?, dev.zeros(problem.q_elements())?);
    let simple = dev.time(|| launch_simple(&dev, problem, [x.slice(..); 3], out.slice_mut(..)))?;
    let hopper = dev.time(|| launch_hopper(&dev, problem, [x.slice(..); 3], out.slice_mut(..)))?;
    // A producer warp takes TMA, which unaligned keys rule out.
    let keys = dev.zeros::<f16>(problem.q_elements() + 1)?;
    let operands = [x.slice(..), keys.slice(1..), x.slice(..)];
    let serial = dev.time(|| launch_simple(&dev, problem, operands, out.slice_mut(..)))?;
    let overlaps = [overlap(&serial)?, overlap(&simple)?, overlap(&hopper)?];
    assert!(overlaps[0] < 0.6 && overlaps[1] > 0.8 && overlaps[2] > 0.8, "{overlaps:?}");
    assert!(hopper.duration().max(simple.duration()) < serial.duration());
    Ok(())
}
