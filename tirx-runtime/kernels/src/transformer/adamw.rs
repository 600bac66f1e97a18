//! AdamW over a list of tensors, in chunks of one size whichever tensor they are of.

use tirx_runtime::{Error, prelude::*};

use crate::{Real, Tensor, TensorMut, call::Call};

/// The hyperparameters of a step. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW {
    /// The learning rate.
    pub learning_rate: f64,
    /// How much of the first and of the second moment a step keeps.
    pub betas: (f64, f64),
    /// What is added to the root of the second moment.
    pub epsilon: f64,
    /// The decoupled weight decay.
    pub weight_decay: f64,
    /// The number of this step, from 1.
    pub step: u64,
}

impl Default for AdamW {
    fn default() -> Self {
        AdamW {
            learning_rate: 1e-3,
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 1e-2,
            step: 1,
        }
    }
}

/// A flattened tensor with its gradient and its moments, which start as zeros.
#[derive(Debug)]
pub struct Parameter<'a, T: Real> {
    /// What the step updates.
    pub weights: TensorMut<'a, T, 1>,
    /// The gradient of the weights.
    pub gradient: Tensor<'a, T, 1>,
    /// The first moment.
    pub exp_avg: TensorMut<'a, f32, 1>,
    /// The second moment.
    pub exp_avg_sq: TensorMut<'a, f32, 1>,
}

/// One step of `torch.optim.AdamW` on all the `parameters`.
pub fn adamw<T: Real>(
    dev: &Device,
    parameters: &mut [Parameter<T>],
    settings: AdamW,
) -> Result<(), Error> {
    let call = Call("adamw");
    let step = coefficients(call, settings)?;
    let (mut weights, mut gradients, mut means, mut squares) = (vec![], vec![], vec![], vec![]);
    let mut chunks = 0;
    for parameter in parameters {
        let shape = parameter.weights.shape();
        call.require_contiguous("weights", parameter.weights.as_tensor())?;
        call.require_dense("gradient", parameter.gradient, shape)?;
        call.require_dense("exp_avg", parameter.exp_avg.as_tensor(), shape)?;
        call.require_dense("exp_avg_sq", parameter.exp_avg_sq.as_tensor(), shape)?;
        chunks += shape[0].div_ceil(CHUNK);
        weights.push(&mut parameter.weights);
        gradients.push(parameter.gradient);
        means.push(&mut parameter.exp_avg);
        squares.push(&mut parameter.exp_avg_sq);
    }
    if chunks == 0 {
        return Ok(());
    }
    // The table is built on the device, since a capture cannot upload one.
    let mut starts = dev.scratch(gradients.len())?;
    number_chunks(dev, gradients.clone(), &mut starts)?;
    update(dev, chunks, step, &starts, gradients, weights, means, squares)
}

fn coefficients(call: Call, settings: AdamW) -> Result<Step, Error> {
    let AdamW { learning_rate, betas: (beta1, beta2), epsilon, weight_decay, step } = settings;
    for (name, value) in
        [("learning_rate", learning_rate), ("epsilon", epsilon), ("weight_decay", weight_decay)]
    {
        let is_valid = value >= 0.0 && value.is_finite();
        call.require(is_valid, name, value, "it must be finite and not negative")?;
    }
    for beta in [beta1, beta2] {
        call.require((0.0..1.0).contains(&beta), "betas", beta, "each must be in 0..1")?;
    }
    call.require(step > 0, "step", step, "steps count from 1")?;
    let correction = |beta: f64| 1.0 - beta.powf(step as f64);
    Ok(Step {
        decay: (1.0 - learning_rate * weight_decay) as f32,
        kept: [beta1 as f32, beta2 as f32],
        added: [(1.0 - beta1) as f32, (1.0 - beta2) as f32],
        size: (learning_rate / correction(beta1)) as f32,
        root_scale: correction(beta2).sqrt().recip() as f32,
        epsilon: epsilon as f32,
    })
}

#[device]
const CHUNK: usize = 4096;

#[device]
struct Step {
    decay: f32,
    kept: [f32; 2],
    added: [f32; 2],
    size: f32,
    root_scale: f32,
    epsilon: f32,
}

/// Gives each tensor the number of its first chunk.
#[kernel(
    grid = [1],
    warps = 1,
    with(T = [f16, bf16, f32]),
    uses(CHUNK),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn number_chunks<T: Float>(tensors: &[&[T]], starts: &mut [u32]) {
    let share = tensors.len().div_ceil(32);
    let (from, to) = (lane_idx() * share, ((lane_idx() + 1) * share).min(tensors.len()));
    let chunks = |at: usize| tensors[at].len().div_ceil(CHUNK) as u32;
    let own: u32 = (from..to).map(chunks).sum();
    let mut start = super::scan::warps::inclusive_sum(own) - own;
    for at in from..to {
        starts[at] = start;
        start += chunks(at);
    }
}

#[kernel(
    grid = [chunks],
    warps = 8,
    with(T = [f16, bf16, f32]),
    uses(CHUNK, Step),
    fast_math,
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn update<T: Float>(
    chunks: usize,
    step: Step,
    starts: &[u32],
    gradients: &[&[T]],
    weights: &mut [&mut [T]],
    means: &mut [&mut [f32]],
    squares: &mut [&mut [f32]],
) {
    const TILE: usize = 2048;
    let (chunk, starts) = (block_idx().x as u32, global_view(starts, [gradients.len()]));
    let (mut tensor, mut end) = (0, gradients.len());
    while tensor + 1 < end {
        let middle = (tensor + end) / 2;
        if starts[[middle]] <= chunk { tensor = middle } else { end = middle }
    }
    let shape = [gradients[tensor].len()];
    let (gradients, weights) =
        (global_view(gradients[tensor], shape), global_view(weights[tensor], shape));
    let (means, squares) = (global_view(means[tensor], shape), global_view(squares[tensor], shape));
    for tile in 0..CHUNK / TILE {
        let at = [(chunk - starts[[tensor]]) as usize * CHUNK + tile * TILE];
        let (gradient, weight) =
            (load_global(gradients, at, [TILE]), load_global(weights, at, [TILE]));
        let (mean, square) = (load_global(means, at, [TILE]), load_global(squares, at, [TILE]));
        let gradient = gradient as f32;
        let mean = step.kept[0] * mean + step.added[0] * gradient;
        let square = step.kept[1] * square + step.added[1] * gradient * gradient;
        let change = mean / (square.sqrt() * step.root_scale + step.epsilon);
        store_global(weights, (weight as f32 * step.decay - step.size * change) as T, at);
        store_global(means, mean, at);
        store_global(squares, square, at);
    }
}
