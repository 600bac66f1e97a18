//! The kernels for aligned rows that fit a block's registers.
//!
//! A config gives each row `ROW` bytes of a tile, so a block takes several short rows at once.

use tirx_runtime::prelude::*;

use super::{Backward, Norm};
use crate::{Real, Tensor, call::is_aligned};

/// The bytes of a tile in the backward pass, unless one row is longer. Two such blocks share an SM,
/// so that one works while the other is at a barrier.
#[device]
pub const TILE: usize = 8192;

/// The least of `sizes` that holds a row of these arguments, if they are aligned.
pub fn row_bytes<T: Real>(
    dev: &Device,
    sizes: impl Iterator<Item = usize>,
    matrices: &[Tensor<T, 2>],
    vectors: &[Tensor<T, 1>],
) -> Option<usize> {
    // Aligned variants index in 32 bits.
    let is_small = |it: &Tensor<T, 2>| it.shape()[0] <= 1 << 30 && it.strides()[0] < 1 << 28;
    let suits = matrices.iter().all(|it| is_aligned(dev, *it) && is_small(it))
        && vectors.iter().all(|it| is_aligned(dev, *it));
    sizes.filter(|size| suits && vectors[0].shape()[0] <= size / size_of::<T>()).min()
}

/// `x` less the mean that the norm takes off each row, with zeros past the rows' end.
#[device(uses(Norm))]
fn centred<const ROWS: usize, const COLUMNS: usize>(
    norm: Norm,
    mut x: Tile<f32, ROWS, COLUMNS>,
) -> Tile<f32, ROWS, COLUMNS> {
    if norm.is_centred {
        let mean = sum(x, dim = 1, keepdim = true) / norm.shape[1] as f32;
        x = where_(arange::<u32>(COLUMNS) < norm.shape[1] as u32, x - mean, 0.0);
    }
    x
}

/// `strides` are those of `x`, `residual` and `y`.
#[kernel(
    grid = [norm.shape[0].div_ceil(ROWS)],
    warps = ROWS * ROW / 2048,
    with(T = [f16, bf16, f32]),
    config(ROW = [512, 2048, 4096, 8192, 16384, 32768]),
    uses(Norm, centred),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn normalise_held<T: Float, const ROW: usize>(
    norm: Norm,
    strides: [usize; 3],
    x: &[T],
    residual: Option<&mut [T]>,
    weight: &[T],
    bias: Option<&[T]>,
    y: &mut [T],
) {
    const ROWS: usize = 16_384usize.div_ceil(ROW);
    const COLUMNS: usize = ROW / size_of::<T>();
    let (at, columns) = ([block_idx().x * ROWS, 0], norm.shape[1]);
    let vector = |it: &[T]| load_global(global_view(it, [columns]), [0], [COLUMNS]);
    let mut x =
        load_global(global_view(x, norm.shape, strides = [strides[0], 1]), at, [ROWS, COLUMNS]);
    let weights = vector(weight);
    if let Some(residual) = residual {
        let residual = global_view(residual, norm.shape, strides = [strides[1], 1]);
        x = (x as f32 + load_global(residual, at, [ROWS, COLUMNS]) as f32) as T;
        store_global(residual, x, at);
    }
    let x = centred(norm, x as f32);
    let scale = rsqrt(sum(x * x, dim = 1, keepdim = true) / columns as f32 + norm.epsilon);
    let mut result = x * scale * weights as f32;
    if let Some(bias) = bias {
        result += vector(bias) as f32;
    }
    store_global(global_view(y, norm.shape, strides = [strides[2], 1]), result as T, at);
}

/// Each block is a group, and keeps its sums in registers.
#[kernel(
    grid = [job.groups],
    warps = ROWS * ROW / 1024,
    max_registers = 128,
    with(T = [f16, bf16, f32]),
    config(ROW = [512, 2048, 4096, 8192, 16384]),
    uses(Backward, Norm, TILE, centred),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn differentiate_held<T: Float, const ROW: usize>(
    job: Backward,
    x: &[T],
    weight: &[T],
    dy: &[T],
    dx: &mut [T],
    sums: &mut [f32],
) {
    const ROWS: usize = TILE.div_ceil(ROW);
    const COLUMNS: usize = ROW / size_of::<T>();
    let Backward { norm, strides, groups, results, accumulates } = job;
    let ([rows, columns], tile) = (norm.shape, [ROWS, COLUMNS]);
    let x = global_view(x, norm.shape, strides = [strides[0], 1]);
    let dy = global_view(dy, norm.shape, strides = [strides[1], 1]);
    let dx = global_view(dx, norm.shape, strides = [strides[2], 1]);
    let weights = load_global(global_view(weight, [columns]), [0], [COLUMNS]) as f32;
    let (mut dweight, mut dbias) = (register_tensor::<f32>(tile), register_tensor::<f32>(tile));
    // With these bounds the loop counts in 32 bits, which keeps it within its registers.
    assume(job.groups <= 1 << 16 && job.norm.shape[0] <= 1 << 30);
    let share = 1.0 / columns as f32;
    #[pipeline(stages = 3)]
    for row in (block_idx().x * ROWS..rows).step_by(groups * ROWS) {
        let (x, slopes) = (load_global(x, [row, 0], tile), load_global(dy, [row, 0], tile) as f32);
        let (x, scaled) = (centred(norm, x as f32), slopes * weights);
        let add = |a: (f32, f32, f32), b: (f32, f32, f32)| (a.0 + b.0, a.1 + b.1, a.2 + b.2);
        let (squares, along, drift) =
            reduce((x * x, scaled * x, scaled), add, dim = 1, keepdim = true);
        // Rows past the end must add zeros, even if `epsilon` is 0.
        let variance = squares * share + norm.epsilon;
        let scale = where_(variance == 0.0, 0.0, rsqrt(variance));
        let (normal, drift) = (x * scale, where_(norm.is_centred, drift * share, 0.0));
        let mut gradient = (scaled - drift - normal * (along * share * scale)) * scale;
        dweight += slopes * normal;
        dbias += slopes;
        if accumulates {
            gradient += load_global(dx, [row, 0], tile) as f32;
        }
        store_global(dx, gradient as T, [row, 0]);
    }
    let sums = global_view(sums, [results, groups, columns]);
    store_global(sums, sum(dweight, dim = 0), [0, block_idx().x, 0]);
    store_global(sums, sum(dbias, dim = 0), [1, block_idx().x, 0]);
}
