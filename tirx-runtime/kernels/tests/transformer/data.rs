//! Padded matrices on the device, and the fixture that `fixture.py` writes.

use safetensors::SafeTensors;
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::support::widen;

/// The unit roundoff of `f32`, in which the kernels compute.
pub const U: f64 = f32::EPSILON as f64 / 2.0;

/// An exact value, and how far a kernel's may be from it before its last rounding.
pub type Bounded = (f64, f64);

/// A matrix with NaN between its rows, which must not be read or written.
pub struct Matrix<T: Float> {
    buffer: Buffer<T>,
    shape: [usize; 2],
    stride: usize,
}

impl<T: Float> Matrix<T> {
    /// The padding keeps rows aligned if their length is.
    pub fn new(dev: &Device, values: &[T], columns: usize) -> Outcome<Self> {
        let padding = [T::from_f32(f32::NAN); 8];
        let padded: Vec<T> =
            values.chunks(columns).flat_map(|row| [row, &padding].concat()).collect();
        let (shape, stride) = ([values.len() / columns, columns], columns + padding.len());
        Ok(Matrix { buffer: dev.upload(&padded)?, shape, stride })
    }

    /// A matrix of NaN, for a result.
    pub fn blank(dev: &Device, [rows, columns]: [usize; 2]) -> Outcome<Self> {
        Self::new(dev, &vec![T::from_f32(f32::NAN); rows * columns], columns)
    }

    pub fn view(&self) -> Tensor<'_, T, 2> {
        Tensor::strided(&self.buffer, self.shape, [self.stride, 1]).unwrap()
    }

    pub fn view_mut(&mut self) -> TensorMut<'_, T, 2> {
        TensorMut::strided(&mut self.buffer, self.shape, [self.stride, 1]).unwrap()
    }

    pub fn read(&self) -> Outcome<Vec<T>> {
        let mut values = vec![];
        for row in self.buffer.to_vec()?.chunks(self.stride) {
            let (row, padding) = row.split_at(self.shape[1]);
            assert!(padding.iter().all(|it| it.to_f64().is_nan()), "the padding is overwritten");
            values.extend(row);
        }
        Ok(values)
    }
}

pub fn vector<T: Element>(buffer: &Buffer<T>) -> Tensor<'_, T, 1> {
    Tensor::new(buffer, [buffer.len()]).unwrap()
}

pub fn vector_mut<T: Element>(buffer: &mut Buffer<T>) -> TensorMut<'_, T, 1> {
    let len = buffer.len();
    TensorMut::new(buffer, [len]).unwrap()
}

pub fn narrowed<T: Float>(values: impl IntoIterator<Item = f64>) -> Vec<T> {
    values.into_iter().map(T::from_f64).collect()
}

/// `len` numbers in `-scale..scale`.
pub fn scaled<T: Float>(len: usize, scale: f64, seed: u64) -> Vec<T> {
    narrowed(widen(&crate::support::random::<f32>(len, seed)).into_iter().map(|it| scale * it))
}

pub fn fixture(name: &str) -> Vec<f64> {
    let file = SafeTensors::deserialize(include_bytes!("fixture.safetensors")).unwrap();
    let bytes = file.tensor(name).unwrap().data();
    bytes.chunks(8).map(|it| f64::from_le_bytes(it.try_into().unwrap())).collect()
}

/// An input of the fixture, which `f32` holds exactly.
pub fn given(name: &str) -> Vec<f32> {
    narrowed(fixture(name))
}

/// Asserts that a reference, which a kernel has been held to, is what PyTorch computes.
#[track_caller]
pub fn assert_is_pytorchs(name: &str, reference: &[Bounded]) {
    let expected = fixture(name);
    assert_eq!(reference.len(), expected.len(), "{name}");
    for (&(found, _), expected) in reference.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-12, "{name} has {found}, not {expected}");
    }
}

/// Runs `launches` as a graph, which also shows that they can be captured.
pub fn replay(dev: &Device, launches: impl FnOnce() -> Outcome) -> Outcome {
    dev.capture(launches)?.launch()
}
