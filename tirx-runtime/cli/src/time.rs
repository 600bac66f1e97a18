//! `tirx time`: estimates or measures the kernel that a launch file describes.

use std::path::PathBuf;

use serde_json::{Value, json};
use tirx_runtime::timing::{Estimate, Gpu};
use tirx_runtime::{Device, Error, Timing, sim};

use crate::failure::{Failure, print};
use crate::launch::Files;

/// Times a PTX kernel on the GPU, or else estimates its time and shows where that goes.
///
/// The time includes the launch, as between two CUDA events, and starts from a cold L2 cache. Exits
/// with 0 if there is a time, 1 on a fault in the kernel, and 2 on bad input or an instruction that the
/// simulator does not model.
#[derive(clap::Args)]
pub struct Args {
    /// A JSON file that gives the kernel and its arguments, as for `tirx run`. Its `expect` is ignored.
    launch: PathBuf,
    /// Estimates the time on this GPU, even where there is a real one.
    #[arg(long, value_parser = gpu_parser())]
    gpu: Option<&'static Gpu>,
    /// Prints one JSON object in place of the report.
    #[arg(long)]
    json: bool,
    /// Writes a timeline that Perfetto opens.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The steps after which the simulator takes a block to be in an endless loop.
    #[arg(long, value_name = "STEPS", default_value_t = sim::Options::default().step_limit)]
    step_limit: u64,
}

fn gpu_parser() -> impl clap::builder::TypedValueParser<Value = &'static Gpu> {
    use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
    let names = Gpu::ALL.iter().map(|gpu| PossibleValue::new(gpu.name).help(gpu.product));
    PossibleValuesParser::new(names).try_map(|name| name.parse::<&Gpu>())
}

pub fn main(args: &Args) -> Result<(), Failure> {
    let files = Files::read(&args.launch)?;
    let tensors = files.tensors()?;
    let inputs = files.inputs(&tensors)?;
    let timing = open_device(&files, args).and_then(|device| {
        let mut loaded = files.load(&device, &inputs)?;
        device.time(|| loaded.launch())
    });
    let timing = timing.map_err(|error| files.failed(error))?;
    if let Some(path) = &args.trace {
        timing
            .write_trace(path)
            .map_err(|error| Failure::NoVerdict(format!("error[output]: {error}")))?;
    }
    print(&if args.json { format!("{}\n", to_json(&timing)) } else { format!("{timing}\n") })
}

/// The model that was asked for, or the default device. A simulator is the oldest that runs the PTX.
fn open_device(files: &Files, args: &Args) -> Result<Device, Error> {
    let mut options = sim::Options::default();
    options.step_limit = args.step_limit;
    if let Some(gpu) = args.gpu {
        return Ok(Device::sim_of(gpu, options));
    }
    let device = Device::open()?;
    let target = files.target.unwrap_or(device.target());
    Ok(if device.is_simulator() { Device::sim_with_options(target, options) } else { device })
}

fn to_json(timing: &Timing) -> Value {
    let microseconds = timing.duration().as_nanos() as f64 / 1e3;
    let mut object = json!({"microseconds": microseconds, "estimate": timing.is_estimate()});
    if let (Some(gpu), Some(launch)) = (timing.model(), timing.launches().next()) {
        object["gpu"] = gpu.name.into();
        object["calibrated"] = gpu.is_calibrated.into();
        object["report"] = report(launch);
    }
    object
}

fn report(launch: &Estimate) -> Value {
    let occupancy = launch.occupancy;
    let lines = launch
        .lines
        .iter()
        .map(|it| json!({"line": it.name, "share": it.share, "cause": it.cause.name()}));
    json!({
        "bound": launch.bound().to_string(),
        "launch_microseconds": launch.overhead * 1e6,
        "megahertz": launch.clock / 1e6,
        "waves": launch.waves,
        "blocks_per_sm": occupancy.blocks,
        "warps_per_sm": occupancy.warps,
        "occupancy_limit": occupancy.limit.name(),
        "registers": occupancy.registers,
        "dram_bytes": launch.dram_bytes.round(),
        "utilisation": Value::from_iter(launch.utilisation.iter().map(|&(it, share)| (it.name(), share))),
        "stalls": Value::from_iter(launch.stalls.iter().map(|&(it, share)| (it.name(), share))),
        "lines": Value::from_iter(lines),
    })
}
