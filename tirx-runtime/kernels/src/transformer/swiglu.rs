//! SwiGLU and its gradient.

use tirx_runtime::{Error, prelude::*};

use super::matrix::tile_offsets;
use crate::{Real, Tensor, TensorMut, call::Call};

/// `y = silu(gate) * up`. For the halves of one matrix, [`narrow`](Tensor::narrow) it twice.
pub fn swiglu<T: Real>(
    dev: &Device,
    gate: Tensor<T, 2>,
    up: Tensor<T, 2>,
    y: TensorMut<T, 2>,
) -> Result<(), Error> {
    let (call, shape) = (Call("swiglu"), gate.shape());
    let strides = [
        call.row_stride("gate", gate, shape)?,
        call.row_stride("up", up, shape)?,
        call.row_stride("y", y.as_tensor(), shape)?,
    ];
    activate(dev, shape, strides, gate, up, y)
}

/// The gradients of [`swiglu`], from the gradient `dy` of its result.
///
/// `gradients` is `[rows, 2, columns]`, with that of `gate` first. Its strides may make the two
/// the halves of one matrix, or two matrices in one buffer.
pub fn swiglu_backward<T: Real>(
    dev: &Device,
    gate: Tensor<T, 2>,
    up: Tensor<T, 2>,
    dy: Tensor<T, 2>,
    gradients: TensorMut<T, 3>,
) -> Result<(), Error> {
    let (call, shape) = (Call("swiglu_backward"), gate.shape());
    let strides = [
        call.row_stride("gate", gate, shape)?,
        call.row_stride("up", up, shape)?,
        call.row_stride("dy", dy, shape)?,
    ];
    call.require_shape("gradients", gradients.shape(), [shape[0], 2, shape[1]])?;
    call.require_contiguous_rows("gradients", gradients.as_tensor())?;
    let [row_stride, half_stride, _] = gradients.strides();
    differentiate(dev, shape, strides, [row_stride, half_stride], gate, up, dy, gradients)
}

#[device]
const ROWS: usize = 4;
#[device]
const COLUMNS: usize = 512;

#[device]
fn sigmoid(x: f32) -> f32 {
    (1.0 + exp(-x)).recip()
}

#[kernel(
    grid = [shape[0].div_ceil(ROWS) * shape[1].div_ceil(COLUMNS)],
    warps = 8,
    with(T = [f16, bf16, f32]),
    uses(ROWS, COLUMNS, sigmoid, tile_offsets),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn activate<T: Float>(
    shape: [usize; 2],
    strides: [usize; 3],
    gate: &[T],
    up: &[T],
    y: &mut [T],
) {
    let at = tile_offsets(shape[1], [ROWS, COLUMNS]);
    let load = |x: &[T], stride: usize| {
        load_global(global_view(x, shape, strides = [stride, 1]), at, [ROWS, COLUMNS]) as f32
    };
    let (gate, up) = (load(gate, strides[0]), load(up, strides[1]));
    let y = global_view(y, shape, strides = [strides[2], 1]);
    store_global(y, (gate * sigmoid(gate) * up) as T, at);
}

#[kernel(
    grid = [shape[0].div_ceil(ROWS) * shape[1].div_ceil(COLUMNS)],
    warps = 8,
    with(T = [f16, bf16, f32]),
    uses(ROWS, COLUMNS, sigmoid, tile_offsets),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn differentiate<T: Float>(
    shape: [usize; 2],
    strides: [usize; 3],
    gradient_strides: [usize; 2],
    gate: &[T],
    up: &[T],
    dy: &[T],
    gradients: &mut [T],
) {
    let at = tile_offsets(shape[1], [ROWS, COLUMNS]);
    let load = |x: &[T], stride: usize| {
        load_global(global_view(x, shape, strides = [stride, 1]), at, [ROWS, COLUMNS]) as f32
    };
    let (gate, up, dy) = (load(gate, strides[0]), load(up, strides[1]), load(dy, strides[2]));
    let halves = [gradient_strides[1], gradient_strides[0], 1];
    let gradients = global_view(gradients, [2, shape[0], shape[1]], strides = halves);
    let opening = sigmoid(gate);
    let slope = opening * (1.0 + gate * (1.0 - opening));
    store_global(gradients, (slope * up * dy) as T, [0, at[0], at[1]]);
    store_global(gradients, (gate * opening * dy) as T, [1, at[0], at[1]]);
}
