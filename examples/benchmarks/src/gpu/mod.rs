//! The GPU benchmark: lines of comparisons between a kernel and its baselines.
//!
//! Each file of kernels sets up comparisons, `comparison` runs one, and [`table`] words the results.
//! [`worker`] gives each line a process of its own.

mod attention;
mod blas;
mod comparison;
mod estimates;
mod launch;
mod matmul;
mod memory;
mod script;
pub mod table;
pub mod worker;

use std::path::PathBuf;

use tirx_runtime::prelude::*;

pub use self::comparison::{Baseline, Comparison, Input, Launch};
use self::estimates::OwnTime;
pub use self::script::Job;
use self::script::Script;
use self::table::{Finding, Row};
use crate::Outcome;

/// This many times the L2 cache's size is read before each timed launch. That empties the cache with
/// nothing left to write back, and keeps the GPU busy while even Python queues the launch.
const FLUSHES: usize = 16;

/// Some comparisons about one kernel.
pub struct Line {
    /// What the command line and the table call it.
    pub name: &'static str,
    /// What the device must run.
    pub needs: Target,
    run: fn(&mut Bench) -> Outcome,
}

/// The most important come first, for a run that is cut short.
static LINES: [Line; 11] = {
    use Target::*;
    [
        Line { name: "matmul", needs: Sm90a, run: matmul::hopper_squares },
        Line { name: "attention-hopper", needs: Sm90a, run: attention::hopper },
        Line { name: "attention-simple", needs: Sm80, run: attention::simple },
        Line { name: "layers", needs: Sm90a, run: matmul::hopper_layers },
        Line { name: "fused", needs: Sm80, run: matmul::fused },
        Line { name: "fp8", needs: Sm90a, run: matmul::fp8 },
        Line { name: "decode", needs: Sm80, run: attention::decode },
        Line { name: "int4", needs: Sm80, run: matmul::int4 },
        Line { name: "memory", needs: Sm80, run: memory::all },
        Line { name: "launch", needs: Sm80, run: launch::host_cost },
        Line { name: "blackwell", needs: Sm100a, run: matmul::blackwell_squares },
    ]
};

/// The lines whose names contain one of `words`; with none, all lines.
pub fn lines(words: &[String]) -> Outcome<Vec<&'static Line>> {
    if let Some(word) = words.iter().find(|word| LINES.iter().all(|it| !it.name.contains(*word))) {
        let names = Vec::from_iter(LINES.iter().map(|line| line.name)).join(", ");
        return Err(format!("no line is called `{word}`; they are {names}").into());
    }
    let is_asked_for =
        |line: &&Line| words.is_empty() || words.iter().any(|it| line.name.contains(it));
    Ok(LINES.iter().filter(is_asked_for).collect())
}

/// How to run the benchmark.
#[derive(Clone)]
pub struct Settings {
    /// Timed rounds of each implementation.
    pub rounds: usize,
    /// Whether to use small, ragged sizes.
    pub small: bool,
    /// The program that runs `script`.
    pub python: PathBuf,
    /// The script that runs Triton and PyTorch.
    pub script: PathBuf,
}

/// A device, and what comparisons on it share.
pub struct Bench {
    /// Where the kernels run.
    pub dev: Device,
    settings: Settings,
    /// What is read to flush the cache, and where its sum goes.
    flush: [Buffer<f32>; 2],
    /// Started when it is first needed; or why it cannot be.
    script: Option<Result<Script, String>>,
    /// The name of the line that is running, and its rows so far.
    line: &'static str,
    rows: Vec<Row>,
    own_times: Vec<OwnTime>,
    only_estimates: bool,
    /// Gets each row as soon as it is known.
    pub on_row: fn(&Row),
}

impl Bench {
    /// Prepares `dev` for comparisons.
    pub fn new(dev: Device, settings: Settings) -> Outcome<Bench> {
        let flush = [dev.zeros(FLUSHES * dev.l2_bytes() / size_of::<f32>())?, dev.zeros(1)?];
        Ok(Bench {
            dev,
            settings,
            flush,
            script: None,
            line: "",
            rows: Vec::new(),
            own_times: Vec::new(),
            only_estimates: false,
            on_row: |_| (),
        })
    }

    /// Runs a line. One that fails, or that the device cannot run, ends with a row that says so.
    pub fn run(&mut self, line: &Line) -> Vec<Row> {
        self.line = line.name;
        let only = |finding| Row { finding, ..Row::default() };
        if !self.dev.runs(line.needs) {
            self.record(only(Finding::OtherDevice(line.needs)));
        } else if let Err(error) = (line.run)(self).and_then(|()| self.record_estimates(line)) {
            self.record(only(Finding::Failed(error.to_string())));
        }
        std::mem::take(&mut self.rows)
    }

    fn record(&mut self, row: Row) {
        if self.only_estimates && matches!(row.finding, Finding::Verified | Finding::Missing(_)) {
            return;
        }
        let row = Row { line: self.line, ..row };
        (self.on_row)(&row);
        self.rows.push(row);
    }

    /// The full sizes of a line, or the small ones.
    fn sizes<T>(&self, full: T, small: T) -> T {
        if self.settings.small { small } else { full }
    }
}
