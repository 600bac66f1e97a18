//! Devices, data and comparisons for the tests of every family.

// Each family uses its own part.
#![allow(dead_code)]

use tirx_runtime::{BadArgument, DType, Error, prelude::*};

/// The GPU if there is one, and else a simulator of each kind of GPU that gets other kernels:
/// Ampere, Hopper, Blackwell, and a card with 99 KiB of shared memory.
pub fn devices() -> Vec<Device> {
    match device() {
        dev if dev.is_simulator() => {
            [Target::Sm80, Target::Sm90a, Target::Sm100a, Target::Sm120a].map(Device::sim).into()
        }
        gpu => vec![gpu],
    }
}

/// The GPU if there is one, and else a simulator.
pub fn device() -> Device {
    Device::open().unwrap()
}

/// `len` numbers in `-1..1`, the same for the same seed.
pub fn random<T: Float>(len: usize, seed: u64) -> Vec<T> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| T::from_f32(2.0 * generator.f32() - 1.0)).collect()
}

pub fn widen<T: Float>(values: &[T]) -> Vec<f64> {
    values.iter().map(|value| value.to_f64()).collect()
}

/// The maximum relative error of rounding a normal number to `T`.
pub fn unit_roundoff<T: Float>() -> f64 {
    0.5f64.powi(match T::DTYPE {
        DType::F16 => 11,
        DType::Bf16 => 8,
        DType::F32 => 24,
        _ => 53,
    })
}

/// The maximum error of rounding `exact` to `T`, which may make it subnormal.
pub fn rounding_error<T: Float>(exact: f64) -> f64 {
    let subnormal = if T::DTYPE == DType::F16 { 0.5f64.powi(25) } else { f32::MIN_POSITIVE.into() };
    unit_roundoff::<T>() * exact.abs() + subnormal
}

/// Asserts that each element of `found` is its `(exact, slack)`, give or take the slack and one
/// rounding to `T`. A NaN fails.
#[track_caller]
pub fn assert_close<T: Float>(what: &str, found: &[T], expected: &[(f64, f64)]) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (at, (found, &(exact, slack))) in found.iter().zip(expected).enumerate() {
        let (found, bound) = (found.to_f64(), slack + rounding_error::<T>(exact.abs() + slack));
        let is_close = found == exact || (exact.is_finite() && (found - exact).abs() <= bound);
        assert!(is_close, "{what}: element {at} is {found}, not {exact} within {bound:e}");
    }
}

/// The argument that a call rejected, and why.
#[track_caller]
pub fn rejection<T>(outcome: Result<T, Error>) -> (&'static str, BadArgument) {
    match outcome {
        Err(Error::Argument { argument, problem, .. }) => (argument, *problem),
        Err(other) => panic!("the call failed in another way: {other}"),
        Ok(_) => panic!("the call succeeded"),
    }
}
