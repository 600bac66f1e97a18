//! Tests of the family `quantised`.

mod gguf;
mod narrow;
#[path = "../support/mod.rs"]
mod support;

use support::{assert_close, random, unit_roundoff, widen};
use tirx_kernels::quantised::{Weights, linear};
use tirx_kernels::{Half, Tensor, TensorMut};
use tirx_runtime::prelude::*;

/// Checks `linear` on `m` rows, where `exact` has each of the `[n, k]` weights with the most by
/// which its rounding may move it. The rows of `x` and `y` have gaps.
fn check_linear<T: Half>(
    what: &str,
    dev: &Device,
    weights: &impl Weights<T>,
    exact: &[(f64, f64)],
    [m, n, k]: [usize; 3],
) {
    let x = random::<T>(m * (k + 8), 1);
    let (x_buffer, mut y) = (dev.upload(&x).unwrap(), dev.zeros::<T>(m * (n + 8)).unwrap());
    let input = Tensor::strided(&x_buffer, [m, k], [k + 8, 1]).unwrap();
    linear(dev, input, weights, TensorMut::strided(&mut y, [m, n], [n + 8, 1]).unwrap()).unwrap();

    let (x, summing) = (widen(&x), (k / 8 + 8) as f64 * 2.0 * unit_roundoff::<f32>());
    let element = |i: usize, j: usize| {
        let (row, weights) = (&x[i * (k + 8)..], &exact[j * k..]);
        // Unoptimised, this loop is several times faster than iterators.
        let (mut sum, mut slack, mut at) = (0.0, 0.0, 0);
        while at < k {
            sum += row[at] * weights[at].0;
            slack += row[at].abs() * (weights[at].1 + summing * weights[at].0.abs());
            at += 1;
        }
        (sum, slack)
    };
    let with_gaps =
        |at: usize| if at % (n + 8) < n { element(at / (n + 8), at % (n + 8)) } else { (0.0, 0.0) };
    let expected = Vec::from_iter((0..y.len()).map(with_gaps));
    assert_close(&format!("{what}, {m}x{n}x{k} on {dev}"), &y.to_vec().unwrap(), &expected);
}
