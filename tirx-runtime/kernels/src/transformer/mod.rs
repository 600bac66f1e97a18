//! What a transformer needs besides its matmuls and attention.

mod embedding;
mod matrix;
mod norm;
mod order;
mod rope;
mod sampling;
mod swiglu;
mod team;

pub use embedding::embedding;
pub use norm::{add_rms_norm, layer_norm, rms_norm};
pub use rope::{Angles, Pairing, rope, rope_backward};
pub use sampling::{Sampling, greedy, sample};
pub use swiglu::{swiglu, swiglu_backward};

/// Every kernel of the family, for its PTX and its report.
pub static KERNELS: &[&tirx_runtime::Kernel] = &[
    &embedding::gather_rows_kernel::KERNEL,
    &norm::normalise_kernel::KERNEL,
    &rope::rotate_kernel::KERNEL,
    &sampling::draw::draw_tokens_kernel::KERNEL,
    &sampling::draw::weigh_slices_kernel::KERNEL,
    &sampling::greedy::best_of_slices_kernel::KERNEL,
    &sampling::greedy::slice_maxima_kernel::KERNEL,
    &sampling::select::count_digits_kernel::KERNEL,
    &swiglu::activate_kernel::KERNEL,
    &swiglu::differentiate_kernel::KERNEL,
];
