//! The types in which a model can compute.

use tirx_kernels::quantised::{self, Gguf};
use tirx_kernels::{Real, Tensor, TensorMut, gemm::Multiplies};
use tirx_runtime::{Error, prelude::*};

/// An [`Activation`], as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

type Multiply<T> = fn(&Device, Tensor<T, 2>, &Gguf, TensorMut<T, 2>) -> Result<(), Error>;
type LookUp<T> = fn(&Device, &Gguf, Tensor<u32, 1>, TensorMut<T, 2>) -> Result<(), Error>;

/// The library's calls for quantised weights.
#[derive(Clone, Copy)]
pub struct BlockKernels<T: Element> {
    pub multiply: Multiply<T>,
    pub look_up: LookUp<T>,
}

/// The type of the activations, the cache, the logits and all weights that are not quantised.
pub trait Activation: Real + Multiplies<Self> {
    /// The library has them only for 16-bit types.
    const BLOCK_KERNELS: Option<BlockKernels<Self>>;

    /// Faster than [`Float::from_f32`], which goes through `f64`.
    fn round(value: f32) -> Self;
}

impl Activation for f32 {
    const BLOCK_KERNELS: Option<BlockKernels<f32>> = None;

    fn round(value: f32) -> f32 {
        value
    }
}

macro_rules! halves {
    ($($half:ident),*) => {$(
        impl Activation for $half {
            const BLOCK_KERNELS: Option<BlockKernels<$half>> = Some(BlockKernels {
                multiply: |dev, x, weights, y| quantised::linear(dev, x, weights, y),
                look_up: |dev, table, ids, y| table.dequantise(dev, Some(ids), y),
            });

            fn round(value: f32) -> $half {
                $half::from_f32(value)
            }
        }
    )*};
}

halves!(f16, bf16);
