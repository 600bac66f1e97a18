//! The figures of the family `decode`.

use tirx_benchmarks::Outcome;
use tirx_kernels::decode::{Options, PageTable, latent_attention, paged_attention};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::{copy_microseconds, microseconds};

/// So many sequences of each length.
type Lengths = &'static [(usize, usize)];

const RAGGED: Lengths = &[(63, 1024), (1, 32768)];

/// The lengths, the page size, and the heads, the cache's heads and their size.
const PAGED: &[(Lengths, usize, [usize; 3])] = &[
    (&[(32, 4096)], 16, [32, 8, 128]),
    (RAGGED, 16, [32, 8, 128]),
    (RAGGED, 1, [32, 8, 128]),
    (&[(1, 32768)], 16, [32, 8, 128]),
    (&[(512, 200)], 16, [32, 8, 128]),
    (RAGGED, 16, [32, 8, 64]),
    (RAGGED, 16, [16, 8, 256]),
    (&[(1, 2048)], 16, [32, 8, 128]),
];

/// The lengths, the page size and the heads.
const LATENT: &[(Lengths, usize, usize)] =
    &[(&[(128, 4096)], 64, 16), (RAGGED, 1, 16), (&[(128, 4096)], 64, 128), (RAGGED, 64, 128)];

/// Sequences on shuffled pages.
struct Batch {
    rows: usize,
    keys: usize,
    pages: usize,
    table: Buffer<u32>,
    lengths: Buffer<u32>,
}

impl Batch {
    fn new(dev: &Device, runs: Lengths, page_size: usize) -> Outcome<Batch> {
        let lengths = Vec::from_iter(runs.iter().flat_map(|&(count, len)| vec![len; count]));
        let counts = || lengths.iter().map(|len| len.div_ceil(page_size));
        let (pages, width) = (counts().sum(), counts().max().unwrap_or(1));
        let mut free = Vec::from_iter(0..pages as u32);
        fastrand::Rng::with_seed(1).shuffle(&mut free);
        let mut table = vec![0; lengths.len() * width];
        for (row, count) in table.chunks_mut(width).zip(counts()) {
            row[..count].copy_from_slice(&free.split_off(free.len() - count));
        }
        Ok(Batch {
            rows: lengths.len(),
            keys: lengths.iter().sum(),
            pages,
            table: dev.upload(&table)?,
            lengths: dev.upload(&Vec::from_iter(lengths.iter().map(|&len| len as u32)))?,
        })
    }

    fn table(&self) -> Outcome<PageTable<'_>> {
        let pages = Tensor::new(&self.table, [self.rows, self.table.len() / self.rows])?;
        Ok(PageTable { pages, lengths: Tensor::new(&self.lengths, [self.rows])? })
    }
}

fn describe(runs: Lengths) -> String {
    Vec::from_iter(runs.iter().map(|(count, len)| format!("{count} of {len}"))).join(", ")
}

pub fn print(dev: &Device) -> Outcome {
    println!("| Sequences | Page | Heads | us | Share of a copy's bandwidth |");
    println!("|---|---|---|---|---|");
    PAGED.iter().try_for_each(|&(runs, page_size, heads)| paged(dev, runs, page_size, heads))?;
    println!("\n| Sequences | Page | Heads | us | Share of a copy's bandwidth | TFLOP/s |");
    println!("|---|---|---|---|---|---|");
    LATENT.iter().try_for_each(|&(runs, page_size, heads)| latent(dev, runs, page_size, heads))
}

fn paged(dev: &Device, runs: Lengths, page_size: usize, sizes: [usize; 3]) -> Outcome {
    let ([heads, kv_heads, size], batch) = (sizes, Batch::new(dev, runs, page_size)?);
    let (queries, cache) = ([batch.rows, heads, size], [batch.pages, page_size, kv_heads, size]);
    let zeros = |shape: &[usize]| dev.zeros::<bf16>(shape.iter().product());
    let (q, k, v, mut out) = (zeros(&queries)?, zeros(&cache)?, zeros(&cache)?, zeros(&queries)?);
    let (q, k, v) = (Tensor::new(&q, queries)?, Tensor::new(&k, cache)?, Tensor::new(&v, cache)?);
    let table = batch.table()?;
    let time = microseconds(dev, || {
        paged_attention(dev, q, k, v, table, TensorMut::new(&mut out, queries)?, Options::default())
    })?;
    let share = 100.0 * copy_microseconds(dev, 4 * batch.keys * kv_heads * size)? / time;
    let (runs, heads) = (describe(runs), format!("{heads} on {kv_heads}, of {size}"));
    println!("| {runs} | {page_size} | {heads} | {time:.1} | {share:.0}% |");
    Ok(())
}

fn latent(dev: &Device, runs: Lengths, page_size: usize, heads: usize) -> Outcome {
    let (batch, key, value) = (Batch::new(dev, runs, page_size)?, 576, 512);
    let (queries, cache) = ([batch.rows, heads, key], [batch.pages, page_size, key]);
    let results = [batch.rows, heads, value];
    let zeros = |shape: [usize; 3]| dev.zeros::<bf16>(shape.iter().product());
    let (q, keys, mut out) = (zeros(queries)?, zeros(cache)?, zeros(results)?);
    let (q, keys, table) = (Tensor::new(&q, queries)?, Tensor::new(&keys, cache)?, batch.table()?);
    let time = microseconds(dev, || {
        latent_attention(dev, q, keys, table, TensorMut::new(&mut out, results)?, 0.1)
    })?;
    let share = 100.0 * copy_microseconds(dev, 2 * batch.keys * key)? / time;
    let rate = (2 * batch.keys * heads * (key + value)) as f64 / time / 1e6;
    let runs = describe(runs);
    println!("| {runs} | {page_size} | {heads} | {time:.1} | {share:.0}% | {rate:.0} |");
    Ok(())
}
