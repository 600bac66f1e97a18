//! What a transformer needs besides its matmuls and attention.

mod adamw;
mod cross_entropy;
mod embedding;
mod matrix;
mod norm;
mod norm_backward;
mod order;
mod rope;
mod routing;
mod sampling;
mod scan;
mod sort;
mod swiglu;
mod team;

pub use adamw::{AdamW, Parameter, adamw};
pub use cross_entropy::{Labels, cross_entropy, cross_entropy_backward};
pub use embedding::embedding;
pub use norm::{add_rms_norm, layer_norm, rms_norm};
pub use norm_backward::{
    NormGradients, add_rms_norm_backward, layer_norm_backward, rms_norm_backward,
};
pub use rope::{Angles, Pairing, rope, rope_backward};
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
    &norm::normalise_kernel::KERNEL,
    &norm_backward::add_up_teams_kernel::KERNEL,
    &norm_backward::differentiate_rows_kernel::KERNEL,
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
