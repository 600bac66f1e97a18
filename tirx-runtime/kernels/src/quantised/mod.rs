//! Activations times quantised weights: GGUF's block formats as a file stores them, and any type of
//! 1 to 8 bits with groups.

mod blocks;
mod decoding;
mod gguf;
mod narrow;
#[path = "narrow_body.rs"]
mod narrow_body_module;

pub use gguf::{Format, Gguf};
pub use narrow::{Narrow, NarrowFormat};
#[doc(hidden)]
pub use narrow_body_module::narrow_body;
use tirx_runtime::{Error, Kernel, prelude::*};

use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// Every kernel of the family, for its PTX and its report. A [`NarrowFormat`] has its own.
pub static KERNELS: &[&Kernel] = &[
    &blocks::gguf_few_rows_kernel::KERNEL,
    &blocks::gguf_many_rows_kernel::KERNEL,
    &blocks::gguf_rows_kernel::KERNEL,
];

/// A quantised matrix that can multiply activations of type `T`: a [`Gguf`] or a [`Narrow`].
pub trait Weights<T: Half>: sealed::Multiply<T> {}

mod sealed {
    use super::*;

    pub trait Multiply<T: Half> {
        /// `[n, k]`.
        fn shape(&self) -> [usize; 2];

        /// The shapes agree, and `y` is not empty.
        fn multiply(&self, dev: &Device, x: Tensor<T, 2>, y: TensorMut<T, 2>) -> Result<(), Error>;
    }
}

/// `y = x wᵀ`, for `x` of `[m, k]` and `weights` of `[n, k]`.
///
/// The weights may be rounded to `T`, and the products are added in `f32`. With [`Gguf`] weights the
/// rows of `x` must be aligned to 16 bytes. With [`Narrow`] ones, those of `x` and `y` must be
/// contiguous.
pub fn linear<T: Half>(
    dev: &Device,
    x: Tensor<T, 2>,
    weights: &impl Weights<T>,
    y: TensorMut<T, 2>,
) -> Result<(), Error> {
    let (call, m, [n, k]) = (Call("linear"), x.shape()[0], weights.shape());
    call.require_shape("x", x.shape(), [m, k])?;
    call.require_shape("y", y.shape(), [m, n])?;
    if y.is_empty() { Ok(()) } else { weights.multiply(dev, x, y) }
}
