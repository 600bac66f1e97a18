//! The lookup of rows by index.

use tirx_runtime::{Error, prelude::*};

use super::matrix::tile_offsets;
use crate::{Real, Tensor, TensorMut, call::Call};

/// Row `t` of `y` becomes row `ids[t]` of `table`, or zeros if the table has no such row.
pub fn embedding<T: Real>(
    dev: &Device,
    table: Tensor<T, 2>,
    ids: Tensor<u32, 1>,
    y: TensorMut<T, 2>,
) -> Result<(), Error> {
    let call = Call("embedding");
    let shape = [ids.shape()[0], table.shape()[1]];
    call.require_contiguous("ids", ids)?;
    let table_stride = call.row_stride("table", table, table.shape())?;
    let y_stride = call.row_stride("y", y.as_tensor(), shape)?;
    gather_rows(dev, table.shape(), table_stride, y_stride, table, ids, y)
}

#[kernel(
    grid = [ids.len().div_ceil(ROWS) * shape[1].div_ceil(COLUMNS)],
    with(T = [f16, bf16, f32]),
    uses(tile_offsets),
    targets = [sm_80, sm_90],
    dependent_launch,
)]
pub(super) fn gather_rows<T: Float>(
    shape: [usize; 2],
    table_stride: usize,
    y_stride: usize,
    table: &[T],
    ids: &[u32],
    y: &mut [T],
) {
    const ROWS: usize = 4;
    const COLUMNS: usize = 512;
    let at = tile_offsets(shape[1], [ROWS, COLUMNS]);
    let table = global_view(table, shape, strides = [table_stride, 1]);
    let y = global_view(y, [ids.len(), shape[1]], strides = [y_stride, 1]);
    let rows = load_global(global_view(ids, [ids.len(), 1]), [at[0], 0], [ROWS, 1]);
    store_global(y, gather(table, (rows, arange::<usize>(COLUMNS) + at[1])), at);
}
