//! The kernels for rows of any length and alignment.

use tirx_runtime::prelude::*;

use super::{Backward, Norm};

#[device]
const PIECE: usize = 2048;

/// The mean that a norm takes off a row.
#[device(uses(Norm, PIECE))]
fn centre<T: Float>(norm: Norm, x: Global<T, 2>, row: usize) -> f32 {
    if !norm.is_centred {
        return 0.0;
    }
    let mut sums = register_tensor::<f32>([PIECE]);
    for start in (0..norm.shape[1]).step_by(PIECE) {
        sums += load_global(x, [row, start], [PIECE]) as f32;
    }
    sum(sums) / norm.shape[1] as f32
}

/// A piece of a row less its mean, with zeros past the row's end.
#[device(uses(PIECE))]
fn centred<T: Float>(piece: Tile<T, PIECE>, left: usize, mean: f32) -> Tile<f32, PIECE> {
    where_(arange::<u32>(PIECE) < left.min(PIECE) as u32, piece as f32 - mean, 0.0)
}

/// `strides` are those of `x`, `residual` and `y`. The second sweep finds the row in a cache.
#[kernel(
    grid = [norm.shape[0]],
    warps = 8,
    with(T = [f16, bf16, f32]),
    uses(Norm, PIECE, centre, centred),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn normalise_streamed<T: Float>(
    norm: Norm,
    strides: [usize; 3],
    x: &[T],
    residual: Option<&mut [T]>,
    weight: &[T],
    bias: Option<&[T]>,
    y: &mut [T],
) {
    let (row, columns) = (block_idx().x, norm.shape[1]);
    let matrix = |x: &[T], at: usize| global_view(x, norm.shape, strides = [strides[at], 1]);
    let (x, y) = (matrix(x, 0), global_view(y, norm.shape, strides = [strides[2], 1]));
    let mean = centre(norm, x, row);
    let mut squares = register_tensor::<f32>([PIECE]);
    for start in (0..columns).step_by(PIECE) {
        let mut piece = load_global(x, [row, start], [PIECE]);
        if let Some(residual) = residual {
            let residual = global_view(residual, norm.shape, strides = [strides[1], 1]);
            piece = (piece as f32 + load_global(residual, [row, start], [PIECE]) as f32) as T;
            store_global(residual, piece, [row, start]);
        }
        let piece = centred(piece, columns - start, mean);
        squares += piece * piece;
    }
    let scale = rsqrt(sum(squares) / columns as f32 + norm.epsilon);
    if residual.is_some() {
        sync();
    }
    for start in (0..columns).step_by(PIECE) {
        let vector = |it: &[T]| load_global(global_view(it, [columns]), [start], [PIECE]) as f32;
        let weights = vector(weight);
        let piece = match residual {
            Some(residual) => load_global(matrix(residual, 1), [row, start], [PIECE]),
            None => load_global(x, [row, start], [PIECE]),
        };
        let mut result = (piece as f32 - mean) * scale * weights;
        if let Some(bias) = bias {
            result += vector(bias);
        }
        store_global(y, result as T, [row, start]);
    }
}

/// Gives each row the four `moments` that its gradient needs. `strides` are those of `x` and `dy`.
#[kernel(
    grid = [norm.shape[0]],
    warps = 8,
    with(T = [f16, bf16, f32]),
    uses(Norm, PIECE, centre, centred),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn measure_moments<T: Float>(
    norm: Norm,
    strides: [usize; 3],
    x: &[T],
    weight: &[T],
    dy: &[T],
    moments: &mut [f32],
) {
    let (row, columns) = (block_idx().x, norm.shape[1]);
    let x = global_view(x, norm.shape, strides = [strides[0], 1]);
    let dy = global_view(dy, norm.shape, strides = [strides[1], 1]);
    let mean = centre(norm, x, row);
    let zeros = register_tensor::<f32>([PIECE]);
    let mut sums = (zeros, zeros, zeros);
    for start in (0..columns).step_by(PIECE) {
        let piece = centred(load_global(x, [row, start], [PIECE]), columns - start, mean);
        let weights = load_global(global_view(weight, [columns]), [start], [PIECE]) as f32;
        let scaled = load_global(dy, [row, start], [PIECE]) as f32 * weights;
        sums = (sums.0 + piece * piece, sums.1 + piece * scaled, sums.2 + scaled);
    }
    let (squares, along, drift) = reduce(sums, |a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2));
    let share = 1.0 / columns as f32;
    let scale = rsqrt(squares * share + norm.epsilon);
    if thread_idx() == 0 {
        let drift = if norm.is_centred { drift * share } else { 0.0 };
        for (at, moment) in [mean, scale, along * share * scale, drift].into_iter().enumerate() {
            global_view(moments, [norm.shape[0], 4])[[row, at]] = moment;
        }
    }
}

/// The columns that a block of `differentiate_streamed` has.
#[device]
pub const STRIP: usize = 1024;

/// A block takes a strip of a group's rows.
#[kernel(
    grid = [job.norm.shape[1].div_ceil(STRIP), job.groups],
    with(T = [f16, bf16, f32]),
    uses(Backward, Norm, STRIP),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub fn differentiate_streamed<T: Float>(
    job: Backward,
    x: &[T],
    weight: &[T],
    dy: &[T],
    moments: &[f32],
    dx: &mut [T],
    sums: &mut [f32],
) {
    let Backward { norm, strides, groups, results, accumulates } = job;
    let ([rows, columns], column, group) = (norm.shape, block_idx().x * STRIP, block_idx().y);
    let x = global_view(x, norm.shape, strides = [strides[0], 1]);
    let dy = global_view(dy, norm.shape, strides = [strides[1], 1]);
    let dx = global_view(dx, norm.shape, strides = [strides[2], 1]);
    let weights = load_global(global_view(weight, [columns]), [column], [STRIP]) as f32;
    let (mut dweight, mut dbias) =
        (register_tensor::<f32>([STRIP]), register_tensor::<f32>([STRIP]));
    for row in (group..rows).step_by(groups) {
        let [mean, scale, along, drift] =
            [0, 1, 2, 3].map(|at| global_view(moments, [rows, 4])[[row, at]]);
        let normal = (load_global(x, [row, column], [STRIP]) as f32 - mean) * scale;
        let slopes = load_global(dy, [row, column], [STRIP]) as f32;
        let earlier = load_global(dx, [row, column], [STRIP], mask = accumulates) as f32;
        store_global(
            dx,
            ((slopes * weights - drift - normal * along) * scale + earlier) as T,
            [row, column],
        );
        dweight += slopes * normal;
        dbias += slopes;
    }
    let sums = global_view(sums, [results, groups, columns]);
    store_global(sums, dweight, [0, group, column]);
    store_global(sums, dbias, [1, group, column]);
}
