//! The draw from the kept tokens, by their cumulative distribution.
//!
//! The tokens before the cut come first, by index, and then the kept ones of those that tie at it.

use tirx_runtime::prelude::*;

use super::slices::rows;

/// Adds up each slice's weights before the cut, and counts its ties at the cut.
#[kernel(
    grid = [slicing.shape[0], slicing.slices],
    warps = WARPS,
    uses(rows),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn weigh_slices(
    slicing: Slicing,
    sharpness: f32,
    step: usize,
    last: Option<Pass>,
    ranks: &[u32],
    maxima: &[f32],
    histograms: &[u64],
    cuts: &mut [u64],
    weights: &mut [u64],
) {
    let (row, slice) = (block_idx().x, block_idx().y);
    let histograms = global_view(histograms, [step, slicing.shape[0], BINS]);
    let cuts = global_view(cuts, [step + 1, slicing.shape[0], CUT]);
    let ranks = global_view(ranks, [ranks.len() / TILE, TILE]);
    let mut next = own(ranks, slicing.tile(slice, 0));
    let top = max(slicing.maxima(maxima));
    let mut cut = Cut::advance(step, last, histograms, cuts);
    // Only top-p parts equal logits.
    if !last.is_some_and(|pass| pass.is_by_mass) {
        cut.need = u64::MAX;
    }
    cut.store(cuts, step);

    let (mut before, mut ties) = (0u64, 0u32);
    for tile in 0..slicing.tiles {
        let held = next;
        if tile + 1 < slicing.tiles {
            next = own(ranks, slicing.tile(slice, tile + 1));
        }
        for rank in held {
            if rank <= cut.rank {
                if rank < cut.rank { before += weight(rank, top, sharpness) } else { ties += 1 }
            }
        }
    }
    let totals = shared_tensor::<u64>([2, WARPS]);
    let (before, ties) = (warp::sum(before), warp::sum(ties));
    if lane_idx() == 0 {
        (totals[[0, warp_idx()]], totals[[1, warp_idx()]]) = (before, ties as u64);
    }
    sync();
    let weights = global_view(weights, [slicing.shape[0], 2, slicing.slices]);
    if thread_idx() < 2 {
        weights[[row, thread_idx(), slice]] = (0..WARPS).map(|it| totals[[thread_idx(), it]]).sum();
    }
}

/// Finds the slice that the random number falls in, and then the token.
#[kernel(
    grid = [slicing.shape[0]],
    warps = WARPS,
    uses(rows),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn draw_tokens(
    slicing: Slicing,
    sharpness: f32,
    step: usize,
    seed: u64,
    ranks: &[u32],
    counters: &[u32],
    maxima: &[f32],
    cuts: &[u64],
    weights: &[u64],
    tokens: &mut [u32],
) {
    let (row, rows) = (block_idx().x, slicing.shape[0]);
    let counter = global_view(counters, [rows])[[row]];
    let cut = Cut::load(global_view(cuts, [step + 1, rows, CUT]), step);
    let weights = global_view(weights, [rows, 2, slicing.slices]);
    let [before, ties] = [0, 1].map(|at| load_global(weights, [row, at, 0], [MAX_SLICES]));
    let top = max(slicing.maxima(maxima));
    let (all_before, all_ties) = reduce((before, ties), |a, b| (a.0 + b.0, a.1 + b.1));
    let tie = weight(cut.rank, top, sharpness);
    let kept_ties = all_ties.min(cut.need.div_ceil(tie.max(1)));

    let words = random::philox([counter, row as u32, 0, 0], [seed as u32, (seed >> 32) as u32]);
    let fraction = (words[0] as u64) << 32 | words[1] as u64;
    let point = ((fraction as u128 * (all_before + kept_ties * tie) as u128) >> 64) as u64;
    let is_tie = point >= all_before;
    let passed = if is_tie { all_ties - kept_ties + (point - all_before) / tie } else { point };

    let (slice, mut need) = reach(where_(is_tie, ties, before), passed + 1);
    let ranks = global_view(ranks, [ranks.len() / TILE, TILE]);
    for tile in 0..slicing.tiles {
        let ranks = load_global(ranks, [slicing.tile(slice, tile), 0], [TILE]);
        let before = where_(ranks < cut.rank, weight(ranks, top, sharpness), 0);
        let shares = where_(is_tie, (ranks == cut.rank) as u64, before);
        let (place, rest) = reach(shares, need);
        if place < TILE {
            let token = slicing.start(slice, tile) + place;
            store_global(global_view(tokens, [rows]), token as u32, [row]);
            break;
        }
        need = rest;
    }
}
