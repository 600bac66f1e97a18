//! The attention kernel against attention in `f64`.

use tirx_examples::{
    attention::{Problem, launch_simple},
    reference::{Deviation, random},
};
use tirx_runtime::{Error, prelude::*};

use crate::devices;

fn problem([heads, kv_heads, q_len, kv_len, head_size]: [usize; 5], causal: bool) -> Problem {
    // Scores spread so widely that a few keys carry each row, and a wrong mask shows.
    Problem { batch: 1, heads, kv_heads, q_len, kv_len, head_size, causal, scale: 1.0 }
}

fn check<T: Float>(
    dev: &Device,
    problem: Problem,
    launch: impl FnOnce(&[Buffer<T>; 3], &mut Buffer<T>) -> Result<(), Error>,
) {
    let (len, kv) = (problem.q_elements(), problem.kv_elements());
    let inputs = [random::<T>(len, 1), random(kv, 2), random(kv, 3)];
    let mut out = dev.upload(&vec![T::from_f32(f32::NAN); len + 8]).unwrap();
    let case = format!("{problem:?} in {}", T::DTYPE);
    launch(&inputs.each_ref().map(|values| dev.upload(values).unwrap()), &mut out).expect(&case);
    let out = out.to_vec().expect(&case);
    // Seven and 128 have no common factor, so this meets rows of every warp.
    let rows = len / problem.head_size;
    let rows = (0..rows).filter(|row| row % 7 == 0 || row % problem.q_len + 2 >= problem.q_len);
    let deviation =
        Deviation::of_attention(problem, inputs.each_ref().map(|it| &it[..]), &out, rows);
    assert!(deviation.is_right(), "{case}: {deviation:?}");
    assert!(out.iter().enumerate().all(|(at, x)| x.to_f32().is_nan() == (at >= len)), "{case}");
}

fn check_devices<T: Float>(problem: Problem) {
    for dev in devices() {
        check::<T>(&dev, problem, |inputs, out| {
            launch_simple(
                &dev,
                problem,
                inputs.each_ref().map(|it| it.slice(..)),
                out.slice_mut(..),
            )
        });
    }
}

#[test]
fn every_head_size_at_ragged_lengths_with_and_without_a_mask() {
    for causal in [false, true] {
        check_devices::<f16>(problem([2, 1, 261, 261, 64], causal));
        check_devices::<bf16>(problem([1, 1, 130, 601, 96], causal));
        check_devices::<bf16>(problem([1, 1, 256, 256, 128], causal));
        check_devices::<f16>(Problem { batch: 2, ..problem([4, 2, 1, 3, 128], causal) });
    }
}

#[test]
fn queries_that_see_no_key_give_zeros() {
    check_devices::<f16>(problem([1, 1, 300, 37, 64], true));
    check_devices::<f16>(problem([1, 1, 5, 0, 64], false));
}

#[test]
fn the_simple_kernel_takes_odd_addresses() {
    let problem = problem([1, 1, 70, 200, 64], true);
    for dev in devices() {
        check::<f16>(&dev, problem, |[q, k, v], out| {
            let shifted = dev.upload(&[&[f16::NAN], &k.to_vec()?[..]].concat())?;
            launch_simple(
                &dev,
                problem,
                [q.slice(..), shifted.slice(1..), v.slice(..)],
                out.slice_mut(..),
            )
        });
    }
}

#[test]
fn another_head_size_is_refused() {
    let dev = Device::sim(Target::Sm90a);
    let (x, mut out) = (dev.zeros::<f16>(80).unwrap(), dev.zeros(80).unwrap());
    let refused =
        launch_simple(&dev, problem([1, 1, 1, 1, 80], false), [x.slice(..); 3], out.slice_mut(..));
    assert!(refused.unwrap_err().to_string().contains("a head size of 80"));
}
