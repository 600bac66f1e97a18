//! Kernels written in tirx. Read [`saxpy`], [`softmax`] and [`matmul`] first, in that order.

pub mod activations;
pub mod attention;
pub mod big_multiply;
pub mod black_scholes;
pub mod fft;
pub mod gguf;
pub mod indexing;
pub mod matmul;
pub mod nbody;
pub mod recurrence;
pub mod reference;
pub mod row_kernels;
pub mod saxpy;
pub mod softmax;
pub mod spmv;
pub mod trainium;
pub mod transpose;

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
struct LanguageReference;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Rust;

#[cfg(doctest)]
#[doc = include_str!("../../docs/parameters.md")]
struct Parameters;

#[cfg(doctest)]
#[doc = include_str!("../../docs/device-items.md")]
struct DeviceItems;

/// Every kernel of this crate that is for GPUs, and takes only scalars and slices of them.
pub static KERNELS: &[&tirx_runtime::Kernel] = &[
    &saxpy::saxpy_kernel::KERNEL,
    &softmax::softmax_kernel::KERNEL,
    &matmul::matmul_simple_kernel::KERNEL,
    &matmul::matmul_shared_kernel::KERNEL,
    &matmul::matmul_pipelined_kernel::KERNEL,
    &matmul::matmul_hopper_kernel::KERNEL,
    &matmul::matmul_blackwell_kernel::KERNEL,
    &matmul::matmul_mxfp8_kernel::KERNEL,
    &matmul::matmul_mxfp4_kernel::KERNEL,
    &matmul::matmul_nvfp4_kernel::KERNEL,
    &matmul::matmul_clustered_kernel::KERNEL,
    &matmul::matmul_fp8_kernel::KERNEL,
    &matmul::matmul_int4_kernel::KERNEL,
    &attention::attention_hopper_kernel::KERNEL,
    &attention::decode_parts_kernel::KERNEL,
    &attention::decode_combine_kernel::KERNEL,
    &matmul::matmul_split_k_kernel::KERNEL,
    &matmul::matmul_exact_kernel::KERNEL,
    &matmul::matmul_dp4a_kernel::KERNEL,
    &matmul::matmul_bias_gelu_kernel::KERNEL,
    &attention::attention_simple_kernel::KERNEL,
    &transpose::transpose_matrix_kernel::KERNEL,
    &indexing::histogram_kernel::KERNEL,
    &indexing::embedding_kernel::KERNEL,
    &black_scholes::black_scholes_kernel::KERNEL,
    &big_multiply::big_multiply_kernel::KERNEL,
    &recurrence::linear_recurrence_kernel::KERNEL,
    &spmv::spmv_kernel::KERNEL,
    &row_kernels::add_kernel::KERNEL,
    &row_kernels::add_up_kernel::KERNEL,
    &row_kernels::layer_norm_kernel::KERNEL,
    &row_kernels::short_rms_norm_kernel::KERNEL,
    &row_kernels::short_softmax_kernel::KERNEL,
];

#[cfg(doctest)]
#[doc = include_str!("../../docs/math.md")]
struct Math;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/trainium.md")]
struct Trainium;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../docs/ptx.md")]
struct Ptx;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tile-apply.md")]
struct TileApply;

#[cfg(doctest)]
#[doc = include_str!("../../docs/scans-and-sorts.md")]
struct ScansAndSorts;

#[cfg(doctest)]
#[doc = include_str!("../../docs/threads.md")]
struct Threads;

#[cfg(doctest)]
#[doc = include_str!("../../docs/layouts.md")]
struct Layouts;

#[cfg(doctest)]
#[doc = include_str!("../../docs/scheduling.md")]
struct Scheduling;

#[cfg(doctest)]
#[doc = include_str!("../../docs/core-ir.md")]
struct CoreIr;

#[cfg(doctest)]
#[doc = include_str!("../../docs/blackwell.md")]
struct Blackwell;

#[cfg(doctest)]
#[doc = include_str!("../../docs/simulator.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/quantised.md")]
struct Quantised;
