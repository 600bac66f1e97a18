//! What the benchmarks share. `docs/gpu-check.md` says how to run them.

pub mod gpu;
pub mod heap;
pub mod loops;
pub mod rows;
pub mod sass;
pub mod tuned;

use std::process::{Command, ExitCode, Output};

use tirx_runtime::prelude::*;

/// The result of a step of a benchmark.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Prints an error as a message, and returns the process's exit code.
pub fn exit_code(outcome: Outcome) -> ExitCode {
    let printed = outcome.map_err(|error| eprintln!("error: {error}"));
    printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Runs a program that must succeed.
pub fn run(command: &mut Command) -> Outcome<Output> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    match output.status.success() {
        true => Ok(output),
        false => {
            Err(format!("{program} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into())
        }
    }
}

/// The middle one of some measurements.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The time of a kernel that only reads `bytes`, which is what a quantised matmul is held against.
pub fn read_microseconds(dev: &Device, bytes: usize) -> Outcome<f64> {
    let (words, mut y) = (dev.zeros(bytes / 4)?, dev.zeros(1)?);
    Ok(dev.time(|| only_read(dev, &words, &mut y))?.duration().as_secs_f64() * 1e6)
}

/// Reads `words`, and stores only if one is not zero.
#[kernel(grid = [words.len().div_ceil(4096)], warps = 8)]
fn only_read(words: &[u32], y: &mut [u32]) {
    let tile = load_global(global_view(words, [words.len()]), [block_idx().x * 4096], [4096]);
    let any = reshape(max(reshape(tile, [4, 256, 4]), dim = 2), [4, 256]);
    let any = max(any, dim = 0);
    store_global(global_view(y, [1]), any, [0], mask = any != 0);
}
