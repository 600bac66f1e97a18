//! `latent_attention` against attention in `f64`.

use tirx_kernels::decode::{Options, latent_attention};
use tirx_kernels::{Half, Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::batch::{Batch, attend};
use crate::support::{assert_close, device, devices, random};

const KEY: usize = 576;
const VALUE: usize = 512;
const SCALE: f32 = 0.25;

/// Runs the call twice, from a graph, with one unused head after each row's queries.
fn check<T: Half>(dev: &Device, batch: Batch, heads: usize) -> Result<(), Error> {
    let rows = batch.lengths.len();
    let (q, cache) = (random::<T>(rows * (heads + 1) * KEY, 1), batch.cache::<T>(KEY, 2));
    let (queries, keys, table) = (dev.upload(&q)?, dev.upload(&cache)?, batch.upload(dev));
    let mut out = dev.upload(&vec![T::from_f32(f32::NAN); rows * heads * VALUE])?;
    let graph = dev.capture(|| {
        let q = Tensor::new(&queries, [rows, heads + 1, KEY])?.narrow(1, 0..heads)?;
        let cache = Tensor::new(&keys, [batch.pages, batch.page_size, KEY])?;
        let out = TensorMut::new(&mut out, [rows, heads, VALUE])?;
        latent_attention(dev, q, cache, table.table(), out, SCALE)
    })?;
    graph.launch()?;
    let found = out.to_vec()?;

    let (options, mut expected) = (Options { scale: Some(SCALE), ..Options::default() }, vec![]);
    for (row, queries) in q.chunks((heads + 1) * KEY).enumerate() {
        let pair = |slot: usize| (&cache[slot * KEY..][..KEY], &cache[slot * KEY..][..VALUE]);
        let seen = Vec::from_iter(batch.slots(row).into_iter().map(pair));
        for query in queries.chunks(KEY).take(heads) {
            expected.extend(attend(query, &seen, VALUE, options));
        }
    }
    assert_close(&format!("{dev}, {heads} heads"), &found, &expected);
    graph.launch()?;
    assert!(out.to_vec()? == found, "a second run gives other bits");
    Ok(())
}

#[test]
fn ragged_batches_match_on_every_device() -> Result<(), Error> {
    for dev in devices() {
        check::<bf16>(&dev, Batch::new(&[100, 0, 7], 64), 3)?;
        check::<f16>(&dev, Batch::new(&[1, 70], 5), 18)?;
    }
    Ok(())
}

#[test]
fn more_heads_than_a_block_takes_match() -> Result<(), Error> {
    check::<bf16>(&device(), Batch::new(&[3, 90], 1), 66)
}
