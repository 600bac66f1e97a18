//! The kernels of the backward pass.
//!
//! One sums over keys for the gradient of the queries, and the other over queries for those of the
//! keys and values. Both compute the weights again, which takes seven products where atomics would
//! need five, and in return every sum has a fixed order.

use tirx_runtime::prelude::*;

use super::{geometry::problem, order::tiles};

#[device(host)]
pub mod shapes {
    /// A block's warps, the tokens that it owns, and those of an iteration.
    pub struct Shape {
        pub warps: usize,
        pub own: usize,
        pub step: usize,
        pub stages: usize,
    }

    /// The shape of the kernel that owns queries. Off Hopper, it fits in 99 KiB of shared memory.
    pub const fn query_shape(is_hopper: bool, head_size: usize) -> Shape {
        match (is_hopper, head_size) {
            (true, ..=64) => Shape { warps: 8, own: 128, step: 96, stages: 4 },
            (true, ..=128) => Shape { warps: 8, own: 128, step: 64, stages: 4 },
            (true, _) => Shape { warps: 8, own: 128, step: 32, stages: 3 },
            (false, ..=64) => Shape { warps: 4, own: 64, step: 64, stages: 2 },
            (false, ..=128) => Shape { warps: 8, own: 128, step: 32, stages: 2 },
            (false, _) => Shape { warps: 4, own: 64, step: 16, stages: 2 },
        }
    }

    /// The same for the kernel that owns keys. Its step divides the other's own tokens.
    pub const fn key_shape(is_hopper: bool, head_size: usize) -> Shape {
        match (is_hopper, head_size) {
            (true, ..=64) => Shape { warps: 8, own: 128, step: 64, stages: 3 },
            (true, ..=128) => Shape { warps: 8, own: 128, step: 32, stages: 4 },
            (true, _) => Shape { warps: 8, own: 64, step: 64, stages: 2 },
            (false, ..=64) => Shape { warps: 4, own: 64, step: 64, stages: 2 },
            (false, ..=128) => Shape { warps: 4, own: 64, step: 32, stages: 2 },
            (false, _) => Shape { warps: 8, own: 32, step: 16, stages: 2 },
        }
    }
}

#[device(uses(problem, tiles))]
mod gradient {
    /// The weights of a tile at `row` and `column` of the `band`, and the gradient of its scaled
    /// products. `surplus` is the gradient of the weights, less each query's weighted mean of that.
    pub fn differentiate<const M: usize, const N: usize, const A: usize, const B: usize>(
        problem: Problem,
        band: Band,
        [row, column]: [u32; 2],
        mut scores: Tile<f32, M, N>,
        mut surplus: Tile<f32, M, N>,
        lse: Tile<f32, A, B>,
    ) -> (Tile<f32, M, N>, Tile<f32, M, N>) {
        if let Some(squash) = problem.squash {
            scores = tanh(scores * squash);
            surplus *= 1.0 - scores * scores;
        }
        if band.cuts::<M, N>(row, column) {
            scores = band.mask(scores, row, column, f32::NEG_INFINITY);
        }
        let weights = exp2(scores * problem.factor - lse);
        (weights, weights * surplus)
    }

    /// The products of a block's two own matrices with an iteration's two. The index is always 0,
    /// but as it depends on the loop's `counter`, ptxas does not hoist the matrices' `wgmma`
    /// descriptors into registers, where they would spill.
    pub fn multiply<T: Float, const M: usize, const N: usize, const D: usize>(
        own: Shared<T, 2, M, D>,
        (first, second): (Tile<T, N, D>, Tile<T, N, D>),
        counter: u32,
    ) -> (Tile<f32, M, N>, Tile<f32, M, N>) {
        let index = if target() == Target::Sm90a { (counter >> 31) as usize } else { 0 };
        (dot(own[index], transpose(first)), dot(own[1 - index], transpose(second)))
    }

