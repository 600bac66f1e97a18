//! The routing of a mixture of experts: gates, the sort by expert, and the weighted combination.

use tirx_runtime::{Error, prelude::*};

use super::matrix::tile_offsets;
use super::order::keys;
use super::sort::{DIGIT_BITS, MAX_LEN, Order, sort_by_digit};
use crate::{Real, Tensor, TensorMut, call::Call};

/// For each token, its `k` likeliest `experts` and their `gates`, from the softmax of its `logits`.
///
/// `logits` is `[tokens, all experts]`, and the results are `[tokens, k]`, the likeliest first.
/// Equal logits go to the lower index, and NaN counts as negative infinity. With `renormalise`,
/// a token's gates add up to 1.
pub fn top_k_gates<T: Real>(
    dev: &Device,
    logits: Tensor<T, 2>,
    experts: TensorMut<u32, 2>,
    gates: TensorMut<f32, 2>,
    renormalise: bool,
) -> Result<(), Error> {
    let (call, shape @ [tokens, count], [_, k]) =
        (Call("top_k_gates"), logits.shape(), experts.shape());
    let stride = call.row_stride("logits", logits, shape)?;
    call.require_dense("experts", experts.as_tensor(), [tokens, k])?;
    call.require_dense("gates", gates.as_tensor(), [tokens, k])?;
    call.require(
        count <= MAX_LEN,
        "logits",
        format_args!("{count} wide"),
        "the limit is 2^32 - 1",
    )?;
    call.require(
        k <= count,
        "experts",
        format_args!("{k} wide"),
        format_args!("there are {count} experts"),
    )?;
    if experts.is_empty() {
        return Ok(());
    }
    choose_experts(dev, shape, stride, k, renormalise, logits, experts, gates)
}

/// The (token, expert) pairs in the order of their experts, and for each expert of their tokens.
#[derive(Debug)]
pub struct Dispatch<'a> {
    /// `[all experts + 1]`. Expert `e` has the rows `offsets[e]..offsets[e + 1]`.
    pub offsets: TensorMut<'a, u32, 1>,
    /// `[tokens * k]`: the token of each row. With these as its `ids`,
    /// [`embedding`](super::embedding) gathers the input of a grouped GEMM.
    pub tokens: TensorMut<'a, u32, 1>,
    /// `[tokens, k]`: the row of each pair, which [`combine_experts`] takes.
    pub rows: TensorMut<'a, u32, 2>,
}

/// Sorts the pairs that `experts`, which is `[tokens, k]`, lists. An expert that has no offset
/// fails a run-time check.
pub fn sort_by_expert(
    dev: &Device,
    experts: Tensor<u32, 2>,
    dispatch: Dispatch,
) -> Result<(), Error> {
    let (call, shape @ [_, k]) = (Call("sort_by_expert"), experts.shape());
    let Dispatch { offsets, tokens, rows } = dispatch;
    call.require_contiguous("experts", experts)?;
    let len = shape[0] * k;
    call.require_contiguous("offsets", offsets.as_tensor())?;
    call.require_dense("tokens", tokens.as_tensor(), [len])?;
    call.require_dense("rows", rows.as_tensor(), shape)?;
    call.require(len <= MAX_LEN, "experts", format_args!("{len} pairs"), "the limit is 2^32 - 1")?;
    let [bounds] = offsets.shape();
    let requirement = "it must have one more element than there are experts, and under 2^32";
    call.require(
        (1..=MAX_LEN).contains(&bounds),
        "offsets",
        format_args!("{bounds} long"),
        requirement,
    )?;

    let pass = |shift, keys: Tensor<u32, 1>, pairs: Option<Tensor<u32, 1>>| {
        let (mut to_keys, mut to_pairs) = (dev.scratch(len)?, dev.scratch(len)?);
        let to = (TensorMut::new(&mut to_keys, [len])?, TensorMut::new(&mut to_pairs, [len])?);
        sort_by_digit(dev, shift, Order::Ascending, keys, pairs, to.0, Some(to.1))?;
        Ok::<_, Error>((to_keys, to_pairs))
    };
    let (mut keys, mut pairs) = pass(0, experts.reshape([len])?, None)?;
    let bits = (bounds as u64 - 1).next_power_of_two().ilog2();
    for shift in (DIGIT_BITS..bits).step_by(DIGIT_BITS as usize) {
        (keys, pairs) = pass(shift, Tensor::new(&keys, [len])?, Some(Tensor::new(&pairs, [len])?))?;
    }
    index_pairs(dev, k as u32, &keys, &pairs, offsets, tokens, rows)
}

/// `y[t] = sum(gates[t, j] * outputs[rows[t, j]])`, added in `f32` in the order of `j`.
///
/// `outputs` has the experts' results in sorted order. A row that it lacks counts as zeros.
pub fn combine_experts<T: Real>(
    dev: &Device,
    outputs: Tensor<T, 2>,
    rows: Tensor<u32, 2>,
    gates: Tensor<f32, 2>,
    y: TensorMut<T, 2>,
) -> Result<(), Error> {
    let (call, pairs) = (Call("combine_experts"), rows.shape());
    let strides = [
        call.row_stride("outputs", outputs, outputs.shape())?,
        call.row_stride("y", y.as_tensor(), [pairs[0], outputs.shape()[1]])?,
    ];
    call.require_contiguous("rows", rows)?;
    call.require_dense("gates", gates, pairs)?;
    combine(dev, pairs, outputs.shape(), strides, outputs, rows, gates, y)
}

