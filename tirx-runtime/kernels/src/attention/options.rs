//! The options of both passes.

use crate::Tensor;

/// How products become scores, and which keys each query sees.
///
/// Masks are aligned to the bottom right: query `i` has the position `i + kv_len - q_len`. A query
/// that sees no key has an output and gradients of zero, and an LSE of `-inf`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The positive factor of the scores, by default `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
    /// Whether a query sees no key after its position.
    pub causal: bool,
    /// A query sees at most this many keys before its position.
    pub window_left: Option<usize>,
    /// A query sees at most this many keys after its position.
    pub window_right: Option<usize>,
    /// Replaces each scaled score `s` by `cap * tanh(s / cap)`.
    pub soft_cap: Option<f32>,
    /// Cuts the tokens of a batch of 1 into sequences of any lengths.
    pub offsets: Option<Offsets<'a>>,
}

/// Where packed sequences start, and where the last one ends: FlashAttention's `cu_seqlens`.
///
/// Both are `[sequences + 1]`, never fall, and are read on the device. Tokens outside all sequences
/// are not written, and do not affect the results.
#[derive(Clone, Copy, Debug)]
pub struct Offsets<'a> {
    /// Among the queries.
    pub q: Tensor<'a, u32, 1>,
    /// Among the keys and values.
    pub kv: Tensor<'a, u32, 1>,
}
