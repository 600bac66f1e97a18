//! Notices when a trace reads memory that a store outside its slice should have written.
//!
//! Each instruction's writes are summed up as one range of addresses. That errs on the safe
//! side: a store that overlaps a later load of the slice joins the slice, and the trace starts again.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::exec::memory::{Place, Region};
use crate::program::{LOCAL_WINDOW, SHARED_WINDOW};

/// The generic address of a place, in whichever block or thread. Parameters have none.
pub fn generic_address(place: Place) -> Option<u64> {
    let start = match place.region {
        Region::Global(allocation) => allocation.base,
        Region::Shared(_) => SHARED_WINDOW,
        Region::Local(_) => LOCAL_WINDOW,
        Region::Params => return None,
    };
    Some(start + place.offset as u64)
}

/// The lowest and highest addresses that each instruction has written.
#[derive(Default)]
pub struct Writes(FxHashMap<usize, Range<u64>>);

impl Writes {
    /// Adds a write, and says whether the instruction's range has grown.
    pub fn add(&mut self, pc: usize, new: Range<u64>) -> bool {
        let old = self.0.entry(pc).or_insert(new.start..new.start);
        let both = old.start.min(new.start)..old.end.max(new.end);
        std::mem::replace(old, both.clone()) != both
    }

    /// The instructions that may have written any of `range`.
    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = usize> {
        self.0
            .iter()
            .filter(|(_, own)| own.start < range.end && range.start < own.end)
            .map(|it| *it.0)
    }
}
