//! Sums the counts of launches by source line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tirx_abi::Target;

use crate::{Stats, Work};

/// What some launches did. It displays as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// What they ran as.
    pub target: Target,
    /// How many there were.
    pub launches: u64,
    /// By file and line. A kernel without any `.loc` has its lines in the file `PTX`. In other
    /// kernels, instructions without one are together at line 0 of that.
    pub lines: BTreeMap<(String, u32), Work>,
    /// The most shared memory that a block had.
    pub shared_bytes: u64,
    /// The sum of [`Stats::distinct_bytes`].
    pub distinct_bytes: u64,
    /// The [`Stats::warnings`] of all launches.
    pub warnings: BTreeSet<String>,
}

impl Profile {
    /// A profile of no launches.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            launches: 0,
            lines: BTreeMap::new(),
            shared_bytes: 0,
            distinct_bytes: 0,
            warnings: BTreeSet::new(),
        }
    }

    /// Adds a launch that ran with [`Options::profile`](crate::Options::profile).
    pub fn add(&mut self, stats: &Stats) {
        self.launches += 1;
        self.shared_bytes = self.shared_bytes.max(stats.shared_bytes);
        self.distinct_bytes += stats.distinct_bytes;
        self.warnings.extend(stats.warnings.iter().cloned());
        let has_source = stats.lines.iter().any(|line| line.site.source.is_some());
        for line in &stats.lines {
            let unknown = || ("PTX".into(), if has_source { 0 } else { line.site.ptx_line });
            let place = line.site.source.clone().unwrap_or_else(unknown);
            *self.lines.entry(place).or_default() += line.work;
        }
    }

    /// The work of all lines.
    pub fn total(&self) -> Work {
        let mut total = Work::default();
        self.lines.values().for_each(|&work| total += work);
        total
    }

    /// Operations for each of the [`distinct_bytes`](Self::distinct_bytes).
    pub fn arithmetic_intensity(&self) -> f64 {
        let total = self.total();
        (total.flops + total.tensor_flops) as f64 / self.distinct_bytes.max(1) as f64
    }
}

fn row(place: String, work: Work) -> [String; 7] {
    let count = |count: u64| if count == 0 { "-".into() } else { count.to_string() };
    let used = match work.sectors {
        0 => "-".into(),
        sectors => format!("{} ({}%)", work.bytes_used, work.bytes_used * 100 / (32 * sectors)),
    };
    let Work { executed, sectors, bank_conflicts, flops, tensor_flops, .. } = work;
    [
        place,
        count(executed),
        count(sectors),
        used,
        count(bank_conflicts),
        count(flops),
        count(tensor_flops),
    ]
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = [
            "line",
            "instructions",
            "sectors",
            "bytes used",
            "bank conflicts",
            "flops",
            "tensor flops",
        ];
        let mut rows = vec![header.map(String::from)];
        rows.extend(self.lines.iter().map(|((file, line), &work)| {
            row(if *line == 0 { "(no line)".into() } else { format!("{file}:{line}") }, work)
        }));
        rows.push(row("total".into(), self.total()));
        let widths: [usize; 7] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max)
        });
        for [place, counts @ ..] in &rows {
            write!(f, "{place:<0$}", widths[0])?;
            counts
                .iter()
                .zip(&widths[1..])
                .try_for_each(|(count, width)| write!(f, "  {count:>width$}"))?;
            writeln!(f)?;
        }
        let total = self.total();
        writeln!(f, "\nshared memory: {} bytes a block", self.shared_bytes)?;
        writeln!(
            f,
            "global memory: {} bytes moved, {} distinct",
            32 * total.sectors,
            self.distinct_bytes
        )?;
        write!(
            f,
            "arithmetic intensity: {:.2} flops a distinct byte",
            self.arithmetic_intensity()
        )?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}
