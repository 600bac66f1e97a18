//! The timing model's estimate for each kernel of a line, beside the GPU's time where there is one.
//!
//! The line runs a second time, on a simulator that has the same tuning and only estimates.

use tirx_runtime::prelude::*;
use tirx_runtime::timing::Gpu;

use super::table::{Estimated, Finding, Row, Work};
use super::{Bench, Line, Settings};
use crate::Outcome;

/// What `Device::time` says about the kernel of one comparison.
pub(super) struct OwnTime {
    case: String,
    work: Work,
    seconds: f64,
}

impl Bench {
    /// A bench that runs no kernel, and whose rows have only the estimates for `gpu`.
    pub fn estimating(gpu: &'static Gpu, settings: Settings) -> Outcome<Bench> {
        let dev = Device::sim_of(gpu, Default::default());
        Ok(Bench { only_estimates: true, ..Bench::new(dev, settings)? })
    }

    pub(super) fn time_own(
        &mut self,
        case: &str,
        work: Work,
        mut launch: impl FnMut() -> Outcome,
    ) -> Outcome {
        let mut outcome = Ok(());
        let timing = self.dev.time(|| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| launch());
            Ok(())
        })?;
        self.own_times.push(OwnTime {
            case: case.to_owned(),
            work,
            seconds: timing.duration().as_secs_f64(),
        });
        outcome
    }

    /// Records a row for each kernel that the line has timed.
    pub(super) fn record_estimates(&mut self, line: &Line) -> Outcome {
        let own = std::mem::take(&mut self.own_times);
        let Some(gpu) =
            self.dev.model().or(Gpu::for_target(self.dev.target())).filter(|_| !own.is_empty())
        else {
            return Ok(());
        };
        let (estimates, measured) = if self.only_estimates {
            (own, Vec::new())
        } else {
            let mut twin = Bench::estimating(gpu, self.settings.clone())?;
            let tuning = tempfile::NamedTempFile::new()?;
            self.dev.save_tuning(&tuning)?;
            twin.dev.load_tuning(&tuning)?;
            (line.run)(&mut twin)?;
            (twin.own_times, own)
        };
        for OwnTime { case, work, seconds } in estimates {
            let measured = measured.iter().find(|it| it.case == case).map(|it| it.seconds);
            let finding = Finding::Estimated(Estimated { work, estimate: seconds, measured });
            self.record(Row {
                case,
                baseline: format!("model of {}", gpu.name),
                finding,
                ..Row::default()
            });
        }
        Ok(())
    }
}
