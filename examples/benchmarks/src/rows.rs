//! The memory-bound kernels that are held to Triton's count of SASS instructions.

use tirx_examples::row_kernels;
use tirx_runtime::{Kernel, Target};

use crate::{Outcome, sass};

/// A kernel, and what Triton 3.6 takes for the same block and warps on `sm_80` and `sm_90a`.
pub static KERNELS: [(&Kernel, [(Target, usize); 2]); 3] = [
    (&row_kernels::add_kernel::KERNEL, [(Target::Sm80, 38), (Target::Sm90a, 41)]),
    (&row_kernels::short_softmax_kernel::KERNEL, [(Target::Sm80, 256), (Target::Sm90a, 262)]),
    (&row_kernels::layer_norm_kernel::KERNEL, [(Target::Sm80, 255), (Target::Sm90a, 264)]),
];

/// The aligned variant with the largest block, and what ptxas makes of it for `target`.
pub fn assemble(kernel: &Kernel, target: Target) -> Outcome<(&str, sass::Assembly)> {
    let configs =
        kernel.spec().variants.chunk_by(|a, b| (&a.with, &a.config) == (&b.with, &b.config));
    let ptx = &configs.last().ok_or("the kernel has no variant")?[0].ptx;
    Ok((ptx, sass::assemble(ptx, target.name())?))
}
