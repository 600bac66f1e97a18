//! Times the kernel library: on a GPU if there is one, and else by the timing model.

mod attention;
mod decode;
mod gemm;
mod quantised;
mod transformer;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tirx_benchmarks::{Outcome, exit_code};
use tirx_runtime::{Error, prelude::*, timing::Gpu};

#[derive(Parser)]
struct Options {
    /// Estimates for this GPU, even if a real one is at hand.
    #[arg(long)]
    estimate: Option<&'static Gpu>,
    #[command(subcommand)]
    family: Family,
}

#[derive(Subcommand)]
enum Family {
    Attention,
    Decode,
    Gemm {
        /// A table of other times to compare with, as `gpu m n k a b layout microseconds`.
        #[arg(long)]
        against: Option<PathBuf>,
    },
    Quantised,
    Transformer,
}

/// The time of `launches`, from a cold L2 cache.
fn microseconds(dev: &Device, launches: impl FnMut() -> Result<(), Error>) -> Outcome<f64> {
    Ok(dev.time(launches)?.duration().as_secs_f64() * 1e6)
}

/// The time of a copy that reads and writes `bytes` in all, which is what memory-bound calls are
/// held against.
fn copy_microseconds(dev: &Device, bytes: usize) -> Outcome<f64> {
    let (from, mut to) = (dev.zeros::<u32>(bytes / 8)?, dev.zeros(bytes / 8)?);
    microseconds(dev, || copy(dev, &from, &mut to))
}

#[kernel(grid = [from.len().div_ceil(4096)], warps = 8)]
fn copy(from: &[u32], to: &mut [u32]) {
    let at = [block_idx().x * 4096];
    let words = load_global(global_view(from, [from.len()]), at, [4096]);
    store_global(global_view(to, [from.len()]), words, at);
}

fn print_figures(options: Options) -> Outcome {
    let simulated = |gpu| Device::sim_of(gpu, Default::default());
    let dev = options.estimate.map_or_else(Device::open, |gpu| Ok(simulated(gpu)))?;
    let method = if dev.is_simulator() { "estimated" } else { "measured" };
    println!("Times are {method}, on {dev}.\n");
    match options.family {
        Family::Attention => attention::print(&dev),
        Family::Decode => decode::print(&dev),
        Family::Gemm { against } => gemm::print(&dev, against.as_deref()),
        Family::Quantised => quantised::print(&dev),
        Family::Transformer => transformer::print(&dev),
    }
}

fn main() -> ExitCode {
    exit_code(print_figures(Options::parse()))
}
