//! Matrices with contiguous rows, as kernels take them.

use tirx_runtime::{Error, prelude::*};

use crate::{Tensor, call::Call};

impl Call {
    /// The distance between the rows of `matrix`, which must have this shape and contiguous rows.
    pub(super) fn row_stride<T: Element>(
        self,
        argument: &'static str,
        matrix: Tensor<T, 2>,
        shape: [usize; 2],
    ) -> Result<usize, Error> {
        self.require_shape(argument, matrix.shape(), shape)?;
        self.require_contiguous_rows(argument, matrix)?;
        Ok(matrix.strides()[0])
    }

    /// Requires that `tensor` has this shape and is contiguous.
    pub(super) fn require_dense<T: Element, const RANK: usize>(
        self,
        argument: &'static str,
        tensor: Tensor<T, RANK>,
        shape: [usize; RANK],
    ) -> Result<(), Error> {
        self.require_shape(argument, tensor.shape(), shape)?;
        self.require_contiguous(argument, tensor)
    }
}

/// The offsets of this block's tile, in a grid of one dimension that covers a matrix row by row.
#[device]
pub(super) fn tile_offsets(columns: usize, tile: [usize; 2]) -> [usize; 2] {
    let (block, across) = (block_idx().x as u32, columns.div_ceil(tile[1]) as u32);
    [(block / across) as usize * tile[0], (block % across) as usize * tile[1]]
}
