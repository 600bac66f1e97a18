//! The figures of GGUF's formats. `quantised-figures` has those of the narrow types.

use tirx_benchmarks::{Outcome, read_microseconds};
use tirx_kernels::quantised::{Format::*, Gguf, linear};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::microseconds;

const N: usize = 14336;
const K: usize = 4096;
const ROWS: [usize; 7] = [1, 8, 16, 32, 128, 512, 4096];

pub fn print(dev: &Device) -> Outcome {
    println!(
        "The weights are {N} by {K}. Up to 16 rows, a time is over that of only reading them, and above over the `f16` GEMM's.\n"
    );
    println!(
        "| Rows | {} |\n|---|{}",
        ROWS.map(|it| it.to_string()).join(" | "),
        "---|".repeat(ROWS.len())
    );
    let dense = |m: usize| Ok(crate::gemm::dense::<f16, f16>(dev, [m, N, K], *b"nt", false)?.0);
    let dense = ROWS.into_iter().map(dense).collect::<Outcome<Vec<_>>>()?;
    for format in [Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, Mxfp4] {
        let bytes = dev.zeros::<u8>(N * K / format.block_weights() * format.block_bytes())?;
        let (weights, reading) =
            (Gguf::new(format, &bytes, [N, K])?, read_microseconds(dev, bytes.len())?);
        print!("| {format:?} |");
        for (m, &dense) in ROWS.into_iter().zip(&dense) {
            let (x, mut y) = (dev.zeros::<f16>(m * K)?, dev.zeros(m * N)?);
            let time = microseconds(dev, || {
                linear(dev, Tensor::new(&x, [m, K])?, &weights, TensorMut::new(&mut y, [m, N])?)
            })?;
            print!(" {:.2} |", time / if m <= 16 { reading } else { dense });
        }
        println!();
    }
    Ok(())
}
