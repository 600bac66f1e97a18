//! Global memory: allocations at made-up addresses, shared by the host threads that run blocks.
//!
//! Allocations lie gigabytes apart and addresses are never reused, so a stray or stale pointer
//! lands in no other buffer. Bytes are held in atomic words, which keeps a kernel's own data races
//! from becoming undefined behaviour on the host.

use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::Error;

/// The largest allocation, whatever the host would grant.
const MAX_ALLOCATION: u64 = 1 << 38;
/// Addresses below this belong to the generic windows of the other state spaces.
pub(crate) const GLOBAL_BASE: u64 = 1 << 44;
const GAP: u64 = 1 << 34;
/// Every buffer starts just below a multiple of 2³², so that a pointer sum that drops its carry
/// faults. The start is aligned to 256 bytes and no further.
const SKEW: u64 = (1 << 32) - 256;

/// One buffer.
pub(crate) struct Allocation {
    pub base: u64,
    pub bytes: u64,
    words: Box<[AtomicU32]>,
    /// What the running launch has done to it: one of the constants below.
    usage: AtomicU8,
    /// How many checkpoints are open.
    checkpoints: AtomicUsize,
    /// The pages that have been written since each, by its number and theirs, as they were before.
    saved_pages: Mutex<FxHashMap<(usize, usize), Vec<u32>>>,
}

const PAGE_WORDS: usize = 256;

const UNUSED: u8 = 0;
const ONLY_READ: u8 = 1;
/// Its accesses are checked against each other.
const WATCHED: u8 = 2;
/// It is never checked.
const SCRATCH: u8 = 3;

impl Allocation {
    pub fn make_scratch(&self) {
        self.usage.store(SCRATCH, Relaxed);
    }

    pub fn is_scratch(&self) -> bool {
        self.usage.load(Relaxed) == SCRATCH
    }

    /// Notes a write, and says whether reads have gone by unwatched.
    #[inline]
    pub fn start_watching(&self) -> bool {
        self.usage.load(Relaxed) < WATCHED && self.usage.swap(WATCHED, Relaxed) == ONLY_READ
    }

    /// Notes an access, and says whether it is watched.
    #[inline]
    pub fn note_use(&self) -> bool {
        let first_read = |usage| (usage == UNUSED).then_some(ONLY_READ);
        self.usage.fetch_update(Relaxed, Relaxed, first_read) == Err(WATCHED)
    }

    /// The offset of `address`, if all `bytes` from there are in this buffer.
    pub fn offset(&self, address: u64, bytes: u64) -> Option<usize> {
        let offset = address.checked_sub(self.base)?;
        (offset <= self.bytes.checked_sub(bytes)?).then_some(offset as usize)
    }

    #[inline]
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        let (head, rest) = out.split_at_mut((offset.wrapping_neg() % 4).min(out.len()));
        let words = &self.words[offset / 4..];
        let word = |index: usize| words[index].load(Relaxed).to_le_bytes();
        let first = usize::from(!head.is_empty());
        if first == 1 {
            head.copy_from_slice(&word(0)[offset % 4..][..head.len()]);
        }
        let (whole, tail) = rest.as_chunks_mut::<4>();
        for (index, chunk) in whole.iter_mut().enumerate() {
            *chunk = word(first + index);
        }
        if !tail.is_empty() {
            tail.copy_from_slice(&word(first + whole.len())[..tail.len()]);
        }
    }

    /// Stores `data`, and says whether that changed any byte.
    #[inline]
    pub fn write(&self, mut offset: usize, mut data: &[u8]) -> bool {
        if self.checkpoints.load(Relaxed) > 0 && !self.is_scratch() {
            self.save(offset..offset + data.len());
        }
        let mut changed = false;
        while !data.is_empty() {
            let word = &self.words[offset / 4];
            let (start, length) = (offset % 4, data.len().min(4 - offset % 4));
            if let (0, Some(bytes)) = (start, data.first_chunk()) {
                let new = u32::from_le_bytes(*bytes);
                changed |= word.load(Relaxed) != new;
                word.store(new, Relaxed);
            } else {
                // Another block may own the word's other bytes.
                let merge = |old: u32| {
                    let mut bytes = old.to_le_bytes();
                    bytes[start..start + length].copy_from_slice(&data[..length]);
                    Some(u32::from_le_bytes(bytes)).filter(|&new| new != old)
                };
                changed |= word.fetch_update(Relaxed, Relaxed, merge).is_ok();
            }
            offset += length;
            data = &data[length..];
        }
        changed
    }

    #[cold]
    fn save(&self, offsets: std::ops::Range<usize>) {
        let mut saved = self.saved_pages.lock().unwrap_or_else(PoisonError::into_inner);
        for page in offsets.start / (4 * PAGE_WORDS)..offsets.end.div_ceil(4 * PAGE_WORDS) {
            let words = self.words.iter().skip(page * PAGE_WORDS).take(PAGE_WORDS);
            let contents = || words.map(|word| word.load(Relaxed)).collect();
            saved.entry((self.checkpoints.load(Relaxed), page)).or_insert_with(contents);
        }
    }

    fn roll_back(&self) {
        let latest = self.checkpoints.fetch_sub(1, Relaxed);
        let mut saved = self.saved_pages.lock().unwrap_or_else(PoisonError::into_inner);
        for ((_, page), old) in saved.extract_if(|key, _| key.0 == latest) {
            let words = self.words[page * PAGE_WORDS..].iter();
            words.zip(old).for_each(|(word, old)| word.store(old, Relaxed));
        }
    }
}

