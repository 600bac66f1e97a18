//! FlashAttention over whole sequences, forward and backward.
//!
//! Tensors are `[batch, tokens, heads, head_size]`, as in FlashAttention. Swap dimensions to pass
//! others, such as PyTorch's `[batch, heads, tokens, head_size]`. The last dimension is contiguous
//! and aligned to 16 bytes. The batch's stride is a multiple of the tokens' or of the heads', and
//! only it may be 0.

mod backward;
mod backward_kernels;
mod forward;
mod forward_hopper;
mod forward_kernel;
mod geometry;
mod options;
mod order;
mod plan;
mod softmax;

pub use backward::{Gradients, Saved, backward};
pub use forward::forward;
pub use options::{Offsets, Options};

/// Every kernel of the family, for its PTX and its report.
pub static KERNELS: &[&tirx_runtime::Kernel] = &[
    &forward_kernel::attention_forward_kernel::KERNEL,
    &forward_hopper::attention_forward_hopper_kernel::KERNEL,
    &backward_kernels::attention_backward_queries_kernel::KERNEL,
    &backward_kernels::attention_backward_keys_kernel::KERNEL,
];
