//! Weights on the device.

use indicatif::ProgressBar;
use tirx_kernels::quantised::{Format, Gguf};
use tirx_kernels::{Tensor, TensorMut, gemm::gemm, transformer::embedding};
use tirx_runtime::{Storable, prelude::*};

use crate::activation::{Activation, BlockKernels};
use crate::error::{Error, Unsupported};
use crate::model::Launched;
use crate::tensors::Stored;

/// A tensor is converted and copied in pieces of this many bytes, which bounds the host's memory.
const PIECE: usize = 4 << 20;

/// `[outputs, inputs]`.
pub struct Matrix<T: Activation> {
    shape: [usize; 2],
    data: Data<T>,
}

enum Data<T: Activation> {
    Dense(Buffer<T>),
    Blocks(Format, Buffer<u8>, BlockKernels<T>),
}

impl<T: Activation> Matrix<T> {
    /// `y = x selfᵀ`.
    pub fn multiply(&self, dev: &Device, x: Tensor<T, 2>, y: TensorMut<T, 2>) -> Launched {
        match &self.data {
            Data::Dense(values) => {
                gemm(dev, x, Tensor::new(values, self.shape)?.transpose(), y, Default::default())
            }
            Data::Blocks(format, bytes, kernels) => {
                (kernels.multiply)(dev, x, &Gguf::new(*format, bytes, self.shape)?, y)
            }
        }
    }

    /// Copies the rows that `ids` names to `y`.
    pub fn look_up(&self, dev: &Device, ids: Tensor<u32, 1>, y: TensorMut<T, 2>) -> Launched {
        match &self.data {
            Data::Dense(values) => embedding(dev, Tensor::new(values, self.shape)?, ids, y),
            Data::Blocks(format, bytes, kernels) => {
                (kernels.look_up)(dev, &Gguf::new(*format, bytes, self.shape)?, ids, y)
            }
        }
    }
}

/// Matrices that have one input, and whose outputs lie side by side. Neighbours of one format are
/// stacked, so that they take one launch.
pub struct Fused<T: Activation>(Vec<Matrix<T>>);

impl<T: Activation> Fused<T> {
    pub fn multiply(&self, dev: &Device, x: Tensor<T, 2>, mut y: TensorMut<T, 2>) -> Launched {
        let mut first = 0;
        for matrix in &self.0 {
            let columns = first..first + matrix.shape[0];
            first = columns.end;
            matrix.multiply(dev, x, y.reborrow().narrow(1, columns)?)?;
        }
        Ok(())
    }
}

pub struct Uploader<'a> {
    pub dev: &'a Device,
    pub progress: ProgressBar,
}

impl Uploader<'_> {
    pub fn fused<T: Activation>(&self, parts: &[&Stored]) -> Result<Fused<T>, Error> {
        let runs = parts.chunk_by(|a, b| a.encoding.format() == b.encoding.format());
        Ok(Fused(runs.map(|run| self.matrix(run)).collect::<Result<_, _>>()?))
    }

    /// Stacks `parts`, which are all of one block format or all of floats.
    pub fn matrix<T: Activation>(&self, parts: &[&Stored]) -> Result<Matrix<T>, Error> {
        let shape = [parts.iter().map(|part| part.shape[0]).sum(), parts[0].shape[1]];
        let Some(format) = parts[0].encoding.format() else {
            return Ok(Matrix { shape, data: Data::Dense(self.floats(parts)?) });
        };
        let kernels = T::BLOCK_KERNELS.ok_or(Unsupported::QuantisedInF32)?;
        let len = |part: &Stored| part.encoding.bytes(part.elements());
        let bytes = self.concatenate(parts, len, |_, piece| piece.to_vec())?;
        Ok(Matrix { shape, data: Data::Blocks(format, bytes, kernels) })
    }

    pub fn floats<T: Activation>(&self, parts: &[&Stored]) -> Result<Buffer<T>, Error> {
        self.concatenate(parts, Stored::elements, |part, piece| {
            part.encoding.decode(piece, T::round)
        })
    }

    fn concatenate<T: Storable>(
        &self,
        parts: &[&Stored],
        len: impl Fn(&Stored) -> usize,
        convert: impl Fn(&Stored, &[u8]) -> Vec<T>,
    ) -> Result<Buffer<T>, Error> {
        let total: usize = parts.iter().map(|part| len(part)).sum();
        // The kernels for blocks read whole vectors of 16 bytes.
        let mut buffer = self.dev.zeros(total.next_multiple_of(16))?;
        let mut at = 0;
        for part in parts {
            for piece in part.bytes().chunks(PIECE) {
                let values = convert(part, piece);
                buffer.slice_mut(at..at + values.len()).copy_from_slice(&values)?;
                at += values.len();
                self.progress.inc(piece.len() as u64);
            }
        }
        Ok(buffer)
    }
}
