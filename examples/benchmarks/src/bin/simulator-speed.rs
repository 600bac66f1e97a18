//! Measures the simulator's time and memory, with every check on. Build it with `--release`.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use tirx_benchmarks::{Outcome, exit_code, heap::Heap, median, run};
use tirx_examples::matmul::{BLayout, Problem, Step};
use tirx_examples::reference::{Deviation, random};
use tirx_examples::saxpy::saxpy;
use tirx_runtime::prelude::*;

#[path = "../../../tests/support/prefix_sum.rs"]
mod prefix_sum;

const SIDE: usize = 512;
const RUNS: usize = 5;
const MIB: f64 = (1 << 20) as f64;

/// Measures the simulator, and fails if a figure misses its goal.
#[derive(Parser)]
struct Args {
    /// A Python with Triton and NumPy, to compare with Triton's interpreter.
    #[arg(long)]
    python: Option<PathBuf>,
}

#[global_allocator]
static HEAP: Heap = Heap::idle();

fn seconds(mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
    let times = (0..RUNS).map(|_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    });
    Ok(median(times.collect::<Outcome<_>>()?))
}

fn triple_loop() -> Outcome<f64> {
    let (a, b, mut c) =
        (random::<f32>(SIDE * SIDE, 1), random::<f32>(SIDE * SIDE, 2), vec![0.0; SIDE * SIDE]);
    seconds(|| {
        for row in 0..SIDE {
            for column in 0..SIDE {
                let mut sum = 0.0;
                for step in 0..SIDE {
                    sum += a[row * SIDE + step] * b[step * SIDE + column];
                }
                c[row * SIDE + column] = sum;
            }
        }
        black_box(&mut c);
        Ok(())
    })
}

fn matmul(target: Target, step: Step) -> Outcome<f64> {
    let (dev, problem) =
        (Device::sim(target), Problem { m: SIDE, n: SIDE, k: SIDE, b_layout: BLayout::Kn });
    let (a, b) = (random::<f16>(SIDE * SIDE, 1), random::<f16>(SIDE * SIDE, 2));
    let (dev_a, dev_b, mut c) = (dev.upload(&a)?, dev.upload(&b)?, dev.zeros(SIDE * SIDE)?);
    let time = seconds(|| {
        Ok(step.launch(&dev, problem, dev_a.slice(..), dev_b.slice(..), c.slice_mut(..))?)
    })?;
    match Deviation::measure(problem, &a, &b, &c.to_vec()?, 0..SIDE).is_right() {
        true => Ok(time),
        false => Err(format!("{step} is wrong").into()),
    }
}

/// Prints a figure beside its goal, and says whether it meets that.
fn report(what: &str, figure: f64, most: f64) -> bool {
    println!("{what}: {figure:.2} (at most {most:.0})");
    figure <= most
}

fn measure(args: &Args) -> Outcome {
    let (plain, mut met) = (triple_loop()?, true);
    println!("{SIDE}^3 by a scalar triple loop: {plain:.3} s");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("triton_interpreter.py");
    let triton = args.python.as_ref().map(|python| -> Outcome<f64> {
        let output = run(Command::new(python).arg(script).arg(SIDE.to_string()))?;
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    });
    let triton =
        triton.transpose()?.inspect(|time| println!("by Triton's interpreter: {time:.3} s"));
    for (target, step) in [(Target::Sm80, Step::Pipelined), (Target::Sm90a, Step::Hopper)] {
        let time = matmul(target, step)?;
        met &= report(&format!("by {step}: {time:.3} s; times the loop"), time / plain, 3.0);
        triton.inspect(|triton| println!("  times Triton's interpreter: {:.2}", time / triton));
    }

    let dev = Device::sim(Target::Sm80);
    let independent = |len| {
        let (x, mut y) = (dev.zeros::<f32>(len)?, dev.zeros(len)?);
        seconds(|| Ok(saxpy(&dev, 2.0, &x, &mut y)?))
    };
    let chained = |len| {
        let (x, mut y) = (dev.zeros::<i32>(len)?, dev.zeros(len)?);
        seconds(|| Ok(prefix_sum::prefix_sum(&dev, &x, &mut y)?))
    };
    let (few, many) = (400_000, 4_000_000);
    met &= report(
        "ten times the blocks of saxpy; times the time",
        independent(many)? / independent(few)?,
        12.0,
    );
    met &=
        report("the same for prefix_sum, whose blocks wait", chained(many)? / chained(few)?, 12.0);

    let len = 16 << 20;
    let (launched, peak) =
        HEAP.peak_mib(|| saxpy(&dev, 2.0, &dev.zeros::<f32>(len)?, &mut dev.zeros(len)?));
    launched?;
    let buffer = 4.0 * len as f64 / MIB;
    met &= report(
        &format!("peak MiB of saxpy on two buffers of {buffer} MiB"),
        peak,
        12.0 * buffer + 100.0,
    );
    if met { Ok(()) } else { Err("a figure misses its goal".into()) }
}

fn main() -> ExitCode {
    exit_code(measure(&Args::parse()))
}
