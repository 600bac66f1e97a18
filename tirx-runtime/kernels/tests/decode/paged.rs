//! `paged_attention` against attention in `f64`.

use tirx_kernels::decode::{Options, PageTable, paged_attention};
use tirx_kernels::{Real, Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::batch::{Batch, attend};
use crate::support::{assert_close, device, devices, random};

/// The scores of uniform numbers are nearly equal, which would hide a wrong softmax.
const SHARP: Options = Options { scale: Some(0.7), window: None, soft_cap: None };

struct Layer<T> {
    batch: Batch,
    /// The heads, the cache's heads, and their size.
    heads: [usize; 3],
    q: Vec<T>,
    k: Vec<T>,
    v: Vec<T>,
}

impl<T: Real> Layer<T> {
    fn new(lengths: &[u32], page_size: usize, [heads, kv_heads, size]: [usize; 3]) -> Self {
        let batch = Batch::new(lengths, page_size);
        let (k, v) = (batch.cache(kv_heads * size, 2), batch.cache(kv_heads * size, 3));
        let q = random(lengths.len() * heads * size, 1);
        Layer { batch, heads: [heads, kv_heads, size], q, k, v }
    }

    fn shapes(&self) -> ([usize; 3], [usize; 4]) {
        let ([heads, kv_heads, size], batch) = (self.heads, &self.batch);
        ([batch.lengths.len(), heads, size], [batch.pages, batch.page_size, kv_heads, size])
    }

    fn upload(&self, dev: &Device) -> [Buffer<T>; 3] {
        [&self.q, &self.k, &self.v].map(|values| dev.upload(values).unwrap())
    }

    fn launch(
        &self,
        dev: &Device,
        [q, k, v]: &[Buffer<T>; 3],
        table: PageTable,
        out: &mut Buffer<T>,
        options: Options,
    ) -> Result<(), Error> {
        let (queries, cache) = self.shapes();
        let (q, k, v) = (Tensor::new(q, queries)?, Tensor::new(k, cache)?, Tensor::new(v, cache)?);
        paged_attention(dev, q, k, v, table, TensorMut::new(out, queries)?, options)
    }

    fn run(&self, dev: &Device, options: Options) -> Result<Vec<T>, Error> {
        let mut out = dev.upload(&vec![T::from_f32(f32::NAN); self.q.len()])?;
        self.launch(dev, &self.upload(dev), self.batch.upload(dev).table(), &mut out, options)?;
        out.to_vec()
    }

    fn expected(&self, slots: impl Fn(usize) -> Vec<usize>, options: Options) -> Vec<(f64, f64)> {
        let [heads, kv_heads, size] = self.heads;
        let result = |(at, query): (usize, &[T])| {
            let start = |slot: usize| (slot * kv_heads + at % heads / (heads / kv_heads)) * size;
            let pair = |slot| (&self.k[start(slot)..][..size], &self.v[start(slot)..][..size]);
            attend(query, &Vec::from_iter(slots(at / heads).into_iter().map(pair)), size, options)
        };
        self.q.chunks(size).enumerate().flat_map(result).collect()
    }

    fn check(&self, dev: &Device, options: Options) {
        let what = format!("{dev}, {}, {:?}, {options:?}", T::DTYPE, self.shapes());
        let expected = self.expected(|row| self.batch.slots(row), options);
        assert_close(&what, &self.run(dev, options).unwrap(), &expected);
    }
}

#[test]
fn ragged_batches_match_on_every_device() {
    for dev in devices() {
        Layer::<f16>::new(&[1, 0, 300, 33, 64], 16, [9, 3, 64]).check(&dev, SHARP);
        Layer::<bf16>::new(&[17, 150, 0], 5, [8, 2, 128]).check(&dev, SHARP);
        Layer::<f16>::new(&[70, 3], 64, [2, 1, 256]).check(&dev, SHARP);
        Layer::<f32>::new(&[90, 0, 7], 16, [9, 3, 64]).check(&dev, SHARP);
    }
}

#[test]
fn any_page_size_head_size_and_group_match() {
    let dev = device();
    for (page_size, heads) in
        [(1, [1, 1, 8]), (3, [40, 2, 72]), (48, [5, 5, 40]), (999, [3, 1, 200])]
    {
        Layer::<bf16>::new(&[50, 9], page_size, heads).check(&dev, Options::default());
        Layer::<f32>::new(&[37, 9], page_size, heads).check(&dev, SHARP);
    }
}

#[test]
fn one_long_row_and_many_short_ones_match() {
    let dev = Device::sim_of("h100".parse().unwrap(), Default::default());
    Layer::<f16>::new(&[9000], 16, [2, 1, 16]).check(&dev, SHARP);
    let lengths = Vec::from_iter((0..150).map(|row| if row == 140 { 900 } else { row % 37 }));
    Layer::<f16>::new(&lengths, 7, [2, 1, 16]).check(&device(), SHARP);
    Layer::<f16>::new(&[0, 0], 7, [2, 1, 16]).check(&device(), SHARP);
}

#[test]
fn windows_and_soft_caps_match() {
    let dev = device();
    for (window, soft_cap) in
        [(Some(70), None), (Some(1), None), (Some(0), None), (None, Some(1.5))]
    {
        let options = Options { window, soft_cap, ..SHARP };
        Layer::<f16>::new(&[200, 70, 5], 16, [4, 2, 64]).check(&dev, options);
        Layer::<f32>::new(&[99, 5], 16, [2, 1, 32]).check(&dev, options);
    }
}

#[test]
fn a_table_with_a_stride_of_zero_prefills_a_sequence() -> Result<(), Error> {
    let (dev, tokens) = (device(), 45);
    let mut layer = Layer::<f32>::new(&[tokens], 8, [3, 1, 64]);
    let (own, slots) = (layer.batch.upload(&dev).pages, layer.batch.slots(0));
    layer.batch.lengths = (1..=tokens).collect();
    layer.q = random(slots.len() * 3 * 64, 4);
    let lengths = dev.upload(&layer.batch.lengths)?;
    let table = PageTable {
        pages: Tensor::strided(&own, [slots.len(), own.len()], [0, 1])?,
        lengths: Tensor::new(&lengths, [slots.len()])?,
    };
    let mut out = dev.zeros(layer.q.len())?;
    layer.launch(&dev, &layer.upload(&dev), table, &mut out, SHARP)?;
    assert_close("prefill", &out.to_vec()?, &layer.expected(|row| slots[..=row].into(), SHARP));
    Ok(())
}

#[test]
fn strides_leave_the_result_and_its_neighbours_alone() -> Result<(), Error> {
    let (dev, layer) = (device(), Layer::<f16>::new(&[130, 4], 6, [4, 2, 24]));
    let ([rows, heads, size], [pages, page_size, kv_heads, _]) = layer.shapes();
    let padded = |values: &[f16]| {
        Vec::from_iter(values.chunks(size).flat_map(|head| [head, &[f16::ONE; 8]].concat()))
    };
    let heads_first = |cache: &[f16]| {
        let head = |at: usize| {
            let (page, head, key) =
                (at / page_size / kv_heads, at / page_size % kv_heads, at % page_size);
            &cache[((page * page_size + key) * kv_heads + head) * size..][..size]
        };
        Vec::from_iter((0..cache.len() / size).flat_map(head).copied())
    };
    let (q, k) = (dev.upload(&padded(&layer.q))?, dev.upload(&heads_first(&layer.k))?);
    let (v, mut out) = (dev.upload(&padded(&layer.v))?, dev.upload(&padded(&layer.q))?);
    paged_attention(
        &dev,
        Tensor::new(&q, [rows, heads, size + 8])?.narrow(2, 0..size)?,
        Tensor::new(&k, [pages, kv_heads, page_size, size])?.swap(1, 2)?,
        Tensor::new(&v, [pages, page_size, kv_heads, size + 8])?.narrow(3, 0..size)?,
        layer.batch.upload(&dev).table(),
        TensorMut::new(&mut out, [rows, heads, size + 8])?.narrow(2, 0..size)?,
        SHARP,
    )?;
    assert_eq!(out.to_vec()?, padded(&layer.run(&dev, SHARP)?));
    Ok(())
}

#[test]
fn a_graph_follows_the_lengths_and_repeats_its_bits() -> Result<(), Error> {
    let (dev, mut layer) = (device(), Layer::<bf16>::new(&[260, 260], 16, [4, 1, 64]));
    let (inputs, mut table) = (layer.upload(&dev), layer.batch.upload(&dev));
    let mut out = dev.zeros(layer.q.len())?;
    let graph = dev.capture(|| layer.launch(&dev, &inputs, table.table(), &mut out, SHARP))?;
    for lengths in [[260, 260], [1, 259], [200, 0]] {
        table.lengths.copy_from_slice(&lengths)?;
        graph.launch()?;
        layer.batch.lengths = lengths.into();
        layer.check(&dev, SHARP);
        assert_eq!(out.to_vec()?, layer.run(&dev, SHARP)?);
    }
    Ok(())
}

#[test]
fn a_length_past_the_table_fails_a_check() {
    let mut layer = Layer::<f16>::new(&[20], 16, [1, 1, 64]);
    layer.batch.lengths[0] = u32::MAX;
    assert!(matches!(layer.run(&device(), SHARP), Err(Error::CheckFailed { .. })));
}
