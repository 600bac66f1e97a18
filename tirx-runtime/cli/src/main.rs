//! The `tirx` command. Each subcommand is a module with its arguments and a `main`.

mod build;
mod check;
mod compare;
mod failure;
mod forms;
mod launch;
mod layout;
mod run;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::failure::Failure;

/// Builds, checks and runs GPU kernels.
#[derive(Parser)]
#[command(name = "tirx", version)]
enum Command {
    Build(build::Args),
    Check(check::Args),
    Forms(forms::Args),
    Layout(layout::Args),
    Run(run::Args),
    Time(time::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Build(args)) => build::main(&args),
        Ok(Command::Check(args)) => check::main(&args),
        Ok(Command::Forms(args)) => forms::main(&args),
        Ok(Command::Layout(args)) => layout::main(&args),
        Ok(Command::Run(args)) => run::main(&args),
        Ok(Command::Time(args)) => time::main(&args),
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => help.print().map_err(Failure::output),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // If standard error takes nothing, the exit code is all that can be reported.
            _ = writeln!(io::stderr(), "{failure}");
            failure.exit_code()
        }
    }
}
