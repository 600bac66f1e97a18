//! Cross-entropy and its gradient.

use tirx_runtime::{Error, prelude::*};

use super::matrix::tile_offsets;
use crate::{Real, Tensor, TensorMut, call::Call};

/// The class of each row.
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a> {
    /// `[rows]`. One that is neither a class nor `ignore_index` fails a run-time check.
    pub classes: Tensor<'a, i64, 1>,
    /// Rows with this label have no loss and no gradient. PyTorch's default is -100.
    pub ignore_index: i64,
}

/// `loss = -log(softmax(logits)[label])` for each row, as with PyTorch's `reduction="none"`.
///
/// `statistics` is `[rows, 2]`, and gets what the backward pass needs: the row's maximum, and the
/// rest of its log-sum-exp. One number would round that rest away beside logits such as -1e30.
/// A label whose logit is negative infinity has an infinite loss.
pub fn cross_entropy<T: Real>(
    dev: &Device,
    logits: Tensor<T, 2>,
    labels: Labels,
    loss: TensorMut<f32, 1>,
    statistics: TensorMut<f32, 2>,
) -> Result<(), Error> {
    use measure_loss_kernel::{Config, launch_with};
    let (call, shape @ [rows, classes]) = (Call("cross_entropy"), logits.shape());
    let stride = call.row_stride("logits", logits, shape)?;
    call.require_dense("labels", labels.classes, [rows])?;
    call.require_dense("loss", loss.as_tensor(), [rows])?;
    call.require_dense("statistics", statistics.as_tensor(), [rows, 2])?;
    let config = Config { rows: if classes <= 2048 { 8 } else { 1 } };
    let Labels { classes: labels, ignore_index } = labels;
    launch_with(dev, config, shape, stride, ignore_index, logits, labels, loss, statistics)
}

/// The gradient of [`cross_entropy`], from the gradient `dloss` of each row's loss.
///
/// For a mean or a sum, give `dloss` a stride of 0.
pub fn cross_entropy_backward<T: Real>(
    dev: &Device,
    logits: Tensor<T, 2>,
    labels: Labels,
    statistics: Tensor<f32, 2>,
    dloss: Tensor<f32, 1>,
    dlogits: TensorMut<T, 2>,
) -> Result<(), Error> {
    let (call, shape @ [rows, _]) = (Call("cross_entropy_backward"), logits.shape());
    let strides = [
        call.row_stride("logits", logits, shape)?,
        dloss.strides()[0],
        call.row_stride("dlogits", dlogits.as_tensor(), shape)?,
    ];
    call.require_dense("labels", labels.classes, [rows])?;
    call.require_dense("statistics", statistics, [rows, 2])?;
    call.require_shape("dloss", dloss.shape(), [rows])?;
    let Labels { classes: labels, ignore_index } = labels;
    differentiate_loss(
        dev,
        shape,
        strides,
        ignore_index,
        logits,
        labels,
        statistics,
        dloss,
        dlogits,
    )
}

/// An online softmax in each thread, so that threads meet only after the loop.
#[kernel(
    grid = [shape[0].div_ceil(ROWS)],
    warps = 8,
    with(T = [f16, bf16, f32]),
    config(ROWS = [1, 8]),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn measure_loss<T: Float, const ROWS: usize>(
    shape: [usize; 2],
    stride: usize,
    ignore_index: i64,
    logits: &[T],
    labels: &[i64],
    loss: &mut [f32],
    statistics: &mut [f32],
) {
    const HELD: usize = 16;
    let first = block_idx().x * ROWS;
    let logits = global_view(logits, shape, strides = [stride, 1]);
    let labels = load_global(global_view(labels, [shape[0]]), [first], [ROWS], fill = ignore_index);
    let is_ignored = labels == ignore_index;
    let is_valid = is_ignored | ((labels as u64) < shape[1] as u64);
    assert!(min(is_valid as u32) == 1, "a label is not a class");
    let own = gather(logits, (arange::<usize>(ROWS) + first, labels)) as f32;

    // The maximum starts finite, so that its difference from negative infinity is not NaN.
    let mut tops = register_tensor::<f32>([ROWS, 256 / ROWS, 1], init = f32::MIN);
    let mut totals = register_tensor::<f32>([ROWS, 256 / ROWS, 1]);
    for start in (0..shape[1]).step_by(256 * HELD / ROWS) {
        let tile =
            load_global(logits, [first, start], [ROWS, 256 * HELD / ROWS], fill = T::NEG_INFINITY);
        let tile =
            rearrange(tile, "r (a t v) -> r t (a v)", t = 256 / ROWS, v = 16 / size_of::<T>())
                as f32;
        let new_tops = maximum(tops, max(tile, dim = 2, keepdim = true));
        totals = totals * exp(tops - new_tops) + sum(exp(tile - new_tops), dim = 2, keepdim = true);
        tops = new_tops;
    }
    let top = max(tops, dim = 1, keepdim = true);
    let total = reshape(sum(totals * exp(tops - top), dim = 1), [ROWS]);
    let (top, rest) = (reshape(top, [ROWS]), where_(total == 0.0, 0.0, total.ln()));

    store_global(global_view(loss, [shape[0]]), where_(is_ignored, 0.0, top - own + rest), [first]);
    let statistics = global_view(statistics, [shape[0], 2]);
    store_global(statistics, top, [first, 0], dims = [0]);
    store_global(statistics, rest, [first, 1], dims = [0]);
}

#[kernel(
    grid = [shape[0] * shape[1].div_ceil(COLUMNS)],
    with(T = [f16, bf16, f32]),
    uses(tile_offsets),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn differentiate_loss<T: Float>(
    shape: [usize; 2],
    strides: [usize; 3],
    ignore_index: i64,
    logits: &[T],
    labels: &[i64],
    statistics: &[f32],
    dloss: &[f32],
    dlogits: &mut [T],
) {
    const COLUMNS: usize = 2048;
    let at @ [row, start] = tile_offsets(shape[1], [1, COLUMNS]);
    let tile = load_global(global_view(logits, shape, strides = [strides[0], 1]), at, [COLUMNS]);
    let label = global_view(labels, [shape[0]])[[row]];
    let statistics = global_view(statistics, [shape[0], 2]);
    let slope = global_view(dloss, [shape[0], 1], strides = [strides[1], 1])[[row, 0]];
    let probabilities = exp(tile as f32 - statistics[[row, 0]] - statistics[[row, 1]]);
    let own = (label as usize - start).min(COLUMNS) as u32;
    let gradient =
        where_(arange::<u32>(COLUMNS) == own, probabilities - 1.0, probabilities) * slope;
    let dlogits = global_view(dlogits, shape, strides = [strides[2], 1]);
    store_global(dlogits, where_(label == ignore_index, 0.0, gradient) as T, at);
}