    /// Where a sequence starts in a row of the statistics, which have whole tiles of `M` queries.
    pub fn first_statistic<const M: usize>(work: Work) -> usize {
        first_tile::<M>(work.queries.start, work.sequence) as usize * M
    }
}

/// Computes `dq`, and leaves two `statistics` of each query for the other kernel: its base 2 LSE,
/// and `sum(out * dout)`. They are `[batch * heads, 2, width]`.
#[kernel(
    grid = [order.count],
    warps = query_shape(target() == Target::Sm90a, D).warps,
    uses(problem, tiles, shapes, gradient),
    with(T = [f16, bf16], D = [64, 128, 256]),
    targets = [sm_80, sm_90a],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn attention_backward_queries<T: Float, const D: usize>(
    problem: Problem,
    order: Order,
    operands: [Operand; 6],
    scale: f32,
    width: usize,
    q_offsets: Option<&[u32]>,
    kv_offsets: Option<&[u32]>,
    q: &[T],
    k: &[T],
    v: &[T],
    out: &[T],
    dout: &[T],
    lse: &[f32],
    dq: &mut [T],
    statistics: &mut [f32],
) {
    const SHAPE: Shape = query_shape(target() == Target::Sm90a, D);
    const BM: usize = SHAPE.own;
    const BN: usize = SHAPE.step;
    let ([q_at, k_at, v_at, out_at, dout_at, dq_at], size) = (operands, problem.head_size);
    let (q, k, v) = (q_at.view(q, size), k_at.view(k, size), v_at.view(v, size));
    let (out, dout, dq) =
        (out_at.view(out, size), dout_at.view(dout, size), dq_at.view_mut(dq, size));
    let lse = global_view(lse, [problem.batch * problem.heads, problem.q_len, 1]);
    let statistics = global_view(statistics, [problem.batch * problem.heads, 2, width]);
    let index = block_idx().x as u32;
    let Some(work) = order.work::<BM, false>(index, problem, q_offsets, kv_offsets) else { return };
    let Work { head, first, queries, keys, .. } = work;
    let dy = dout_at.sequence(dout, queries).load::<BM, D>(head, first);
    let y = out_at.sequence(out, queries).load::<BM, D>(head, first);
    let mean = sum(y as f32 * dy as f32, dim = 1, keepdim = true);
    let own = shared_tensor::<T>([2, BM, D]);
    store_shared(own[0], q_at.sequence(q, queries).load::<BM, D>(head, first));
    store_shared(own[1], dy);
    let (lse, at) = problem.lse_of(lse, queries, head, first);
    let lse = load_global(lse, at, [BM, 1], fill = f32::NEG_INFINITY);
    // With `inf`, a query that sees no key has weights of zero and not NaN.
    let lse = where_(lse == f32::NEG_INFINITY, f32::INFINITY, lse * f32::LOG2_E);
    let place = first_statistic::<BM>(work) + first as usize;
    store_global(statistics, lse, [at[0], 0, place], dims = [2, 1]);
    store_global(statistics, mean, [at[0], 1, place], dims = [2, 1]);
    // Loading the mean back changes its layout here, and not in each iteration.
    sync();
    let mean = load_global(statistics, [at[0], 1, place], [BM, 1], dims = [2, 1]);

    let (k, v, kv_head) = (k_at.sequence(k, keys), v_at.sequence(v, keys), head / problem.group);
    let band = problem.keys_seen(queries, keys);
    let (start, end) = band.columns::<BM>(first);
    let mut acc = register_tensor::<f32>([BM, D]);
    #[pipeline(stages = SHAPE.stages)]
    for key in (start..end).step_by(BN) {
        let (k, v) = (k.load::<BN, D>(kv_head, key), v.load::<BN, D>(kv_head, key));
        let (products, dweights) = multiply(own, (k, v), key);
        let (_, dproducts) =
            differentiate(problem, band, [first, key], products, dweights - mean, lse);
        acc = dot(dproducts as T, k, acc);
    }
    dq_at.sequence(dq, queries).store(head, first, (acc * scale) as T);
}

