//! Routes each failed check to the host thread that launched it, or to a reader of its output.
//!
//! Every launch that has checks gets a fault word of its own, and is logged with its thread and the
//! memory that it may write. A wait reads the words, and keeps the failures until they are claimed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use tirx_abi::FaultSite;

use crate::Error;
use crate::backend::{Backend, cuda::Cuda, cuda_mapped::MappedWord};

/// The value of a fault word while no check has failed.
const NO_FAULT: u32 = u32::MAX;

/// The words of one table. If this many launches follow each other with no wait, the next one waits.
const WORDS: usize = 4096;
pub(super) const TABLE_BYTES: usize = WORDS * size_of::<u32>();

/// A range of device memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Region {
    pub bytes: Range<u64>,
    /// The serial number of a buffer that is read, or the latest number at the time of a write. A
    /// later buffer is unaffected by a write, even if it reuses the address.
    pub serial: u64,
}

impl Region {
    fn affects(&self, read: &Region) -> bool {
        let (a, b) = (&self.bytes, &read.bytes);
        read.serial <= self.serial && a.start.max(b.start) < a.end.min(b.end)
    }
}

/// Fault words in device memory, and the launches that have taken them.
pub(crate) struct Table {
    pub address: u64,
    /// The launching thread, by word.
    threads: Vec<ThreadId>,
    /// What the launches may write, with their words.
    written: Vec<(usize, Region)>,
}

impl Table {
    /// It takes [`TABLE_BYTES`] at `address`, which must be reset before a kernel runs.
    pub fn new(address: u64) -> Table {
        Table {
            address,
            threads: Vec::with_capacity(WORDS),
            written: Vec::with_capacity(2 * WORDS),
        }
    }

    /// Whether it can log a launch with this many outputs, without allocating.
    pub fn has_room(&self, outputs: usize) -> bool {
        self.threads.len() < WORDS && outputs <= self.written.capacity() - self.written.len()
    }

    /// Logs a launch by this thread, and returns the address of its fault word.
    pub fn log(&mut self, written: impl Iterator<Item = Region>) -> u64 {
        let word = self.threads.len();
        self.threads.push(thread::current().id());
        self.written.extend(written.map(|region| (word, region)));
        self.address + (word * size_of::<u32>()) as u64
    }

    pub fn reset(&self, backend: &dyn Backend) -> Result<(), Error> {
        reset(backend, self.address, WORDS)
    }

    /// Moves the failures from the words to `failures`. A graph's belong to the thread of its `replay`.
    fn collect(
        &self,
        backend: &dyn Backend,
        replay: Option<ThreadId>,
        failures: &mut Vec<Failure>,
    ) -> Result<(), Error> {
        for (word, check) in take_failed(backend, self.address, self.threads.len())? {
            let written = self.written.iter().filter(|(own, _)| *own == word);
            let failure = Failure {
                check,
                thread: Some(replay.unwrap_or(self.threads[word])),
                written: written.map(|(_, region)| region.clone()).collect(),
            };
            // A loop that fails at every iteration takes one entry.
            if failures.last() != Some(&failure) {
                failures.push(failure);
            }
        }
        Ok(())
    }
}

fn reset(backend: &dyn Backend, address: u64, words: usize) -> Result<(), Error> {
    backend.write(address, &NO_FAULT.to_le_bytes().repeat(words))
}

/// Waits, and returns the position and value of each word that a check has lowered. It resets those.
fn take_failed(
    backend: &dyn Backend,
    address: u64,
    words: usize,
) -> Result<Vec<(usize, u32)>, Error> {
    if words == 0 {
        return Ok(Vec::new());
    }
    let mut bytes = vec![0; words * size_of::<u32>()];
    backend.read(address, &mut bytes)?;
    let values = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let failed: Vec<_> = values.enumerate().filter(|&(_, value)| value != NO_FAULT).collect();
    if !failed.is_empty() {
        reset(backend, address, words)?;
    }
    Ok(failed)
}

/// A failed check that has not been reported.
#[derive(PartialEq)]
struct Failure {
    /// A position in [`Faults::checks`].
    check: u32,
    /// `None` if another library replayed the launch, so that any thread may have done so.
    thread: Option<ThreadId>,
    written: Vec<Region>,
}

/// A device's launches that may have failed a check, and those that have.
pub(crate) struct Faults {
    /// The checks of all loaded variants, with their kernels' names. A fault word indexes it.
    checks: Vec<(String, FaultSite)>,
    /// The launches since the last wait.
    direct: Table,
    /// The tables of the graphs that were launched since then, with the threads that did so.
    replays: Vec<(Arc<[Table]>, ThreadId)>,
    /// The word that all launches share which another library has captured. Their replays are unseen.
    external_word: u64,
    has_external: bool,
    /// The word that takes the place of both for [`Device::poll_checks`](crate::Device::poll_checks).
    polled: Option<MappedWord>,
    failures: Vec<Failure>,
}

