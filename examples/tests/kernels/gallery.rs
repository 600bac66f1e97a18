//! The remaining examples, on ragged sizes, against plain Rust.

use tirx_examples::{
    big_multiply::big_multiply,
    black_scholes::black_scholes,
    indexing::{embedding, histogram},
    matmul::{matmul_dp4a, matmul_split_k},
    recurrence::linear_recurrence,
    reference::{random, softmax_error},
    row_kernels::{add, add_up, layer_norm, short_rms_norm, short_softmax},
    transpose::transpose_matrix,
};
use tirx_runtime::prelude::*;

use crate::{devices, prefix_sum::prefix_sum};

fn wide<T: Float>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}

#[track_caller]
fn assert_close<T: Float>(
    found: &Buffer<T>,
    expected: impl IntoIterator<Item = f64>,
    tolerance: f64,
) {
    let expected: Vec<f64> = expected.into_iter().collect();
    assert_eq!(found.len(), expected.len());
    for (at, (found, expected)) in
        wide(&found.to_vec().unwrap()).into_iter().zip(expected).enumerate()
    {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "element {at} is {found}, not {expected}"
        );
    }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn integers(len: usize, range: std::ops::Range<i32>) -> Vec<i32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.i32(range.clone())).collect()
}

#[test]
fn layer_norms() {
    for (dev, columns) in devices().into_iter().flat_map(|dev| [(dev.clone(), 1001), (dev, 3072)]) {
        let x: Vec<f16> =
            random::<f32>(3 * columns, 1).iter().map(|x| f16::from_f32(x + 2.0)).collect();
        let (gain, bias, mut y) =
            (random::<f16>(columns, 2), random::<f16>(columns, 3), dev.zeros(x.len()).unwrap());
        let [dev_x, dev_gain, dev_bias] =
            [&x, &gain, &bias].map(|values| dev.upload(values).unwrap());
        layer_norm::<4096>(&dev, 3, columns, 1e-5, &dev_x, &dev_gain, &dev_bias, &mut y).unwrap();
        let (x, gain, bias) = (wide(&x), &wide(&gain), &wide(&bias));
        let expected = x.chunks(columns).flat_map(|row| {
            let centre = mean(row.iter().copied());
            let deviation = (mean(row.iter().map(|x| (x - centre).powi(2))) + 1e-5).sqrt();
            (0..columns).map(move |j| (row[j] - centre) / deviation * gain[j] + bias[j])
        });
        assert_close(&y, expected, 2f64.powi(-10));
        assert!(layer_norm::<1024>(&dev, 1, 1025, 0.0, &dev_x, &dev_x, &dev_x, &mut y).is_err());
    }
}

#[test]
fn plain_add_and_softmax() {
    for (dev, columns) in devices().into_iter().flat_map(|dev| [(dev.clone(), 781), (dev, 4096)]) {
        let (x, mut y) = (random::<f32>(2 * columns, 1), dev.zeros(2 * columns).unwrap());
        let dev_x = dev.upload(&x).unwrap();
        add(&dev, &dev_x, &dev_x, &mut y).unwrap();
        assert_close(&y, wide(&x).iter().map(|x| 2.0 * x), 0.0);
        short_softmax(&dev, 2, columns, &dev_x, &mut y).unwrap();
        assert!(softmax_error(columns, &x, &y.to_vec().unwrap()) < 1e-5);
    }
}

#[test]
fn transposes() {
    fn check<T: Float>(dev: &Device, rows: usize, columns: usize) {
        let (x, mut y) = (random::<T>(rows * columns, 1), dev.zeros(rows * columns).unwrap());
        transpose_matrix(dev, rows, columns, dev.upload(&x).unwrap(), &mut y).unwrap();
        assert_close(&y, (0..x.len()).map(|at| x[at % rows * columns + at / rows].to_f64()), 0.0);
    }
    for dev in devices() {
        for (rows, columns) in [(1, 70), (75, 131), (136, 72)] {
            check::<f16>(&dev, rows, columns);
            check::<f32>(&dev, rows, columns);
        }
    }
}

