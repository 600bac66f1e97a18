//! The kernel of multi-head latent attention (MLA) over a paged cache.

use tirx_runtime::prelude::*;

use super::{online::attend, schedule::split};

/// The numbers of a key that are also its value.
#[device]
pub const LATENT: usize = 512;

/// The numbers of a key that follow those, and carry its rotary embedding.
#[device]
pub const ROTARY: usize = 64;

/// A block takes `HEADS` heads, and its warps share out the columns of the accumulator.
///
/// With 16 heads it is memory-bound, and 64 are for Hopper's `wgmma`. It gathers tiles of 32 keys from
/// pages of any size. TMA loads those of 64, each from one page, whose size is a multiple of that.
#[kernel(
    grid = [heads.div_ceil(HEADS), schedule.workers],
    warps = if HEADS == 16 { 4 } else { 8 },
    uses(attend, split, LATENT, ROTARY),
    with(T = [f16, bf16]),
    config(HEADS = 16, KEYS = 32),
    config(HEADS = 64, KEYS = [32, 64]),
    targets = [sm_80, sm_90a],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn decode_latent<T: Float, const HEADS: usize, const KEYS: usize>(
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
    const HALF: usize = LATENT / 2;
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

    let (q_latent, q_rotary) =
        (shared_tensor::<T>([2, HEADS, HALF]), shared_tensor::<T>([HEADS, ROTARY]));
    let head = block_idx().x * HEADS;
    schedule.for_each_part::<THREADS>(lengths, block_idx().y, |part: Part| {
        // The last part's MMAs have read the queries that these replace.
        sync();
        copy_async(q, q_latent[0], [part.row, head, 0]);
        copy_async(q, q_latent[1], [part.row, head, HALF]);
        copy_async(q, q_rotary, [part.row, head, LATENT]);
        copy_async_wait_all();
        sync();
        let mut softmax = Softmax::<HEADS, KEYS>::new();
        let mut acc = register_tensor::<f32>([HEADS, LATENT]);
        #[pipeline(stages = if HEADS == 64 { 128 / KEYS } else { 2 })]
        for first in (part.start..part.end).step_by(KEYS) {
            let (latent, rotary) = if KEYS == 64 {
                let size = paging.page_size as u32;
                let (page, place) =
                    (table[[part.row, (first / size) as usize]] as usize, (first % size) as usize);
                // What a page holds past the part's end loads as zeros.
                let used = cache.slice((.., ..place + (part.end - first) as usize, ..));
                let latent = load_global(used, [page, place, 0], [KEYS, LATENT]);
                (latent, load_global(used, [page, place, LATENT], [KEYS, ROTARY]))
            } else {
                let (pages, places) = paging.locate::<KEYS>(table, part, first);
                let latent = gather(cache, (pages, places, arange::<usize>(LATENT)));
                (latent, gather(cache, (pages, places, arange::<usize>(ROTARY) + LATENT)))
            };
            // This is always 0, but as it depends on the loop, ptxas does not hoist the queries'
            // `wgmma` descriptors into registers, where they would spill.
            let zero = if HEADS == 64 { (first >> 31) as usize } else { 0 };
            let mut scores = dot(q_rotary, transpose(rotary));
            scores = dot(q_latent[zero], transpose(latent.slice((.., ..HALF))), scores);
            scores = dot(q_latent[1 - zero], transpose(latent.slice((.., HALF..))), scores);
            let (weights, decay) = softmax.weigh(scores * (scale * f32::LOG2_E), part.end - first);
            acc = dot(weights as T, latent, acc * decay);
        }
        softmax.store(acc, part, [0, head], out, parts, lse);
    });
}
