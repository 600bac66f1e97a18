//! Runs a kernel and its baselines on the same data: first to check each, then in turns to time them.

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use tirx_examples::reference::{Deviation, random};
use tirx_examples::row_kernels::add_up;
use tirx_runtime::prelude::*;

use super::Bench;
use super::script::{Job, Script};
use super::table::{Finding, Row, Times, Work};
use crate::{Outcome, median};

/// Rounds that are thrown away, while the clocks settle.
const WARM_UP_ROUNDS: usize = 3;

/// An operand, on the host for the check and on the device for the kernels.
pub struct Input<T: Element> {
    /// Its elements.
    pub host: Vec<T>,
    /// The same.
    pub device: Buffer<T>,
}

impl<T: Element> Input<T> {
    /// Uploads `host`.
    pub fn new(dev: &Device, host: Vec<T>) -> Outcome<Input<T>> {
        Ok(Input { device: dev.upload(&host)?, host })
    }
}

impl<T: Float> Input<T> {
    /// Numbers in `-1..1`. Zeros would let a GPU run faster than it does on real data.
    pub fn random(dev: &Device, len: usize, seed: u64) -> Outcome<Input<T>> {
        Input::new(dev, random(len, seed))
    }
}

/// Queues the work that fills an output.
pub type Launch<'a, T> = Box<dyn FnMut(&mut Buffer<T>) -> Outcome + 'a>;

/// What a kernel is compared with.
pub enum Baseline<'a, T: Element> {
    /// A library in this process, or why there is none.
    Library(&'static str, Result<Launch<'a, T>, String>),
    /// The fastest of the ways in which the script does a job with this package.
    Script(&'static str, Job<'a>),
    /// The driver's copy, of half these bytes: it reads and writes as many as the kernel moves.
    Copy(usize),
}

/// A kernel and its baselines.
pub struct Comparison<'a, T: Element> {
    /// The sizes, for the table.
    pub case: String,
    /// What one launch must do.
    pub work: Work,
    /// The output before a checked launch: NaN, unless the kernel adds to it.
    pub before: Vec<T>,
    /// Compares an output with the reference.
    pub check: &'a dyn Fn(&[T]) -> Deviation,
    /// The kernel.
    pub ours: Launch<'a, T>,
    /// Each with the minimum ratio of its time to the kernel's.
    pub baselines: Vec<(Baseline<'a, T>, Option<f64>)>,
}

/// Something that has given the right answer, and can be timed.
enum Implementation<'a, T: Element> {
    Here(Launch<'a, T>),
    InScript(String),
}

impl Bench {
    /// Records and returns a row for each baseline. Nothing is timed unless the kernel's result is right.
    pub fn run_comparison<T: Float>(&mut self, comparison: Comparison<'_, T>) -> Outcome<Vec<Row>> {
        let rows = self.compare(comparison)?;
        rows.iter().for_each(|row| self.record(row.clone()));
        Ok(rows)
    }

    fn compare<T: Float>(&mut self, comparison: Comparison<'_, T>) -> Outcome<Vec<Row>> {
        let Comparison { case, work, before, check, mut ours, baselines } = comparison;
        let mut out = self.dev.zeros(before.len())?;
        if self.only_estimates {
            self.time_own(&case, work, || ours(&mut out))?;
            return Ok(vec![Row::default()]);
        }
        let mut verify = |launch: &mut Launch<T>| {
            out.copy_from_slice(&before)?;
            launch(&mut out)?;
            judge(&out.to_vec()?, check)
        };
        if let Err(error) = verify(&mut ours) {
            return Ok(vec![Row {
                case,
                finding: Finding::Failed(format!("tirx: {error}")),
                ..Row::default()
            }]);
        }

        // Each implementation but the first is a way to run the baseline of some row.
        let (mut rows, mut implementations) =
            (Vec::new(), vec![(usize::MAX, String::new(), Implementation::Here(ours))]);
        for (baseline, goal) in baselines {
            let (name, ways) = match baseline {
                Baseline::Library(name, Err(reason)) => (name, Err(Finding::Missing(reason))),
                Baseline::Library(name, Ok(mut launch)) => match verify(&mut launch) {
                    Ok(()) => (name, Ok(vec![(name.to_owned(), Implementation::Here(launch))])),
                    Err(error) => (name, Err(Finding::Failed(format!("{name}: {error}")))),
                },
                Baseline::Script(package, job) => {
                    (package, self.ways_in_script(package, &job, &before, check))
                }
                Baseline::Copy(bytes) => {
                    ("copy", Ok(vec![("copy".into(), self.copier(bytes / 2)?)]))
                }
            };
            let finding = ways.map(|ways| {
                implementations.extend(ways.into_iter().map(|(name, way)| (rows.len(), name, way)));
            });
            let finding = finding.err().unwrap_or(Finding::Verified);
            rows.push(Row {
                case: case.clone(),
                baseline: name.to_owned(),
                goal,
                finding,
                ..Row::default()
            });
        }
        if self.dev.is_simulator() {
            return Ok(rows);
        }
        if let Implementation::Here(ours) = &mut implementations[0].2 {
            self.time_own(&case, work, || ours(&mut out))?;
        }

        let times =
            in_turns(implementations.len(), self.settings.rounds, |at| match &mut implementations
                [at]
                .2
            {
                Implementation::Here(launch) => self.seconds(|| launch(&mut out)),
                Implementation::InScript(way) => self.script()?.seconds(way),
            })?;
        for (at, row) in rows.iter_mut().enumerate() {
            let ways = implementations
                .iter()
                .zip(&times)
                .filter(|(implementation, _)| implementation.0 == at);
            let fastest = ways.min_by(|a, b| median(a.1.clone()).total_cmp(&median(b.1.clone())));
            if let Some(((_, name, _), theirs)) = fastest {
                row.baseline.clone_from(name);
                row.finding =
                    Finding::Timed(Times { work, ours: times[0].clone(), theirs: theirs.clone() });
            }
        }
        Ok(rows)
    }

