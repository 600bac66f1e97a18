//! Weights of any type of 1 to 8 bits, with a scale and perhaps a zero point for each group.

use std::marker::PhantomData;

use tirx_runtime::{Arg, Error, Generic, Kernel, prelude::*};

use super::{Weights, sealed};
use crate::call::{Call, launch_first_that_fits};
use crate::{Half, Tensor, TensorMut};

/// Declares a `static` [`NarrowFormat`](crate::quantised::NarrowFormat), and compiles its kernel.
///
/// `levels` is any integer or float type of up to 8 bits, `group` is 16, 32, 64 or 128, and the
/// activations and scales are `f16` or `bf16`.
///
/// ```
/// use tirx_kernels::quantised::{Narrow, linear};
/// use tirx_kernels::{Tensor, TensorMut, narrow_format};
/// use tirx_runtime::prelude::*;
///
/// narrow_format!(static INT4: f16, levels = u4, group = 128, zeros = true);
///
/// fn main() -> Result<(), tirx_runtime::Error> {
///     let dev = Device::open()?;
///     let (levels, zeros) = (dev.upload(&[0xb9u8; 64])?, dev.upload(&[8u8])?);
///     let (scales, x) = (dev.upload(&[f16::from_f32(0.5)])?, dev.upload(&[f16::ONE; 128])?);
///     let zeros = Some(Tensor::new(&zeros, [1, 1])?);
///     let weights = Narrow::new(&INT4, &levels, Tensor::new(&scales, [1, 1])?, zeros)?;
///     let mut y = dev.zeros(1)?;
///     linear(&dev, Tensor::new(&x, [1, 128])?, &weights, TensorMut::new(&mut y, [1, 1])?)?;
///     assert_eq!(y.to_vec()?, [f16::from_f32(128.0)]);
///     Ok(())
/// }
/// ```
#[macro_export]
macro_rules! narrow_format {
    ($(#[$attribute:meta])* $visibility:vis static $name:ident: $float:ident,
        levels = $levels:ident, group = $group:literal, zeros = $zeros:literal $(,)?) => {
        $(#[$attribute])*
        $visibility static $name: $crate::quantised::NarrowFormat<::tirx_runtime::prelude::$float> = {
            use ::tirx_runtime::prelude::*;
            use $crate::quantised::narrow_body;

            #[kernel(
                grid = [m.div_ceil(BM) * n.div_ceil(BN * widening(target() == Target::Sm90a, $levels::BITS, BM))],
                warps = WARPS * widening(target() == Target::Sm90a, $levels::BITS, BM),
                targets = [sm_80, sm_90a], dependent_launch, uses(narrow_body),
                config(BM = [8, 16], BN = 32, WARPS = 4),
                config(BM = 32, BN = 64, WARPS = 4),
                config(BM = 128, BN = 128, WARPS = 8),
            )]
            fn narrow_linear<const BM: usize, const BN: usize, const WARPS: usize>(
                m: usize, n: usize, groups: usize, strides: [usize; 2],
                x: &[$float], levels: &[u8], zeros: &[u8], scales: &[$float], y: &mut [$float],
            ) {
                let weights = Views::<$float, $levels, $group, $zeros>::new(n, groups, levels, zeros, scales);
                const WIDENING: usize = widening(target() == Target::Sm90a, $levels::BITS, BM);
                weights.multiply::<BM, { BN * WIDENING }, { WARPS * WIDENING }>(m, strides, x, y);
            }
            $crate::quantised::NarrowFormat::new(&narrow_linear_kernel::KERNEL, $group, $zeros)
        };
    };
}

/// The kernel for one type of levels, size of groups, and type `T` of activations and scales.
/// [`narrow_format!`](crate::narrow_format) declares one.
#[derive(Debug)]
pub struct NarrowFormat<T> {
    /// The kernel, for its PTX and its report.
    pub kernel: &'static Kernel,
    group: usize,
    has_zeros: bool,
    activations: PhantomData<T>,
}

