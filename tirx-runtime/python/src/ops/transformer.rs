//! Norms, activations, losses, routing, sampling and the optimiser.

use pyo3::prelude::*;
use tirx_kernels::transformer::{
    self as library, AdamW, Angles, Dispatch, Labels, NormGradients, Order, Pairing, Parameter,
    Sampling,
};
use tirx_runtime::{Error, prelude::*};

use super::operand::{Operand, run};

operations! {
    fn norm(x, weight, bias => y; is_centred: bool, epsilon: f32) |dev| {
        with_type!(T in [f16, bf16, f32] of x => match is_centred {
            true => library::layer_norm::<T>(dev, x.get()?, weight.get()?, bias.optional()?, y.get_mut()?, epsilon),
            false => library::rms_norm::<T>(dev, x.get()?, weight.get()?, y.get_mut()?, epsilon),
        })
    }

    fn norm_backward(x, weight, dy => dx, dweight, dbias; is_centred: bool, epsilon: f32) |dev| {
        with_type!(T in [f16, bf16, f32] of x => {
            let gradients = NormGradients::<T> { dx: dx.get_mut()?, dweight: dweight.get_mut()?, dbias: dbias.optional_mut()? };
            let backward = if is_centred { library::layer_norm_backward } else { library::rms_norm_backward };
            backward(dev, x.get()?, weight.get()?, dy.get()?, gradients, epsilon)
        })
    }

    fn swiglu(gate, up => y) |dev| {
        with_type!(T in [f16, bf16, f32] of gate => library::swiglu::<T>(dev, gate.get()?, up.get()?, y.get_mut()?))
    }

    fn swiglu_backward(gate, up, dy => gradients) |dev| {
        with_type!(T in [f16, bf16, f32] of gate => library::swiglu_backward::<T>(dev, gate.get()?, up.get()?, dy.get()?, gradients.get_mut()?))
    }

    fn rope(positions, inverse_frequencies => x; interleaved: bool, is_backward: bool) |dev| {
        let angles = Angles::InverseFrequencies(inverse_frequencies.get()?);
        let pairing = if interleaved { Pairing::Interleaved } else { Pairing::HalfSplit };
        with_type!(T in [f16, bf16, f32] of x => {
            let rotate = if is_backward { library::rope_backward::<T> } else { library::rope::<T> };
            rotate(dev, x.get_mut()?, positions.get()?, angles, pairing)
        })
    }

    fn cross_entropy(logits, target => loss, statistics; ignore_index: i64) |dev| {
        let labels = Labels { classes: target.get()?, ignore_index };
        with_type!(T in [f16, bf16, f32] of logits => library::cross_entropy::<T>(dev, logits.get()?, labels, loss.get_mut()?, statistics.get_mut()?))
    }

    fn cross_entropy_backward(logits, target, statistics, dloss => dlogits; ignore_index: i64) |dev| {
        let labels = Labels { classes: target.get()?, ignore_index };
        with_type!(T in [f16, bf16, f32] of logits => {
            library::cross_entropy_backward::<T>(dev, logits.get()?, labels, statistics.get()?, dloss.get()?, dlogits.get_mut()?)
        })
    }

    fn top_k_gates(logits => experts, gates; renormalise: bool) |dev| {
        with_type!(T in [f16, bf16, f32] of logits => library::top_k_gates::<T>(dev, logits.get()?, experts.get_mut()?, gates.get_mut()?, renormalise))
    }

    fn sort_by_expert(experts => offsets, tokens, rows) |dev| {
        let dispatch = Dispatch { offsets: offsets.get_mut()?, tokens: tokens.get_mut()?, rows: rows.get_mut()? };
        library::sort_by_expert(dev, experts.get()?, dispatch)
    }

    fn combine_experts(outputs, rows, gates => y) |dev| {
        with_type!(T in [f16, bf16, f32] of outputs => library::combine_experts::<T>(dev, outputs.get()?, rows.get()?, gates.get()?, y.get_mut()?))
    }

    fn sample(logits, counters => tokens; temperature: f32, top_k: usize, top_p: f32, seed: u64) |dev| {
        let sampling = Sampling { temperature, top_k, top_p, seed };
        with_type!(T in [f16, bf16, f32] of logits => library::sample::<T>(dev, logits.get()?, counters.get()?, tokens.get_mut()?, sampling))
    }

    fn cumsum(x => y) |dev| {
        with_type!(T in [f16, bf16, f32, i32, i64] of x => library::inclusive_sum::<T>(dev, x.get()?, y.get_mut()?))
    }

    fn sort( => keys, values; descending: bool) |dev| {
        let order = if descending { Order::Descending } else { Order::Ascending };
        with_type!(T in [f32, i32] of keys => library::sort::<T>(dev, keys.get_mut()?, values.optional_mut()?, order))
    }
}

/// A step of AdamW, on vectors of one dtype: each parameter with its gradient and its two moments.
#[pyfunction]
pub fn adamw<'py>(
    py: Python<'py>,
    parameters: Vec<[Bound<'py, PyAny>; 4]>,
    learning_rate: f64,
    betas: (f64, f64),
    epsilon: f64,
    weight_decay: f64,
    step: u64,
) -> PyResult<()> {
    let roles = [("parameter", true), ("gradient", false), ("exp_avg", true), ("exp_avg_sq", true)];
    let tensors = parameters.iter().flat_map(|four| roles.into_iter().zip(four));
    let tensors =
        Vec::from_iter(tensors.map(|((name, is_written), tensor)| (name, tensor, is_written)));
    let settings = AdamW { learning_rate, betas, epsilon, weight_decay, step };
    run(py, "adamw", &tensors, |dev, operands| {
        let Some(first) = operands.first() else { return Ok(()) };
        with_type!(T in [f16, bf16, f32] of first => {
            let parameters = operands.as_chunks_mut().0.iter_mut().map(parameter::<T>);
            library::adamw(dev, &mut parameters.collect::<Result<Vec<_>, _>>()?, settings)
        })
    })
}

fn parameter<'a, T: tirx_kernels::Real>(
    [weights, gradient, first, second]: &'a mut [Operand; 4],
) -> Result<Parameter<'a, T>, Error> {
    Ok(Parameter {
        weights: weights.get_mut()?,
        gradient: gradient.get()?,
        exp_avg: first.get_mut()?,
        exp_avg_sq: second.get_mut()?,
    })
}
