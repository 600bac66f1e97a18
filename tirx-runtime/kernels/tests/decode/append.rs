//! `append` and `append_latent` write their slots, and nothing else.

use tirx_kernels::decode::{append, append_latent};
use tirx_kernels::{Real, Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::support::{device, devices, random};

const PAGES: usize = 4;
const PAGE_SIZE: usize = 3;
/// The third and fourth are outside the cache.
const SLOTS: [u32; 5] = [11, 0, u32::MAX, 12, 4];

fn after_appending<'a, T: Float>(cache: &[T], tokens: impl Iterator<Item = &'a [T]>) -> Vec<T> {
    let mut cache = cache.to_vec();
    for (token, slot) in tokens.zip(SLOTS) {
        if let Some(place) = cache.chunks_mut(token.len()).nth(slot as usize) {
            place.copy_from_slice(token);
        }
    }
    cache
}

/// The keys and the values are halves of one projection, and the slots arrive after the capture.
fn check<T: Real>(dev: &Device, heads: usize, size: usize) -> Result<(), Error> {
    let (width, shape) = (heads * size, [PAGES, PAGE_SIZE, heads, size]);
    let (new, old) =
        (random::<T>(SLOTS.len() * 2 * width, 1), random(PAGES * PAGE_SIZE * width, 2));
    let (projection, mut slots) = (dev.upload(&new)?, dev.zeros(SLOTS.len())?);
    let (mut k_cache, mut v_cache) = (dev.upload(&old)?, dev.upload(&old)?);
    let graph = dev.capture(|| {
        let both = Tensor::new(&projection, [SLOTS.len(), 2 * heads, size])?;
        append(
            dev,
            both.narrow(1, 0..heads)?,
            both.narrow(1, heads..2 * heads)?,
            Tensor::new(&slots, [SLOTS.len()])?,
            TensorMut::new(&mut k_cache, shape)?,
            TensorMut::new(&mut v_cache, shape)?,
        )
    })?;
    slots.copy_from_slice(&SLOTS)?;
    graph.launch()?;
    assert!(k_cache.to_vec()? == after_appending(&old, new.chunks(width).step_by(2)));
    assert!(v_cache.to_vec()? == after_appending(&old, new.chunks(width).skip(1).step_by(2)));
    Ok(())
}

#[test]
fn keys_and_values_reach_their_slots() -> Result<(), Error> {
    for dev in devices() {
        check::<f16>(&dev, 3, 64)?;
        check::<bf16>(&dev, 9, 200)?;
        check::<f32>(&dev, 1, 8)?;
    }
    Ok(())
}

#[test]
fn latent_keys_reach_their_slots() -> Result<(), Error> {
    let (dev, width) = (device(), 576);
    let (new, old) = (random::<bf16>(SLOTS.len() * width, 1), random(PAGES * PAGE_SIZE * width, 2));
    let (keys, slots, mut cache) = (dev.upload(&new)?, dev.upload(&SLOTS)?, dev.upload(&old)?);
    append_latent(
        &dev,
        Tensor::new(&keys, [SLOTS.len(), width])?,
        Tensor::new(&slots, [SLOTS.len()])?,
        TensorMut::new(&mut cache, [PAGES, PAGE_SIZE, width])?,
    )?;
    assert_eq!(cache.to_vec()?, after_appending(&old, new.chunks(width)));
    Ok(())
}
