//! A matmul (GEMM) in six steps, and the function that picks one for a device.
//!
//! All compute `c = a b` for row-major `f16` or `bf16` matrices of any size, accumulating in `f32`.
//!
//! 1. [`matmul_simple`]: `load_global` and `dot`.
//! 2. [`matmul_shared`]: tiles in shared memory.
//! 3. [`matmul_pipelined`]: a pipeline of asynchronous copies.
//! 4. [`matmul_hopper`]: TMA, `wgmma`, warp specialisation and persistent blocks.
//! 5. [`matmul_clustered`]: clusters with multicast, and tiles for every shape.
//! 6. [`matmul_blackwell`]: tensor memory, and CTA pairs.
//!
//! [`matmul_bias_gelu`] leaves steps 3 and 4 to the compiler, by `#[pipeline]`.
//! [`matmul_split_k`] and [`matmul_dp4a`] stand apart: they show semaphores and `dp4a`. So do
//! [`matmul_mxfp8`], [`matmul_mxfp4`] and [`matmul_nvfp4`], whose operands have block scales.
//! [`matmul_fp8`] and [`matmul_int4`] take quantised operands on earlier GPUs.
//! [`matmul_exact`] is step 3 in inline PTX.
//!
//! These are for reading. The crate `tirx-kernels` has the GEMM that programs should call.

mod blackwell;
mod clustered;
mod exact;
mod fused;
mod hopper;
mod int4;
mod int8;
mod pipelined;
mod scaled;
mod shared;
mod simple;
mod split_k;

use std::fmt;

pub use blackwell::{matmul_blackwell, matmul_blackwell_kernel};
pub use clustered::{
    best_config, matmul_clustered, matmul_clustered_kernel, matmul_fp8, matmul_fp8_kernel,
};
pub use exact::{matmul_exact, matmul_exact_kernel};
pub use fused::{matmul_bias_gelu, matmul_bias_gelu_kernel};
pub use hopper::{matmul_hopper, matmul_hopper_kernel};
pub use int4::{GROUP, matmul_int4, matmul_int4_kernel, pack_levels};
pub use int8::{matmul_dp4a, matmul_dp4a_kernel};
pub use pipelined::{matmul_pipelined, matmul_pipelined_kernel};
pub use scaled::{
    matmul_mxfp4, matmul_mxfp4_kernel, matmul_mxfp8, matmul_mxfp8_kernel, matmul_nvfp4,
    matmul_nvfp4_kernel, tile_scales,
};
pub use shared::{matmul_shared, matmul_shared_kernel};
pub use simple::{matmul_simple, matmul_simple_kernel};
pub use split_k::{matmul_split_k, matmul_split_k_kernel};
use tirx_runtime::{BufferView, BufferViewMut, Error, abi::MAX_TENSOR_MAP_EXTENT, prelude::*};

/// How `b` is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BLayout {
    /// `k` rows of `n`.
    Kn,
    /// `n` rows of `k`, like the weights of a linear layer.
    Nk,
}

/// The sizes of a matmul: `a` is `m` by `k`, and `c` is `m` by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Problem {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub b_layout: BLayout,
}

/// One of the six kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Step {
    Simple,
    Shared,
    Pipelined,
    Hopper,
    Clustered,
    Blackwell,
}

/// `c = a b` by the most advanced kernel that takes these matrices on this device. Returns which
/// ran.
pub fn matmul<T: Float>(
    dev: &Device,
    problem: Problem,
    a: BufferView<'_, T>,
    b: BufferView<'_, T>,
    c: BufferViewMut<'_, T>,
) -> Result<Step, Error> {
    let Problem { m, n, k, .. } = problem;
    let per_unit = 16 / size_of::<T>();
    let suits_tma = [n, k].iter().all(|row| row % per_unit == 0)
        && [a.device_ptr(), b.device_ptr(), c.device_ptr()].iter().all(|address| address % 16 == 0)
        && [m, n, k].iter().all(|&extent| extent as u64 <= MAX_TENSOR_MAP_EXTENT);
    let step = match suits_tma {
        true if dev.runs(Target::Sm100a) => Step::Blackwell,
        true if dev.runs(Target::Sm90a) => Step::Clustered,
        _ => Step::Pipelined,
    };
    step.launch(dev, problem, a, b, c)?;
    Ok(step)
}

impl Step {
    /// `c = a b` by this kernel.
    pub fn launch<T: Float>(
        self,
        dev: &Device,
        problem: Problem,
        a: BufferView<'_, T>,
        b: BufferView<'_, T>,
        c: BufferViewMut<'_, T>,
    ) -> Result<(), Error> {
        let (Problem { m, n, k, b_layout }, blocks) = (problem, dev.multiprocessor_count());
        match (self, b_layout) {
            (Step::Simple, BLayout::Kn) => matmul_simple::<T, false>(dev, m, n, k, a, b, c),
            (Step::Simple, BLayout::Nk) => matmul_simple::<T, true>(dev, m, n, k, a, b, c),
            (Step::Shared, BLayout::Kn) => matmul_shared::<T, false>(dev, m, n, k, a, b, c),
            (Step::Shared, BLayout::Nk) => matmul_shared::<T, true>(dev, m, n, k, a, b, c),
            (Step::Pipelined, BLayout::Kn) => matmul_pipelined::<T, false>(dev, m, n, k, a, b, c),
            (Step::Pipelined, BLayout::Nk) => matmul_pipelined::<T, true>(dev, m, n, k, a, b, c),
            (Step::Hopper, BLayout::Kn) => matmul_hopper::<T, false>(dev, blocks, m, n, k, a, b, c),
            (Step::Hopper, BLayout::Nk) => matmul_hopper::<T, true>(dev, blocks, m, n, k, a, b, c),
            (Step::Blackwell, BLayout::Kn) => {
                matmul_blackwell::<T, false>(dev, blocks, m, n, k, a, b, c)
            }
            (Step::Blackwell, BLayout::Nk) => {
                matmul_blackwell::<T, true>(dev, blocks, m, n, k, a, b, c)
            }
            (Step::Clustered, _) => {
                use matmul_clustered_kernel::launch_with;
                let config = best_config(m, n, blocks);
                match b_layout {
                    BLayout::Kn => launch_with::<T, false>(dev, config, blocks, m, n, k, a, b, c),
                    BLayout::Nk => launch_with::<T, true>(dev, config, blocks, m, n, k, a, b, c),
                }
            }
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Step::Simple => "matmul_simple (load_global, dot)",
            Step::Shared => "matmul_shared (shared tiles, dot)",
            Step::Pipelined => "matmul_pipelined (copy_async, dot)",
            Step::Hopper => "matmul_hopper (TMA, wgmma)",
            Step::Blackwell => "matmul_blackwell (TMA, tcgen05)",
            Step::Clustered => "matmul_clustered (TMA with multicast, wgmma)",
        })
    }
}