impl<T> NarrowFormat<T> {
    #[doc(hidden)]
    pub const fn new(kernel: &'static Kernel, group: usize, has_zeros: bool) -> Self {
        NarrowFormat { kernel, group, has_zeros, activations: PhantomData }
    }
}

/// An `[n, k]` matrix whose weight `[i, j]` is its level, minus `zeros[j / group, i]`, times
/// `scales[j / group, i]`.
#[derive(Clone, Copy, Debug)]
pub struct Narrow<'a, T: Half> {
    format: &'a NarrowFormat<T>,
    levels: Tensor<'a, u8, 1>,
    scales: Tensor<'a, T, 2>,
    zeros: Option<Tensor<'a, u8, 2>>,
}

impl<'a, T: Half> Narrow<'a, T> {
    /// `levels` is a stream of bits in row-major order, low bits first, as
    /// [`narrow::pack`](tirx_runtime::narrow::pack) makes. `scales` and `zeros` are contiguous, and
    /// have the shape `[k / group, n]`.
    pub fn new(
        format: &'a NarrowFormat<T>,
        levels: &'a impl SliceArg<u8>,
        scales: Tensor<'a, T, 2>,
        zeros: Option<Tensor<'a, u8, 2>>,
    ) -> Result<Self, Error> {
        let (call, [groups, n]) = (Call("Narrow::new"), scales.shape());
        call.require_contiguous("scales", scales)?;
        let (found, expected) = match format.has_zeros {
            true => ("`None`", "the format has zero points"),
            false => ("given", "the format has no zero points"),
        };
        call.require(zeros.is_some() == format.has_zeros, "zeros", found, expected)?;
        if let Some(zeros) = zeros {
            call.require_shape("zeros", zeros.shape(), [groups, n])?;
            call.require_contiguous("zeros", zeros)?;
        }
        // The launcher checks that there are enough levels.
        let levels = Tensor::new(levels, [levels.arg().slice_len().unwrap_or_default()])?;
        Ok(Narrow { format, levels, scales, zeros })
    }
}

impl<T: Half> Weights<T> for Narrow<'_, T> {}

impl<T: Half> sealed::Multiply<T> for Narrow<'_, T> {
    fn shape(&self) -> [usize; 2] {
        let [groups, n] = self.scales.shape();
        [n, groups.saturating_mul(self.format.group)]
    }

    fn multiply(&self, dev: &Device, x: Tensor<T, 2>, mut y: TensorMut<T, 2>) -> Result<(), Error> {
        let call = Call("linear");
        call.require_contiguous_rows("x", x)?;
        call.require_contiguous_rows("y", y.as_tensor())?;
        let (m, [groups, n]) = (x.shape()[0], self.scales.shape());
        let choices = [[8, 32, 4], [16, 32, 4], [32, 64, 4], [128, 128, 8]];
        let fills_gpu = m.div_ceil(128) * n.div_ceil(128) * 2 >= dev.multiprocessor_count();
        let largest = match m {
            0..=8 => 0,
            9..=16 => 1,
            _ if m <= 64 || !fills_gpu => 2,
            _ => 3,
        };
        let scalars = [m, n, groups, x.strides()[0], y.strides()[0]];
        // Smaller tiles need less shared memory, and those for many rows the least.
        let fallbacks = choices[..=largest].iter().rev().chain([&choices[2]]);
        launch_first_that_fits(fallbacks, |config| {
            let mut args = Vec::from(scalars.map(Arg::scalar));
            let zeros = self.zeros.as_ref().map_or_else(|| self.levels.arg(), Tensor::arg);
            args.extend([x.arg(), self.levels.arg(), zeros, self.scales.arg(), y.arg_mut()]);
            self.format.kernel.launch(dev, &[], Some(&config.map(Generic::Int)), &args)
        })
    }
}
