//! Turns times into ratios, and ratios into the lines of a table.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use tirx_runtime::Target;

use crate::median;

/// What one launch must do, from which its rate follows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Work {
    Flops(f64),
    Bytes(f64),
    /// Only the time matters.
    Any,
}

/// The seconds of a kernel and of its baseline, one of each for each round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Times {
    pub work: Work,
    #[serde(deserialize_with = "seconds")]
    pub ours: Vec<f64>,
    #[serde(deserialize_with = "seconds")]
    pub theirs: Vec<f64>,
}

/// The mock driver's times are NaN, which JSON writes as `null`.
fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f64>, D::Error> {
    let times = Vec::<Option<f64>>::deserialize(input)?;
    Ok(times.into_iter().map(|time| time.unwrap_or(f64::NAN)).collect())
}

/// The timing model's seconds for a kernel, and those of `Device::time` on a GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Estimated {
    pub work: Work,
    pub estimate: f64,
    pub measured: Option<f64>,
}

/// How a comparison ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// Both gave the right answer, and were timed.
    Timed(Times),
    /// The baseline is the timing model.
    Estimated(Estimated),
    /// Both gave the right answer, on a device with no clock.
    #[default]
    Verified,
    /// The kernel gave the right answer, and the baseline cannot run for this reason.
    Missing(String),
    /// The kernel is for another GPU.
    OtherDevice(Target),
    /// A result was wrong, or a step failed.
    Failed(String),
}

/// One kernel at one size, beside one baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Row {
    #[serde(skip)]
    pub line: &'static str,
    pub case: String,
    pub baseline: String,
    /// The minimum ratio.
    pub goal: Option<f64>,
    pub finding: Finding,
}

impl Times {
    /// The lower quartile, the median and the upper quartile of the baseline's time over the kernel's.
    /// Dividing within each round takes out what a drifting clock does to both.
    pub fn ratios(&self) -> [f64; 3] {
        let mut ratios = Vec::from_iter(self.theirs.iter().zip(&self.ours).map(|(a, b)| a / b));
        ratios.sort_by(f64::total_cmp);
        let quarter = ratios.len() / 4;
        [quarter, ratios.len() / 2, ratios.len() - 1 - quarter].map(|at| ratios[at])
    }
}

impl Row {
    /// `met` or `MISSED` if both quartiles say so, and `close` if the goal lies between them.
    pub fn verdict(&self) -> Option<&'static str> {
        let (Finding::Timed(times), Some(goal)) = (&self.finding, self.goal) else { return None };
        match times.ratios() {
            ratios if !ratios.iter().all(|ratio| ratio.is_finite()) => None,
            [low, ..] if low >= goal => Some("met"),
            [.., high] if high < goal => Some("MISSED"),
            _ => Some("close"),
        }
    }

    /// The geometric mean of `rows`, round by round; or if one has no times, its finding.
    pub fn mean(rows: &[Row], goal: f64) -> Row {
        let mut all = Vec::new();
        let mean = Row {
            case: format!("geometric mean of {}", rows.len()),
            goal: Some(goal),
            ..rows[0].clone()
        };
        for row in rows {
            match &row.finding {
                Finding::Timed(times) => all.push(times),
                finding => return Row { finding: finding.clone(), ..mean },
            }
        }
        let side = |of: fn(&Times) -> &Vec<f64>| {
            let log = |round: usize| all.iter().map(|times| of(times)[round].ln()).sum::<f64>();
            (0..all[0].ours.len()).map(|round| (log(round) / all.len() as f64).exp()).collect()
        };
        let times =
            Times { work: Work::Any, ours: side(|it| &it.ours), theirs: side(|it| &it.theirs) };
        Row { finding: Finding::Timed(times), ..mean }
    }
}

fn names(line: &str, case: &str, baseline: &str) -> String {
    format!("{line:<17} {case:<38} {baseline:<18}")
}

/// The names of the columns.
pub fn heading() -> String {
    let figures =
        format!("{:>9} {:>9} {:>13}  ratio  quartiles    goal", "tirx us", "base us", "tirx rate");
    format!("{} {figures}", names("line", "case", "baseline"))
}

impl Work {
    fn rate(self, seconds: f64) -> String {
        match self {
            Work::Flops(count) => format!("{:.1} TFLOP/s", count / seconds / 1e12),
            Work::Bytes(count) => format!("{:.0} GB/s", count / seconds / 1e9),
            Work::Any => String::new(),
        }
    }
}

impl fmt::Display for Estimated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (estimate, rate) =
            (self.estimate * 1e6, self.work.rate(self.measured.unwrap_or(self.estimate)));
        match self.measured.map(|seconds| seconds * 1e6) {
            Some(measured) => write!(
                f,
                "{measured:>9.3} {estimate:>9.3} {rate:>13}  {:.3}  base is an estimate",
                estimate / measured
            ),
            None => write!(f, "{:>9} {estimate:>9.3} {rate:>13}  an estimate", "-"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", names(self.line, &self.case, &self.baseline))?;
        let times = match &self.finding {
            Finding::Timed(times) => times,
            Finding::Estimated(estimated) => return estimated.fmt(f),
            Finding::Verified => return f.write_str("right; not timed"),
            Finding::Missing(reason) => return write!(f, "tirx is right; no baseline: {reason}"),
            Finding::OtherDevice(target) => return write!(f, "not run: it needs {target}"),
            Finding::Failed(reason) => return write!(f, "FAILED: {reason}"),
        };
        let [ours, theirs] = [&times.ours, &times.theirs].map(|side| median(side.clone()));
        let rate = times.work.rate(ours);
        let [low, middle, high] = times.ratios();
        write!(
            f,
            "{:>9.3} {:>9.3} {rate:>13}  {middle:.3}  {low:.3}-{high:.3}",
            ours * 1e6,
            theirs * 1e6
        )?;
        self.goal
            .zip(self.verdict())
            .map_or(Ok(()), |(goal, verdict)| write!(f, "  {goal:.2} {verdict}"))
    }
}

/// What the ratios mean, and how many goals were met.
pub fn summary(rows: &[Row]) -> String {
    let count = |verdict| rows.iter().filter(|row| row.verdict() == Some(verdict)).count();
    let unmeasured = rows
        .iter()
        .filter(|row| !matches!(row.finding, Finding::Timed(_) | Finding::Estimated(_)))
        .count();
    format!(
        "A ratio is the baseline's time over tirx's. Goals: {} met, {} close, {} missed. Rows with no time: {unmeasured}.",
        count("met"),
        count("close"),
        count("MISSED"),
    )
}

/// 1 if anything failed, or else 2 if a baseline was missing. A missed goal is no failure.
pub fn exit_code(rows: &[Row]) -> u8 {
    let any = |test: fn(&Finding) -> bool| rows.iter().any(|row| test(&row.finding));
    match (any(|it| matches!(it, Finding::Failed(_))), any(|it| matches!(it, Finding::Missing(_))))
    {
        (true, _) => 1,
        (_, true) => 2,
        _ => 0,
    }
}
