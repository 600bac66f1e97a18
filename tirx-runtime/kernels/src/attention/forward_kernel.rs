//! The forward pass on every GPU but Hopper.

use tirx_runtime::prelude::*;

use super::{geometry::problem, order::tiles, softmax::online};

/// The queries of a block and the keys of an iteration. They fit in 99 KiB of shared memory.
#[device(host)]
pub const fn tile_shape(head_size: usize) -> [usize; 2] {
    if head_size <= 128 { [128, 64] } else { [64, 32] }
}

/// FlashAttention-2: one pass over the keys, in which the scores never leave the registers.
#[kernel(
    grid = [order.count],
    warps = if D == 128 { 8 } else { 4 },
    uses(problem, tiles, online, tile_shape),
    with(T = [f16, bf16], D = [64, 128, 256]),
    targets = [sm_80],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn attention_forward<T: Float, const D: usize>(
    problem: Problem,
    order: Order,
    operands: [Operand; 4],
    q_offsets: Option<&[u32]>,
    kv_offsets: Option<&[u32]>,
    q: &[T],
    k: &[T],
    v: &[T],
    out: &mut [T],
    lse: Option<&mut [f32]>,
) {
    const BM: usize = tile_shape(D)[0];
    const BN: usize = tile_shape(D)[1];
    let ([q_at, k_at, v_at, out_at], size) = (operands, problem.head_size);
    let (q, k, v) = (q_at.view(q, size), k_at.view(k, size), v_at.view(v, size));
    let out = out_at.view_mut(out, size);
    let index = block_idx().x as u32;
    let Some(work) = order.work::<BM, false>(index, problem, q_offsets, kv_offsets) else { return };
    let Work { head, first, queries, keys, .. } = work;
    let (k, v, kv_head) = (k_at.sequence(k, keys), v_at.sequence(v, keys), head / problem.group);
    let x = q_at.sequence(q, queries).load::<BM, D>(head, first);
    let (start, end) = problem.keys_seen(queries, keys).columns::<BM>(first);
    let mut acc = register_tensor::<f32>([BM, D]);
    let mut softmax = Softmax::<BM>::new();
    #[pipeline(stages = 2)]
    for key in (start..end).step_by(BN) {
        let products = dot(x, transpose(k.load::<BN, D>(kv_head, key)));
        let (weights, decay) = softmax.weigh(products, problem, work, key);
        acc = dot(weights as T, v.load::<BN, D>(kv_head, key), acc * decay);
    }
    let result = acc * softmax.finish(problem, work, lse);
    out_at.sequence(out, queries).store(head, first, result as T);
}
