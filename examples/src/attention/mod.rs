//! Attention's forward pass: `out = softmax(scale * q kᵀ) v`, for each head.
//!
//! Tensors are row-major `f16` or `bf16`. `q` and `out` are `[batch, heads, q_len, head_size]`, and
//! `k` and `v` are `[batch, kv_heads, kv_len, head_size]`.

/// Evaluates `$launch` with the constant `$d` set to `$head_size`, or rejects that size.
macro_rules! with_head_size {
    ($kernel:literal, $d:ident = $head_size:expr, $launch:expr) => {
        with_head_size!($kernel, $d = $head_size, $launch, 64 96 128)
    };
    ($kernel:literal, $d:ident = $head_size:expr, $launch:expr, $($size:literal)*) => {
        match $head_size {
            $($size => {
                const $d: usize = $size;
                $launch
            })*
            other => Err(tirx_runtime::Error::Refused {
                kernel: $kernel.into(),
                refusal: Box::new(tirx_runtime::Refusal::NoVariant {
                    option: "with",
                    asked: format!("a head size of {other}"),
                    compiled: format!("{:?}", [$($size),*]),
                }),
            }),
        }
    };
}

mod simple;

pub use simple::{attention_simple, attention_simple_kernel, launch_simple};

/// The sizes and options of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem {
    /// The number of sequences.
    pub batch: usize,
    /// A multiple of `kv_heads`. Each group of `heads / kv_heads` shares one head of keys and
    /// values (grouped-query attention).
    pub heads: usize,
    /// The heads of `k` and `v`.
    pub kv_heads: usize,
    /// The queries of a sequence.
    pub q_len: usize,
    /// The keys of a sequence.
    pub kv_len: usize,
    /// 64, 96 or 128.
    pub head_size: usize,
    /// Whether query `i` sees only the keys up to `i + kv_len - q_len`, so that the last query sees
    /// them all. A query that sees none returns zeros.
    pub causal: bool,
    /// A positive scale for the scores, usually `1 / sqrt(head_size)`.
    pub scale: f32,
}

impl Problem {
    /// The elements of `q`, and of `out`.
    pub fn q_elements(self) -> usize {
        self.batch * self.heads * self.q_len * self.head_size
    }

    /// The elements of `k`, and of `v`.
    pub fn kv_elements(self) -> usize {
        self.batch * self.kv_heads * self.kv_len * self.head_size
    }
}
