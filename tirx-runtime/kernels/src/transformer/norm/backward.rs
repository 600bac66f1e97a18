//! The backward passes.
//!
//! The weight's and the bias's gradients are added up over groups of rows, and a last launch
//! adds the groups' sums in a fixed order. The statistics are computed again from the input.

use tirx_runtime::{Error, prelude::*};

use super::held::{TILE, differentiate_held_kernel, row_bytes};
use super::streamed::{STRIP, differentiate_streamed, measure_moments};
use super::{Backward, Norm};
use crate::{Real, Tensor, TensorMut, call::Call};

/// Where a norm's backward pass writes.
#[derive(Debug)]
pub struct NormGradients<'a, T: Real> {
    /// The gradient of the input.
    pub dx: TensorMut<'a, T, 2>,
    /// The gradient of the weight.
    pub dweight: TensorMut<'a, T, 1>,
    /// The gradient of the bias, which is the sum of `dy`'s rows.
    pub dbias: Option<TensorMut<'a, T, 1>>,
}

/// The gradients of [`rms_norm`](crate::transformer::rms_norm), from the gradient `dy` of its result.
pub fn rms_norm_backward<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { shape: x.shape(), is_centred: false, epsilon };
    launch(Call("rms_norm_backward"), dev, norm, false, [x, dy], weight, gradients)
}

/// The gradients of [`add_rms_norm`](crate::transformer::add_rms_norm), whose updated `residual` it takes.
///
/// `gradients.dx` starts as the gradient of the updated residual from its later uses, and this call
/// adds to it. It is then the gradient of both `x` and the earlier residual.
pub fn add_rms_norm_backward<T: Real>(
    dev: &Device,
    residual: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let call = Call("add_rms_norm_backward");
    let norm = Norm { shape: residual.shape(), is_centred: false, epsilon };
    call.require_contiguous_rows("residual", residual)?;
    launch(call, dev, norm, true, [residual, dy], weight, gradients)
}

/// The gradients of [`layer_norm`](crate::transformer::layer_norm), from the gradient `dy` of its result.
pub fn layer_norm_backward<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    dy: Tensor<T, 2>,
    gradients: NormGradients<T>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { shape: x.shape(), is_centred: true, epsilon };
    launch(Call("layer_norm_backward"), dev, norm, false, [x, dy], weight, gradients)
}

/// If it `accumulates`, it adds to `dx`.
fn launch<T: Real>(
    call: Call,
    dev: &Device,
    norm: Norm,
    accumulates: bool,
    [x, dy]: [Tensor<T, 2>; 2],
    weight: Tensor<T, 1>,
    gradients: NormGradients<T>,
) -> Result<(), Error> {
    let NormGradients { dx, dweight, mut dbias } = gradients;
    let shape @ [rows, columns] = norm.shape;
    let strides = [
        call.row_stride("x", x, shape)?,
        call.row_stride("dy", dy, shape)?,
        call.row_stride("dx", dx.as_tensor(), shape)?,
    ];
    call.require_dense("weight", weight, [columns])?;
    call.require_dense("dweight", dweight.as_tensor(), [columns])?;
    dbias.as_ref().map(|it| call.require_dense("dbias", it.as_tensor(), [columns])).transpose()?;
    norm.check(call)?;
    if columns == 0 {
        return Ok(());
    }

    let (sms, results) = (dev.multiprocessor_count() as usize, 1 + usize::from(dbias.is_some()));
    let sizes = differentiate_held_kernel::Config::ALL.iter().map(|config| config.row);
    let held = row_bytes(dev, sizes, &[x, dy, dx.as_tensor()], &[weight]);
    let groups = match held {
        Some(row) => rows.div_ceil(TILE.div_ceil(row)).min(sms * 2 * TILE / row.max(TILE)),
        None => (BLOCKS_PER_SM * sms / columns.div_ceil(STRIP)).max(1).min(rows),
    };
    let mut sums = dev.scratch(results * groups * columns)?;
    let job = Backward { norm, strides, groups, results, accumulates };
    if let Some(row) = held {
        let config = differentiate_held_kernel::Config { row };
        differentiate_held_kernel::launch_with(dev, config, job, x, weight, dy, dx, &mut sums)?;
    } else {
        let mut moments = dev.scratch(rows.saturating_mul(4))?;
        measure_moments(dev, norm, strides, x, weight, dy, &mut moments)?;
        differentiate_streamed(dev, job, x, weight, dy, &moments, dx, &mut sums)?;
    }
    add_up_groups(dev, groups, results, &sums, dweight, dbias.as_mut().map(|it| it as _))
}

/// The blocks of `differentiate_streamed` that an SM's registers hold.
const BLOCKS_PER_SM: usize = 6;

/// A block has 8 columns, a sector of each group's row, so that even short rows keep many SMs busy.
#[kernel(
    grid = [dweight.len().div_ceil(8), results],
    warps = 8,
    with(T = [f16, bf16, f32]),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn add_up_groups<T: Float>(
    groups: usize,
    results: usize,
    sums: &[f32],
    dweight: &mut [T],
    dbias: Option<&mut [T]>,
) {
    let (columns, result) = (dweight.len(), block_idx().y);
    let column = 8 * block_idx().x + thread_idx() % 8;
    let sums = global_view(sums, [results, groups, columns]);
    let mut total = 0.0;
    for first in (thread_idx() / 8..groups).step_by(32 * 12) {
        let terms: [f32; 12] = std::array::from_fn(|i| sums[[result, first + 32 * i, column]]);
        total += terms.iter().sum::<f32>();
    }
    let totals = shared_tensor::<f32>([32, 8]);
    totals[[thread_idx() / 8, thread_idx() % 8]] = total;
    sync();
    if thread_idx() < 8 {
        let total = (0..32).map(|it| totals[[it, thread_idx()]]).sum::<f32>() as T;
        if result == 0 {
            global_view(dweight, [columns])[[column]] = total;
        } else if let Some(dbias) = dbias {
            global_view(dbias, [columns])[[column]] = total;
        }
    }
}
