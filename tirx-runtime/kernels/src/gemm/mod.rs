//! Matrix multiplication: dense, batched, grouped, and in 8-bit floats with scales.
//!
//! ```
//! use tirx_kernels::{Tensor, TensorMut, gemm};
//! use tirx_runtime::prelude::*;
//!
//! let dev = Device::open()?;
//! let (x, w) = (dev.upload(&[1.0f32, 2.0])?, dev.upload(&[3.0f32, 4.0, 5.0, 6.0])?);
//! let mut y = dev.zeros::<f32>(2)?;
//! let (x, w) = (Tensor::new(&x, [1, 2])?, Tensor::new(&w, [2, 2])?);
//! gemm::gemm(&dev, x, w.transpose(), TensorMut::new(&mut y, [1, 2])?, Default::default())?;
//! assert_eq!(y.to_vec()?, [11.0, 17.0]);
//! # Ok::<(), tirx_runtime::Error>(())
//! ```

#[path = "body.rs"]
mod body_module;
mod cost;
mod dense;
mod finish;
mod grouped;
mod main_loop;
mod operand;
mod plan;
mod run;
mod scaled;

use std::sync::LazyLock;

pub use body_module::body;
pub use grouped::grouped;
pub use plan::Plan;
pub use run::Gemm;
pub use scaled::scaled;
use tirx_runtime::{Error, Kernel, Plain, prelude::*};

use crate::{Half, Real, Tensor, TensorMut};

/// Every kernel of the family, for its PTX and its report.
pub static KERNELS: LazyLock<Vec<&Kernel>> = LazyLock::new(|| {
    [
        dense::KERNELS,
        finish::KERNELS,
        &[
            &operand::pack_kernel::KERNEL,
            &grouped::grouped_gemm_kernel::KERNEL,
            &scaled::scaled_gemm_kernel::KERNEL,
        ],
    ]
    .concat()
});

/// A type of operands whose product can be stored as `C`.
///
/// | Operands | Accumulator | `C` |
/// |---|---|---|
/// | `f16`, `bf16` | `f32` | the same type, or `f32` |
/// | `f32`, `f64` | the same type | the same type |
/// | `i8` | `i32` | `i32` |
pub trait Multiplies<C>: Element + Plain {
    /// The type in which the products are added.
    type Accumulator: Element + Plain;
}

impl<T: Half> Multiplies<T> for T {
    type Accumulator = f32;
}

impl<T: Real> Multiplies<f32> for T {
    type Accumulator = f32;
}

impl Multiplies<f64> for f64 {
    type Accumulator = f64;
}

impl Multiplies<i32> for i8 {
    type Accumulator = i32;
}

/// The rest of `c = alpha a b + beta c + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a, C: Element> {
    /// The factor of the product, 1 by default. For integers, it and `beta` are whole numbers.
    pub alpha: f64,
    /// The factor of the old `c`. At 0, the default, `c` is not read. Any other value takes the
    /// product through scratch memory.
    pub beta: f64,
    /// A contiguous vector with an element for each column.
    pub bias: Option<Tensor<'a, C, 1>>,
    /// Whether `f32` operands may lose all but 10 bits of their fractions, for the tensor cores.
    pub tf32: bool,
}

impl<C: Element> Default for Options<'_, C> {
    fn default() -> Self {
        Options { alpha: 1.0, beta: 0.0, bias: None, tf32: false }
    }
}

/// `c = alpha a b + beta c + bias`, for `a` of `[m, k]`, `b` of `[k, n]` and `c` of `[m, n]`.
///
/// With a third, leading dimension it multiplies a batch, and an operand whose extent there is 1 is
/// broadcast. The tensors may have any strides. [`Gemm`] shows what was chosen, and why.
pub fn gemm<T: Multiplies<C>, C: Element, const RANK: usize>(
    dev: &Device,
    a: Tensor<T, RANK>,
    b: Tensor<T, RANK>,
    c: TensorMut<C, RANK>,
    options: Options<C>,
) -> Result<(), Error> {
    let mut gemm = Gemm::new(dev, a, b, c, options)?;
    gemm.best_plan().map_or(Ok(()), |plan| gemm.run(plan))
}
