//! Dense and quantised matrix multiplication.

use tirx_kernels::gemm::{self, Options};
use tirx_kernels::quantised::{self, Format::*, Gguf};
use tirx_runtime::{BadArgument, Error, prelude::*};

use super::operand::Operand;

/// The weights in `blocks`, which is a vector of bytes.
fn gguf<'a>(
    blocks: &'a Operand,
    format: &str,
    row_bytes: usize,
    shape: [usize; 2],
) -> Result<Gguf<'a>, Error> {
    let formats = [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4];
    let Some(format) =
        formats.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(format))
    else {
        let problem = BadArgument::Value {
            found: format.into(),
            requirement: format!("the formats are {formats:?}"),
        };
        return Err(Error::Argument {
            function: "gguf",
            argument: "format",
            problem: problem.into(),
        });
    };
    let needed = shape[1] / format.block_weights() * format.block_bytes();
    if row_bytes != needed {
        let requirement = format!("{} weights of {format:?} take {needed}", shape[1]);
        return Err(blocks.rejected(format!("in rows of {row_bytes} bytes"), requirement));
    }
    match blocks.get::<u8, 1>()?.is_contiguous() {
        true => Gguf::new(format, blocks, shape),
        false => Err(blocks.rejected("strided".into(), "it must be contiguous".into())),
    }
}

operations! {
    fn matmul(a, b, bias => c; tf32: bool) |dev| {
        if a.has::<i8>() {
            let options = Options { bias: bias.optional()?, ..Options::default() };
            return gemm::gemm::<i8, i32, 3>(dev, a.get()?, b.get()?, c.get_mut()?, options);
        }
        with_type!(T in [f16, bf16, f32, f64] of a => {
            let options = Options { bias: bias.optional()?, tf32, ..Options::default() };
            gemm::gemm::<T, T, 3>(dev, a.get()?, b.get()?, c.get_mut()?, options)
        })
    }

    fn grouped_mm(a, b, offsets => c) |dev| {
        with_type!(T in [f16, bf16] of a => gemm::grouped::<T>(dev, a.get()?, b.get()?, offsets.get()?, c.get_mut()?))
    }

    fn scaled_mm(a, b, scale_a, scale_b => c) |dev| {
        let (a, b) = ((a.get()?, scale_a.get()?), (b.get()?, scale_b.get()?));
        with_type!(T in [f16, bf16] of c => gemm::scaled::<T>(dev, a, b, c.get_mut()?))
    }

    fn gguf_linear(x, blocks => y; format: &str, row_bytes: usize) |dev| {
        with_type!(T in [f16, bf16] of x => {
            let (x, y) = (x.get::<T, 2>()?, y.get_mut::<T, 2>()?);
            quantised::linear(dev, x, &gguf(blocks, format, row_bytes, [y.shape()[1], x.shape()[1]])?, y)
        })
    }

    fn gguf_dequantise(blocks => weights; format: &str, row_bytes: usize) |dev| {
        with_type!(T in [f16, bf16] of weights => {
            let weights = weights.get_mut::<T, 2>()?;
            gguf(blocks, format, row_bytes, weights.shape())?.dequantise(dev, None, weights)
        })
    }
}
