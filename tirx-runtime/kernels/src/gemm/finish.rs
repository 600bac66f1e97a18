//! The epilogue as a kernel of its own: it adds the parts of a split K in a fixed order, and takes
//! any `beta` and any strides of `c`.

use tirx_runtime::{Arg, ByValue, DType, Error, Generic, Kernel, prelude::*};

use super::Options;
use super::main_loop::block::Matrices;
use crate::TensorMut;

pub static KERNELS: &[&Kernel] = &[&finish_f32_kernel::KERNEL, &finish_alike_kernel::KERNEL];

#[device]
mod epilogue {
    pub const ROWS: usize = 8;
    pub const COLUMNS: usize = 64;

    #[derive(Clone, Copy)]
    pub struct Sum {
        pub shape: [usize; 3],
        pub strides: [usize; 3],
        pub splits: usize,
        /// The length of a padded row of the parts.
        pub part_columns: usize,
        pub beta: f64,
    }

    pub fn add_parts<A, C>(sum: Sum, parts: &[A], bias: Option<&[C]>, c: &mut [C]) {
        let [batches, m, n] = sum.shape;
        let (band, column) =
            (block_idx().x / n.div_ceil(COLUMNS), block_idx().x % n.div_ceil(COLUMNS) * COLUMNS);
        let (batch, row) = (band / m.div_ceil(ROWS), band % m.div_ceil(ROWS) * ROWS);
        let parts = global_view(parts, [batches, sum.splits, m, sum.part_columns]);
        let mut total = register_tensor::<A>([ROWS, COLUMNS]);
        // Loads past the last part give zeros, and eight at once hide each other's latency.
        for first in (0..sum.splits).step_by(8) {
            #[unroll]
            for part in 0..8 {
                total += load_global(parts, [batch, first + part, row, column], [ROWS, COLUMNS]);
            }
        }
        // Single elements take any strides with one variant, and are still coalesced.
        let (rows, columns) =
            (unsqueeze(arange::<usize>(ROWS) + row, dim = 1), arange::<usize>(COLUMNS) + column);
        if let Some(bias) = bias {
            total +=
                load_global(global_view(bias, [n, 1]), [column, 0], [COLUMNS], dims = [0]) as A;
        }
        let c = global_view(
            c,
            [batches, m, n, 1],
            strides = [sum.strides[0], sum.strides[1], sum.strides[2], 1],
        );
        if sum.beta != 0.0 {
            total += gather(c, (batch, rows, columns, 0)) as A * sum.beta as A;
        }
        scatter(c, (batch, rows, columns, 0), total as C);
    }
}

#[kernel(
    grid = [sum.shape[0] * sum.shape[1].div_ceil(ROWS) * sum.shape[2].div_ceil(COLUMNS)],
    targets = [sm_80, sm_90], dependent_launch, aligned_only, uses(epilogue), with(C = [f16, bf16]),
)]
fn finish_f32<C>(sum: Sum, parts: &[f32], bias: Option<&[C]>, c: &mut [C]) {
    add_parts(sum, parts, bias, c);
}

#[kernel(
    grid = [sum.shape[0] * sum.shape[1].div_ceil(ROWS) * sum.shape[2].div_ceil(COLUMNS)],
    targets = [sm_80, sm_90], dependent_launch, aligned_only, uses(epilogue), with(C = [f32, f64, i32]),
)]
fn finish_alike<C>(sum: Sum, parts: &[C], bias: Option<&[C]>, c: &mut [C]) {
    add_parts(sum, parts, bias, c);
}

/// `c = beta c + bias` plus each run of `splits` matrices of `parts`.
pub fn finish<A: Element, C: Element>(
    dev: &Device,
    (parts, layout): (&Buffer<A>, Matrices),
    splits: usize,
    options: &Options<C>,
    c: &mut TensorMut<C, 3>,
) -> Result<(), Error> {
    let (shape, strides, part_columns) = (c.shape(), c.strides(), layout.row_stride);
    let sum = epilogue::Sum { shape, strides, splits, part_columns, beta: options.beta };
    let mut args = Vec::new();
    ByValue::flatten(Some(&sum), &mut args);
    let bias = Arg::optional_slice(options.bias.as_ref().map(|it| it as &dyn SliceArg<C>));
    args.extend([parts.arg(), bias, c.arg_mut()]);
    let kernel = KERNELS[usize::from(!matches!(C::DTYPE, DType::F16 | DType::Bf16))];
    kernel.launch(dev, &[Generic::Type(C::DTYPE)], None, &args)
}
