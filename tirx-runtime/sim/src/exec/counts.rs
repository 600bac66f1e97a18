//! What a cluster counts as it runs, and the sum over a launch.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::grid::Grid;
use super::memory::{Place, Region};
use super::warp::{each, mask_of};
use crate::check::Spot;
use crate::program::Row;
use crate::trace::SECTOR_BYTES;
use crate::{LineStats, Stats, Work};

const BANKS: usize = 32;

/// The passes over shared memory that `lanes` need to access `bytes` each.
pub fn wavefronts(addresses: &Row, lanes: u32, bytes: usize) -> u32 {
    passes_by_phase(addresses, lanes, bytes).sum()
}

/// A pass serves up to 128 bytes, so wide accesses go in phases of half or quarter warps. It reads
/// one word from each bank.
fn passes_by_phase(addresses: &Row, lanes: u32, bytes: usize) -> impl Iterator<Item = u32> + use<> {
    let (size, mut passes) = (BANKS / bytes.div_ceil(4), [0; BANKS]);
    // Accesses are aligned, so two that share any bank share their first.
    let words = addresses.map(|address| (address / 4) as u32);
    for (phase, passes) in passes[..BANKS / size].iter_mut().enumerate() {
        let members = lanes & u32::MAX >> (BANKS - size) << (phase * size);
        let mut by_bank = [0u32; BANKS];
        for lane in each(members) {
            let bank = &mut by_bank[words[lane] as usize % BANKS];
            if each(*bank).all(|other| words[other] != words[lane]) {
                *bank |= 1 << lane;
                *passes = bank.count_ones().max(*passes);
            }
        }
    }
    passes.into_iter().take(BANKS / size).filter(|&passes| passes > 0)
}

pub struct Counts {
    pub instructions: u64,
    /// By instruction; empty unless profiling.
    pub lines: Vec<Work>,
    /// Each `wgmma` that came after a wait for an mbarrier with no fence between, and that wait.
    pub late_waits: BTreeSet<(usize, usize)>,
    /// A bit for each sector that was read or written, by that choice and the sector's number / 64.
    touched: FxHashMap<(bool, u64), u64>,
}

impl Counts {
    pub fn new(grid: &Grid) -> Self {
        let lines = if grid.options.profile { grid.kernel.code.len() } else { 0 };
        Self {
            instructions: 0,
            lines: vec![Work::default(); lines],
            late_waits: BTreeSet::new(),
            touched: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, other: Counts) {
        self.instructions += other.instructions;
        self.late_waits.extend(other.late_waits);
        self.lines.iter_mut().zip(other.lines).for_each(|(total, work)| *total += work);
        other
            .touched
            .into_iter()
            .for_each(|(key, bits)| *self.touched.entry(key).or_default() |= bits);
    }

    /// Counts the global memory among one instruction's accesses, each a place and its bytes.
    pub fn global<'a>(
        &mut self,
        pc: usize,
        writes: bool,
        accesses: impl Iterator<Item = (Place<'a>, usize)>,
    ) {
        let Some(work) = self.lines.get_mut(pc) else { return };
        let mut sectors = FxHashMap::<u64, u32>::default();
        for (place, bytes) in accesses {
            if let Spot::Global(address) = place.spot() {
                *sectors.entry(address / SECTOR_BYTES).or_default() |=
                    (((1u64 << bytes) - 1) << (address % SECTOR_BYTES)) as u32;
            }
        }
        for (sector, used) in sectors {
            work.sectors += 1;
            work.bytes_used += u64::from(used.count_ones());
            *self.touched.entry((writes, sector / 64)).or_default() |= 1 << (sector % 64);
        }
    }

    /// Counts the passes over shared memory beyond the fewest possible.
    pub fn banks(&mut self, pc: usize, places: &[Place; 32], bytes: usize) {
        let Some(work) = self.lines.get_mut(pc) else { return };
        let lanes = mask_of(|lane| matches!(places[lane].region, Region::Shared(_)));
        let passes = passes_by_phase(&places.map(|place| place.offset as u64), lanes, bytes);
        work.bank_conflicts += passes.map(|passes| u64::from(passes - 1)).sum::<u64>();
    }

    /// Counts `count` multiply-adds on the tensor cores.
    pub fn tensor(&mut self, pc: usize, count: usize) {
        if let Some(work) = self.lines.get_mut(pc) {
            work.tensor_flops += 2 * count as u64;
        }
    }

    pub fn into_stats(self, grid: &Grid) -> Stats {
        let lines = self.lines.into_iter().zip(&grid.kernel.origins);
        let lines = lines.filter(|(work, _)| work.executed > 0);
        let lines = lines.map(|(work, (site, opcode))| LineStats {
            site: site.clone(),
            opcode: opcode.clone(),
            work,
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort_by_key(|line| line.site.ptx_line);
        let sectors: u64 = self.touched.values().map(|bits| u64::from(bits.count_ones())).sum();
        let warning = |&(mma, wait): &(usize, usize)| {
            let [mma, wait] = [mma, wait].map(|pc| &grid.kernel.origins[pc].0);
            format!(
                "the `wgmma` at {mma} follows the mbarrier wait at {wait} with no `wgmma.fence` between, so ptxas adds one (C7519)"
            )
        };
        Stats {
            warnings: self.late_waits.iter().map(warning).collect(),
            instructions: self.instructions,
            lines,
            shared_bytes: grid.shared_bytes(),
            distinct_bytes: SECTOR_BYTES * sectors,
        }
    }
}
