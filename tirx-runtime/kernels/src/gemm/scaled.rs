//! A GEMM of 8-bit floats with scales.

use tirx_runtime::{BadArgument, Error, prelude::*};

use super::main_loop::block;
use super::operand::Source;
use super::run::check_extents;
use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// The side of a block of elements that share a scale.
#[device]
const BLOCK: usize = 128;

/// The strides of the scales: 0 along a dimension that one scale covers.
#[device]
#[derive(Clone, Copy)]
pub struct ScaleStrides {
    pub a: [usize; 2],
    pub b_blocks: [usize; 2],
    /// That of the columns, if each has its own scale.
    pub b_columns: Option<usize>,
}

/// `c = a b`, where each element of `a` and `b` is first multiplied by its scale.
///
/// | Scales | For the whole matrix | For each row or column | For blocks along K |
/// |---|---|---|---|
/// | `a_scales` | `[1, 1]` | `[m, 1]` | `[m, k / 128]` |
/// | `b_scales` | `[1, 1]` | `[1, n]` | `[k / 128, n / 128]` |
///
/// Quotients are rounded up. Each 128 products are added to an `f32` accumulator. The rows of `c`
/// must be aligned to 16 bytes, and an operand is copied unless K lies along its aligned rows.
pub fn scaled<C: Half>(
    dev: &Device,
    (a, a_scales): (Tensor<f8e4m3, 2>, Tensor<f32, 2>),
    (b, b_scales): (Tensor<f8e4m3, 2>, Tensor<f32, 2>),
    mut c: TensorMut<C, 2>,
) -> Result<(), Error> {
    let call = Call("scaled");
    let ([m, k], [_, n]) = (a.shape(), b.shape());
    check_extents(call, "a", [1, m, k])?;
    check_extents(call, "b", [1, k, n])?;
    call.require_shape("b", b.shape(), [k, n])?;
    call.require_shape("c", c.shape(), [m, n])?;
    call.require_aligned(dev, "c", c.as_tensor())?;
    let (a_blocks, b_blocks) = ([m, k.div_ceil(BLOCK)], [k.div_ceil(BLOCK), n.div_ceil(BLOCK)]);
    for (name, scales, shapes) in [
        ("a_scales", a_scales, [a_blocks, [m, 1], [1, 1]]),
        ("b_scales", b_scales, [b_blocks, [1, n], [1, 1]]),
    ] {
        if !shapes.contains(&scales.shape()) {
            let (found, expected) = (scales.shape().into(), shapes[0].into());
            return Err(call.rejects(name, BadArgument::Shape { found, expected }));
        }
    }
    if c.is_empty() {
        return Ok(());
    }

    let repeating = |it: Tensor<f32, 2>| {
        [0, 1].map(|dim| if it.shape()[dim] == 1 { 0 } else { it.strides()[dim] })
    };
    let strides = match b_scales.shape() == b_blocks {
        true => {
            ScaleStrides { a: repeating(a_scales), b_blocks: repeating(b_scales), b_columns: None }
        }
        false => ScaleStrides {
            a: repeating(a_scales),
            b_blocks: [0, 0],
            b_columns: Some(repeating(b_scales)[1]),
        },
    };
    let a = Source::aligned(dev, a.reshape([1, m, k])?)?;
    let b = Source::aligned(dev, b.transpose().reshape([1, n, k])?)?;
    let (operands, c_stride) = ([a.matrices, b.matrices], c.strides()[0]);
    scaled_gemm(dev, operands, [m, n, k], c_stride, strides, &a, &b, a_scales, b_scales, &mut c)
}

#[kernel(
    grid = [extents[0].div_ceil(BLOCK) * extents[1].div_ceil(BLOCK)],
    warps = 8, targets = [sm_80, sm_89, sm_90a, sm_100f], persistent = target() == Target::Sm90a,
    dependent_launch, aligned_only, uses(block, BLOCK, ScaleStrides),
    with(C = [f16, bf16]),
)]
pub fn scaled_gemm<C: Element>(
    operands: [Matrices; 2],
    extents: [usize; 3],
    c_stride: usize,
    strides: ScaleStrides,
    a: &[f8e4m3],
    b: &[f8e4m3],
    a_scales: &[f32],
    b_scales: &[f32],
    c: &mut [C],
) {
    let [m, n, k] = extents;
    let (a, b) =
        (view_of::<f8e4m3, false>(a, operands[0]), view_of::<f8e4m3, true>(b, operands[1]));
    let b_scales = global_view(b_scales, [b_scales.len()]);
    let [row, column] = crate::gemm::body::tile_start(block_idx().x, [m, n], [BLOCK, BLOCK]);
    let rows = unsqueeze(minimum(arange::<usize>(BLOCK) + row, m - 1) * strides.a[0], dim = 1);
    let mut acc = register_tensor::<f32>([BLOCK, BLOCK]);
    #[pipeline(stages = if target() == Target::Sm90a { 6 } else { 3 })]
    for step in 0..k.div_ceil(BLOCK) {
        let left = load_global(a, [0, row, step * BLOCK], [BLOCK, BLOCK]);
        let product = dot(left, load_global(b, [0, step * BLOCK, column], [BLOCK, BLOCK]));
        let b_scale = b_scales[[step * strides.b_blocks[0] + column / BLOCK * strides.b_blocks[1]]];
        let b_scale = if strides.b_columns.is_some() { 1.0 } else { b_scale };
        acc = product.mul_add(gather(a_scales, (rows + step * strides.a[1],)) * b_scale, acc);
    }
    if let Some(stride) = strides.b_columns {
        acc *= gather(b_scales, ((arange::<usize>(BLOCK) + column) * stride,));
    }
    store_global(global_view(c, [m, n], strides = [c_stride, 1]), acc as C, [row, column]);
}
