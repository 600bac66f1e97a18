//! Measures work on a GPU, from a cold L2 cache.

use crate::backend::Backend;
use crate::backend::cuda::Cuda;
use crate::{Device, Error};

/// The fewest and the most timed rounds.
const ROUNDS: [usize; 2] = [3, 25];
/// Once the fewest rounds are done, timing ends when the work has taken this many seconds.
const BUDGET: f64 = 1.0;
/// This many times the L2 cache's size is written before each run. That empties the cache, and
/// gives the host time to queue the work.
const FLUSHES: usize = 4;

pub(crate) struct Stopwatch<'a> {
    cuda: &'a Cuda,
    /// A GPU that has no room for this is timed with a warm cache.
    flush: Option<u64>,
    flush_bytes: usize,
}

impl<'a> Stopwatch<'a> {
    /// `device` must be a GPU.
    pub fn new(device: &'a Device) -> Result<Self, Error> {
        let (cuda, flush_bytes) =
            (device.gpu().expect("the simulator estimates"), FLUSHES * device.l2_bytes());
        Ok(Stopwatch { cuda, flush: cuda.allocate(flush_bytes)?, flush_bytes })
    }

    /// The seconds of what `work` queues.
    pub fn time(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<f64, Error> {
        self.flush.map_or(Ok(()), |flush| self.cuda.zero(flush, self.flush_bytes))?;
        self.cuda.seconds(work)
    }

    /// The median of several calls of `time` for each of `count` candidates. They take turns, so that
    /// a drifting clock treats them alike.
    pub fn medians(
        &self,
        count: usize,
        mut time: impl FnMut(usize) -> Result<f64, Error>,
    ) -> Result<Vec<f64>, Error> {
        let (mut samples, mut spent) = (vec![Vec::new(); count], 0.0);
        for round in 0..ROUNDS[1] {
            if round >= ROUNDS[0] && spent > BUDGET {
                break;
            }
            for (candidate, times) in samples.iter_mut().enumerate() {
                let seconds = time(candidate)?;
                times.push(seconds);
                spent += seconds;
            }
        }
        let median = |mut times: Vec<f64>| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        };
        Ok(samples.into_iter().map(median).collect())
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.flush.inspect(|&flush| self.cuda.free(flush));
    }
}
