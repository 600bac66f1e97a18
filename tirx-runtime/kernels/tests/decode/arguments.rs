//! Bad arguments are rejected by name, and empty ones do no harm.

use tirx_kernels::decode::{Options, PageTable, append, latent_attention, paged_attention};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::support::{device, rejection};

const LEN: usize = 1 << 13;

/// The arguments of a call of `paged_attention`, whose lengths are all 0.
#[derive(Clone, Copy)]
struct Paged {
    q: [usize; 3],
    q_offset: usize,
    k: [usize; 4],
    v: [usize; 4],
    table: [usize; 2],
    lengths: usize,
    out: [usize; 3],
    options: Options,
}

impl Paged {
    fn new(q: [usize; 3], cache: [usize; 4]) -> Paged {
        let (table, options) = ([q[0], 2], Options::default());
        Paged { q, q_offset: 0, k: cache, v: cache, table, lengths: q[0], out: q, options }
    }

    fn call(self) -> Result<Vec<f16>, Error> {
        let dev = device();
        let (data, indices) = (dev.zeros::<f16>(LEN)?, dev.zeros(LEN)?);
        let mut out = dev.upload(&vec![f16::ONE; self.out.iter().product()])?;
        paged_attention(
            &dev,
            Tensor::new(&data.slice(self.q_offset..), self.q)?,
            Tensor::new(&data, self.k)?,
            Tensor::new(&data, self.v)?,
            PageTable {
                pages: Tensor::new(&indices, self.table)?,
                lengths: Tensor::new(&indices, [self.lengths])?,
            },
            TensorMut::new(&mut out, self.out)?,
            self.options,
        )?;
        out.to_vec()
    }
}

#[test]
fn paged_attention_names_a_bad_argument() {
    let good = Paged::new([2, 4, 16], [3, 4, 2, 16]);
    let with =
        |scale, soft_cap| Paged { options: Options { scale, soft_cap, window: None }, ..good };
    for (bad, name) in [
        (Paged::new([2, 4, 12], [3, 4, 2, 12]), "q"),
        (Paged::new([2, 4, 264], [3, 4, 2, 264]), "q"),
        (Paged::new([2, 3, 16], [3, 4, 2, 16]), "q"),
        (Paged::new([2, 4, 16], [3, 4, 0, 16]), "q"),
        (Paged::new([2, 4, 16], [0, 1 << 40, 2, 16]), "table.pages"),
        (Paged { q_offset: 1, ..good }, "q"),
        (Paged { k: [3, 4, 2, 8], ..good }, "k_cache"),
        (Paged { v: [3, 5, 2, 16], ..good }, "v_cache"),
        (Paged { table: [3, 2], ..good }, "table.pages"),
        (Paged { lengths: 1, ..good }, "table.lengths"),
        (Paged { out: [2, 2, 16], ..good }, "out"),
        (with(Some(-1.0), None), "options.scale"),
        (with(None, Some(f32::NAN)), "options.soft_cap"),
    ] {
        assert_eq!(rejection(bad.call()).0, name);
    }
}

#[test]
fn empty_queries_do_nothing_and_an_empty_cache_gives_zeros() -> Result<(), Error> {
    Paged::new([0, 4, 16], [3, 4, 2, 16]).call()?;
    Paged::new([2, 0, 16], [3, 4, 0, 16]).call()?;
    Paged::new([2, 4, 0], [3, 4, 2, 0]).call()?;
    let good = Paged::new([2, 4, 16], [3, 4, 2, 16]);
    let [no_pages, no_places] = [[0, 4, 2, 16], [3, 0, 2, 16]].map(|it| Paged::new(good.q, it));
    for empty in [no_pages, no_places, Paged { table: [2, 0], ..good }] {
        assert_eq!(empty.call()?, [f16::ZERO; 128]);
    }
    Ok(())
}

#[test]
fn latent_attention_names_a_bad_argument() -> Result<(), Error> {
    let dev = device();
    let (data, indices, mut out) = (dev.zeros::<bf16>(LEN)?, dev.zeros(1)?, dev.zeros(LEN)?);
    let table =
        PageTable { pages: Tensor::new(&indices, [1, 1])?, lengths: Tensor::new(&indices, [1])? };
    let mut call = |heads, [query, key, value]: [usize; 3], scale| {
        let (q, cache) = (Tensor::new(&data, [1, heads, query])?, Tensor::new(&data, [1, 2, key])?);
        latent_attention(&dev, q, cache, table, TensorMut::new(&mut out, [1, heads, value])?, scale)
    };
    assert_eq!(rejection(call(2, [512, 576, 512], 1.0)).0, "q");
    assert_eq!(rejection(call(2, [576, 512, 512], 1.0)).0, "cache");
    assert_eq!(rejection(call(2, [576, 576, 576], 1.0)).0, "out");
    assert_eq!(rejection(call(2, [576, 576, 512], 0.0)).0, "scale");
    call(0, [576, 576, 512], 1.0)
}

#[test]
fn append_names_a_bad_argument() -> Result<(), Error> {
    let dev = device();
    let (data, indices) = (dev.zeros::<f16>(LEN)?, dev.zeros(4)?);
    let (mut k_cache, mut v_cache) = (dev.zeros(LEN)?, dev.zeros(LEN)?);
    let mut call = |k, v, slots, cache| {
        let (k, v) = (Tensor::new(&data, k)?, Tensor::new(&data, v)?);
        let caches = (TensorMut::new(&mut k_cache, cache)?, TensorMut::new(&mut v_cache, cache)?);
        append(&dev, k, v, Tensor::new(&indices, [slots])?, caches.0, caches.1)
    };
    assert_eq!(rejection(call([1, 2, 8], [2, 2, 8], 1, [2, 2, 2, 8])).0, "v");
    assert_eq!(rejection(call([1, 2, 8], [1, 2, 8], 2, [2, 2, 2, 8])).0, "slots");
    assert_eq!(rejection(call([1, 2, 8], [1, 2, 8], 1, [2, 2, 1, 8])).0, "k_cache");
    assert_eq!(rejection(call([1, 2, 4], [1, 2, 4], 1, [2, 2, 2, 4])).0, "k");
    call([0, 2, 8], [0, 2, 8], 0, [2, 2, 2, 8])?;
    call([1, 2, 8], [1, 2, 8], 1, [2, 0, 2, 8])
}