    fn script(&mut self) -> Result<&mut Script, String> {
        let (settings, dev) = (&self.settings, &self.dev);
        let start =
            || Script::start(&settings.python, &settings.script, dev).map_err(|it| it.to_string());
        self.script.get_or_insert_with(start).as_mut().map_err(|reason| reason.clone())
    }

    fn ways_in_script<'a, T: Float>(
        &mut self,
        package: &str,
        job: &Job,
        before: &[T],
        check: &dyn Fn(&[T]) -> Deviation,
    ) -> Result<Vec<(String, Implementation<'a, T>)>, Finding> {
        let script = self.script().map_err(Finding::Missing)?;
        let failed = |name: &str, error| Finding::Failed(format!("{name}: {error}"));
        let ways = script.prepare(package, job, before).map_err(|error| failed(package, error))?;
        let verified =
            |way: String| match script.result(&way, before).and_then(|out| judge(&out, check)) {
                Ok(()) => Ok((way.clone(), Implementation::InScript(way))),
                Err(error) => Err(failed(&way, error)),
            };
        ways.into_iter().map(verified).collect()
    }

    fn copier<'a, T: Element>(&self, bytes: usize) -> Outcome<Implementation<'a, T>> {
        let mut generator = fastrand::Rng::with_seed(1);
        let from =
            self.dev.upload(&Vec::from_iter((0..bytes.div_ceil(8)).map(|_| generator.u64(..))))?;
        let mut to = self.dev.zeros(from.len())?;
        Ok(Implementation::Here(Box::new(move |_| Ok(to.copy_from(from.slice(..))?))))
    }

    /// The GPU's time for what `launch` queues, with nothing of its data in the cache.
    fn seconds(&mut self, launch: impl FnOnce() -> Outcome) -> Outcome<f64> {
        let (stream, [flush, total]) =
            (self.dev.cuda_stream().ok_or("only a GPU has a clock")?, &mut self.flush);
        add_up(&self.dev, &*flush, total)?;
        let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
        launch()?;
        let end = stream.record_event(Some(CU_EVENT_DEFAULT))?;
        Ok(f64::from(start.elapsed_ms(&end)?) / 1e3)
    }
}

fn judge<T: Float>(out: &[T], check: &dyn Fn(&[T]) -> Deviation) -> Outcome {
    // A check may look at a sample only. NaN alone differs from itself.
    if let Some(at) = out.iter().position(|x| x.partial_cmp(x).is_none()) {
        return Err(format!("element {at} is NaN, or was never written").into());
    }
    match check(out) {
        deviation if deviation.is_right() => Ok(()),
        Deviation { largest, of_bound } => {
            Err(format!("wrong result: errors of up to {largest:.3e}, and {of_bound:.3} times what rounding explains").into())
        }
    }
}

/// Each implementation's times, one for each round. A round runs them all, and starts with another than
/// the last did, so that none always gets the cooler chip.
pub(super) fn in_turns(
    count: usize,
    rounds: usize,
    mut time: impl FnMut(usize) -> Outcome<f64>,
) -> Outcome<Vec<Vec<f64>>> {
    let mut times = vec![Vec::new(); count];
    for round in 0..WARM_UP_ROUNDS + rounds {
        for at in (0..count).map(|turn| (round + turn) % count) {
            let seconds = time(at)?;
            times[at].extend((round >= WARM_UP_ROUNDS).then_some(seconds));
        }
    }
    Ok(times)
}

#[cfg(test)]
mod tests {
    #[test]
    fn implementations_take_turns_and_the_first_rounds_do_not_count() {
        let mut clock = 0.0;
        let times = super::in_turns(2, 2, |_| {
            clock += 1.0;
            Ok(clock)
        });
        assert_eq!(times.unwrap(), [[8.0, 9.0], [7.0, 10.0]]);
    }
}
