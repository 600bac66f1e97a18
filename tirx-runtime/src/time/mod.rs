//! Times launches: on a GPU with events, and on the simulator by the timing model.

mod snapshot;
mod stopwatch;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tirx_timing::{Estimate, Stream};

pub(crate) use self::snapshot::{Snapshot, Snapshots, Written};
pub(crate) use self::stopwatch::Stopwatch;
use crate::{Device, Error};

/// How long some launches take. It displays as a report.
#[derive(Clone, Debug)]
pub struct Timing {
    seconds: f64,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Measured { device: String },
    Model(Arc<Stream>),
    Trainium,
}

impl Timing {
    pub(crate) fn estimated(stream: Stream) -> Timing {
        Timing { seconds: stream.seconds(), source: Source::Model(Arc::new(stream)) }
    }

    pub(crate) fn on_trainium(seconds: f64) -> Timing {
        Timing { seconds, source: Source::Trainium }
    }

    /// The time between an event before the first launch and one after the last.
    pub fn duration(&self) -> Duration {
        // The mock driver's times are NaN.
        let fallback = if self.seconds > 0.0 { Duration::MAX } else { Duration::ZERO };
        Duration::try_from_secs_f64(self.seconds).unwrap_or(fallback)
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.seconds
    }

    /// Whether it comes from a model, and not from a GPU's clock.
    pub fn is_estimate(&self) -> bool {
        !matches!(self.source, Source::Measured { .. })
    }

    /// The GPU that the timing model estimated it for, if it did.
    pub fn model(&self) -> Option<&'static tirx_timing::Gpu> {
        self.stream().map(Stream::gpu)
    }

    /// What the timing model says about each launch. A measurement has no such details.
    pub fn launches(&self) -> impl Iterator<Item = &Estimate> {
        self.stream().into_iter().flat_map(Stream::launches)
    }

    fn stream(&self) -> Option<&Stream> {
        if let Source::Model(stream) = &self.source { Some(stream) } else { None }
    }

    /// Writes a timeline that [Perfetto](https://ui.perfetto.dev) opens.
    ///
    /// The timing model's has a track for each warp and each asynchronous unit of one SM. Any other
    /// has only the whole time.
    pub fn write_trace(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let text = self.stream().map(Stream::trace).unwrap_or_else(|| {
            let whole = json!({"ph": "X", "name": self.to_string(), "pid": 1, "tid": 1, "ts": 0, "dur": self.seconds * 1e6});
            json!({"traceEvents": [whole]}).to_string()
        });
        let path = path.as_ref();
        std::fs::write(path, text)
            .map_err(|cause| Error::Write { path: path.into(), cause: cause.into() })
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} us, ", self.seconds * 1e6)?;
        match &self.source {
            Source::Measured { device } => write!(f, "measured on {device}"),
            Source::Trainium => f.write_str("an uncalibrated estimate for Trainium"),
            Source::Model(stream) => {
                let kind = if stream.gpu().is_calibrated { "an" } else { "an uncalibrated" };
                write!(f, "{kind} estimate for the {}", stream.gpu())?;
                stream.launches().try_for_each(|launch| write!(f, "\n\n{launch}"))
            }
        }
    }
}

/// Ends a timing on a GPU, even if its closure fails or panics.
struct Finish<'a>(&'a Device);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        let (Ok(backend), Ok(mut launcher)) = (self.0.backend(), self.0.launcher()) else { return };
        let snapshot = launcher.snapshots.end();
        // Dropping a buffer that the snapshot has kept alive takes the lock.
        drop(launcher);
        if let Some(snapshot) = snapshot {
            // After a success, `measure` has done this and reported any error.
            _ = snapshot.restore(backend);
            snapshot.free(backend);
        }
    }
}

impl Device {
    /// The time of all launches and copies that `launches` queues on this device and thread, from a
    /// cold L2 cache. What they write is put back as it was.
    ///
    /// A GPU calls `launches` several times, and gives the median. The simulator calls it once, and
    /// gives the timing model's estimate from a sample of the blocks. Meanwhile its
    /// [`multiprocessor_count`](Self::multiprocessor_count) is that of the GPU that it models.
    pub fn time(&self, mut launches: impl FnMut() -> Result<(), Error>) -> Result<Timing, Error> {
        self.reject_in_timing("start another timing")?;
        // What failed earlier is not the fault of these launches.
        self.uncaptured("time launches", |_| Ok(()))?;
        self.synchronize()?;
        let timing = match self.simulator() {
            Some(sim) => sim.estimate(&mut launches)?,
            None => self.measure(&mut launches)?,
        };
        self.synchronize().map(|()| timing)
    }

    fn measure(&self, launches: &mut dyn FnMut() -> Result<(), Error>) -> Result<Timing, Error> {
        self.launcher()?.snapshots.begin();
        let (backend, _finish) = (self.backend()?, Finish(self));
        let restore = || self.launcher()?.snapshots.restore(backend);
        // This loads the modules, and saves what the launches write.
        launches()?;
        self.synchronize()?;
        let stopwatch = Stopwatch::new(self)?;
        let seconds =
            stopwatch.medians(1, |_| restore().and_then(|()| stopwatch.time(launches)))?[0];
        restore()?;
        Ok(Timing { seconds, source: Source::Measured { device: self.name().to_owned() } })
    }

    pub(crate) fn reject_in_timing(&self, action: &'static str) -> Result<(), Error> {
        let is_timing = match self.simulator() {
            Some(sim) => sim.is_estimating(),
            None => self.launcher()?.snapshots.is_active(),
        };
        if is_timing { Err(Error::InTiming { action }) } else { Ok(()) }
    }
}
