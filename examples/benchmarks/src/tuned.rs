//! The main loops of the hand-scheduled kernels, and the limits that they are held to.

use tirx_examples::matmul;
use tirx_runtime::{DType, Generic, Kernel};

use crate::{Outcome, sass};

/// One variant of a kernel, for aligned arguments.
pub struct Tuned {
    /// The kernel.
    pub kernel: &'static Kernel,
    /// Its generic parameters.
    pub with: &'static [Generic],
    /// The position of the config among the kernel's.
    pub config: usize,
    /// The most SASS instructions that its main loop may have.
    pub limit: usize,
}

const BF16: Generic = Generic::Type(DType::Bf16);

/// The library lists its kernels, and does not name them.
static HOPPER_ATTENTION: &Kernel = tirx_kernels::attention::KERNELS[1];

const fn tuned(
    kernel: &'static Kernel,
    with: &'static [Generic],
    config: usize,
    limit: usize,
) -> Tuned {
    Tuned { kernel, with, config, limit }
}

/// Each limit is a few percent above what the loop takes, so that waste does not creep in.
pub static TUNED: [Tuned; 6] = [
    tuned(&matmul::matmul_clustered_kernel::KERNEL, &[BF16, Generic::Bool(true)], 0, 60),
    tuned(&matmul::matmul_fp8_kernel::KERNEL, &[Generic::Bool(false)], 0, 114),
    tuned(&matmul::matmul_fp8_kernel::KERNEL, &[Generic::Bool(true)], 0, 60),
    tuned(HOPPER_ATTENTION, &[BF16, Generic::Int(128)], 0, 905),
    tuned(&matmul::matmul_int4_kernel::KERNEL, &[Generic::Int(8)], 0, 260),
    tuned(&matmul::matmul_int4_kernel::KERNEL, &[Generic::Int(16)], 0, 320),
];

impl Tuned {
    /// Its name with its generics, and what ptxas makes of it for an H100.
    pub fn assemble(&self) -> Outcome<(String, sass::Assembly)> {
        let spec = self.kernel.spec();
        let newest = spec.variants.iter().map(|variant| variant.target).max();
        let mut variants = Vec::from_iter(
            spec.variants.iter().filter(|it| it.with == self.with && Some(it.target) == newest),
        );
        variants.dedup_by_key(|variant| &variant.config);
        let variant = variants.get(self.config).ok_or("the kernel has no such variant")?;
        let generics =
            spec.with.iter().zip(&variant.with).chain(spec.config.iter().zip(&variant.config));
        let generics = Vec::from_iter(generics.map(|(name, value)| format!("{name} = {value}")));
        let name = format!("{} ({})", spec.name, generics.join(", "));
        Ok((name, sass::assemble(&variant.ptx, "sm_90a")?))
    }
}
