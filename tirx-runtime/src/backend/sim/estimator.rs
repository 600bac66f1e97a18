//! Estimates the work that one thread queues during `Device::time`, and runs as little of it as it can.
//!
//! A launch is only sampled, so the buffers that it would write become stale. If the host or the path
//! of a later kernel needs a stale buffer, all work so far is run after all, behind a checkpoint.

use std::ops::Range;
use std::sync::Arc;
use std::thread::ThreadId;

use tirx_sim::trace::TraceError;
use tirx_sim::{Error, Gpu, Options};
use tirx_timing::Stream;

use super::work::{KernelLaunch, Work};
use crate::time::Timing;

const ALL_MEMORY: Range<u64> = 0..u64::MAX;

pub(super) struct Estimator {
    pub thread: ThreadId,
    /// Trainium has none, and only a sum of seconds.
    stream: Option<Stream>,
    trainium_seconds: f64,
    options: Options,
    log: Vec<Arc<Work>>,
    /// How much of the log has been run. A checkpoint is open unless that is none.
    done: usize,
    stale: Vec<Range<u64>>,
}

impl Estimator {
    pub fn new(model: Option<&'static tirx_timing::Gpu>, mut options: Options) -> Estimator {
        (options.checks, options.profile) = (false, false);
        Estimator {
            thread: std::thread::current().id(),
            stream: model.map(Stream::new),
            trainium_seconds: 0.0,
            options,
            log: Vec::new(),
            done: 0,
            stale: Vec::new(),
        }
    }

    pub fn add(&mut self, gpu: &mut Gpu, work: Arc<Work>) -> Result<(), Error> {
        let (written, moved) = match &*work {
            Work::Kernel(kernel) => (self.sample(gpu, kernel)?, 0),
            Work::Trainium { program, .. } => {
                self.trainium_seconds += tirx_sim::estimate_trainium(program);
                (vec![ALL_MEMORY], 0)
            }
            &Work::Copy { to, bytes, .. } => (vec![to..to + bytes as u64], 2 * bytes),
            &Work::Zero { to, bytes } => (vec![to..to + bytes as u64], bytes),
            // The model has no bus to the host.
            Work::Write { to, data } => (vec![*to..*to + data.len() as u64], 0),
        };
        if let Some(stream) = self.stream.as_mut().filter(|_| moved > 0) {
            stream.transfer(moved as u64);
        }
        let new: Vec<_> = written.into_iter().filter(|it| !self.stale.contains(it)).collect();
        self.stale.extend(new);
        self.log.push(work);
        Ok(())
    }

    /// Returns the allocations that the launch writes.
    fn sample(&mut self, gpu: &mut Gpu, kernel: &KernelLaunch) -> Result<Vec<Range<u64>>, Error> {
        let KernelLaunch { module, entry, names, .. } = kernel;
        loop {
            let Estimator { stream: Some(stream), options, stale, .. } = self else {
                return Ok(Vec::new());
            };
            let outcome = kernel.with(|launch| {
                gpu.trace(module, launch, options, names, stale, |tracer| {
                    stream.launch(entry, tracer)
                })
            });
            match outcome {
                Ok(written) => return Ok(written),
                Err(TraceError::Failed(error)) => return Err(error),
                Err(TraceError::Stale) => self.catch_up(gpu)?,
            }
        }
    }

    /// Runs all work that has been put off.
    pub fn catch_up(&mut self, gpu: &mut Gpu) -> Result<(), Error> {
        self.stale.clear();
        while let Some(work) = self.log.get(self.done) {
            if self.done == 0 {
                gpu.checkpoint();
            }
            self.done += 1;
            work.run(gpu, &self.options)?;
        }
        Ok(())
    }

    /// Undoes all work that has been run.
    pub fn roll_back(&mut self, gpu: &mut Gpu) {
        if std::mem::take(&mut self.done) > 0 {
            gpu.roll_back();
            self.stale = vec![ALL_MEMORY];
        }
    }

    pub fn into_timing(self) -> Timing {
        self.stream.map_or(Timing::on_trainium(self.trainium_seconds), Timing::estimated)
    }
}
