//! Times the example kernels beside cuBLAS, Triton and PyTorch, once each has given the right answer.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Parser;
use tirx_benchmarks::Outcome;
use tirx_benchmarks::gpu::{self, Bench, Line, Settings, table, worker};
use tirx_runtime::Device;
use tirx_runtime::timing::Gpu;

/// Exits with 1 if a result is wrong or a step fails, and with 2 if a baseline is not installed.
#[derive(Parser)]
struct Args {
    /// Runs only the lines whose names contain one of these.
    lines: Vec<String>,
    /// Timed rounds of each implementation.
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Uses small, ragged sizes, as the simulator always does.
    #[arg(long)]
    small: bool,
    /// Runs nothing, and prints the timing model's estimates for this GPU, such as h100.
    #[arg(long, value_name = "GPU")]
    estimate: Option<&'static Gpu>,
    /// A Python that has PyTorch and Triton.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// The script that runs them.
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/baselines/serve.py"))]
    script: PathBuf,
    /// Stops a line that takes longer than this, and goes on to the next.
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Only prints the device's name and target.
    #[arg(long)]
    device: bool,
    /// Only prints the name of each line.
    #[arg(long)]
    list: bool,
    /// Runs just this line, for the process that started this one.
    #[arg(long, hide = true)]
    worker: Option<String>,
}

fn main() -> ExitCode {
    let printed = run(Args::parse()).map_err(|error| eprintln!("error: {error}"));
    printed.map_or(ExitCode::FAILURE, ExitCode::from)
}

fn run(args: Args) -> Outcome<u8> {
    let lines = gpu::lines(&args.lines)?;
    if let Some(name) = &args.worker {
        let line = lines.iter().find(|line| line.name == name).ok_or("no line has this name")?;
        return work(line, args).map(|()| 0);
    }
    if args.list {
        lines.iter().for_each(|line| println!("{}", line.name));
        return Ok(0);
    }
    let dev = args
        .estimate
        .map_or_else(Device::open, |gpu| Ok(Device::sim_of(gpu, Default::default())))?;
    println!("{dev}, {}", dev.target());
    drop(dev);
    if args.device {
        return Ok(0);
    }
    println!("{}", table::heading());
    let mut rows = Vec::new();
    for line in lines {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--worker", line.name]).args(std::env::args_os().skip(1));
        worker::run(line, &mut command, Duration::from_secs(args.seconds.into()), |row| {
            println!("{row}");
            rows.push(row);
        });
    }
    println!("\n{}", table::summary(&rows));
    Ok(table::exit_code(&rows))
}

fn work(line: &Line, args: Args) -> Outcome {
    let settings = Settings {
        rounds: args.rounds.into(),
        small: args.small,
        python: args.python,
        script: args.script,
    };
    let mut bench = match args.estimate {
        Some(gpu) => Bench::estimating(gpu, settings)?,
        None => {
            let dev = Device::open()?;
            let small = settings.small || dev.is_simulator();
            Bench::new(dev, Settings { small, ..settings })?
        }
    };
    bench.on_row = worker::send;
    bench.run(line);
    Ok(())
}
