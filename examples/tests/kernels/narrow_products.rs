//! The products of 8-bit floats and of quantised weights, against `f64`.

use tirx_examples::{
    matmul::{GROUP, matmul_fp8, matmul_int4_kernel, pack_levels},
    reference::{Deviation, inner_product, random, rounding},
};
use tirx_runtime::prelude::*;

use crate::{devices, hopper};

/// Compares `c` with `a bᵀ`, whose sums may be off by `summing` times the sum of their terms' sizes.
fn deviation<T: Float>(k: usize, a: &[f64], b: &[f64], c: &Buffer<T>, summing: f64) -> Deviation {
    let (mut worst, (rounding, least)) = (Deviation::default(), rounding::<T>());
    let pairs = a.chunks(k).flat_map(|row| b.chunks(k).map(move |column| (row, column)));
    for ((row, column), found) in pairs.zip(c.to_vec().unwrap()) {
        let (exact, size) = inner_product(row, column);
        worst.note(found.to_f64() - exact, rounding * exact.abs() + summing * size + least);
    }
    worst
}

#[test]
fn fp8_with_either_kind_of_sums() {
    let dev = hopper();
    // Tensor cores keep 14 bits of these sums, which whole numbers this small do not pass.
    let numbers = |len, seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        Vec::from_iter((0..len).map(|_| f64::from(rng.i8(-3..4))))
    };
    for [m, n, k] in [[1, 8, 16], [261, 264, 144], [17, 136, 912]] {
        let (a, b) = (numbers(m * k, 1), numbers(n * k, 2));
        let [dev_a, dev_b] = [&a, &b]
            .map(|x| dev.upload(&Vec::from_iter(x.iter().map(|&x| f8e4m3::from_f64(x)))).unwrap());
        let scaled = Vec::from_iter(a.iter().map(|x| x * 0.75));
        for is_fast in [false, true] {
            let mut c = dev.upload(&vec![bf16::NAN; m * n]).unwrap();
            match is_fast {
                false => matmul_fp8::<false>(&dev, 4, m, n, k, 0.75, &dev_a, &dev_b, &mut c),
                true => matmul_fp8::<true>(&dev, 4, m, n, k, 0.75, &dev_a, &dev_b, &mut c),
            }
            .unwrap();
            let deviation = deviation(k, &scaled, &b, &c, 0.0);
            assert!(deviation.is_right(), "{m} by {n} by {k}, fast: {is_fast}: {deviation:?}");
        }
    }
}

#[test]
fn four_bit_weights_with_a_scale_for_each_group() {
    use matmul_int4_kernel::{Config, launch_with};
    let shapes = [[1, 64, 1], [7, 40, 19], [16, 72, 5], [21, 33, 9]];
    for (dev, [m, n, groups]) in devices().iter().flat_map(|dev| shapes.map(|shape| (dev, shape))) {
        let (k, mut rng) = (groups * GROUP, fastrand::Rng::with_seed(3));
        let levels = Vec::from_iter((0..n * k).map(|_| rng.u8(..16)));
        let (x, scales) = (random::<f16>(m * k, 1), random::<f16>(groups * n, 2));
        let weight = |at: usize| {
            (f64::from(levels[at]) - 8.0) * scales[at % k / GROUP * n + at / k].to_f64()
        };
        let weights = Vec::from_iter((0..n * k).map(weight));
        let wide = Vec::from_iter(x.iter().map(|x| x.to_f64()));
        let (x, scales) = (dev.upload(&x).unwrap(), dev.upload(&scales).unwrap());
        let packed = dev.upload(&pack_levels(n, k, &levels)).unwrap();
        for &config in Config::ALL {
            let mut y = dev.upload(&vec![f16::NAN; m * n]).unwrap();
            match m {
                ..=8 => launch_with::<8>(dev, config, m, n, k, &x, &packed, &scales, &mut y),
                _ => launch_with::<16>(dev, config, m, n, k, &x, &packed, &scales, &mut y),
            }
            .unwrap();
            let summing = (GROUP / 8 + groups + 2) as f64 * f64::from(f32::EPSILON);
            let deviation = deviation(k, &wide, &weights, &y, summing);
            assert!(deviation.is_right(), "{m} by {n} by {k}, {config:?}: {deviation:?}");
        }
    }
}