/// Every live allocation, in order of address.
#[derive(Default)]
pub(crate) struct GlobalMemory {
    allocations: Vec<Allocation>,
    address_space_used: u64,
    atomics: Mutex<()>,
    checkpoints: AtomicUsize,
}

impl GlobalMemory {
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        let refusal = || Error::OutOfMemory { bytes };
        if bytes > MAX_ALLOCATION || self.address_space_used > 1 << 62 {
            return Err(refusal());
        }
        let count = usize::try_from(bytes.div_ceil(4)).map_err(|_| refusal())?;
        let words = zeroed_words(count.max(1)).ok_or_else(refusal)?;
        let base = GLOBAL_BASE + self.address_space_used + SKEW;
        self.address_space_used += bytes.next_multiple_of(GAP) + GAP;
        self.allocations.push(Allocation {
            base,
            bytes,
            words,
            usage: AtomicU8::new(UNUSED),
            checkpoints: AtomicUsize::new(self.checkpoints.load(Relaxed)),
            saved_pages: Mutex::default(),
        });
        Ok(base)
    }

    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let found = self.allocations.binary_search_by_key(&address, |a| a.base);
        let index = found.map_err(|_| Error::InvalidAddress { address, bytes: 0 })?;
        self.allocations.remove(index);
        Ok(())
    }

    /// The allocation that `address` is in, or that it missed by less than half a gap.
    pub fn nearest(&self, address: u64) -> Option<&Allocation> {
        let limit = address.saturating_add(GAP / 2);
        let after = self.allocations.partition_point(|a| a.base <= limit);
        let allocation = self.allocations[..after].last()?;
        (address < allocation.base + allocation.bytes + GAP / 2).then_some(allocation)
    }

    /// The allocation that holds all `bytes` from `address`, and the offset in it.
    pub fn find(&self, address: u64, bytes: u64) -> Result<(&Allocation, usize), Error> {
        let nearest = self.nearest(address);
        let found = nearest.and_then(|a| Some((a, a.offset(address, bytes)?)));
        found.ok_or(Error::InvalidAddress { address, bytes })
    }

    /// Forgets what the last launch did to each buffer.
    pub fn stop_watching(&self) {
        let checked = self.allocations.iter().filter(|allocation| !allocation.is_scratch());
        checked.for_each(|allocation| allocation.usage.store(UNUSED, Relaxed));
    }

    /// Starts saving what is overwritten outside scratch memory. Checkpoints nest.
    pub fn checkpoint(&self) {
        self.checkpoints.fetch_add(1, Relaxed);
        self.allocations.iter().for_each(|it| _ = it.checkpoints.fetch_add(1, Relaxed));
    }

    /// Undoes the writes since the latest checkpoint, if there is one, and closes it.
    pub fn roll_back(&self) {
        if self.checkpoints.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1)).is_ok() {
            self.allocations.iter().for_each(Allocation::roll_back);
        }
    }

    /// Keeps other host threads out of read-modify-write operations.
    pub fn lock_atomics(&self) -> MutexGuard<'_, ()> {
        self.atomics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Zeroed words whose pages the operating system commits on first use; `None` if it has no room.
fn zeroed_words(count: usize) -> Option<Box<[AtomicU32]>> {
    let layout = Layout::array::<AtomicU32>(count).ok().filter(|l| l.size() > 0)?;
    // SAFETY: the layout's size is not zero.
    let start = unsafe { alloc::alloc_zeroed(layout) }.cast::<AtomicU32>();
    let words = std::ptr::slice_from_raw_parts_mut(start, count);
    // SAFETY: a pointer that is not null comes from the global allocator with the layout of this
    // very slice, and zero bits are a valid `AtomicU32`.
    (!start.is_null()).then(|| unsafe { Box::from_raw(words) })
}
