//! `tirx run`: launches the kernel that a launch file describes, and checks its results.

use std::path::PathBuf;

use tirx_runtime::{Device, Error, Target, sim};

use crate::compare::Comparison;
use crate::failure::{Failure, print};
use crate::launch::{Files, LaunchFile, Tensors, find_tensor};

/// Runs a PTX kernel on the GPU, or else on the simulator, and checks its results.
///
/// Exits with 0 if every expectation holds, 1 on a mismatch or a fault in the kernel, and 2 on bad
/// input or an instruction that the simulator does not model. TIRX_DEVICE picks the device.
#[derive(clap::Args)]
pub struct Args {
    /// A JSON file that gives the kernel, its arguments and the expected results.
    launch: PathBuf,
    /// The steps after which the simulator takes a block to be in an endless loop.
    #[arg(long, value_name = "STEPS", default_value_t = sim::Options::default().step_limit)]
    step_limit: u64,
    /// Runs on the simulator, and prints what each source line does.
    #[arg(long)]
    profile: bool,
    /// Runs on the simulator, and also rejects what PTX does not promise but other compilers rely on.
    #[arg(long)]
    strict: bool,
}

pub fn main(args: &Args) -> Result<(), Failure> {
    let files = Files::read(&args.launch)?;
    let (launch, tensors) = (&files.launch, files.tensors()?);
    let inputs = files.inputs(&tensors)?;
    let comparisons = comparisons(launch, &inputs, &tensors).map_err(|cause| files.bad(cause))?;

    let failed = |error| files.failed(error);
    let device = open_device(&files, args).map_err(failed)?;
    let mut loaded = files.load(&device, &inputs).map_err(failed)?;
    loaded.launch().and_then(|()| device.synchronize()).map_err(failed)?;
    if let Some(stats) = device.last_sim_stats().filter(|_| args.profile) {
        let mut profile = sim::Profile::new(device.target());
        profile.add(&stats);
        print(&format!("{profile}\n\n"))?;
    }
    let mut mismatches = Vec::new();
    for comparison in &comparisons {
        let found = loaded.buffers[&comparison.expectation.buffer].to_vec().map_err(failed)?;
        mismatches.extend(comparison.mismatch(&found).map(|how| format!("error[mismatch]: {how}")));
    }
    if !mismatches.is_empty() {
        return Err(Failure::Verdict(mismatches.join("\n")));
    }
    print(&format!(
        "ok: `{}` ran on {device}; expectations met: {}\n",
        launch.entry,
        comparisons.len()
    ))
}

fn comparisons<'a>(
    launch: &'a LaunchFile,
    inputs: &Tensors,
    tensors: &Tensors<'a>,
) -> Result<Vec<Comparison<'a>>, String> {
    let comparisons = launch.expect.iter().map(|expectation| {
        let name = &expectation.buffer;
        let buffer = inputs
            .get(name)
            .ok_or_else(|| format!("`expect` names the buffer `{name}`, which is not in `args`"))?;
        Comparison::new(expectation, buffer, find_tensor(tensors, &expectation.equals)?)
    });
    comparisons.collect()
}

/// The default device, except that a simulator is the oldest that runs the module.
fn open_device(files: &Files, args: &Args) -> Result<Device, Error> {
    let device =
        if args.profile || args.strict { Device::sim(Target::Sm90a) } else { Device::open()? };
    if !device.is_simulator() {
        return Ok(device);
    }
    let mut options = sim::Options::default();
    (options.step_limit, options.profile, options.strict_foreign) =
        (args.step_limit, args.profile, args.strict);
    Ok(Device::sim_with_options(files.target.unwrap_or(device.target()), options))
}
