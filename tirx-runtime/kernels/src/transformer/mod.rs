//! What a transformer needs besides its matmuls and attention.
//!
//! Rows must be contiguous, and may lie any distance apart. Arithmetic is in `f32`.

// Kernels are compiled for `sm_90` and not `sm_90a`, so that Blackwell has dependent launches too.

mod adamw;
mod cross_entropy;
mod embedding;
mod matrix;
mod norm;
mod order;
mod rope;
mod routing;
mod sampling;
mod scan;
mod sort;
mod swiglu;

pub use adamw::{AdamW, Parameter, adamw};
pub use cross_entropy::{Labels, cross_entropy, cross_entropy_backward};
pub use embedding::embedding;
pub use norm::backward::{
    NormGradients, add_rms_norm_backward, layer_norm_backward, rms_norm_backward,
};
pub use norm::forward::{add_rms_norm, layer_norm, rms_norm};
pub use rope::{Angles, CacheSlots, Pairing, rope, rope_and_append, rope_backward};
pub use routing::{Dispatch, combine_experts, sort_by_expert, top_k_gates};
pub use sampling::{Sampling, greedy, sample};
pub use scan::{Summand, exclusive_sum, inclusive_sum};
pub use sort::{Order, SortKey, sort};
pub use swiglu::{swiglu, swiglu_backward};

/// Every kernel of the family, for its PTX and its report.
pub static KERNELS: &[&tirx_runtime::Kernel] = &[
    &adamw::number_chunks_kernel::KERNEL,
    &adamw::update_kernel::KERNEL,
    &cross_entropy::differentiate_loss_kernel::KERNEL,
    &cross_entropy::measure_loss_kernel::KERNEL,
    &embedding::gather_rows_kernel::KERNEL,
    &norm::backward::add_up_groups_kernel::KERNEL,
    &norm::held::differentiate_held_kernel::KERNEL,
    &norm::held::normalise_held_kernel::KERNEL,
    &norm::streamed::differentiate_streamed_kernel::KERNEL,
    &norm::streamed::measure_moments_kernel::KERNEL,
    &norm::streamed::normalise_streamed_kernel::KERNEL,
    &rope::rotate_kernel::KERNEL,
    &routing::choose_experts_kernel::KERNEL,
    &routing::combine_kernel::KERNEL,
    &routing::index_pairs_kernel::KERNEL,
    &sampling::draw::draw_tokens_kernel::KERNEL,
    &sampling::draw::weigh_slices_kernel::KERNEL,
    &sampling::greedy::best_of_slices_kernel::KERNEL,
    &sampling::greedy::slice_maxima_kernel::KERNEL,
    &sampling::select::count_digits_kernel::KERNEL,
    &scan::prefix_sums_kernel::KERNEL,
    &sort::count_keys_kernel::KERNEL,
    &sort::move_keys_kernel::KERNEL,
    &swiglu::activate_kernel::KERNEL,
    &swiglu::differentiate_kernel::KERNEL,
];

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/library-transformer.md")]
struct Manual;
