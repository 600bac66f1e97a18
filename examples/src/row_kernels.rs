//! The plainest forms of memory-bound kernels, which the benchmarks compare with Triton's.

use tirx_runtime::prelude::*;

/// `z = x + y`.
#[kernel(grid = [z.len().div_ceil(BLOCK)], fast_math)]
pub fn add(x: &[f32], y: &[f32], z: &mut [f32]) {
    const BLOCK: usize = 1024;
    let (shape, at) = ([z.len()], [block_idx().x * BLOCK]);
    let sum = load_global(global_view(x, shape), at, [BLOCK])
        + load_global(global_view(y, shape), at, [BLOCK]);
    store_global(global_view(z, shape), sum, at);
}

/// The softmax of rows that fit one block's registers.
#[kernel(grid = [rows], warps = 8, fast_math)]
pub fn short_softmax(rows: usize, columns: usize, x: &[f32], y: &mut [f32]) {
    const BLOCK: usize = 4096;
    assume(columns <= BLOCK);
    let at = [block_idx().x, 0];
    let row = load_global(global_view(x, [rows, columns]), at, [BLOCK], fill = f32::NEG_INFINITY);
    let weights = exp(row - max(row));
    store_global(global_view(y, [rows, columns]), weights * sum(weights).recip(), at);
}

/// Adds the sum of `x` to `total[0]`. Blocks add theirs in any order, so the last bits may vary.
#[kernel(grid = [x.len().div_ceil(BLOCK)], warps = 8, fast_math)]
pub fn add_up(x: &[f32], total: &mut [f32]) {
    const BLOCK: usize = 8192;
    let piece = load_global(global_view(x, [x.len()]), [block_idx().x * BLOCK], [BLOCK]);
    atomic::add(global_view(total, [1]), (0,), sum(piece));
}

/// RMS norm of rows that fit one block's registers, and so are read once.
#[kernel(grid = [rows], warps = 8, fast_math, with(T = [f16, bf16], BLOCK = [4096, 8192]))]
pub fn short_rms_norm<T: Float, const BLOCK: usize>(
    rows: usize,
    columns: usize,
    eps: f32,
    x: &[T],
    gain: &[T],
    y: &mut [T],
) {
    assume(columns <= BLOCK);
    let at = [block_idx().x, 0];
    let row = load_global(global_view(x, [rows, columns]), at, [BLOCK]) as f32;
    let gain = load_global(global_view(gain, [columns]), [0], [BLOCK]) as f32;
    let scale = rsqrt(sum(row * row) / columns as f32 + eps);
    store_global(global_view(y, [rows, columns]), (row * scale * gain) as T, at);
}

/// Scales each row to a mean of 0 and a variance of 1, then applies `gain` and `bias`.
///
/// A block holds a whole row, so the caller picks a `BLOCK` of at least `columns`.
#[kernel(grid = [rows], warps = 8, fast_math, with(BLOCK = [1024, 4096]))]
pub fn layer_norm<const BLOCK: usize>(
    rows: usize,
    columns: usize,
    eps: f32,
    x: &[f16],
    gain: &[f16],
    bias: &[f16],
    y: &mut [f16],
) {
    assume(columns <= BLOCK);
    let at = [block_idx().x, 0];
    let row = load_global(global_view(x, [rows, columns]), at, [BLOCK]) as f32;
    // Elements past the row's end load as 0, and must be 0 again once the mean is taken off.
    let centred = where_(arange::<usize>(BLOCK) < columns, row - sum(row) / columns as f32, 0.0);
    let scale = rsqrt(sum(centred * centred) / columns as f32 + eps);
    let gain = load_global(global_view(gain, [columns]), [0], [BLOCK]) as f32;
    let bias = load_global(global_view(bias, [columns]), [0], [BLOCK]) as f32;
    store_global(global_view(y, [rows, columns]), (centred * scale * gain + bias) as f16, at);
}
