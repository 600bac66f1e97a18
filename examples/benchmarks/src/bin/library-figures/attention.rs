//! The figures of the family `attention`.

use tirx_benchmarks::Outcome;
use tirx_kernels::attention::{Gradients, Offsets, Options, Saved, backward, forward};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::microseconds;

/// So many sequences of each length. Several lengths are packed.
type Lengths = &'static [(usize, usize)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mask {
    Full,
    Causal,
    /// Causal, with this many earlier keys.
    Window(usize),
}

/// The lengths; the heads, those of the keys, and their size; and the mask.
const CASES: &[(Lengths, [usize; 3], Mask)] = &[
    (&[(1, 8192)], [16, 16, 128], Mask::Full),
    (&[(1, 8192)], [16, 16, 128], Mask::Causal),
    (&[(2, 4096)], [32, 8, 128], Mask::Causal),
    (&[(16, 1024)], [16, 16, 128], Mask::Causal),
    (&[(4, 2048)], [32, 32, 64], Mask::Full),
    (&[(2, 3000)], [32, 8, 96], Mask::Causal),
    (&[(2, 4096)], [16, 16, 192], Mask::Full),
    (&[(2, 4096)], [16, 16, 256], Mask::Full),
    (&[(1, 8192)], [32, 8, 128], Mask::Window(1024)),
    (&[(20, 300), (1, 6000), (4, 1500)], [32, 8, 128], Mask::Causal),
];

impl Mask {
    /// The pairs of a query and a key that it leaves in a sequence.
    fn pairs(self, len: usize) -> usize {
        match self {
            Mask::Full => len * len,
            Mask::Causal => len * (len + 1) / 2,
            Mask::Window(left) => (0..len).map(|query| query.min(left) + 1).sum(),
        }
    }
}

pub fn print(dev: &Device) -> Outcome {
    println!("| Sequences | Heads | Mask | Forward, us | TFLOP/s | Backward, us | TFLOP/s |");
    println!("|---|---|---|---|---|---|---|");
    for &(runs, sizes @ [heads, kv_heads, size], mask) in CASES {
        let [forward, backward] = time_both_passes(dev, runs, sizes, mask)?;
        let pairs: usize = runs.iter().map(|&(count, len)| count * mask.pairs(len)).sum();
        // As in FlashAttention's figures, the passes count as two products and five.
        let rate =
            |products: usize, time: f64| (2 * products * pairs * heads * size) as f64 / time / 1e6;
        let runs = Vec::from_iter(runs.iter().map(|(count, len)| format!("{count} of {len}")));
        println!(
            "| {} | {heads} on {kv_heads}, of {size} | {mask:?} | {forward:.0} | {:.0} | {backward:.0} | {:.0} |",
            runs.join(", "),
            rate(2, forward),
            rate(5, backward)
        );
    }
    Ok(())
}

fn time_both_passes(
    dev: &Device,
    runs: Lengths,
    sizes: [usize; 3],
    mask: Mask,
) -> Outcome<[f64; 2]> {
    let (mut starts, mut tokens) = (vec![0], 0);
    for len in runs.iter().flat_map(|&(count, len)| vec![len; count]) {
        tokens += len;
        starts.push(tokens as u32);
    }
    let starts = dev.upload(&starts)?;
    let starts = Tensor::new(&starts, [starts.len()])?;
    let ((batch, len), offsets) = match runs {
        &[run] => (run, None),
        _ => ((1, tokens), Some(Offsets { q: starts, kv: starts })),
    };
    let window_left = if let Mask::Window(left) = mask { Some(left) } else { None };
    let options =
        Options { causal: mask != Mask::Full, window_left, offsets, ..Options::default() };

    let [heads, kv_heads, size] = sizes;
    let (queries, keys) = ([batch, len, heads, size], [batch, len, kv_heads, size]);
    let zeros = |shape: [usize; 4]| dev.zeros::<bf16>(shape.iter().product());
    let (q, k, v, dout) = (zeros(queries)?, zeros(keys)?, zeros(keys)?, zeros(queries)?);
    let (q, k, v) = (Tensor::new(&q, queries)?, Tensor::new(&k, keys)?, Tensor::new(&v, keys)?);
    let (mut out, mut lse) = (zeros(queries)?, dev.zeros(batch * heads * len)?);
    let mut out = TensorMut::new(&mut out, queries)?;
    let mut lse = TensorMut::new(&mut lse, [batch, heads, len])?;
    let forward =
        microseconds(dev, || forward(dev, q, k, v, out.reborrow(), Some(lse.reborrow()), options))?;

    let saved = Saved { q, k, v, out: out.as_tensor(), lse: lse.as_tensor() };
    let (mut dq, mut dk, mut dv) = (zeros(queries)?, zeros(keys)?, zeros(keys)?);
    let backward = microseconds(dev, || {
        let gradients = Gradients {
            dq: TensorMut::new(&mut dq, queries)?,
            dk: TensorMut::new(&mut dk, keys)?,
            dv: TensorMut::new(&mut dv, keys)?,
        };
        backward(dev, saved, Tensor::new(&dout, queries)?, gradients, options)
    })?;
    Ok([forward, backward])
}