impl Faults {
    /// It takes [`TABLE_BYTES`] at `table`, and four bytes at `external_word`, with every bit set.
    pub fn new(table: u64, external_word: u64) -> Faults {
        Faults {
            checks: Vec::new(),
            direct: Table::new(table),
            replays: Vec::new(),
            external_word,
            has_external: false,
            polled: None,
            failures: Vec::new(),
        }
    }

    /// Gives all later launches one word in host memory, unless they have one.
    pub fn start_polling(&mut self, cuda: &Cuda) -> Result<(), Error> {
        if self.polled.is_none() {
            self.polled = Some(MappedWord::new(cuda, NO_FAULT)?);
        }
        Ok(())
    }

    /// Reports a check that has failed by now and lowered that word.
    pub fn poll(&self) -> Result<(), Error> {
        match self.polled.as_ref().map(MappedWord::get) {
            Some(word) if word.load(Relaxed) != NO_FAULT => {
                self.failure(word.swap(NO_FAULT, Relaxed))
            }
            _ => Ok(()),
        }
    }

    /// Numbers the checks of a variant, and returns the first number.
    pub fn register(&mut self, kernel: &str, sites: &[FaultSite]) -> u32 {
        let base = self.checks.len() as u32;
        self.checks.extend(sites.iter().map(|site| (kernel.to_owned(), site.clone())));
        base
    }

    /// Logs a launch outside [`Device::capture`](crate::Device::capture), and returns its fault word.
    pub fn log_launch(
        &mut self,
        backend: &dyn Backend,
        written: impl Iterator<Item = Region> + Clone,
    ) -> Result<u64, Error> {
        if let Some(word) = &self.polled {
            return Ok(word.address);
        }
        if backend.is_capturing()? {
            self.has_external = true;
            return Ok(self.external_word);
        }
        if !self.direct.has_room(written.clone().count()) {
            self.collect(backend)?;
        }
        Ok(self.direct.log(written))
    }

    /// Logs that this thread is about to launch the graph that has these tables.
    pub fn log_replay(
        &mut self,
        backend: &dyn Backend,
        tables: &Arc<[Table]>,
    ) -> Result<(), Error> {
        if tables.is_empty() {
            return Ok(());
        }
        let current = thread::current().id();
        match self.replays.iter().find(|(known, _)| Arc::ptr_eq(known, tables)) {
            Some(&(_, thread)) if thread == current => return Ok(()),
            // The replays share their words, so the other thread's failures must be read first.
            Some(_) => self.collect(backend)?,
            None => {}
        }
        self.replays.push((tables.clone(), current));
        Ok(())
    }

    /// Waits for the logged launches, notes those that failed, and empties the log.
    pub fn collect(&mut self, backend: &dyn Backend) -> Result<(), Error> {
        self.direct.collect(backend, None, &mut self.failures)?;
        self.direct.threads.clear();
        self.direct.written.clear();
        for (tables, thread) in &self.replays {
            let collect = |table: &Table| table.collect(backend, Some(*thread), &mut self.failures);
            tables.iter().try_for_each(collect)?;
        }
        self.replays.clear();
        for (_, check) in take_failed(backend, self.external_word, self.has_external.into())? {
            self.failures.push(Failure { check, thread: None, written: Vec::new() });
        }
        Ok(())
    }

    /// Reports a collected failure of this thread's, or else one that may have written to `read`.
    ///
    /// One error stands for all the failures of a thread that the call could have reported.
    pub fn report(&mut self, read: Option<&Region>) -> Result<(), Error> {
        let current = thread::current().id();
        let is_own = |failure: &Failure| failure.thread.is_none_or(|thread| thread == current);
        let is_read = |failure: &Failure| {
            read.is_some_and(|read| failure.written.iter().any(|region| region.affects(read)))
        };
        let own = self.failures.iter().find(|failure| is_own(failure));
        let found = own.or_else(|| self.failures.iter().find(|failure| is_read(failure)));
        let Some(&Failure { check, thread, .. }) = found else { return self.poll() };
        self.failures.retain(|it| !(is_own(it) || (it.thread == thread && is_read(it))));
        self.failure(check)
    }

    fn failure(&self, check: u32) -> Result<(), Error> {
        // Only unsafe code in a kernel can write a number that no check has.
        let Some((kernel, site)) = self.checks.get(check as usize) else { return Ok(()) };
        let FaultSite { message, location } = site.clone();
        Err(Error::CheckFailed { kernel: kernel.clone(), location, message })
    }
}

#[cfg(test)]
mod tests {
    use super::Region;

    /// Neither the simulator nor the mock driver reuses an address, as a GPU's memory pool does.
    #[test]
    fn a_write_does_not_affect_a_later_buffer_at_its_address() {
        let written = Region { bytes: 256..512, serial: 7 };
        assert!(written.affects(&Region { bytes: 0..257, serial: 7 }));
        assert!(!written.affects(&Region { bytes: 256..512, serial: 8 }));
    }
}
