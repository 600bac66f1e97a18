//! Weights in GGUF's block formats, as a file stores them.

use tirx_runtime::{BadArgument, Error, prelude::*};

use super::blocks::{gguf_few_rows, gguf_many_rows_kernel, gguf_rows};
use super::decoding::formats::{self, Format as _};
use super::{Weights, sealed};
use crate::call::{ALIGNMENT, Call, launch_first_that_fits};
use crate::{Half, Tensor, TensorMut};

/// Kernels index the rows, the columns and the pieces of 16 bytes in 32 bits.
const MAX_EXTENT: usize = 1 << 29;

/// A block format, by its name in GGUF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, non_camel_case_types)]
#[non_exhaustive]
pub enum Format {
    Q4_0,
    Q5_0,
    Q5_1,
    Q8_0,
    Q4_K,
    Q5_K,
    Q6_K,
    Mxfp4,
}

/// Evaluates `$body` with `$name` as the kernels' type for `$format`.
macro_rules! with_format {
    ($format:expr, $name:ident => $body:expr) => {
        with_format!($format, $name => $body; Q4_0 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K Mxfp4)
    };
    ($format:expr, $name:ident => $body:expr; $($variant:ident)*) => {
        match $format {
            $(Format::$variant => {
                type $name = formats::$variant;
                $body
            })*
        }
    };
}

impl Format {
    /// The weights in a block. A row is whole blocks.
    pub fn block_weights(self) -> usize {
        with_format!(self, F => F::WEIGHTS)
    }

    /// The bytes of a block.
    pub fn block_bytes(self) -> usize {
        with_format!(self, F => F::BYTES)
    }
}

/// An `[n, k]` matrix of weights, whose rows of blocks follow each other with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct Gguf<'a> {
    format: Format,
    shape: [usize; 2],
    bytes: Tensor<'a, u8, 1>,
}

impl<'a> Gguf<'a> {
    /// The weights at the start of `bytes`, which must start at a multiple of 16 bytes, and go on to
    /// the next one after the last block. In a GGUF file they do.
    pub fn new(
        format: Format,
        bytes: &'a impl SliceArg<u8>,
        shape: [usize; 2],
    ) -> Result<Self, Error> {
        let (call, [n, k], block) = (Call("Gguf::new"), shape, format.block_weights());
        call.require(
            k.is_multiple_of(block),
            "shape",
            format_args!("{shape:?}"),
            format_args!("its rows must be whole blocks of {block}"),
        )?;
        let needed = n.saturating_mul((k / block).saturating_mul(format.block_bytes()));
        let is_small = n.max(k).max(needed / ALIGNMENT) <= MAX_EXTENT;
        call.require(
            is_small,
            "shape",
            format_args!("{shape:?}"),
            format_args!("the limits are {MAX_EXTENT} for an extent, and 8 GiB"),
        )?;
        let (len, padded) =
            (bytes.arg().slice_len().unwrap_or_default(), needed.next_multiple_of(ALIGNMENT));
        if len < padded {
            let requirement = format!(
                "it needs {padded}: {needed} for the blocks, rounded up to a multiple of {ALIGNMENT}"
            );
            return Err(call.rejects(
                "bytes",
                BadArgument::Value { found: format!("{len} long"), requirement },
            ));
        }
        Ok(Gguf { format, shape, bytes: Tensor::new(bytes, [padded])? })
    }

    /// Decodes the rows that `ids` names into `out`, or all rows if there are none.
    ///
    /// The rows of `out` must be aligned to 16 bytes. An id past the last row fails a run-time check.
    pub fn dequantise<T: Half>(
        &self,
        dev: &Device,
        ids: Option<Tensor<u32, 1>>,
        out: TensorMut<T, 2>,
    ) -> Result<(), Error> {
        let (call, [n, k]) = (Call("dequantise"), self.shape);
        call.require_shape("out", out.shape(), [ids.map_or(n, |ids| ids.shape()[0]), k])?;
        ids.map_or(Ok(()), |ids| call.require_contiguous("ids", ids))?;
        call.require_aligned(dev, "self", self.bytes)?;
        call.require_aligned(dev, "out", out.as_tensor())?;
        self.decode_rows(dev, ids, 0, out)
    }

    fn decode_rows<T: Half>(
        &self,
        dev: &Device,
        ids: Option<Tensor<u32, 1>>,
        first: usize,
        mut out: TensorMut<T, 2>,
    ) -> Result<(), Error> {
        let ([n, k], count, stride) = (self.shape, out.shape()[0], out.strides()[0]);
        let ids = ids.as_ref().map(|it| it as &dyn SliceArg<u32>);
        with_format!(self.format, F => gguf_rows::<F, T>(dev, count, n, k, first, stride, ids, self.bytes, &mut out))
    }

    /// Decodes bands of the weights into scratch memory, and multiplies by each with a dense GEMM.
    #[cfg(feature = "gemm")]
    fn multiply_densely<T: Half>(
        &self,
        dev: &Device,
        x: Tensor<T, 2>,
        mut y: TensorMut<T, 2>,
    ) -> Result<(), Error> {
        const BAND_WEIGHTS: usize = 64 << 20;
        let [n, k] = self.shape;
        let rows = (BAND_WEIGHTS / k.max(1)).max(1).next_multiple_of(256).min(n);
        let mut scratch = dev.scratch::<T>(rows * k)?;
        for first in (0..n).step_by(rows) {
            let band = first..n.min(first + rows);
            let mut weights = TensorMut::new(&mut scratch, [band.len(), k])?;
            self.decode_rows(dev, None, first, weights.reborrow())?;
            let y = y.reborrow().narrow(1, band)?;
            crate::gemm::gemm(dev, x, weights.as_tensor().transpose(), y, Default::default())?;
        }
        Ok(())
    }
}

impl<T: Half> Weights<T> for Gguf<'_> {}

impl<T: Half> sealed::Multiply<T> for Gguf<'_> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn multiply(&self, dev: &Device, x: Tensor<T, 2>, mut y: TensorMut<T, 2>) -> Result<(), Error> {
        let (call, m, [n, k]) = (Call("linear"), x.shape()[0], self.shape);
        call.require_aligned(dev, "x", x)?;
        call.require_aligned(dev, "weights", self.bytes)?;
        // From here on, decoding each weight again for each tile of rows costs more than a pass.
        #[cfg(feature = "gemm")]
        if m > 384 {
            return self.multiply_densely(dev, x, y);
        }
        let strides = [x.strides()[0], y.strides()[0], y.strides()[1]];
        // The larger tiles have 64 columns, and are worth it only if they give each SM a block.
        let fills = |rows: usize| m.div_ceil(rows) * n.div_ceil(64) >= dev.multiprocessor_count();
        if m <= 8 || (m <= 32 && !fills(32)) {
            return with_format!(self.format, F => gguf_few_rows::<F, T>(dev, m, n, k, strides, x, self.bytes, &mut y));
        }
        let tiles = if m > 64 && fills(128) { &[128, 32][..] } else { &[32] };
        launch_first_that_fits(tiles, |&bm| {
            use gguf_many_rows_kernel::{Config, launch_with};
            with_format!(self.format, F => launch_with::<F, T>(dev, Config { bm }, m, n, k, strides, x, self.bytes, &mut y))
        })
    }
}
