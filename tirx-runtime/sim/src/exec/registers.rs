//! A warp's registers, and which of their bits are not defined.
//!
//! No instruction has a rule for how taint spreads. One with a tainted source is run again with
//! other bits in place of the tainted ones, and the bits of its result that change are tainted.
//! So a value that is masked off, not selected or multiplied into a discarded row leaves no trace.

use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::memory::POISON;
use super::report::{Outcome, undefined};
use super::warp::{each, mask_of};
use crate::check::{Cause, Taint};
use crate::program::{Address, Kernel, Predicate, Reg, Row};

/// What tainted bits are tried as: zero, NaN or -1, and a large number of either sign.
pub const TRIALS: [u64; 4] = [0, !0, 0x7b7b_7b7b_7b7b_7b7b, 0xfbfb_fbfb_fbfb_fbfb];

/// The taint of each lane of a register.
pub type Taints = [Option<Taint<u64>>; 32];

pub struct Registers<'a> {
    values: Vec<Row>,
    /// Where each row is in `values`. A trace keeps only those that it reads.
    slots: &'a [u32],
    /// The bits that each row has.
    widths: &'a [u64],
    /// The lanes of each row that are not defined.
    tainted: Vec<u32>,
    /// The taints of those lanes. A lane without one has never been written.
    taints: Vec<Option<Box<Taints>>>,
}

impl Hash for Registers<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values.hash(state);
    }
}

impl Index<Reg> for Registers<'_> {
    type Output = Row;

    #[inline]
    fn index(&self, reg: Reg) -> &Row {
        &self.values[self.slots[reg.0 as usize] as usize]
    }
}

impl IndexMut<Reg> for Registers<'_> {
    #[inline]
    fn index_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.values[self.slots[reg.0 as usize] as usize]
    }
}

impl<'a> Registers<'a> {
    /// With `checks`, the kernel's own registers start as not defined.
    pub fn new(kernel: &'a Kernel, slots: &'a [u32], checks: bool) -> Self {
        let tainted = kernel.widths.iter().map(|&bits| if checks && bits != 0 { !0 } else { 0 });
        Self {
            values: vec![[POISON; 32]; slots.iter().max().map_or(0, |&last| last as usize + 1)],
            slots,
            widths: &kernel.widths,
            tainted: tainted.collect(),
            taints: vec![None; if checks { kernel.widths.len() } else { 0 }],
        }
    }

