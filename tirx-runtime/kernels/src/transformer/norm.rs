//! RMS norm and layer norm.

use tirx_runtime::{Error, prelude::*};

use super::team::{size_for, teams};
use crate::{Real, Tensor, TensorMut, call::Call};

/// `y = x / sqrt(mean(x²) + epsilon) * weight`, for each row.
pub fn rms_norm<T: Real>(
    dev: &Device,
    x: Tensor<T, 2>,
    weight: Tensor<T, 1>,
    y: TensorMut<T, 2>,
    epsilon: f32,
) -> Result<(), Error> {
    let norm = Norm { weight, bias: None, is_centred: false, epsilon };
    norm.apply(Call("rms_norm"), dev, x, None, y)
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
    let norm = Norm { weight, bias: None, is_centred: false, epsilon };
    norm.apply(Call("add_rms_norm"), dev, x, Some(residual), y)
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
    Norm { weight, bias, is_centred: true, epsilon }.apply(Call("layer_norm"), dev, x, None, y)
}

pub(super) fn require_epsilon(call: Call, epsilon: f32) -> Result<(), Error> {
    let is_valid = epsilon >= 0.0 && epsilon.is_finite();
    call.require(is_valid, "epsilon", epsilon, "it must be finite and not negative")
}

struct Norm<'a, T: Real> {
    weight: Tensor<'a, T, 1>,
    bias: Option<Tensor<'a, T, 1>>,
    is_centred: bool,
    epsilon: f32,
}

impl<T: Real> Norm<'_, T> {
    fn apply(
        self,
        call: Call,
        dev: &Device,
        x: Tensor<T, 2>,
        mut residual: Option<TensorMut<T, 2>>,
        y: TensorMut<T, 2>,
    ) -> Result<(), Error> {
        let Norm { weight, bias, is_centred, epsilon } = self;
        let shape @ [_, columns] = x.shape();
        let residual_stride =
            residual.as_ref().map(|it| call.row_stride("residual", it.as_tensor(), shape));
        let job = Job {
            shape,
            x_stride: call.row_stride("x", x, shape)?,
            residual_stride: residual_stride.transpose()?.unwrap_or_default(),
            y_stride: call.row_stride("y", y.as_tensor(), shape)?,
            team: size_for(columns),
            is_centred,
            epsilon,
        };
        call.require_dense("weight", weight, [columns])?;
        bias.map(|bias| call.require_dense("bias", bias, [columns])).transpose()?;
        require_epsilon(call, epsilon)?;
        if x.is_empty() {
            return Ok(());
        }
        let residual = residual.as_mut().map(|it| it as _);
        normalise(dev, job, x, residual, weight, bias.as_ref().map(|it| it as _), y)
    }
}

#[device]
struct Job {
    shape: [usize; 2],
    x_stride: usize,
    residual_stride: usize,
    y_stride: usize,
    team: usize,
    is_centred: bool,
    epsilon: f32,
}

/// A row of one piece stays in registers. A longer one is read again for each sweep, from L2.
#[kernel(
    grid = [job.shape[0].div_ceil(THREADS / job.team)],
    warps = WARPS,
    with(T = [f16, bf16, f32]),
    uses(Job, teams),
    fast_math,
    dependent_launch,
)]
pub(super) fn normalise<T: Float>(
    job: Job,
    x: &[T],
    residual: Option<&mut [T]>,
    weight: &[T],
    bias: Option<&[T]>,
    y: &mut [T],
) {
    let columns = job.shape[1];
    let team = Team::new(job.team, columns);
    let row = team.index;
    let x = global_view(x, job.shape, strides = [job.x_stride, 1]);
    let y = global_view(y, job.shape, strides = [job.y_stride, 1]);
    let weight = global_view(weight, [1, columns]);

    // The weights of the first piece arrive while the row is reduced.
    let mut weights = team.load(weight, 0, 0);
    let mut held = [T::ZERO; HELD];
    let mut sum = 0.0;
    for piece in 0..team.pieces {
        held = team.load(x, row, piece);
        if let Some(residual) = residual {
            let residual = global_view(residual, job.shape, strides = [job.residual_stride, 1]);
            let earlier = team.load(residual, row, piece);
            let sums: [f32; HELD] = std::array::from_fn(|i| held[i] as f32 + earlier[i] as f32);
            team.store(residual, row, piece, sums);
            held = sums.map(|it| it as T);
        }
        sum += match job.is_centred {
            true => total(|i| held[i] as f32),
            false => total(|i| held[i] as f32 * held[i] as f32),
        };
    }
    let [mut variance] = team.means([sum]);

    let mut mean = 0.0;
    if job.is_centred {
        mean = variance;
        let mut squares = 0.0;
        for piece in 0..team.pieces {
            if team.pieces > 1 {
                held = team.load(x, row, piece);
            }
            let centred = team.centre(held, piece, mean);
            squares += total(|i| centred[i] * centred[i]);
        }
        [variance] = team.means([squares]);
    }

    let scale = rsqrt(variance + job.epsilon);
    for piece in 0..team.pieces {
        if team.pieces > 1 {
            weights = team.load(weight, 0, piece);
            held = match residual {
                Some(it) => team.load(
                    global_view(it, job.shape, strides = [job.residual_stride, 1]),
                    row,
                    piece,
                ),
                None => team.load(x, row, piece),
            };
        }
        let biases = match bias {
            Some(bias) => team.load(global_view(bias, [1, columns]), 0, piece),
            None => [T::ZERO; HELD],
        };
        let result =
            |i: usize| (held[i] as f32 - mean) * scale * weights[i] as f32 + biases[i] as f32;
        team.store(y, row, piece, std::array::from_fn(result));
    }
}