#[test]
fn products_by_split_k_and_by_dp4a() {
    for (dev, [m, n, k]) in
        devices().into_iter().flat_map(|dev| [(dev.clone(), [70, 65, 333]), (dev, [64, 128, 64])])
    {
        let (a, b) = (integers(m * k, -128..128), integers(k * n, -128..128));
        let [bytes_a, bytes_b] =
            [&a, &b].map(|x| dev.upload(&x.iter().map(|&x| x as i8).collect::<Vec<_>>()).unwrap());
        let mut c = dev.zeros(m * n).unwrap();
        matmul_dp4a(&dev, m, n, k, bytes_a, bytes_b, &mut c).unwrap();
        let element = |at: usize| (0..k).map(|l| a[at / n * k + l] * b[at % n * k + l]).sum();
        assert!(c.to_vec().unwrap() == (0..m * n).map(element).collect::<Vec<i32>>());

        // These sums are integers below 2^24, so they are exact in any order.
        let [half_a, half_b] = [&a, &b].map(|x| {
            dev.upload(&x.iter().map(|&x| f16::from(x as i8)).collect::<Vec<_>>()).unwrap()
        });
        let mut c = dev.upload(&vec![f32::NAN; m * n]).unwrap();
        matmul_split_k(&dev, 3, m, n, k, half_a, half_b, &mut c).unwrap();
        assert_close(
            &c,
            (0..m * n)
                .map(|at| (0..k).map(|l| f64::from(a[at / n * k + l] * b[l * n + at % n])).sum()),
            0.0,
        );
    }
}

#[test]
fn a_linear_recurrence() {
    for dev in devices() {
        let (rows, steps) = (3, 1001);
        let (gates, inputs) = (random::<f32>(rows * steps, 1), random::<f32>(rows * steps, 2));
        let mut states = dev.zeros(rows * steps).unwrap();
        let (a, x) = (dev.upload(&gates).unwrap(), dev.upload(&inputs).unwrap());
        linear_recurrence(&dev, steps, a, x, &mut states).unwrap();
        let expected = (0..rows * steps).scan(0.0, |state, at| {
            let before = if at % steps == 0 { 0.0 } else { *state };
            *state = f64::from(gates[at]) * before + f64::from(inputs[at]);
            Some(*state)
        });
        assert_close(&states, expected, 1e-5);
    }
}

#[test]
fn histogram_embedding_and_prefix_sum() {
    for dev in devices() {
        let x = integers(3 * 4096 + 77, 0..256);
        let (mut counts, mut sums) = (dev.zeros(256).unwrap(), dev.zeros(x.len()).unwrap());
        histogram(
            &dev,
            dev.upload(&x.iter().map(|&x| x as u8).collect::<Vec<_>>()).unwrap(),
            &mut counts,
        )
        .unwrap();
        assert_eq!(
            counts.to_vec().unwrap(),
            (0..256).map(|bin| x.iter().filter(|&&x| x == bin).count() as u32).collect::<Vec<_>>()
        );
        prefix_sum(&dev, dev.upload(&x).unwrap(), &mut sums).unwrap();
        let running = x.iter().scan(0, |sum, x| {
            *sum += x;
            Some(*sum)
        });
        assert!(sums.to_vec().unwrap() == running.collect::<Vec<_>>());

        let (ids, table, mut y) =
            (integers(13, -1..11), random::<f16>(10 * 150, 1), dev.zeros(13 * 150).unwrap());
        embedding(&dev, 150, dev.upload(&ids).unwrap(), dev.upload(&table).unwrap(), &mut y)
            .unwrap();
        let row = |&id: &i32| wide(table.chunks(150).nth(id as usize).unwrap_or(&[f16::ZERO; 150]));
        assert_close(&y, ids.iter().flat_map(row), 0.0);
    }
}

