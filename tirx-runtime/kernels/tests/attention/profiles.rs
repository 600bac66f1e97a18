//! How Hopper's forward kernel uses the machine, by the simulator's counts.

use tirx_kernels::attention::{Options, forward};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::sim::{self, Work};
use tirx_runtime::{Error, prelude::*};

/// The work of the instructions whose opcodes have `part`, in a pass over one head of 64.
fn work(part: &str, [q_len, kv_len]: [usize; 2], options: Options) -> Result<Work, Error> {
    let mut settings = sim::Options::default();
    settings.profile = true;
    let dev = Device::sim_with_options(Target::Sm90a, settings);
    let (data, mut out) = (dev.zeros::<f16>(kv_len * 64)?, dev.zeros(q_len * 64)?);
    let (q, keys) =
        (Tensor::new(&data, [1, q_len, 1, 64])?, Tensor::new(&data, [1, kv_len, 1, 64])?);
    forward(&dev, q, keys, keys, TensorMut::new(&mut out, q.shape())?, None, options)?;
    let (stats, mut total) = (dev.last_sim_stats().unwrap(), Work::default());
    stats
        .lines
        .iter()
        .filter(|line| line.opcode.contains(part))
        .for_each(|line| total += line.work);
    Ok(total)
}

#[test]
fn every_softmax_but_the_first_overlaps_a_product() -> Result<(), Error> {
    let exponentials = work("ex2", [128, 512], Options::default())?;
    assert!(exponentials.executed >= 128 * 512 / 32);
    assert!(4 * exponentials.beside_wgmma >= 3 * exponentials.executed);
    Ok(())
}

#[test]
fn tiles_outside_the_mask_are_not_read() -> Result<(), Error> {
    for (window_left, tiles) in [(None, 1 + 2 + 3), (Some(128), 1 + 2 + 2)] {
        let total =
            work("", [384, 384], Options { causal: true, window_left, ..Options::default() })?;
        assert_eq!(
            (32 * total.sectors, total.bank_conflicts),
            (2 * 2 * 64 * (384 + 128 * tiles), 0)
        );
    }
    Ok(())
}
