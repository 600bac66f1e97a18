//! A GEMM whose runs of rows each have their own B operand, as a mixture of experts needs.

use tirx_runtime::{Error, prelude::*};

use super::main_loop::block;
use super::operand::{Source, orientations};
use super::run::check_extents;
use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// `c[rows] = a[rows] b[g]` for each group `g`, whose rows are `offsets[g]..offsets[g + 1]`.
///
/// `a` is `[m, k]`, `b` is `[groups, k, n]`, and `c` is `[m, n]` with rows that are aligned to 16
/// bytes. The offsets are read on the device and must not fall. Rows of no group keep their values.
pub fn grouped<T: Half>(
    dev: &Device,
    a: Tensor<T, 2>,
    b: Tensor<T, 3>,
    offsets: Tensor<u32, 1>,
    mut c: TensorMut<T, 2>,
) -> Result<(), Error> {
    let call = Call("grouped");
    let ([m, k], [groups, _, n]) = (a.shape(), b.shape());
    check_extents(call, "a", [1, m, k])?;
    check_extents(call, "b", b.shape())?;
    call.require_shape("b", b.shape(), [groups, k, n])?;
    call.require_shape("offsets", offsets.shape(), [groups + 1])?;
    call.require_contiguous("offsets", offsets)?;
    call.require_shape("c", c.shape(), [m, n])?;
    call.require_aligned(dev, "c", c.as_tensor())?;
    if c.is_empty() || groups == 0 {
        return Ok(());
    }
    let a = Source::aligned(dev, a.reshape([1, m, k])?)?;
    let is_transposed = orientations(dev, b)[1].is_some();
    let b = Source::aligned(dev, if is_transposed { b.transpose() } else { b })?;
    let launch = if is_transposed { grouped_gemm::<T, true> } else { grouped_gemm::<T, false> };
    launch(dev, [a.matrices, b.matrices], [m, n, k], c.strides()[0], offsets, &a, &b, &mut c)
}

/// Group `g` takes the bands of rows from number `offsets[g] / SIDE + g` on, which leaves each group
/// enough of them, and lets a block find its group by a binary search.
#[kernel(
    grid = [(extents[0] / SIDE + offsets.len() - 1) * extents[1].div_ceil(SIDE)],
    warps = if target() == Target::Sm100f { 4 } else { 8 }, targets = [sm_80, sm_90a, sm_100f], persistent = target() != Target::Sm80,
    dependent_launch, aligned_only, uses(block), with(T = [f16, bf16], B_TRANSPOSED = [false, true]),
)]
pub fn grouped_gemm<T: Element, const B_TRANSPOSED: bool>(
    operands: [Matrices; 2],
    extents: [usize; 3],
    c_stride: usize,
    offsets: &[u32],
    a: &[T],
    b: &[T],
    c: &mut [T],
) {
    const SIDE: usize = 128;
    let ([m, n, k], groups) = (extents, offsets.len() - 1);
    let offsets = global_view(offsets, [offsets.len()]);
    let first_band = |group: usize| offsets[[group]] as usize / SIDE + group;
    let [band, column] =
        crate::gemm::body::tile_start(block_idx().x, [m / SIDE + groups, n], [1, SIDE]);
    let mut group = 0;
    for bit in (0..usize::BITS - groups.leading_zeros()).rev() {
        let next = group + (1 << bit);
        if next < groups && first_band(next) <= band {
            group = next;
        }
    }
    let (row, end) = (
        offsets[[group]] as usize + (band - first_band(group)) * SIDE,
        offsets[[group + 1]] as usize,
    );
    if band < first_band(group) || row >= end.min(m) {
        return;
    }

    let (a, b) = (view_of::<T, false>(a, operands[0]), view_of::<T, B_TRANSPOSED>(b, operands[1]));
    let matrix = group.min(operands[1].shape[0] - 1);
    let mut acc = register_tensor::<f32>([SIDE, SIDE]);
    #[pipeline(stages = if target() == Target::Sm80 { 3 } else { 6 })]
    for from in (0..k).step_by(64) {
        let rows = load_global(a, [0, row, from], [SIDE, 64]);
        acc = dot(rows, load_global(b, [matrix, from, column], [64, SIDE]), acc);
    }
    let c = global_view(c, [m, n], strides = [c_stride, 1]);
    store_global(c.slice((..end, ..)), acc as T, [row, column]);
}
