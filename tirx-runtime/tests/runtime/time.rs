//! `Device::time`.

use std::time::Duration;

use tirx_runtime::prelude::*;
use tirx_runtime::{Error, Timing};

use crate::graphs::count;
use crate::kernels::axpy;
use crate::tuning::busy_kernel;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Works for `rounds[0]` rounds.
#[kernel(grid = [1], warps = 1)]
pub fn spin(rounds: &[u32], y: &mut [u32]) {
    let mut state = y[0];
    assert!(rounds[0] != 13);
    for _ in 0..rounds[0] {
        state = (state * 1664525 + 1013904223) ^ (state >> 7);
    }
    sync();
    single_thread(|| y[0] = state);
}

#[test]
fn all_that_is_timed_leaves_memory_as_it_was() -> Outcome {
    let dev = Device::open()?;
    let (x, mut y, mut z, mut w) =
        (dev.upload(&[1, 2])?, dev.upload(&[3, 4])?, dev.zeros(2)?, dev.zeros(2)?);
    let graph = dev.capture(|| count(&dev, &mut w))?;
    let timing = dev.time(|| {
        axpy(&dev, 10, x.slice(..1), y.slice_mut(..1))?;
        axpy(&dev, 10, &x, &mut y)?;
        let mut own = dev.upload(&[5, 5])?;
        axpy(&dev, 1, &y, &mut own)?;
        z.copy_from(own.slice(..))?;
        graph.launch()?;
        // Every run starts from the same contents, and sees its own results.
        assert_eq!([z.to_vec()?, w.to_vec()?], [[28, 29], [1, 1]]);
        z.copy_from_slice(&[9, 9])
    })?;
    assert_eq!(timing.is_estimate(), dev.is_simulator());
    assert_eq!([y.to_vec()?, z.to_vec()?, w.to_vec()?], [[3, 4], [0, 0], [0, 0]]);

    let failed = dev.time(|| axpy(&dev, 10, &x, &mut y).and(Err(Error::CopyBetweenDevices)));
    assert!(matches!(failed, Err(Error::CopyBetweenDevices)));
    axpy(&dev, 1, &x, &mut y)?;
    assert_eq!(y.to_vec()?, [4, 6]);
    Ok(())
}

#[test]
fn a_buffer_that_is_made_in_a_timing_keeps_its_contents() -> Outcome {
    let dev = Device::open()?;
    let (mut y, mut weights, mut doubled) = (dev.upload(&[3, 4])?, None, None);
    dev.time(|| axpy(&dev, 1, &*weights.insert(dev.upload(&[1, 2])?), &mut y))?;
    let weights = weights.unwrap();
    assert_eq!(weights.to_vec()?, [1, 2]);
    dev.time(|| {
        axpy(&dev, 1, &weights, &mut y)?;
        axpy(&dev, 2, &y, doubled.insert(dev.zeros(2)?))
    })?;
    assert_eq!([doubled.unwrap().to_vec()?, y.to_vec()?], [[8, 12], [3, 4]]);
    Ok(())
}

/// One thread of one block writes.
#[kernel(grid = [4096])]
fn rare(rounds: &mut [u32]) {
    if block_idx().x == 1234 && thread_idx() == 5 {
        rounds[0] = 20;
    }
}

#[test]
fn a_later_launch_sees_a_store_that_no_sampled_block_makes() -> Outcome {
    let dev = Device::open()?;
    let (mut rounds, mut y) = (dev.upload(&[13])?, dev.zeros::<u32>(1)?);
    dev.time(|| rare(&dev, &mut rounds).and_then(|()| spin(&dev, &rounds, &mut y)))?;
    assert_eq!(rounds.to_vec()?, [13]);
    Ok(())
}

#[test]
fn another_threads_work_is_neither_timed_nor_undone() -> Outcome {
    let dev = Device::open()?;
    let (mut both, mut calls) = (dev.zeros::<u32>(2)?, 0);
    let (mut own, mut theirs) = both.split_at_mut(1);
    let timing = dev.time(|| {
        count(&dev, &mut own)?;
        assert_eq!(own.to_vec()?, [1]);
        std::thread::scope(|scope| scope.spawn(|| count(&dev, &mut theirs)).join().unwrap())?;
        calls += 1;
        assert_eq!(own.to_vec()?, [1]);
        Ok(())
    })?;
    assert_eq!(both.to_vec()?, [0, calls]);
    assert_eq!(timing.launches().count(), usize::from(dev.is_simulator()));
    Ok(())
}

#[test]
fn a_failed_check_and_a_nested_timing_are_errors() -> Outcome {
    let dev = Device::open()?;
    let (unlucky, mut y) = (dev.upload(&[13])?, dev.zeros::<u32>(1)?);
    assert!(matches!(dev.time(|| spin(&dev, &unlucky, &mut y)), Err(Error::CheckFailed { .. })));
    let nested = dev.time(|| dev.time(|| Ok(())).map(drop));
    let tuned = dev.time(|| busy_kernel::tune(&dev, 1, &mut y).map(drop));
    assert!(matches!([nested, tuned], [Err(Error::InTiming { .. }), Err(Error::InTiming { .. })]));
    let captured = dev.capture(|| dev.time(|| Ok(())).map(drop));
    assert!(matches!(captured, Err(Error::InCapture { .. })));
    Ok(dev.synchronize()?)
}

#[test]
fn an_estimate_follows_a_path_that_an_earlier_launch_decides() -> Outcome {
    let dev = Device::sim(Target::Sm80);
    let (one, mut rounds, mut y) = (dev.upload(&[1])?, dev.zeros::<u32>(1)?, dev.zeros::<u32>(1)?);
    let last =
        |timing: Timing| timing.launches().last().map(|it| it.seconds - it.overhead).unwrap();
    let given = dev.upload(&[50_000])?;
    let direct = last(dev.time(|| spin(&dev, &given, &mut y))?);
    let computed = last(dev.time(|| {
        axpy(&dev, 50_000, &one, &mut rounds)?;
        spin(&dev, &rounds, &mut y)
    })?);
    // A round has at least two instructions that need each other, of four cycles each.
    assert!(
        direct > 50_000.0 * 8.0 / 1.41e9 && (computed / direct - 1.0).abs() < 0.01,
        "{direct} {computed}"
    );
    assert_eq!(rounds.to_vec()?, [0]);
    Ok(())
}

#[test]
fn an_estimate_says_what_it_is_and_for_which_gpu() -> Outcome {
    for (target, sms, label) in [
        (Target::Sm80, 108, "us, an estimate for the A100 80GB SXM\n"),
        (Target::Sm90a, 132, "us, an estimate for the H100 SXM\n"),
        (Target::Sm100a, 148, "us, an uncalibrated estimate for the B200\n"),
    ] {
        let dev = Device::sim(target);
        let mut y = dev.zeros(3)?;
        let timing = dev.time(|| {
            assert_eq!(dev.multiprocessor_count(), sms);
            count(&dev, &mut y)
        })?;
        assert!(timing.to_string().contains(label), "{timing}");
        assert!((Duration::from_micros(2)..Duration::from_micros(12)).contains(&timing.duration()));
        assert_eq!(dev.multiprocessor_count(), 8);
        assert!(matches!(
            timing.write_trace("no/such/folder/trace.json"),
            Err(Error::Write { .. })
        ));
    }
    Ok(())
}
