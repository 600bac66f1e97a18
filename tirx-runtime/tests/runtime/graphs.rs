//! `Device::capture`, and the replays of what it records.

use tirx_runtime::prelude::*;
use tirx_runtime::{Arg, Error};

use crate::kernels::axpy;
use crate::tensor_maps::{box_copy_kernel, hopper};

/// Adds 1 to each element of `y`, if both workspaces start as zeros.
#[kernel(grid = [y.len()], warps = 1)]
pub fn count(y: &mut [u32]) {
    let (first, second) = (global_tensor::<u32>([y.len()]), global_tensor::<u32>([y.len()]));
    let at = block_idx().x;
    let found = atomic::add(first, (at,), 5) + atomic::add(second, (at,), 7);
    single_thread(|| y[at] += found + 1);
}

#[test]
fn a_graph_runs_only_when_launched_and_sees_present_contents() -> Result<(), Error> {
    let dev = Device::open()?;
    let (mut x, mut y, mut z) = (dev.upload(&[1, 2])?, dev.zeros(2)?, dev.zeros(2)?);
    let graph = dev.capture(|| {
        axpy(&dev, 10, &x, &mut y)?;
        z.copy_from(y.slice(..))
    })?;
    assert_eq!(z.to_vec()?, [0, 0]);
    graph.launch()?;
    x.copy_from_slice(&[300, 400])?;
    graph.launch()?;
    assert_eq!(z.to_vec()?, [3010, 4020]);
    Ok(())
}

#[test]
fn each_replay_zeroes_the_workspaces_even_after_they_are_outgrown() -> Result<(), Error> {
    let dev = Device::open()?;
    let mut y = dev.zeros(40)?;
    count(&dev, y.slice_mut(..1))?;
    let graph =
        dev.capture(|| [2, 5, 5].into_iter().try_for_each(|n| count(&dev, y.slice_mut(..n))))?;
    graph.launch()?;
    count(&dev, &mut y)?;
    graph.launch()?;
    assert_eq!(y.to_vec()?[..6], [8, 7, 5, 5, 5, 1]);
    Ok(())
}

#[test]
fn scratch_memory_is_reused_unless_a_buffer_or_a_graph_holds_it() -> Result<(), Error> {
    let dev = Device::open()?;
    let (x, mut y) = (dev.upload(&[1, 2])?, dev.zeros(2)?);
    let mut recorded = 0;
    let graph = dev.capture(|| {
        let mut copy = dev.scratch(2)?;
        recorded = copy.device_ptr();
        copy.copy_from(x.slice(..))?;
        axpy(&dev, 10, &copy, &mut y)
    })?;
    let (first, second) = (dev.scratch::<f32>(2)?, dev.scratch::<f32>(2)?);
    let freed = second.device_ptr();
    assert!(recorded != first.device_ptr() && recorded != freed && first.device_ptr() != freed);
    graph.launch()?;
    assert_eq!(y.to_vec()?, [10, 20]);

    drop(second);
    match dev.is_simulator() {
        true => assert!(first.to_vec()?.iter().all(|it| it.is_nan())),
        false => assert_eq!(dev.scratch::<u8>(100)?.device_ptr(), freed),
    }
    assert!(matches!(dev.scratch::<f32>(usize::MAX), Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn a_graph_holds_tensor_maps_and_keeps_dropped_buffers() -> Result<(), Error> {
    let dev = hopper()?;
    let (x, unused) = (dev.upload(&[1u32, 2, 3, 4, 5, 6, 7, 8])?, dev.zeros::<u8>(1)?);
    let mut y = dev.zeros::<u32>(8)?;
    let graph = dev.capture(|| {
        let [a, b, c, d, e] = [2usize, 3, 4, 1, 2].map(Arg::scalar);
        box_copy_kernel().launch(&dev, &[], None, &[x.arg(), y.arg_mut(), a, b, c, d, e])?;
        drop((x, unused));
        Ok(())
    })?;
    graph.launch()?;
    drop(graph);
    assert_eq!(y.to_vec()?, [1, 2, 3, 0, 5, 6, 7, 0]);
    Ok(())
}

#[test]
fn each_replay_reports_its_failed_check() -> Result<(), Error> {
    let dev = Device::open()?;
    let (x, mut y) = (dev.upload(&[1])?, dev.zeros(1)?);
    let graph = dev.capture(|| axpy(&dev, 13, &x, &mut y))?;
    for _ in 0..2 {
        dev.synchronize()?;
        graph.launch()?;
        assert!(matches!(dev.synchronize(), Err(Error::CheckFailed { .. })));
    }
    Ok(())
}

#[test]
fn what_a_graph_cannot_hold_is_rejected_and_the_device_stays_usable() -> Result<(), Error> {
    let dev = Device::open()?;
    let (x, mut y) = (dev.upload(&[1])?, dev.zeros(1)?);
    let graph = dev.capture(|| Ok(()))?;
    let abandoned = dev.capture(|| {
        axpy(&dev, 100, &x, &mut y)?;
        for rejected in [
            dev.zeros::<u8>(1).map(drop),
            x.to_vec().map(drop),
            y.copy_from_slice(&[9]),
            graph.launch(),
            dev.capture(|| Ok(())).map(drop),
            count_kernel::tune(&dev, &mut y).map(drop),
            std::thread::scope(|scope| scope.spawn(|| axpy(&dev, 1, &x, &mut y)).join().unwrap()),
        ] {
            assert!(matches!(rejected, Err(Error::InCapture { .. })), "{rejected:?}");
        }
        dev.synchronize()
    });
    assert!(abandoned.unwrap_err().to_string().starts_with("cannot wait for the device while"));
    axpy(&dev, 2, &x, &mut y)?;
    assert_eq!(y.to_vec()?, [2]);
    Ok(())
}
