//! The parts of a GEMM that a caller's own kernel can use.

use tirx_runtime::prelude::*;

/// A GEMM as `#[device]` functions, for a kernel that adds its own epilogue.
///
/// ```
/// use tirx_kernels::gemm::body;
/// use tirx_runtime::prelude::*;
///
/// /// `y = relu(x wᵀ)`.
/// #[kernel(grid = [m.div_ceil(128) * n.div_ceil(128)], warps = 8, persistent, uses(body))]
/// fn linear_relu(m: usize, n: usize, k: usize, x: &[f16], w: &[f16], y: &mut [f16]) {
///     let (x, w) = (global_view(x, [m, k]), global_view(w, [n, k]));
///     let (product, at) = body::product::<f16, 128, 128>(x, transpose(w));
///     store_global(global_view(y, [m, n]), maximum(product, 0.0) as f16, at);
/// }
///
/// fn main() -> Result<(), tirx_runtime::Error> {
///     let dev = Device::open()?;
///     let x = dev.upload(&[1.0, 2.0].map(f16::from_f32))?;
///     let w = dev.upload(&[3.0, 4.0, 5.0, -6.0].map(f16::from_f32))?;
///     let mut y = dev.zeros(2)?;
///     linear_relu(&dev, 1, 2, 2, &x, &w, &mut y)?;
///     assert_eq!(y.to_vec()?, [11.0, 0.0].map(f16::from_f32));
///     Ok(())
/// }
/// ```
#[device]
pub mod body {
    /// The rows of tiles that blocks go down before they move on to the next column.
    const GROUP_ROWS: usize = 8;

    /// The first row and column of tile number `index`, among tiles of `rows` by `columns` that
    /// cover `m` by `n`. The ordering is grouped, so that blocks which run together share their
    /// operands in the L2 cache.
    pub fn tile_start(index: usize, [m, n]: [usize; 2], [rows, columns]: [usize; 2]) -> [usize; 2] {
        let group = GROUP_ROWS * n.div_ceil(columns);
        let (top, within) = (index / group * GROUP_ROWS, index % group);
        let height = (m.div_ceil(rows) - top).min(GROUP_ROWS);
        [(top + within % height) * rows, within / height * columns]
    }

    /// This block's `BM` by `BN` tile of `a b` in `f32`, with its first row and column. The grid has
    /// one dimension, and a block for each tile. Either view may be a `transpose`.
    pub fn product<T, const BM: usize, const BN: usize>(
        a: Global<T, 2>,
        b: Global<T, 2>,
    ) -> (Tile<f32, BM, BN>, [usize; 2]) {
        let ([m, k], n) = (a.shape(), b.shape()[1]);
        let [row, column] = tile_start(block_idx().x, [m, n], [BM, BN]);
        let depth = 128 / size_of::<T>();
        let mut acc = register_tensor::<f32>([BM, BN]);
        #[pipeline]
        for from in (0..k).step_by(depth) {
            let left = load_global(a, [row, from], [BM, depth]);
            acc = dot(left, load_global(b, [from, column], [depth, BN]), acc);
        }
        (acc, [row, column])
    }
}