/// A warp takes a token, and finds the next expert in each round.
#[kernel(
    grid = [shape[0].div_ceil(4)],
    with(T = [f16, bf16, f32]),
    uses(keys),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn choose_experts<T: Float>(
    shape: [usize; 2],
    stride: usize,
    k: usize,
    renormalise: bool,
    logits: &[T],
    experts: &mut [u32],
    gates: &mut [f32],
) {
    /// Each lane keeps this many logits in registers, and reads any others again.
    const HELD: usize = 8;
    let (token, lane) = (4 * block_idx().x + warp_idx(), lane_idx());
    let logits = global_view(logits, shape, strides = [stride, 1]);
    let (experts, gates) = (global_view(experts, [shape[0], k]), global_view(gates, [shape[0], k]));
    let rank_at =
        |at: usize| if at < shape[1] { rank_of(logits[[token, at]] as f32) } else { u32::MAX };
    let held: [u32; HELD] = std::array::from_fn(|i| rank_at(lane + 32 * i));
    let for_each = |visit: &mut impl FnMut(u32, u32)| {
        #[unroll]
        for i in 0..HELD {
            visit(held[i], (lane + 32 * i) as u32);
        }
        for at in (32 * HELD + lane..shape[1]).step_by(32) {
            visit(rank_at(at), at as u32);
        }
    };
    let odds =
        |rank: u32, top: u32| if rank == top { 1.0 } else { exp(logit_of(rank) - logit_of(top)) };

    // A rank and an expert make one key. Those before `next` wrap around to the end.
    let (mut next, mut top, mut total) = (0u64, 0, 0.0);
    for place in 0..k {
        let mut least = u64::MAX;
        for_each(&mut |rank, expert| {
            least = least.min(((rank as u64) << 32 | expert as u64) - next)
        });
        let rank = warp::min((least >> 32) as u32);
        let rest = warp::min(if (least >> 32) as u32 == rank { least as u32 } else { u32::MAX });
        let key = next + ((rank as u64) << 32 | rest as u64);
        if place == 0 {
            top = (key >> 32) as u32;
        }
        let gate = odds((key >> 32) as u32, top);
        if place % 32 == lane {
            experts[[token, place]] = key as u32;
            gates[[token, place]] = gate;
        }
        total += gate;
        next = key + 1;
    }
    if !renormalise {
        let mut sum = 0.0;
        for_each(&mut |rank, _| sum += if rank == u32::MAX { 0.0 } else { odds(rank, top) });
        total = warp::sum(sum);
    }
    for place in (lane..k).step_by(32) {
        gates[[token, place]] /= total;
    }
}

/// `pairs` has the index of each sorted pair, and `experts` its expert.
#[kernel(
    grid = [(experts.len() + offsets.len()).div_ceil(128)],
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn index_pairs(
    k: u32,
    experts: &[u32],
    pairs: &[u32],
    offsets: &mut [u32],
    tokens: &mut [u32],
    rows: &mut [u32],
) {
    let at = block_idx().x * 128 + thread_idx();
    if at < offsets.len() {
        let (mut low, mut high) = (0, experts.len());
        while low < high {
            let middle = (low + high) / 2;
            if (experts[middle] as usize) < at { low = middle + 1 } else { high = middle }
        }
        offsets[at] = low as u32;
    }
    if at < experts.len() {
        assert!(experts[at] as usize + 1 < offsets.len(), "an expert has no offset");
        tokens[at] = pairs[at] / k;
        rows[pairs[at] as usize] = at as u32;
    }
}

#[kernel(
    grid = [pairs[0] * shape[1].div_ceil(COLUMNS)],
    with(T = [f16, bf16, f32]),
    uses(tile_offsets),
    // Left to itself, ptxas spills to fit in fewer.
    max_registers = 96,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn combine<T: Float>(
    pairs: [usize; 2],
    shape: [usize; 2],
    strides: [usize; 2],
    outputs: &[T],
    rows: &[u32],
    gates: &[f32],
    y: &mut [T],
) {
    const COLUMNS: usize = 1024;
    /// The rows that are in flight together.
    const BATCH: usize = 4;
    let at @ [token, column] = tile_offsets(shape[1], [1, COLUMNS]);
    let outputs = global_view(outputs, shape, strides = [strides[0], 1]);
    let (rows, gates) = (global_view(rows, pairs), global_view(gates, pairs));
    let mut total = register_tensor::<f32>([COLUMNS]);
    for first in (0..pairs[1]).step_by(BATCH) {
        #[unroll]
        for i in 0..BATCH {
            let row =
                if first + i < pairs[1] { rows[[token, first + i]] as usize } else { shape[0] };
            let output = load_global(outputs, [row, column], [COLUMNS]) as f32;
            total = output.mul_add(gates[[token, first + i]], total);
        }
    }
    store_global(global_view(y, [pairs[0], shape[1]], strides = [strides[1], 1]), total as T, at);
}
