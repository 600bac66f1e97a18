//! The kernel of attention over a paged cache of keys and values.

use tirx_runtime::prelude::*;

use super::{online::attend, schedule::split};

/// The stages of a block's pipeline.
#[device]
pub const STAGES: usize = 3;

/// The heads of a block. The rows of an MMA cost nothing, and those of `f32` multiply-adds do.
#[device(host)]
pub const fn heads_in_block(element_bytes: usize) -> usize {
    if element_bytes == 2 { 16 } else { 4 }
}

/// The keys of an iteration, whose keys and values take 8 KiB where they can.
#[device(host)]
pub const fn keys_in_tile(element_bytes: usize, head_size: usize) -> usize {
    let (keys, minimum) = (4096 / (element_bytes * head_size), 32 / element_bytes);
    if keys < minimum { minimum } else { keys }
}

/// This is memory-bound, so a block is one warp with its own pipeline, and several share an SM.
/// The heads that share keys are the rows of one MMA, so each key is read once.
#[kernel(
    grid = [kv_heads * group.div_ceil(heads_in_block(size_of::<T>())), schedule.workers],
    warps = 1,
    uses(attend, split, STAGES, heads_in_block, keys_in_tile),
    with(T = [f16, bf16, f32], D = [64, 128, 256]),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn decode_paged<T: Float, const D: usize>(
    schedule: Schedule,
    paging: Paging,
    kv_heads: usize,
    group: usize,
    head_size: usize,
    q_strides: [usize; 2],
    k_strides: [usize; 3],
    v_strides: [usize; 3],
    out_strides: [usize; 2],
    scale: f32,
    soft_cap: Option<f32>,
    lengths: &[u32],
    table: &[u32],
    q: &[T],
    k: &[T],
    v: &[T],
    parts: &mut [f32],
    lse: &mut [f32],
    out: &mut [T],
) {
    const ROWS: usize = heads_in_block(size_of::<T>());
    const KEYS: usize = keys_in_tile(size_of::<T>(), D);
    let (rows, slots) = (schedule.rows, schedule.rows + schedule.workers);
    let queries = [rows, kv_heads, group, head_size];
    let grouped = |[row, head]: [usize; 2]| [row, group * head, head, 1];
    let q = global_view(q, queries, strides = grouped(q_strides));
    let out = global_view(out, queries, strides = grouped(out_strides));
    let cache = [paging.pages, paging.page_size, kv_heads, head_size];
    let k = global_view(k, cache, strides = [k_strides[0], k_strides[1], k_strides[2], 1]);
    let v = global_view(v, cache, strides = [v_strides[0], v_strides[1], v_strides[2], 1]);
    let table = global_view(table, [rows, paging.table_width], strides = [paging.table_stride, 1]);
    let parts = global_view(parts, [slots, kv_heads, group, head_size]);
    let lse = global_view(lse, [slots, kv_heads, group, 1]);

    let (kv_head, head) = (block_idx().x % kv_heads, block_idx().x / kv_heads * ROWS);
    schedule.for_each_part::<32>(lengths, block_idx().y, |part: Part| {
        let queries = load_global(q, [part.row, kv_head, head, 0], [ROWS, D]);
        let mut softmax = Softmax::<ROWS>::new();
        let mut acc = register_tensor::<f32>([ROWS, D]);
        #[pipeline(stages = STAGES, specialize = false)]
        for first in (part.start..part.end).step_by(KEYS) {
            let (pages, places) = paging.locate::<KEYS>(table, part, first);
            let at = (pages, places, kv_head, arange::<usize>(D));
            let mut scores = dot(queries, transpose(gather(k, at))) * scale;
            if let Some(cap) = soft_cap {
                scores = cap * tanh(scores * cap.recip());
            }
            let (weights, decay) = softmax.weigh(scores * f32::LOG2_E, part.end - first);
            acc = dot(weights as T, gather(v, at), acc * decay);
        }
        softmax.store(acc, part, [kv_head, head], out, parts, lse);
    });
}
