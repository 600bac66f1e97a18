//! One digit of a radix selection.

use tirx_runtime::prelude::*;

use super::slices::rows;

/// Adds a slice's tokens that match the cut so far to the histogram of `step`, by their next digit.
#[kernel(
    grid = [slicing.shape[0], slicing.slices],
    warps = WARPS,
    uses(rows),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn count_digits(
    slicing: Slicing,
    sharpness: f32,
    step: usize,
    last: Option<Pass>,
    pass: Pass,
    ranks: &[u32],
    maxima: &[f32],
    histograms: &mut [u64],
    cuts: &mut [u64],
) {
    let (row, slice) = (block_idx().x, block_idx().y);
    let histograms = global_view(histograms, [step + 1, slicing.shape[0], BINS]);
    let cuts = global_view(cuts, [step + 1, slicing.shape[0], CUT]);
    let ranks = global_view(ranks, [ranks.len() / TILE, TILE]);
    let mut next = own(ranks, slicing.tile(slice, 0));
    let top = max(slicing.maxima(maxima));
    let cut = Cut::advance(step, last, histograms, cuts);
    cut.store(cuts, step);

    // Shared memory has fast atomics only for 32 bits, so a bin is two words with a carry.
    let (low, high) = (shared_tensor::<u32>([BINS]), shared_tensor::<u32>([BINS]));
    store_shared(low, register_tensor::<u32>([BINS]));
    store_shared(high, register_tensor::<u32>([BINS]));
    sync();
    let known = if pass.digit == 0 { 0 } else { u32::MAX << shift(pass.digit - 1) };
    let limit = if pass.is_by_mass { cut.limit } else { u32::MAX };
    for tile in 0..slicing.tiles {
        let held = next;
        if tile + 1 < slicing.tiles {
            next = own(ranks, slicing.tile(slice, tile + 1));
        }
        for rank in held {
            // After the first digit few tokens match, so most warps skip this.
            if (rank ^ cut.rank) & known == 0 && rank <= limit {
                let bin = (rank >> shift(pass.digit)) % BINS as u32;
                let share = if pass.is_by_mass { weight(rank, top, sharpness) } else { 1 };
                let before = atomic::add(low, (bin,), share as u32);
                let carry = ((share + before as u64) >> 32) as u32;
                atomic::add(high, (bin,), carry, mask = carry != 0);
            }
        }
    }
    sync();
    let totals = (load_shared(high) as u64) << 32 | load_shared(low) as u64;
    atomic::add(histograms, (step, row, arange::<usize>(BINS)), totals, mask = totals != 0);
}
