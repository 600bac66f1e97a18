//! Notices when a trace reads memory that a store outside its slice should have written.
//!
//! Each instruction's accesses are summed up as one range of addresses. That errs on the safe
//! side: a store that overlaps a needed load joins the slice, and the trace starts again.

use std::ops::Range;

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

/// The lowest and highest addresses that each instruction has accessed.
#[derive(Default)]
pub struct Extents {
    by_instruction: Vec<Range<u64>>,
    /// The instructions whose range is not empty.
    used: Vec<usize>,
}

impl Extents {
    pub fn new(instructions: usize) -> Extents {
        Extents { by_instruction: vec![0..0; instructions], used: Vec::new() }
    }

    /// Adds an access, and returns the instruction's range if that has grown.
    pub fn add(&mut self, pc: usize, new: Range<u64>) -> Option<Range<u64>> {
        let old = &mut self.by_instruction[pc];
        if old.is_empty() {
            self.used.push(pc);
            *old = new;
        } else if old.start <= new.start && new.end <= old.end {
            return None;
        } else {
            *old = old.start.min(new.start)..old.end.max(new.end);
        }
        Some(old.clone())
    }

    /// The instructions that may have accessed any of `range`.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = usize> {
        self.used.iter().copied().filter(move |&pc| {
            let own = &self.by_instruction[pc];
            own.start < range.end && range.start < own.end
        })
    }
}

/// What all traces of a launch have read and written so far.
#[derive(Default)]
pub struct Accesses {
    /// Those of the loads whose results are needed.
    pub reads: Extents,
    pub writes: Extents,
}
