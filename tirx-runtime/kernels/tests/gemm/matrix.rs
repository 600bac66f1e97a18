//! Matrices with any strides on the host and the device, and their exact products.

use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::support::random;

/// A batch of matrices somewhere in a buffer of random numbers.
pub struct Matrices<T: Float> {
    pub values: Vec<T>,
    pub buffer: Buffer<T>,
    pub shape: [usize; 3],
    strides: [usize; 3],
}

/// How matrices lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// With so many elements between the rows.
    Rows(usize),
    Columns(usize),
    /// With no stride of 1.
    Scattered,
}

impl<T: Float> Matrices<T> {
    pub fn random(dev: &Device, shape: [usize; 3], layout: Layout, seed: u64) -> Self {
        let [batches, rows, columns] = shape;
        let strides = match layout {
            Layout::Rows(gap) => [rows * (columns + gap), columns + gap, 1],
            Layout::Columns(gap) => [columns * (rows + gap), 1, rows + gap],
            Layout::Scattered => [3, 3 * batches, 3 * batches * rows],
        };
        let len = (0..3).map(|dim| shape[dim] * strides[dim]).max().unwrap();
        let values = random(len, seed);
        Matrices { buffer: dev.upload(&values).unwrap(), values, shape, strides }
    }

    pub fn tensor(&self) -> Tensor<'_, T, 3> {
        Tensor::strided(&self.buffer, self.shape, self.strides).unwrap()
    }

    pub fn tensor_mut(&mut self) -> TensorMut<'_, T, 3> {
        TensorMut::strided(&mut self.buffer, self.shape, self.strides).unwrap()
    }

    /// The only matrix.
    pub fn matrix(&self) -> Tensor<'_, T, 2> {
        self.tensor().reshape([self.shape[1], self.shape[2]]).unwrap()
    }

    pub fn matrix_mut(&mut self) -> TensorMut<'_, T, 2> {
        let [_, rows, columns] = self.shape;
        self.tensor_mut().reshape([rows, columns]).unwrap()
    }

    /// Where an element is in the buffer. A batch of one is broadcast.
    pub fn position(&self, [batch, row, column]: [usize; 3]) -> usize {
        batch % self.shape[0] * self.strides[0] + row * self.strides[1] + column * self.strides[2]
    }

    pub fn row(&self, batch: usize, row: usize) -> Vec<f64> {
        (0..self.shape[2]).map(|at| self.values[self.position([batch, row, at])].to_f64()).collect()
    }

    pub fn column(&self, batch: usize, column: usize) -> Vec<f64> {
        (0..self.shape[1])
            .map(|at| self.values[self.position([batch, at, column])].to_f64())
            .collect()
    }

    /// What the buffer holds if nothing is written, for `assert_close`.
    pub fn unchanged(&self) -> Vec<(f64, f64)> {
        self.values.iter().map(|it| (it.to_f64(), 0.0)).collect()
    }

    pub fn reset(&mut self) {
        self.buffer.copy_from_slice(&self.values).unwrap();
    }
}

/// The sum of the products of `a` and `b`, and the sum of their magnitudes.
pub fn inner_product(a: &[f64], b: &[f64]) -> (f64, f64) {
    // Unoptimised, this loop is several times faster than iterators.
    let (mut exact, mut size, mut at) = (0.0, 0.0, 0);
    while at < a.len() {
        let product = a[at] * b[at];
        (exact, size, at) = (exact + product, size + product.abs(), at + 1);
    }
    (exact, size)
}
