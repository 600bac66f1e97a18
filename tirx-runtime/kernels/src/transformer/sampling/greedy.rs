//! The maximum of each slice, and of each row.

use tirx_runtime::prelude::*;

use super::slices::rows;
use crate::transformer::order::keys;

/// Finds each slice's maximum, and for greedy decoding the first of the `places` that have it.
///
/// For sampling it stores the logits' `ranks`, so that later kernels need no variant for each type and
/// alignment. It also clears their `histograms`, since a memset would not overlap its neighbours.
#[kernel(
    grid = [slicing.shape[0], slicing.slices],
    warps = WARPS,
    with(T = [f16, bf16, f32]),
    uses(rows, keys),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn slice_maxima<T: Float>(
    slicing: Slicing,
    logits: &[T],
    maxima: &mut [f32],
    places: Option<&mut [u32]>,
    ranks: Option<&mut [u32]>,
    histograms: Option<&mut [u64]>,
) {
    let (row, slice) = (block_idx().x, block_idx().y);
    let logits = global_view(logits, slicing.shape, strides = [slicing.stride, 1]);
    let mut tops = register_tensor::<f32>([TILE], init = f32::NEG_INFINITY);
    let mut starts = register_tensor::<u32>([TILE], init = slicing.start(slice, 0) as u32);
    for tile in 0..slicing.tiles {
        let start = slicing.start(slice, tile);
        let found = load_global(logits, [row, start], [TILE], fill = T::NEG_INFINITY) as f32;
        if let Some(ranks) = ranks {
            let is_token = arange::<u32>(TILE) + (start as u32) < slicing.shape[1] as u32;
            let (ranks, at) =
                (global_view(ranks, [ranks.len() / TILE, TILE]), slicing.tile(slice, tile));
            store_global(ranks, where_(is_token, rank_of(found), PADDING), [at, 0]);
        }
        starts = where_(found > tops, start as u32, starts);
        tops = maximum(tops, found);
    }
    let (top, shape) = (max(tops), [slicing.shape[0], slicing.slices]);
    store_global(global_view(maxima, shape), top, [row, slice]);
    if let Some(places) = places {
        let place = min(where_(tops == top, starts + arange::<u32>(TILE), u32::MAX));
        store_global(global_view(places, shape), place, [row, slice]);
    }
    if let Some(histograms) = histograms {
        let count = histograms.len() / BINS;
        let histograms = global_view(histograms, [count, BINS]);
        for at in (slice * shape[0] + row..count).step_by(shape[0] * shape[1]) {
            store_global(histograms, register_tensor::<u64>([BINS]), [at, 0]);
        }
    }
}

#[kernel(
    grid = [slicing.shape[0]],
    warps = 1,
    uses(rows),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn best_of_slices(slicing: Slicing, maxima: &[f32], places: &[u32], tokens: &mut [u32]) {
    let (row, slice) = (block_idx().x, argmax(slicing.maxima(maxima)) as usize);
    let places = global_view(places, [slicing.shape[0], slicing.slices]);
    store_global(global_view(tokens, [slicing.shape[0]]), places[[row, slice]], [row]);
}
