//! The forward passes.

use tirx_runtime::{Error, prelude::*};

use super::held::{normalise_held_kernel, row_bytes};
use super::{Norm, streamed::normalise_streamed};
use crate::{Real, Tensor, TensorMut, call::Call};

/// `y = x / sqrt(mean(x²) + epsilon) * weight`, for each row.
pub fn rms_norm<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    y: TensorMut<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { shape: x.shape(), is_centred: false, epsilon };
    launch(Call("rms_norm"), dev, norm, x, None, (weight, None), y)
}

/// `residual += x`, and then [`rms_norm`] of the rounded `residual` into `y`, in one pass.
pub fn add_rms_norm<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    residual: TensorMut<T, 2>,
    weight: Tensor<T, 1>,
    y: TensorMut<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { shape: x.shape(), is_centred: false, epsilon };
    launch(Call("add_rms_norm"), dev, norm, x, Some(residual), (weight, None), y)
}

/// `y = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`, for each row.
pub fn layer_norm<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    bias: Option<Tensor<T, 1>>,
    y: TensorMut<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { shape: x.shape(), is_centred: true, epsilon };
    launch(Call("layer_norm"), dev, norm, x, None, (weight, bias), y)
}

fn launch<T: Real>(
    call: Call,
    dev: &Device,
    norm: Norm,
    x: Tensor<T, 2>,
    mut residual: Option<TensorMut<T, 2>>,
    (weight, bias): (Tensor<T, 1>, Option<Tensor<T, 1>>),
    y: TensorMut<T, 2>,
) -> Result<(), Error> {
    let matrices = [x, residual.as_ref().map_or(x, TensorMut::as_tensor), y.as_tensor()];
    let vectors = [weight, bias.unwrap_or(weight)];
    let strides = [
        call.row_stride("x", matrices[0], norm.shape)?,
        call.row_stride("residual", matrices[1], norm.shape)?,
        call.row_stride("y", matrices[2], norm.shape)?,
    ];
    call.require_dense("weight", vectors[0], [norm.shape[1]])?;
    call.require_dense("bias", vectors[1], [norm.shape[1]])?;
    norm.check(call)?;
    if x.is_empty() {
        return Ok(());
    }
    let sizes = normalise_held_kernel::Config::ALL.iter().map(|config| config.row);
    let config =
        row_bytes(dev, sizes, &matrices, &vectors).map(|row| normalise_held_kernel::Config { row });
    let (residual, bias) = (residual.as_mut().map(|it| it as _), bias.as_ref().map(|it| it as _));
    match config {
        Some(config) => normalise_held_kernel::launch_with(
            dev, config, norm, strides, x, residual, weight, bias, y,
        ),
        None => normalise_streamed(dev, norm, strides, x, residual, weight, bias, y),
    }
}
