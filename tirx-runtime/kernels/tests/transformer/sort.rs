use std::cmp::Ordering;

use tirx_kernels::transformer::*;
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{device, devices};

/// Makes keys from `bits`, a third of them from a few, so that stability shows.
fn check<K: SortKey + Into<f64>>(
    dev: &Device,
    len: usize,
    order: Order,
    from_bits: fn(u32) -> K,
) -> Outcome {
    let common = [0, 1 << 31, u32::MAX, 0x7fc0_0000, 0x7f80_0000, 0xff80_0000, 1, 0x7fff_ffff];
    let mut generator = fastrand::Rng::with_seed(len as u64);
    let bits =
        |at: usize| if at % 3 == 0 { common[generator.usize(..8)] } else { generator.u32(..) };
    let keys: Vec<K> = (0..len).map(bits).map(from_bits).collect();
    let mut indices: Vec<u32> = (0..len as u32).collect();
    let (mut alone, mut paired, mut values) =
        (dev.upload(&keys)?, dev.upload(&keys)?, dev.upload(&indices)?);
    replay(dev, || {
        sort(dev, vector_mut(&mut alone), None, order)?;
        sort(dev, vector_mut(&mut paired), Some(vector_mut(&mut values)), order)
    })?;

    let number = |key: K| -> f64 { key.into() };
    let compare = |a: u32, b: u32| -> Ordering {
        let (a, b) = (number(keys[a as usize]), number(keys[b as usize]));
        a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
    };
    indices.sort_by(|&a, &b| if order == Order::Ascending { compare(a, b) } else { compare(b, a) });
    assert!(values.to_vec()? == indices, "{len} of {}", K::DTYPE);
    for found in [alone.to_vec()?, paired.to_vec()?] {
        let expected = indices.iter().map(|&it| number(keys[it as usize]).to_bits());
        assert!(found.iter().map(|&it| number(it).to_bits()).eq(expected));
    }
    Ok(())
}

#[test]
fn keys_are_sorted_stably_on_every_gpu() -> Outcome {
    devices().iter().try_for_each(|dev| check(dev, 4100, Order::Ascending, f32::from_bits))
}

#[test]
fn every_type_and_length_is_sorted_in_both_orders() -> Outcome {
    let dev = device();
    check(&dev, 0, Order::Ascending, |it| it)?;
    check(&dev, 1, Order::Descending, |it| it)?;
    check(&dev, 4096, Order::Ascending, |it| it)?;
    check(&dev, 777, Order::Descending, f32::from_bits)?;
    check(&dev, 333, Order::Ascending, u32::cast_signed)?;
    check(&dev, 12_301, Order::Descending, u32::cast_signed)
}
