use tirx_kernels::{Real, transformer::*};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

/// The inclusive and the exclusive sums of `x`, which starts `offset` elements into its buffer.
fn sums<T: Summand>(dev: &Device, x: &[T], offset: usize) -> Outcome<[Vec<T>; 2]> {
    let buffer = dev.upload(&[&x[..offset], x].concat())?;
    let from = vector(&buffer).narrow(0, offset..buffer.len())?;
    let (mut inclusive, mut exclusive) = (dev.upload(x)?, dev.upload(x)?);
    replay(dev, || {
        inclusive_sum(dev, from, vector_mut(&mut inclusive))?;
        exclusive_sum(dev, from, vector_mut(&mut exclusive))
    })?;
    Ok([inclusive.to_vec()?, exclusive.to_vec()?])
}

fn check_integers<T>(dev: &Device, len: usize, offset: usize, truncate: fn(i64) -> T) -> Outcome
where
    T: Summand + PartialEq,
{
    let mut generator = fastrand::Rng::with_seed(1);
    let x: Vec<i64> = (0..len).map(|_| generator.i64(..)).collect();
    let (mut expected, mut total) = (vec![truncate(0)], 0i64);
    for &it in &x {
        total = total.wrapping_add(it);
        expected.push(truncate(total));
    }
    let [inclusive, exclusive] =
        sums(dev, &x.into_iter().map(truncate).collect::<Vec<_>>(), offset)?;
    assert!(inclusive == expected[1..] && exclusive == expected[..len], "{len} of {}", T::DTYPE);
    Ok(())
}

fn check_floats<T: Real + Summand>(dev: &Device, len: usize) -> Outcome {
    let (x, mut expected) = (random::<T>(len, 1), vec![(0.0, 0.0)]);
    for it in widen(&x) {
        // No element passes through more than 64 additions.
        let (total, slack) = expected[expected.len() - 1];
        expected.push((total + it, slack + 64.0 * U * it.abs()));
    }
    let [inclusive, exclusive] = sums(dev, &x, 0)?;
    assert_close("inclusive", &inclusive, &expected[1..]);
    assert_close("exclusive", &exclusive, &expected[..len]);
    Ok(())
}

#[test]
fn every_type_is_scanned_on_every_gpu() -> Outcome {
    for dev in devices() {
        check_integers(&dev, 16_387, 0, |it| it as u32)?;
        check_integers(&dev, 9000, 1, |it| it as i32)?;
        check_integers(&dev, 8193, 0, |it| it)?;
        check_floats::<f32>(&dev, 9001)?;
        check_floats::<f16>(&dev, 1007)?;
        check_floats::<bf16>(&dev, 16_391)?;
    }
    Ok(())
}

#[test]
fn lengths_around_a_vector_and_a_block_are_scanned() -> Outcome {
    let dev = device();
    [0, 1, 3, 4, 8191, 8192]
        .into_iter()
        .try_for_each(|len| check_integers(&dev, len, 0, |it| it as i32))
}

#[test]
fn totals_pass_through_the_second_level_of_the_tree() -> Outcome {
    check_integers(&device(), 66 * 4096 + 5, 0, |it| it)
}

#[test]
fn an_infinity_does_not_reach_earlier_sums() -> Outcome {
    let [inclusive, exclusive] = sums(&device(), &[1.0, 2.0, f32::INFINITY, 3.0, 4.0], 0)?;
    assert_eq!(inclusive[..3], [1.0, 3.0, f32::INFINITY]);
    assert_eq!(exclusive[..4], [0.0, 1.0, 3.0, f32::INFINITY]);
    Ok(())
}
