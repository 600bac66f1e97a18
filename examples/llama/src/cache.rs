//! The paged cache of keys and values, and the inputs that tell a pass where its tokens are in it.

use tirx_kernels::{Tensor, decode::PageTable};
use tirx_runtime::{Error, prelude::*};

use crate::activation::Activation;
use crate::config::Config;

/// The tokens in a page.
const PAGE: usize = 16;

/// A token that a pass takes in.
#[derive(Clone, Copy)]
pub struct Row {
    pub sequence: usize,
    pub position: usize,
    pub token: u32,
}

pub struct Cache<T: Activation> {
    /// `[pages, PAGE, kv_heads, head_size]`.
    pub shape: [usize; 4],
    /// The keys and the values of each layer.
    pub layers: Vec<[Buffer<T>; 2]>,
}

impl<T: Activation> Cache<T> {
    /// With room for sequences of these lengths.
    pub fn new(dev: &Device, config: &Config, lengths: &[usize]) -> Result<Self, Error> {
        let pages = lengths.iter().map(|length| length.div_ceil(PAGE)).sum();
        let shape = [pages, PAGE, config.kv_heads, config.head_size];
        let len = shape.into_iter().fold(1, usize::saturating_mul);
        let layers = (0..config.layers).map(|_| Ok([dev.zeros(len)?, dev.zeros(len)?]));
        Ok(Cache { shape, layers: layers.collect::<Result<_, Error>>()? })
    }
}

/// All that differs between two passes over as many rows. It is in one buffer on the device, so a
/// step is one copy and one launch of a graph.
pub struct Inputs {
    /// The tokens, positions, lengths and slots, each padded to `stride`, and then the page table.
    buffer: Buffer<u32>,
    rows: usize,
    /// The most pages of a sequence.
    width: usize,
    /// The pages of each sequence, which takes the pool's next one whenever it has filled its last.
    pages: Vec<Vec<u32>>,
    pages_taken: u32,
}

const VECTORS: usize = 4;

/// Keeps each vector aligned to 16 bytes.
fn stride(rows: usize) -> usize {
    rows.next_multiple_of(4)
}

impl Inputs {
    /// For passes of up to `rows` rows, from sequences of up to these lengths.
    pub fn new(dev: &Device, rows: usize, lengths: &[usize]) -> Result<Inputs, Error> {
        let width = lengths.iter().max().map_or(0, |longest| longest.div_ceil(PAGE));
        let buffer = dev.zeros(VECTORS * stride(rows) + rows * width)?;
        Ok(Inputs { buffer, rows, width, pages: vec![Vec::new(); lengths.len()], pages_taken: 0 })
    }

    /// Sets the rows of the next pass. An idle one writes nothing to the cache and reads nothing.
    pub fn set(&mut self, rows: &[Option<Row>]) -> Result<(), Error> {
        self.rows = rows.len();
        let stride = stride(self.rows);
        let mut words = vec![0; VECTORS * stride + self.rows * self.width];
        let (vectors, table) = words.split_at_mut(VECTORS * stride);
        for (index, row) in rows.iter().enumerate() {
            let mut column = [0, 0, 0, u32::MAX];
            if let Some(Row { sequence, position, token }) = *row {
                let pages = &mut self.pages[sequence];
                while pages.len() <= position / PAGE {
                    pages.push(self.pages_taken);
                    self.pages_taken += 1;
                }
                let slot = pages[position / PAGE] * PAGE as u32 + (position % PAGE) as u32;
                column = [token, position as u32, position as u32 + 1, slot];
                table[index * self.width..][..pages.len()].copy_from_slice(pages);
            }
            for (vector, value) in column.into_iter().enumerate() {
                vectors[vector * stride + index] = value;
            }
        }
        self.buffer.slice_mut(..words.len()).copy_from_slice(&words)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn tokens(&self) -> Result<Tensor<'_, u32, 1>, Error> {
        self.part(0, self.rows)
    }

    pub fn positions(&self) -> Result<Tensor<'_, u32, 1>, Error> {
        self.part(1, self.rows)
    }

    pub fn slots(&self) -> Result<Tensor<'_, u32, 1>, Error> {
        self.part(3, self.rows)
    }

    pub fn table(&self) -> Result<PageTable<'_>, Error> {
        let pages = self.part(VECTORS, self.rows * self.width)?.reshape([self.rows, self.width])?;
        Ok(PageTable { pages, lengths: self.part(2, self.rows)? })
    }

    fn part(&self, index: usize, len: usize) -> Result<Tensor<'_, u32, 1>, Error> {
        let start = index * stride(self.rows);
        Tensor::new(&self.buffer, [self.buffer.len()])?.narrow(0, start..start + len)
    }
}
