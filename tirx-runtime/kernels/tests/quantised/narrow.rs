//! Narrow types with groups, against their definitions.

use tirx_kernels::quantised::{Narrow, NarrowFormat, linear};
use tirx_kernels::{Half, Tensor, TensorMut, narrow_format};
use tirx_runtime::{Error, prelude::*};

use crate::check_linear;
use crate::support::{device, devices, random, rejection, unit_roundoff};

narrow_format!(static U4: f16, levels = u4, group = 128, zeros = true);
narrow_format!(static I3: bf16, levels = i3, group = 32, zeros = false);
narrow_format!(static F5: f16, levels = f5e2m2, group = 128, zeros = false);

/// A type of level, for the host.
struct Levels {
    bits: usize,
    group: usize,
    has_zeros: bool,
    value: fn(u8) -> f64,
}

fn check<T: Half>(dev: &Device, format: &NarrowFormat<T>, kind: &Levels, [m, n, k]: [usize; 3]) {
    let (groups, mut generator) = (k / kind.group, fastrand::Rng::with_seed(3));
    let [codes, zeros] = [n * k, groups * n]
        .map(|len| Vec::from_iter((0..len).map(|_| generator.u8(..1 << kind.bits))));
    let scales = random::<T>(groups * n, 4);
    let mut stream = vec![0u8; n * k * kind.bits / 8];
    for bit in 0..stream.len() * 8 {
        stream[bit / 8] |= (codes[bit / kind.bits] >> (bit % kind.bits) & 1) << (bit % 8);
    }
    let exact = Vec::from_iter((0..n * k).map(|at| {
        let group = at % k / kind.group * n + at / k;
        let zero = if kind.has_zeros { f64::from(zeros[group]) } else { 0.0 };
        let weight = ((kind.value)(codes[at]) - zero) * scales[group].to_f64();
        (weight, unit_roundoff::<T>() * weight.abs())
    }));

    let (stream, zeros, scales) =
        (dev.upload(&stream).unwrap(), dev.upload(&zeros).unwrap(), dev.upload(&scales).unwrap());
    let zeros = kind.has_zeros.then(|| Tensor::new(&zeros, [groups, n]).unwrap());
    let weights =
        Narrow::new(format, &stream, Tensor::new(&scales, [groups, n]).unwrap(), zeros).unwrap();
    check_linear(&format!("{} bits", kind.bits), dev, &weights, &exact, [m, n, k]);
}

const SHAPES: [[usize; 3]; 5] =
    [[1, 64, 128], [7, 33, 1152], [16, 48, 640], [21, 33, 384], [130, 144, 256]];

#[test]
fn unsigned_levels_with_zero_points() {
    let kind = Levels { bits: 4, group: 128, has_zeros: true, value: f64::from };
    for dev in devices() {
        SHAPES.into_iter().for_each(|shape| check(&dev, &U4, &kind, shape));
    }
}

#[test]
fn signed_levels_in_small_groups() {
    let kind = Levels {
        bits: 3,
        group: 32,
        has_zeros: false,
        value: |code| f64::from(code) - f64::from(code & 4) * 2.0,
    };
    for dev in devices() {
        SHAPES.into_iter().for_each(|[m, n, k]| check(&dev, &I3, &kind, [m, n, k - 32]));
    }
}

#[test]
fn float_levels() {
    // A sign, two bits of exponent with a bias of 1, and two of fraction.
    let value = |code: u8| {
        let (exponent, fraction) = (code >> 2 & 3, f64::from(code & 3) / 4.0);
        let magnitude = if exponent == 0 {
            fraction
        } else {
            (1.0 + fraction) * f64::from(1 << (exponent - 1))
        };
        if code & 16 == 0 { magnitude } else { -magnitude }
    };
    let kind = Levels { bits: 5, group: 128, has_zeros: false, value };
    for dev in devices() {
        check(&dev, &F5, &kind, [7, 80, 1152]);
    }
}

#[test]
fn bad_arguments_are_rejected() {
    let dev = device();
    let (bytes, halves) = (dev.zeros::<u8>(63).unwrap(), dev.zeros::<f16>(128).unwrap());
    let scales = Tensor::new(&halves, [1, 1]).unwrap();
    assert_eq!(rejection(Narrow::new(&U4, &bytes, scales, None)).0, "zeros");
    assert_eq!(
        rejection(Narrow::new(&U4, &bytes, scales, Some(Tensor::new(&bytes, [1, 2]).unwrap()))).0,
        "zeros"
    );

    let short =
        Narrow::new(&U4, &bytes, scales, Some(Tensor::new(&bytes, [1, 1]).unwrap())).unwrap();
    let (x, mut y) = (Tensor::new(&halves, [1, 128]).unwrap(), dev.zeros(1).unwrap());
    let error = linear(&dev, x, &short, TensorMut::new(&mut y, [1, 1]).unwrap()).unwrap_err();
    assert!(
        matches!(&error, Error::Refused { .. }) && error.to_string().contains("`levels`"),
        "{error}"
    );
}
