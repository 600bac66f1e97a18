//! Attention of single queries over a paged cache, as in a step of decoding.
//!
//! Lengths, page tables and slots are read on the device, so one graph serves every step. The keys
//! of the whole batch are split evenly among the SMs there too, however ragged it is.

mod append;
mod combine;
mod latent;
mod latent_kernel;
mod online;
mod paged;
mod paged_kernel;
mod plan;
mod schedule;

pub use append::{append, append_latent, append_one};
pub use latent::latent_attention;
pub use paged::{Options, paged_attention};
pub use plan::PageTable;

/// Every kernel of the family, for its PTX and its report.
pub static KERNELS: &[&tirx_runtime::Kernel] = &[
    &append::decode_append_kernel::KERNEL,
    &combine::decode_combine_kernel::KERNEL,
    &latent_kernel::decode_latent_kernel::KERNEL,
    &paged_kernel::decode_paged_kernel::KERNEL,
];
