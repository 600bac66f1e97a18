//! A model's hyperparameters.

use std::f32::consts::TAU;

use tirx_kernels::transformer::Pairing;

use crate::error::Unsupported;

#[derive(Clone, Debug)]
pub struct Config {
    pub layers: usize,
    /// The features of the residual stream.
    pub width: usize,
    /// The features between the two halves of an MLP.
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// If set, a token attends to only this many of the last ones, with itself.
    pub window: Option<usize>,
    pub epsilon: f32,
    pub rope: Rope,
    /// The tokens that end a sequence.
    pub end_tokens: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Rope {
    pub base: f32,
    pub scaling: Scaling,
    pub pairing: Pairing,
}

/// How RoPE's frequencies are lowered to stretch the context.
#[derive(Clone, Debug)]
pub enum Scaling {
    /// Divides all of them.
    Linear(f32),
    /// Divides those that turn fewer than `low` times in the original context, keeps those that turn
    /// more than `high` times, and interpolates between.
    Llama3 { factor: f32, low: f32, high: f32, original_context: f32 },
    /// A divisor for each, as GGUF stores Llama 3's scaling.
    Divisors(Vec<f32>),
}

impl Config {
    /// Rejects sizes that the kernels do not take, before anything is computed from them.
    pub(crate) fn check(&self) -> Result<(), Unsupported> {
        let require = |holds: bool, what: String, requirement| match holds {
            true => Ok(()),
            false => Err(Unsupported::Size { what, requirement }),
        };
        let Config { heads, kv_heads, head_size, .. } = *self;
        for (size, name) in [
            (self.layers, "layers"),
            (self.width, "features"),
            (self.hidden, "hidden features"),
            (heads, "heads"),
            (self.vocabulary, "tokens in its vocabulary"),
            (self.window.unwrap_or(1), "tokens in its window"),
        ] {
            require((1..=1 << 23).contains(&size), format!("{size} {name}"), "from 1 to 2^23")?;
        }
        require(
            head_size.is_multiple_of(8) && (8..=256).contains(&head_size),
            format!("heads of {head_size}"),
            "a multiple of 8, up to 256",
        )?;
        require(
            heads.is_multiple_of(kv_heads),
            format!("{heads} heads of queries for {kv_heads} of keys"),
            "equal groups",
        )
    }

    /// The heads of the queries, the keys and the values together.
    pub(crate) fn qkv_heads(&self) -> usize {
        self.heads + 2 * self.kv_heads
    }

    /// The angle by which each pair of a head turns for each position.
    pub(crate) fn inverse_frequencies(&self) -> Vec<f32> {
        let frequency = |pair: usize| {
            let plain = self.rope.base.powf((2 * pair) as f32 / self.head_size as f32).recip();
            match self.rope.scaling {
                Scaling::Linear(factor) => plain / factor,
                Scaling::Divisors(ref divisors) => plain / divisors[pair],
                Scaling::Llama3 { factor, low, high, original_context } => {
                    let turns = original_context * plain / TAU;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 - kept) * plain / factor + kept * plain
                }
            }
        };
        (0..self.head_size / 2).map(frequency).collect()
    }
}
