//! The backward pass.

use tirx_runtime::{Error, prelude::*};

use super::Options;
use super::backward_kernels::shapes::{key_shape, query_shape};
use super::backward_kernels::{attention_backward_keys, attention_backward_queries};
use super::plan::Plan;
use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// The inputs and results of a call of [`forward`](super::forward).
#[derive(Clone, Copy, Debug)]
pub struct Saved<'a, T: Half> {
    /// The queries.
    pub q: Tensor<'a, T, 4>,
    /// The keys.
    pub k: Tensor<'a, T, 4>,
    /// The values.
    pub v: Tensor<'a, T, 4>,
    /// The output.
    pub out: Tensor<'a, T, 4>,
    /// Each query's LSE.
    pub lse: Tensor<'a, f32, 3>,
}

/// What [`backward`] writes. Each has the shape of its input, and strides of its own.
#[derive(Debug)]
pub struct Gradients<'a, T: Half> {
    /// That of the queries.
    pub dq: TensorMut<'a, T, 4>,
    /// That of the keys, summed over the heads that share them.
    pub dk: TensorMut<'a, T, 4>,
    /// That of the values, likewise.
    pub dv: TensorMut<'a, T, 4>,
}

/// The gradients of attention's inputs, from `dout`, that of its output.
///
/// The `options` must be those of the forward pass. It uses no atomics, so it repeats its bits.
pub fn backward<T: Half>(
    dev: &Device,
    saved: Saved<T>,
    dout: Tensor<T, 4>,
    gradients: Gradients<T>,
    options: Options,
) -> Result<(), Error> {
    let (call, Saved { q, k, v, out, lse }) = (Call("attention::backward"), saved);
    let plan = Plan::new(call, dev, [q, k, v], options)?;
    plan.check_lse(lse)?;
    call.require_shape("out", out.shape(), q.shape())?;
    call.require_shape("dout", dout.shape(), q.shape())?;
    call.require_shape("dq", gradients.dq.shape(), q.shape())?;
    call.require_shape("dk", gradients.dk.shape(), k.shape())?;
    call.require_shape("dv", gradients.dv.shape(), k.shape())?;
    match plan.problem.head_size {
        ..=64 => launch::<T, 64>(dev, &plan, saved, dout, gradients),
        65..=128 => launch::<T, 128>(dev, &plan, saved, dout, gradients),
        _ => launch::<T, 256>(dev, &plan, saved, dout, gradients),
    }
}

fn launch<T: Half, const D: usize>(
    dev: &Device,
    plan: &Plan,
    Saved { q, k, v, out, lse }: Saved<T>,
    dout: Tensor<T, 4>,
    Gradients { dq, dk, dv }: Gradients<T>,
) -> Result<(), Error> {
    let [q_at, k_at, v_at, out_at, dout_at] =
        plan.operands([("q", q), ("k", k), ("v", v), ("out", out), ("dout", dout)])?;
    let [dq_at, dk_at, dv_at] =
        plan.operands([("dq", dq.as_tensor()), ("dk", dk.as_tensor()), ("dv", dv.as_tensor())])?;
    let (problem, [q_offsets, kv_offsets]) = (plan.problem, plan.offsets());
    let is_hopper = dev.runs(Target::Sm90a);
    let query_tile = query_shape(is_hopper, D).own;
    let order = plan.query_order(query_tile);
    let width = order.tiles as usize * query_tile;
    let mut statistics = dev.scratch(problem.batch * problem.heads * 2 * width)?;
    attention_backward_queries::<T, D>(
        dev,
        problem,
        order,
        [q_at, k_at, v_at, out_at, dout_at, dq_at],
        plan.scale,
        width,
        q_offsets,
        kv_offsets,
        q,
        k,
        v,
        out,
        dout,
        lse,
        dq,
        &mut statistics,
    )?;
    attention_backward_keys::<T, D>(
        dev,
        problem,
        plan.key_order(key_shape(is_hopper, D).own, k.shape()[2]),
        [q_at, k_at, v_at, dout_at, dk_at, dv_at],
        plan.scale,
        width,
        q_offsets,
        kv_offsets,
        q,
        k,
        v,
        dout,
        &statistics,
        dk,
        dv,
    )
}