/// Computes `dk` and `dv`. Its tiles are transposed, so that the weights go from one MMA to the next
/// in registers.
#[kernel(
    grid = [order.count],
    warps = key_shape(target() == Target::Sm90a, D).warps,
    uses(problem, tiles, shapes, gradient),
    with(T = [f16, bf16], D = [64, 128, 256]),
    targets = [sm_80, sm_90a],
    fast_math,
    dependent_launch,
    aligned_only,
)]
pub fn attention_backward_keys<T: Float, const D: usize>(
    problem: Problem,
    order: Order,
    operands: [Operand; 6],
    scale: f32,
    width: usize,
    q_offsets: Option<&[u32]>,
    kv_offsets: Option<&[u32]>,
    q: &[T],
    k: &[T],
    v: &[T],
    dout: &[T],
    statistics: &[f32],
    dk: &mut [T],
    dv: &mut [T],
) {
    const SHAPE: Shape = key_shape(target() == Target::Sm90a, D);
    const BN: usize = SHAPE.own;
    const BM: usize = SHAPE.step;
    const QUERY_TILE: usize = query_shape(target() == Target::Sm90a, D).own;
    let ([q_at, k_at, v_at, dout_at, dk_at, dv_at], size) = (operands, problem.head_size);
    let (q, k, v) = (q_at.view(q, size), k_at.view(k, size), v_at.view(v, size));
    let (dout, dk, dv) =
        (dout_at.view(dout, size), dk_at.view_mut(dk, size), dv_at.view_mut(dv, size));
    let statistics = global_view(statistics, [problem.batch * problem.heads, 2, width]);
    let index = block_idx().x as u32;
    let Some(work) = order.work::<BN, true>(index, problem, q_offsets, kv_offsets) else { return };
    let Work { head: kv_head, first, queries, keys, .. } = work;
    let own = shared_tensor::<T>([2, BN, D]);
    store_shared(own[0], k_at.sequence(k, keys).load::<BN, D>(kv_head, first));
    store_shared(own[1], v_at.sequence(v, keys).load::<BN, D>(kv_head, first));
    sync();
    let (q, dout) = (q_at.sequence(q, queries), dout_at.sequence(dout, queries));
    let band = problem.queries_seeing(queries, keys);
    let (start, end) = band.columns::<BN>(first);
    let mut key_acc = register_tensor::<f32>([BN, D]);
    let mut value_acc = register_tensor::<f32>([BN, D]);
    // One loop takes all heads of the group, so the pipeline does not drain between them.
    #[pipeline(stages = SHAPE.stages)]
    for step in start / BM as u32 * problem.group..end.div_ceil(BM as u32) * problem.group {
        let head = kv_head * problem.group + step % problem.group;
        let query = step / problem.group * BM as u32;
        let row = (queries.entry * problem.heads as u32 + head) as usize;
        let (x, dy) = (q.load::<BM, D>(head, query), dout.load::<BM, D>(head, query));
        let place = first_statistic::<QUERY_TILE>(work) + query as usize;
        let (products, dweights) = multiply(own, (x, dy), step);
        let surplus = dweights - load_global(statistics, [row, 1, place], [1, BM]);
        let lse = load_global(statistics, [row, 0, place], [1, BM]);
        let (weights, dproducts) =
            differentiate(problem, band, [first, query], products, surplus, lse);
        let (weights, dproducts) = (weights as T, dproducts as T);
        value_acc = dot(weights, dy, value_acc);
        key_acc = dot(dproducts, x, key_acc);
    }
    dk_at.sequence(dk, keys).store(kv_head, first, (key_acc * scale) as T);
    dv_at.sequence(dv, keys).store(kv_head, first, value_acc as T);
}