    #[inline]
    pub fn write(&mut self, reg: Reg, lanes: u32, values: &Row) {
        let row = &mut self[reg];
        if lanes == u32::MAX {
            *row = *values;
        } else {
            each(lanes).for_each(|lane| row[lane] = values[lane]);
        }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub fn holds(&self, predicate: Predicate) -> u32 {
        let row = &self[predicate.reg];
        mask_of(|lane| row[lane] & 1 == 1) ^ if predicate.negated { u32::MAX } else { 0 }
    }

    #[inline]
    pub fn u32(&self, reg: Reg, lane: usize) -> u32 {
        self[reg][lane] as u32
    }

    #[inline]
    pub fn address(&self, address: Address, lane: usize) -> u64 {
        self[address.base][lane].wrapping_add(address.offset) & address.mask
    }

    /// The lanes in which any of `regs` is not defined.
    #[inline]
    pub fn tainted(&self, regs: &[Reg]) -> u32 {
        regs.iter().fold(0, |lanes, reg| lanes | self.tainted[reg.0 as usize])
    }

    #[inline]
    pub fn taint(&self, reg: Reg, lane: usize) -> Option<Taint<u64>> {
        let row = reg.0 as usize;
        (self.tainted[row] >> lane & 1 == 1).then(|| {
            let stored = self.taints[row].as_ref().and_then(|taints| taints[lane].clone());
            stored.unwrap_or_else(|| Taint {
                mask: self.widths[row],
                cause: Rc::new(Cause::Register(reg)),
            })
        })
    }

    #[inline]
    pub fn define(&mut self, reg: Reg, lanes: u32) {
        self.tainted[reg.0 as usize] &= !lanes;
    }

    #[inline]
    pub fn set_taint(&mut self, reg: Reg, lane: usize, taint: Option<Taint<u64>>) {
        let row = reg.0 as usize;
        self.define(reg, 1 << lane);
        if let Some(Taint { mask, cause }) = taint
            && mask & self.widths[row] != 0
        {
            self.tainted[row] |= 1 << lane;
            let taint = Taint { mask: mask & self.widths[row], cause };
            self.taints[row].get_or_insert_default()[lane] = Some(taint);
        }
    }

    /// Faults unless `regs` are defined in `lanes`. `usage` says what becomes of their value.
    #[inline]
    pub fn require(&self, regs: &[Reg], lanes: u32, usage: &'static str) -> Outcome<()> {
        let Some(lane) = each(self.tainted(regs) & lanes).next() else { return Ok(()) };
        match regs.iter().find_map(|&reg| self.taint(reg, lane)) {
            Some(taint) => undefined(taint.cause, usage).map_err(|stop| stop.in_lane(lane)),
            None => Ok(()),
        }
    }

    /// Calls `run`, which computes `outputs` in `lanes` from `sources`, and spreads their taints.
    /// `outside` is why something else that it reads is tainted; it then gets the bits to try.
    #[inline]
    pub fn compute(
        &mut self,
        lanes: u32,
        (sources, outputs): (&[Reg], &[Reg]),
        outside: Option<Rc<Cause>>,
        run: impl Fn(&mut Self, Option<u64>),
    ) {
        if outside.is_none() && self.tainted(sources) & lanes == 0 {
            run(self, None);
            outputs.iter().for_each(|&reg| self.define(reg, lanes));
        } else {
            self.compute_tainted(lanes, sources, outputs, outside, &run);
        }
    }

    #[cold]
    fn compute_tainted(
        &mut self,
        lanes: u32,
        sources: &[Reg],
        outputs: &[Reg],
        outside: Option<Rc<Cause>>,
        run: &dyn Fn(&mut Self, Option<u64>),
    ) {
        let mut causes: [Option<Rc<Cause>>; 32] = Default::default();
        let mut masks = Vec::new();
        for &reg in sources.iter().filter(|&&reg| self.tainted(&[reg]) & lanes != 0) {
            let mut mask = [0; 32];
            for lane in each(self.tainted(&[reg]) & lanes) {
                let Some(taint) = self.taint(reg, lane) else { continue };
                mask[lane] = taint.mask;
                causes[lane].get_or_insert(taint.cause);
            }
            masks.push((reg, mask));
        }
        let touched = masks.iter().map(|mask| mask.0).chain(outputs.iter().copied());
        let saved: Vec<(Reg, Row)> = touched.map(|reg| (reg, self[reg])).collect();
        // A NaN in an MMA shows all that a large number would.
        let trials = if sources.len() > 4 || outputs.len() > 4 { &TRIALS[..2] } else { &TRIALS };
        let mut results = Vec::with_capacity(trials.len() * outputs.len());
        for &bits in trials {
            for (reg, mask) in &masks {
                self[*reg] =
                    std::array::from_fn(|lane| self[*reg][lane] & !mask[lane] | bits & mask[lane]);
            }
            run(self, Some(bits));
            results.extend(outputs.iter().map(|&reg| self[reg]));
            saved.iter().for_each(|&(reg, row)| self[reg] = row);
        }
        run(self, None);
        let Some(any) = outside.clone().or_else(|| causes.iter().flatten().next().cloned()) else {
            return;
        };
        for (index, &reg) in outputs.iter().enumerate() {
            for lane in each(lanes) {
                let tried = results[index..].iter().step_by(outputs.len());
                let mask = tried.fold(0, |mask, row| mask | row[lane] ^ self[reg][lane]);
                let cause = || causes[lane].as_ref().unwrap_or(&any).clone();
                self.set_taint(reg, lane, (mask != 0).then(|| Taint { mask, cause: cause() }));
            }
        }
    }
}
