use tirx_kernels::{Real, transformer::*};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

const SETTINGS: AdamW =
    AdamW { learning_rate: 0.05, betas: (0.9, 0.999), epsilon: 1e-8, weight_decay: 0.1, step: 1 };

/// The weight and the two moments after a step.
fn reference([weight, mean, square]: [f64; 3], gradient: f64, step: u64) -> [Bounded; 3] {
    let AdamW { learning_rate, betas: (beta1, beta2), epsilon, weight_decay, .. } = SETTINGS;
    let mean_size = beta1 * mean.abs() + (1.0 - beta1) * gradient.abs();
    let mean = beta1 * mean + (1.0 - beta1) * gradient;
    let square = beta2 * square + (1.0 - beta2) * gradient * gradient;
    let root = (square / (1.0 - beta2.powi(step as i32))).sqrt();
    let rate = learning_rate / (1.0 - beta1.powi(step as i32)) / (root + epsilon);
    let updated = weight * (1.0 - learning_rate * weight_decay) - rate * mean;
    // The root and the quotient are approximate, by 4 units each.
    let slack = U * (3.0 * weight.abs() + 20.0 * rate * mean_size);
    [(updated, slack), (mean, 3.0 * U * mean_size), (square, 4.0 * U * square)]
}

/// Takes three steps, and checks each from the state that the one before left.
fn check<T: Real>(
    dev: &Device,
    start: &[Vec<T>],
    gradient: impl Fn(u64, usize) -> Vec<T>,
) -> Outcome {
    let state = |it: &Vec<T>| Ok((dev.upload(it)?, dev.zeros(it.len())?, dev.zeros(it.len())?));
    let mut states = start.iter().map(state).collect::<Outcome<Vec<_>>>()?;
    for step in 1..=3 {
        let (mut gradients, mut expected) = (vec![], vec![]);
        for (weights, means, squares) in &states {
            let slopes = gradient(step, weights.len());
            let before =
                [widen(&weights.to_vec()?), widen(&means.to_vec()?), widen(&squares.to_vec()?)];
            let after =
                |(i, slope)| reference(before.each_ref().map(|it: &Vec<f64>| it[i]), slope, step);
            expected.push(widen(&slopes).into_iter().enumerate().map(after).collect::<Vec<_>>());
            gradients.push(dev.upload(&slopes)?);
        }
        let mut parameters = vec![];
        for ((weights, means, squares), gradient) in states.iter_mut().zip(&gradients) {
            parameters.push(Parameter {
                weights: vector_mut(weights),
                gradient: vector(gradient),
                exp_avg: vector_mut(means),
                exp_avg_sq: vector_mut(squares),
            });
        }
        replay(dev, || adamw(dev, &mut parameters, AdamW { step, ..SETTINGS }))?;
        for ((weights, means, squares), expected) in states.iter().zip(expected) {
            let part = |at: usize| expected.iter().map(|it| it[at]).collect::<Vec<_>>();
            assert_close("weights", &weights.to_vec()?, &part(0));
            assert_close("exp_avg", &means.to_vec()?, &part(1));
            assert_close("exp_avg_sq", &squares.to_vec()?, &part(2));
        }
    }
    Ok(())
}

fn check_lengths<T: Real>(dev: &Device, lengths: &[usize]) -> Outcome {
    let start: Vec<_> = (0..).zip(lengths).map(|(seed, &len)| random::<T>(len, seed)).collect();
    check(dev, &start, |step, len| random(len, 100 + step))
}

#[test]
fn tensors_of_any_lengths_are_updated() -> Outcome {
    for dev in devices() {
        check_lengths::<f32>(&dev, &[0, 1, 4099, 0, 0, 7, 0])?;
        check_lengths::<bf16>(&dev, &[4096, 8])?;
    }
    check_lengths::<f16>(&device(), &[vec![3], vec![0; 31], vec![9000, 5]].concat())?;
    check_lengths::<f32>(&device(), &[])
}

#[test]
fn the_formula_is_pytorchs() -> Outcome {
    let (weights, gradients) = (given("adamw.weights"), given("adamw.gradients"));
    let gradient = |step: u64, len| gradients[(step as usize - 1) * len..][..len].to_vec();
    check(&device(), std::slice::from_ref(&weights), gradient)?;
    let after_three = |(i, weight): (usize, f64)| {
        let advance = |state: [Bounded; 3], step| {
            reference(state.map(|it| it.0), gradient(step, 50)[i].into(), step)
        };
        (1..=3).fold([(weight, 0.0), (0.0, 0.0), (0.0, 0.0)], advance)[0]
    };
    let updated: Vec<_> = widen(&weights).into_iter().enumerate().map(after_three).collect();
    assert_is_pytorchs("adamw.updated", &updated);
    Ok(())
}
