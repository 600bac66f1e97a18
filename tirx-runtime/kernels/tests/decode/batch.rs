//! Sequences scattered over pages, and attention over them in `f64`.

use tirx_kernels::{Tensor, decode::Options, decode::PageTable};
use tirx_runtime::prelude::*;

use crate::support::{random, unit_roundoff, widen};

/// Rows of the given lengths, whose pages are shuffled.
pub struct Batch {
    pub lengths: Vec<u32>,
    pub page_size: usize,
    pub pages: usize,
    width: usize,
    table: Vec<u32>,
}

/// A [`Batch`]'s table on a device.
pub struct Uploaded {
    pub pages: Buffer<u32>,
    pub lengths: Buffer<u32>,
}

impl Uploaded {
    pub fn table(&self) -> PageTable<'_> {
        let rows = self.lengths.len();
        PageTable {
            pages: Tensor::new(&self.pages, [rows, self.pages.len() / rows]).unwrap(),
            lengths: Tensor::new(&self.lengths, [rows]).unwrap(),
        }
    }
}

impl Batch {
    /// The table's unused entries name page 0, which no row has.
    pub fn new(lengths: &[u32], page_size: usize) -> Batch {
        let counts = Vec::from_iter(lengths.iter().map(|&it| (it as usize).div_ceil(page_size)));
        let (pages, width) = (1 + counts.iter().sum::<usize>(), 1 + counts.iter().max().unwrap());
        let mut free = Vec::from_iter(1..pages as u32);
        fastrand::Rng::with_seed(7).shuffle(&mut free);
        let mut table = vec![0; lengths.len() * width];
        for (row, count) in table.chunks_mut(width).zip(counts) {
            row[..count].fill_with(|| free.pop().unwrap());
        }
        Batch { lengths: lengths.into(), page_size, pages, width, table }
    }

    pub fn upload(&self, dev: &Device) -> Uploaded {
        let (pages, lengths) = (dev.upload(&self.table), dev.upload(&self.lengths));
        Uploaded { pages: pages.unwrap(), lengths: lengths.unwrap() }
    }

    /// The slot of each key of a row.
    pub fn slots(&self, row: usize) -> Vec<usize> {
        let page = |key: usize| self.table[row * self.width + key / self.page_size] as usize;
        let keys = 0..self.lengths[row] as usize;
        keys.map(|key| page(key) * self.page_size + key % self.page_size).collect()
    }

    /// A cache with `width` numbers in each slot, which are NaN in the slots that no row has.
    pub fn cache<T: Float>(&self, width: usize, seed: u64) -> Vec<T> {
        let values = random::<T>(self.pages * self.page_size * width, seed);
        let mut cache = vec![T::from_f32(f32::NAN); values.len()];
        for slot in (0..self.lengths.len()).flat_map(|row| self.slots(row)) {
            cache[slot * width..][..width].copy_from_slice(&values[slot * width..][..width]);
        }
        cache
    }
}

/// Each element of one query's result, and how far from it a kernel may be before it rounds.
pub fn attend<T: Float>(
    query: &[T],
    keys_and_values: &[(&[T], &[T])],
    value_size: usize,
    options: Options,
) -> Vec<(f64, f64)> {
    let (query, single) = (widen(query), unit_roundoff::<f32>());
    let scale = options.scale.map_or((query.len() as f64).sqrt().recip(), f64::from);
    let hidden = keys_and_values.len().saturating_sub(options.window.unwrap_or(usize::MAX));
    let seen = &keys_and_values[hidden..];
    let mut score_error = 0f64;
    let scores = Vec::from_iter(seen.iter().map(|(key, _)| {
        let products = || query.iter().zip(*key).map(|(q, k)| scale * q * k.to_f64());
        let size: f64 = products().map(f64::abs).sum();
        score_error = score_error.max((query.len() + 16) as f64 * single * size);
        let score: f64 = products().sum();
        options.soft_cap.map_or(score, |cap| f64::from(cap) * (score / f64::from(cap)).tanh())
    }));
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
    // A weight is off by its score's error and its rounding, and the sums by their additions.
    let relative =
        2.0 * score_error + unit_roundoff::<T>() + 2.0 * (seen.len() + 32) as f64 * single;
    // A weight below the normal range of `f16` has an absolute error.
    let underflow = seen.len() as f64 * 0.5f64.powi(25);
    let mut result = vec![(0.0, underflow); value_size];
    for (score, (_, value)) in scores.iter().zip(seen) {
        let weight = (score - peak).exp() / total;
        for ((exact, slack), value) in result.iter_mut().zip(*value) {
            *exact += weight * value.to_f64();
            *slack += relative * weight * value.to_f64().abs();
        }
    }
    result
}