#[test]
fn sums_and_short_rms_norms() {
    for (dev, len) in devices().into_iter().flat_map(|dev| [(dev.clone(), 1001), (dev, 8192)]) {
        // Whole numbers, whose sum is the same in any order.
        let x = Vec::from_iter(integers(3 * len, -9..20).into_iter().map(|x| x as f32));
        let mut total = dev.upload(&[0.5]).unwrap();
        add_up(&dev, dev.upload(&x).unwrap(), &mut total).unwrap();
        assert_close(&total, [0.5 + wide(&x).iter().sum::<f64>()], 0.0);

        let (x, gain) = (random::<f16>(3 * len, 1), random::<f16>(len, 2));
        let (dev_x, dev_gain) = (dev.upload(&x).unwrap(), dev.upload(&gain).unwrap());
        let mut y = dev.zeros(x.len()).unwrap();
        short_rms_norm::<f16, 8192>(&dev, 3, len, 0.01, dev_x, dev_gain, &mut y).unwrap();
        let (x, gain) = (wide(&x), &wide(&gain));
        let normed = x.chunks(len).flat_map(|row| {
            let root = (mean(row.iter().map(|x| x * x)) + 0.01).sqrt();
            row.iter().zip(gain).map(move |(x, gain)| x / root * gain)
        });
        assert_close(&y, normed, 5e-4);
    }
}

/// The discounted mean payoff of a call, by Simpson's rule over the normal density.
fn call_by_integration(rate: f64, volatility: f64, [spot, strike, years]: [f64; 3]) -> f64 {
    const STEPS: u32 = 4000;
    let drift = (rate - 0.5 * volatility * volatility) * years;
    let spread = volatility * years.sqrt();
    let first = ((strike / spot).ln() - drift) / spread;
    let step = (12.0 - first) / f64::from(STEPS);
    let weighted = (1..STEPS).map(|at| {
        let z = first + step * f64::from(at);
        let payoff = spot * (drift + spread * z).exp() - strike;
        payoff * (-0.5 * z * z).exp() * f64::from(2 + at % 2 * 2)
    });
    weighted.sum::<f64>() * step / 3.0 / std::f64::consts::TAU.sqrt() * (-rate * years).exp()
}

#[test]
fn option_prices() {
    let (n, rate, volatility) = (131, 0.03, 0.4);
    let mut rng = fastrand::Rng::with_seed(1);
    let [spots, strikes, years] =
        [50.0, 50.0, 1.0].map(|least| Vec::from_iter((0..n).map(|_| least * (1.0 + rng.f64()))));
    let call = |i: usize| call_by_integration(rate, volatility, [spots[i], strikes[i], years[i]]);
    let put = |i: usize| call(i) - spots[i] + strikes[i] * (-rate * years[i]).exp();
    for dev in devices() {
        let [spots, strikes, years] = [&spots, &strikes, &years].map(|it| dev.upload(it).unwrap());
        let [mut calls, mut puts] = [n; 2].map(|n| dev.zeros(n).unwrap());
        black_scholes(&dev, n, rate, volatility, spots, strikes, years, &mut calls, &mut puts)
            .unwrap();
        assert_close(&calls, (0..n).map(call), 1e-9);
        assert_close(&puts, (0..n).map(put), 1e-9);
    }
}

#[test]
fn products_of_256_bits() {
    let n = 131;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut limb = || [0, u64::MAX, u64::MAX, rng.u64(..)][rng.usize(..4)];
    let [a, b] = [(); 2].map(|()| Vec::from_iter((0..4 * n).map(|_| limb())));
    // Long multiplication in bytes.
    let bytes = |limbs: &[u64]| Vec::from_iter(limbs.iter().flat_map(|limb| limb.to_le_bytes()));
    let mut expected = Vec::new();
    for (a, b) in bytes(&a).chunks(32).zip(bytes(&b).chunks(32)) {
        let mut carry = 0;
        for place in 0..64usize {
            let terms = (0..32).filter_map(|i| Some((a[i], *b.get(place.checked_sub(i)?)?)));
            carry += terms.map(|(a, b)| u32::from(a) * u32::from(b)).sum::<u32>();
            expected.push(carry as u8);
            carry >>= 8;
        }
    }
    for dev in devices() {
        let mut products = dev.zeros(8 * n).unwrap();
        big_multiply(&dev, n, dev.upload(&a).unwrap(), dev.upload(&b).unwrap(), &mut products)
            .unwrap();
        assert_eq!(bytes(&products.to_vec().unwrap()), expected);
    }
}
