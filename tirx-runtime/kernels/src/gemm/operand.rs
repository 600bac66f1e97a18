//! How a tensor suits the kernels, and the copy that makes it suit them.

use tirx_runtime::{Arg, Error, Plain, prelude::*};

use super::main_loop::block::Matrices;
use crate::Tensor;
use crate::call::ALIGNMENT;

/// A tensor as row-major matrices.
#[derive(Clone, Copy)]
pub struct Stored {
    pub matrices: Matrices,
    /// The largest power of two, up to [`ALIGNMENT`], at multiples of which its rows start and end.
    pub alignment: usize,
}

impl Stored {
    pub fn is_aligned(&self) -> bool {
        self.alignment == ALIGNMENT
    }
}

/// A tensor as it is, and transposed; each only if its rows are contiguous and distinct.
pub type Orientations = [Option<Stored>; 2];

pub fn orientations<T: Element>(dev: &Device, tensor: Tensor<T, 3>) -> Orientations {
    let starts = [16, 8, 4, 2].into_iter().find(|&bytes| tensor.arg().is_aligned(dev, bytes));
    [tensor, tensor.transpose()].map(|it| stored(it, starts.unwrap_or(1) as usize))
}

fn stored<T: Element>(tensor: Tensor<T, 3>, address_alignment: usize) -> Option<Stored> {
    let ([batches, rows, columns], strides) = (tensor.shape(), tensor.strides());
    let batches = if strides[0] == 0 { 1 } else { batches };
    let batch_stride = if batches == 1 { rows * strides[1] } else { strides[0] };
    let sizes = ((columns | strides[1] | batch_stride) * size_of::<T>()) | address_alignment;
    (strides[2] == 1 && strides[1] > 0).then_some(Stored {
        matrices: Matrices {
            shape: [batches, rows, columns],
            batch_stride,
            row_stride: strides[1],
        },
        alignment: 1 << sizes.trailing_zeros(),
    })
}

/// Contiguous matrices, whose rows are padded to be aligned.
pub fn padded<T>([batches, rows, columns]: [usize; 3]) -> Matrices {
    let columns = columns.next_multiple_of(ALIGNMENT / size_of::<T>());
    Matrices { shape: [batches, rows, columns], batch_stride: rows * columns, row_stride: columns }
}

/// Scratch memory for contiguous `matrices`.
pub fn scratch_for<T: Element + Plain>(
    dev: &Device,
    matrices: Matrices,
) -> Result<Buffer<T>, Error> {
    dev.scratch(matrices.shape[0].saturating_mul(matrices.batch_stride))
}

/// The memory that a kernel reads an operand from.
pub struct Source<'a, T: Element> {
    tensor: Tensor<'a, T, 3>,
    copy: Option<Buffer<T>>,
    pub matrices: Matrices,
}

impl<'a, T: Element + Plain> Source<'a, T> {
    /// `tensor` itself, if it is `stored` as the kernel needs, and else an aligned copy.
    pub fn new(
        dev: &Device,
        tensor: Tensor<'a, T, 3>,
        stored: Option<Stored>,
    ) -> Result<Self, Error> {
        Ok(match stored {
            Some(Stored { matrices, .. }) => Source { tensor, copy: None, matrices },
            None => {
                let (copy, matrices) = packed(dev, tensor)?;
                Source { tensor, copy: Some(copy), matrices }
            }
        })
    }

    /// `tensor` with aligned rows.
    pub fn aligned(dev: &Device, tensor: Tensor<'a, T, 3>) -> Result<Self, Error> {
        Source::new(dev, tensor, orientations(dev, tensor)[0].filter(Stored::is_aligned))
    }
}

impl<T: Element> SliceArg<T> for Source<'_, T> {
    fn arg(&self) -> Arg<'_> {
        self.copy.as_ref().map_or_else(|| self.tensor.arg(), Buffer::arg)
    }
}

/// An aligned, row-major copy of `tensor`, with zeros as its padding.
fn packed<T: Element + Plain>(
    dev: &Device,
    tensor: Tensor<T, 3>,
) -> Result<(Buffer<T>, Matrices), Error> {
    let tensor = if tensor.strides()[0] == 0 { tensor.narrow(0, 0..1)? } else { tensor };
    let matrices = padded::<T>(tensor.shape());
    let mut copy = scratch_for(dev, matrices)?;
    pack(dev, tensor.shape(), tensor.strides(), tensor, &mut copy)?;
    Ok((copy, matrices))
}

#[kernel(
    grid = [shape[0] * shape[1].div_ceil(SIDE) * shape[2].div_ceil(SIDE)],
    warps = 8,
    targets = [sm_80],
    with(T = [f16, bf16, f32, f64, i8, f8e4m3]),
)]
pub fn pack<T: Element>(shape: [usize; 3], strides: [usize; 3], from: &[T], to: &mut [T]) {
    const SIDE: usize = 64;
    let unit = 16 / size_of::<T>();
    let (down, across) = (shape[1].div_ceil(SIDE), shape[2].div_ceil(SIDE));
    let (band, column) = (block_idx().x / across, block_idx().x % across * SIDE);
    let at = [band / down, band % down * SIDE, column];
    let tile = load_global(global_view(from, shape, strides = strides), at, [SIDE, SIDE]);
    store_global(global_view(to, [shape[0], shape[1], shape[2].div_ceil(unit) * unit]), tile, at);
}
