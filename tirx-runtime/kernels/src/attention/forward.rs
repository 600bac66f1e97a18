//! The forward pass.

use tirx_runtime::{Error, SliceArgMut, prelude::*};

use super::Options;
use super::forward_hopper::{self, attention_forward_hopper};
use super::forward_kernel::{attention_forward, tile_shape};
use super::plan::Plan;
use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// `out = softmax(scale * q kᵀ) v`, for each head.
///
/// - `q` and `out` are `[batch, q_len, heads, head_size]`, with a head size that is a multiple of 8,
///   up to 256.
/// - `k` and `v` are `[batch, kv_len, kv_heads, head_size]`. Each run of `heads / kv_heads` heads
///   shares one of theirs.
/// - `lse` is `[batch, heads, q_len]`, and contiguous. It gets the natural logarithm of each query's
///   sum of `exp(score)`, which [`backward`](super::backward) needs.
///
/// The other tensors may have the strides that [the module](super) describes.
pub fn forward<T: Half>(
    dev: &Device,
    q: Tensor<T, 4>,
    k: Tensor<T, 4>,
    v: Tensor<T, 4>,
    out: TensorMut<T, 4>,
    mut lse: Option<TensorMut<f32, 3>>,
    options: Options,
) -> Result<(), Error> {
    let call = Call("attention::forward");
    let plan = Plan::new(call, dev, [q, k, v], options)?;
    call.require_shape("out", out.shape(), q.shape())?;
    if let Some(lse) = &lse {
        plan.check_lse(lse.as_tensor())?;
    }
    let operands = plan.operands([("q", q), ("k", k), ("v", v), ("out", out.as_tensor())])?;
    if out.is_empty() {
        return Ok(());
    }
    let (problem, [q_offsets, kv_offsets]) = (plan.problem, plan.offsets());
    let lse = lse.as_mut().map(|lse| lse as &mut dyn SliceArgMut<f32>);
    let is_hopper = dev.runs(Target::Sm90a);
    let tile = if is_hopper { forward_hopper::BM } else { tile_shape(problem.head_size)[0] };
    let order = plan.query_order(tile);
    // Packed sequences have lengths that no fixed deal balances, so each tile gets its own block.
    let resident = if options.offsets.is_some() { usize::MAX } else { dev.multiprocessor_count() };
    let blocks = resident.min(order.count as usize);
    macro_rules! launch {
        ($kernel:ident, $size:literal $(, $blocks:expr)?) => {
            $kernel::<T, $size>(
                dev, $($blocks,)? problem, order, operands, q_offsets, kv_offsets, q, k, v, out, lse,
            )
        };
    }
    match (is_hopper, problem.head_size) {
        (true, ..=64) => launch!(attention_forward_hopper, 64, blocks),
        (true, ..=96) => launch!(attention_forward_hopper, 96, blocks),
        (true, ..=128) => launch!(attention_forward_hopper, 128, blocks),
        (true, ..=192) => launch!(attention_forward_hopper, 192, blocks),
        (true, _) => launch!(attention_forward_hopper, 256, blocks),
        (false, ..=64) => launch!(attention_forward, 64),
        (false, ..=128) => launch!(attention_forward, 128),
        (false, _) => launch!(attention_forward, 256),
    }
}
