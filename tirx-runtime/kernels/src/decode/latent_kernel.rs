//! The kernel of multi-head latent attention (MLA) over a paged cache.

use tirx_runtime::prelude::*;

use super::{online::attend, schedule::split};

/// The numbers of a key that are also its value.
#[device]
pub const LATENT: usize = 512;

/// The numbers of a key that follow those, and carry its rotary embedding.
#[device]
pub const ROTARY: usize = 64;

/// The keys of an iteration.
#[device]
pub const KEYS: usize = 32;

/// A block takes `HEADS` heads, and its warps share out the columns of the accumulator.
#[kernel(
    grid = [heads.div_ceil(HEADS), schedule.workers],
    warps = if HEADS == 16 { 4 } else { 8 },
    uses(attend, split, LATENT, ROTARY, KEYS),
    with(T = [f16, bf16]),
    config(HEADS = 16, STAGES = 2),
    config(HEADS = 64, STAGES = 4),
    targets = [sm_80, sm_90a],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn decode_latent<T: Float, const HEADS: usize, const STAGES: usize>(
    schedule: Schedule,
    paging: Paging,
    heads: usize,
    q_strides: [usize; 2],
    cache_strides: [usize; 2],
    out_strides: [usize; 2],
    scale: f32,
    lengths: &[u32],
    table: &[u32],
    q: &[T],
    cache: &[T],
    parts: &mut [f32],
    lse: &mut [f32],
    out: &mut [T],
) {
    const THREADS: usize = if HEADS == 16 { 128 } else { 256 };
    let (rows, slots) = (schedule.rows, schedule.rows + schedule.workers);
    let q =
        global_view(q, [rows, heads, LATENT + ROTARY], strides = [q_strides[0], q_strides[1], 1]);
    let out = global_view(
        out,
        [rows, 1, heads, LATENT],
        strides = [out_strides[0], LATENT, out_strides[1], 1],
    );
    let shape = [paging.pages, paging.page_size, LATENT + ROTARY];
    let cache = global_view(cache, shape, strides = [cache_strides[0], cache_strides[1], 1]);
    let table = global_view(table, [rows, paging.table_width], strides = [paging.table_stride, 1]);
    let parts = global_view(parts, [slots, 1, heads, LATENT]);
    let lse = global_view(lse, [slots, 1, heads, 1]);

    let head = block_idx().x * HEADS;
    schedule.for_each_part::<THREADS>(lengths, block_idx().y, |part: Part| {
        let q_latent = load_global(q, [part.row, head, 0], [HEADS, LATENT]);
        let q_rotary = load_global(q, [part.row, head, LATENT], [HEADS, ROTARY]);
        let mut softmax = Softmax::<HEADS>::new();
        let mut acc = register_tensor::<f32>([HEADS, LATENT]);
        #[pipeline(stages = STAGES)]
        for first in (part.start..part.end).step_by(KEYS) {
            let (pages, places) = paging.locate::<KEYS>(table, part, first);
            let latent = gather(cache, (pages, places, arange::<usize>(LATENT)));
            let rotary = gather(cache, (pages, places, arange::<usize>(ROTARY) + LATENT));
            let scores = dot(q_rotary, transpose(rotary), dot(q_latent, transpose(latent)));
            let (weights, decay) = softmax.weigh(scores * (scale * f32::LOG2_E), part.end - first);
            acc = dot(weights as T, latent, acc * decay);
        }
        softmax.store(acc, part, [0, head], out, parts, lse);
    });
}
