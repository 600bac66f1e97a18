//! Attention and its gradients in `f64`, each with a first-order bound on a kernel's error.

use std::ops::Range;

use tirx_kernels::{Half, attention::Options};

use crate::layer::{Layer, Results, UNTOUCHED};
use crate::support::{rounding_error, unit_roundoff, widen};

/// An exact value, and how far from it a kernel may be before it rounds.
pub type Bounded = (f64, f64);

const SINGLE: f64 = f32::EPSILON as f64 / 2.0;

/// The relative error of PTX's `tanh.approx`.
const TANH: f64 = 1.0 / 2048.0;

fn dot(a: &[f64], b: &[f64]) -> Bounded {
    let (mut sum, mut size) = (0.0, 0.0);
    for (a, b) in a.iter().zip(b) {
        (sum, size) = (sum + a * b, size + (a * b).abs());
    }
    (sum, (a.len() + 8) as f64 * SINGLE * size)
}

fn add_multiple(sums: &mut [Bounded], (factor, error): Bounded, row: &[f64]) {
    for (sum, value) in sums.iter_mut().zip(row) {
        *sum = (sum.0 + factor * value, sum.1 + error * value.abs());
    }
}

/// The keys that query number `index` sees.
fn seen(options: Options, index: usize, q_len: usize, keys: Range<usize>) -> Vec<usize> {
    let position = keys.end as i128 - (q_len - index) as i128;
    let is_seen = |key: &usize| {
        let ahead = *key as i128 - position;
        (!options.causal || ahead <= 0)
            && options.window_left.is_none_or(|left| -ahead <= left as i128)
            && options.window_right.is_none_or(|right| ahead <= right as i128)
    };
    keys.filter(is_seen).collect()
}

/// The score of a scaled product, and its derivative.
fn cap((product, error): Bounded, soft_cap: Option<f32>) -> (Bounded, Bounded) {
    let Some(cap) = soft_cap.map(f64::from) else { return ((product, error), (1.0, 0.0)) };
    let tanh = (product / cap).tanh();
    let error = error / cap + TANH * tanh.abs();
    ((cap * tanh, cap * error), (1.0 - tanh * tanh, 2.0 * error))
}

pub fn differentiate<T: Half>(layer: &Layer<T>) -> Results<Bounded, Bounded> {
    let ([_, q_len, heads, size], kv_heads) = (layer.q_shape, layer.kv_shape[2]);
    let [q, k, v, dout] = [&layer.q, &layer.k, &layer.v, &layer.dout].map(|it| widen(it));
    let scale = layer.options.scale.map_or((size as f64).sqrt().recip(), f64::from);
    let untouched = |len| vec![(UNTOUCHED.into(), 0.0); len];
    let [mut out, mut dq, mut dk, mut dv] = [q.len(), q.len(), k.len(), k.len()].map(untouched);
    let mut lse = untouched(q.len() / size);
    for [queries, keys] in layer.sequences() {
        for (values, tokens, heads) in [
            (&mut out, &queries, heads),
            (&mut dq, &queries, heads),
            (&mut dk, &keys, kv_heads),
            (&mut dv, &keys, kv_heads),
        ] {
            values[tokens.start * heads * size..tokens.end * heads * size].fill((0.0, 0.0));
        }
        // An operand of an MMA is rounded to `T`, and then is part of a sum in `f32`.
        let additions = (keys.len() + queries.len() * heads + 32) as f64 * SINGLE;
        let operand = |exact: f64, error: f64| {
            (exact, error + rounding_error::<T>(exact.abs() + error) + additions * exact.abs())
        };
        for (token, head) in
            queries.clone().flat_map(|token| (0..heads).map(move |head| (token, head)))
        {
            let row = |token: usize, heads, head: usize| {
                (token * heads + head) * size..(token * heads + head + 1) * size
            };
            let own = || row(token, heads, head);
            let rows = seen(layer.options, token - queries.start, queries.len(), keys.clone());
            let rows = Vec::from_iter(
                rows.iter().map(|&key| row(key, kv_heads, head / (heads / kv_heads))),
            );
            let scores = Vec::from_iter(rows.iter().map(|key| {
                let (product, error) = dot(&q[own()], &k[key.clone()]);
                cap((scale * product, scale * error), layer.options.soft_cap)
            }));
            let peak = scores.iter().map(|it| it.0.0).fold(0.0, f64::max);
            let log_sum = peak + scores.iter().map(|it| (it.0.0 - peak).exp()).sum::<f64>().ln();
            let score_error = scores.iter().map(|it| it.0.1).fold(0.0, f64::max);
            let lse_error = score_error + additions + 8.0 * SINGLE * peak;
            lse[(token / q_len * heads + head) * q_len + token % q_len] = (log_sum, lse_error);

            let weights = Vec::from_iter(scores.iter().map(|it| (it.0.0 - log_sum).exp()));
            let relative = score_error + lse_error;
            for (key, &weight) in rows.iter().zip(&weights) {
                let weight = operand(weight, relative * weight);
                add_multiple(&mut out[own()], weight, &v[key.clone()]);
                add_multiple(&mut dv[key.clone()], weight, &dout[own()]);
            }
            // The kernel takes the mean from the output as it was stored.
            let (mean, mut mean_error) =
                dot(&Vec::from_iter(out[own()].iter().map(|it| it.0)), &dout[own()]);
            for (&(exact, slack), dy) in out[own()].iter().zip(&dout[own()]) {
                mean_error += (slack + unit_roundoff::<T>() * (exact.abs() + slack)) * dy.abs();
            }
            for ((key, weight), (_, slope)) in rows.iter().zip(weights).zip(scores) {
                let (dweight, dweight_error) = dot(&dout[own()], &v[key.clone()]);
                let surplus = dweight - mean;
                let error = dweight_error + mean_error + surplus.abs() * (relative + slope.1);
                let (exact, error) = operand(weight * surplus * slope.0, weight * error);
                add_multiple(&mut dq[own()], (scale * exact, scale * error), &k[key.clone()]);
                add_multiple(&mut dk[key.clone()], (scale * exact, scale * error), &q[own()]);
            }
        }
    }
    Results { out, lse, dq, dk, dv }
}
