//! The figures of the family `transformer`.

use tirx_benchmarks::Outcome;
use tirx_kernels::{Tensor, TensorMut, transformer::*};
use tirx_runtime::{Error, prelude::*};

use crate::{copy_microseconds, microseconds};

const TOKENS: usize = 16_384;

pub fn print(dev: &Device) -> Outcome {
    println!("| Call | Problem | Time, us | Share of a copy's bandwidth |\n|---|---|---|---|");
    for columns in [128, 768, 4096, 5120, 8192, 16_384, 4095] {
        norms(dev, [TOKENS * 4096 / columns, columns])?;
    }
    rotations(dev)?;
    elementwise(dev)?;
    for classes in [128_256, 50_257] {
        losses(dev, [2048, classes])?;
    }
    routing(dev)?;
    optimiser(dev)?;
    scans_and_sorts(dev)?;
    for rows in [1, 64] {
        sampling(dev, [rows, 151_936])?;
    }
    Ok(())
}

/// Prints a row for a call that must read and write `bytes` in all.
fn row(
    dev: &Device,
    call: &str,
    problem: &str,
    bytes: usize,
    launches: impl FnMut() -> Result<(), Error>,
) -> Outcome {
    let time = microseconds(dev, launches)?;
    let share = 100.0 * copy_microseconds(dev, bytes)? / time;
    println!("| {call} | {problem} | {time:.1} | {share:.0}% |");
    Ok(())
}

/// A buffer, and the shape that calls see it in.
struct Array<T: Element, const RANK: usize>(Buffer<T>, [usize; RANK]);

impl<T: Element, const RANK: usize> Array<T, RANK> {
    fn zeros(dev: &Device, shape: [usize; RANK]) -> Result<Self, Error> {
        Ok(Array(dev.zeros(shape.iter().product())?, shape))
    }

    /// Each element is a function of 64 random bits.
    fn random(
        dev: &Device,
        shape: [usize; RANK],
        element: impl Fn(u64) -> T,
    ) -> Result<Self, Error> {
        let bits = |at: usize| {
            let mixed = (at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            mixed ^ mixed >> 29
        };
        let values: Vec<T> = (0..shape.iter().product()).map(|at| element(bits(at))).collect();
        Ok(Array(dev.upload(&values)?, shape))
    }

    fn bytes(&self) -> usize {
        self.0.len() * size_of::<T>()
    }

    fn view(&self) -> Tensor<'_, T, RANK> {
        Tensor::new(&self.0, self.1).expect("the buffer has this shape")
    }

    fn view_mut(&mut self) -> TensorMut<'_, T, RANK> {
        TensorMut::new(&mut self.0, self.1).expect("the buffer has this shape")
    }
}

/// About normal, with a standard deviation of 2.
fn logit(bits: u64) -> bf16 {
    let sum: f32 = bits.to_le_bytes().into_iter().map(f32::from).sum();
    bf16::from_f32((sum - 1020.0) / 104.5)
}

fn norms(dev: &Device, shape @ [_, columns]: [usize; 2]) -> Outcome {
    let (matrix, vector) =
        (|| Array::<bf16, 2>::zeros(dev, shape), || Array::zeros(dev, [columns]));
    let (x, mut other, mut y) = (matrix()?, matrix()?, matrix()?);
    let (weight, mut dweight, mut dbias) = (vector()?, vector()?, vector()?);
    let (problem, bytes, x, weight) = (&format!("{shape:?}"), x.bytes(), x.view(), weight.view());
    row(dev, "`rms_norm`", problem, 2 * bytes, || rms_norm(dev, x, weight, y.view_mut(), 1e-5))?;
    row(dev, "`rms_norm_backward`", problem, 3 * bytes, || {
        let gradients =
            NormGradients { dx: y.view_mut(), dweight: dweight.view_mut(), dbias: None };
        rms_norm_backward(dev, x, weight, other.view(), gradients, 1e-5)
    })?;
    if columns != 4096 {
        return Ok(());
    }
    row(dev, "`add_rms_norm`", problem, 4 * bytes, || {
        add_rms_norm(dev, x, other.view_mut(), weight, y.view_mut(), 1e-5)
    })?;
    row(dev, "`add_rms_norm_backward`", problem, 4 * bytes, || {
        let gradients =
            NormGradients { dx: y.view_mut(), dweight: dweight.view_mut(), dbias: None };
        add_rms_norm_backward(dev, x, weight, other.view(), gradients, 1e-5)
    })?;
    row(dev, "`layer_norm`", problem, 2 * bytes, || {
        layer_norm(dev, x, weight, Some(weight), y.view_mut(), 1e-5)
    })?;
    row(dev, "`layer_norm_backward`", problem, 3 * bytes, || {
        let (dweight, dbias) = (dweight.view_mut(), Some(dbias.view_mut()));
        let gradients = NormGradients { dx: y.view_mut(), dweight, dbias };
        layer_norm_backward(dev, x, weight, other.view(), gradients, 1e-5)
    })
}

fn rotations(dev: &Device) -> Outcome {
    let mut qkv = Array::<bf16, 3>::zeros(dev, [TOKENS, 48, 128])?;
    let positions = Array(dev.upload(&(0..TOKENS as u32).collect::<Vec<_>>())?, [TOKENS]);
    let (frequencies, table) = (Array::zeros(dev, [64])?, Array::zeros(dev, [TOKENS, 64])?);
    let computed = Angles::InverseFrequencies(frequencies.view());
    for (call, angles, pairing) in [
        ("`rope`", computed, Pairing::HalfSplit),
        ("`rope`, interleaved", computed, Pairing::Interleaved),
        (
            "`rope`, by table",
            Angles::Table { cos: table.view(), sin: table.view() },
            Pairing::HalfSplit,
        ),
    ] {
        row(dev, call, &format!("{:?}", [TOKENS, 40, 128]), 4 * TOKENS * 40 * 128, || {
            rope(dev, qkv.view_mut().narrow(1, 0..40)?, positions.view(), angles, pairing)
        })?;
    }
    Ok(())
}

fn elementwise(dev: &Device) -> Outcome {
    let shape @ [rows, columns] = [4096, 14_336];
    let (fused, mut y) =
        (Array::<bf16, 2>::zeros(dev, [rows, 2 * columns])?, Array::zeros(dev, shape)?);
    let (gate, up) =
        (fused.view().narrow(1, 0..columns)?, fused.view().narrow(1, columns..2 * columns)?);
    let (problem, mut gradients) = (&format!("{shape:?}"), Array::zeros(dev, [rows, 2, columns])?);
    row(dev, "`swiglu`", problem, 3 * y.bytes(), || swiglu(dev, gate, up, y.view_mut()))?;
    row(dev, "`swiglu_backward`", problem, 5 * y.bytes(), || {
        swiglu_backward(dev, gate, up, y.view(), gradients.view_mut())
    })?;

    let (table, mut y) =
        (Array::<bf16, 2>::zeros(dev, [128_256, 4096])?, Array::zeros(dev, [TOKENS, 4096])?);
    let ids = Array::random(dev, [TOKENS], |bits| (bits % 128_256) as u32)?;
    row(dev, "`embedding`", &format!("{:?}", y.1), 2 * y.bytes(), || {
        embedding(dev, table.view(), ids.view(), y.view_mut())
    })
}

fn losses(dev: &Device, shape @ [rows, _]: [usize; 2]) -> Outcome {
    let (logits, mut dlogits) = (Array::<bf16, 2>::zeros(dev, shape)?, Array::zeros(dev, shape)?);
    let (mut loss, mut statistics) = (Array::zeros(dev, [rows])?, Array::zeros(dev, [rows, 2])?);
    let (classes, problem) = (Array::zeros(dev, [rows])?, &format!("{shape:?}"));
    let labels = Labels { classes: classes.view(), ignore_index: -100 };
    row(dev, "`cross_entropy`", problem, logits.bytes(), || {
        cross_entropy(dev, logits.view(), labels, loss.view_mut(), statistics.view_mut())
    })?;
    row(dev, "`cross_entropy_backward`", problem, 2 * logits.bytes(), || {
        let (statistics, dloss) = (statistics.view(), loss.view());
        cross_entropy_backward(dev, logits.view(), labels, statistics, dloss, dlogits.view_mut())
    })
}

fn routing(dev: &Device) -> Outcome {
    let (pairs @ [tokens, k], count, hidden) = ([4096, 8], 128, 4096);
    let (logits, problem) =
        (Array::random(dev, [tokens, count], logit)?, "4096 tokens, 8 of 128 experts");
    let (mut experts, mut gates) = (Array::zeros(dev, pairs)?, Array::zeros(dev, pairs)?);
    row(dev, "`top_k_gates`", problem, logits.bytes() + 2 * gates.bytes(), || {
        top_k_gates(dev, logits.view(), experts.view_mut(), gates.view_mut(), true)
    })?;
    let experts = Array::random(dev, pairs, |bits| bits as u32 % count as u32)?;
    let (mut offsets, mut sources) =
        (Array::zeros(dev, [count + 1])?, Array::zeros(dev, [tokens * k])?);
    let mut rows = Array::random(dev, pairs, |bits| bits as u32 % (tokens * k) as u32)?;
    row(dev, "`sort_by_expert`", problem, 3 * experts.bytes(), || {
        let (offsets, tokens, rows) = (offsets.view_mut(), sources.view_mut(), rows.view_mut());
        sort_by_expert(dev, experts.view(), Dispatch { offsets, tokens, rows })
    })?;
    let outputs = Array::<bf16, 2>::zeros(dev, [tokens * k, hidden])?;
    let mut y = Array::zeros(dev, [tokens, hidden])?;
    row(dev, "`combine_experts`", "the same, 4096 wide", outputs.bytes() + y.bytes(), || {
        combine_experts(dev, outputs.view(), rows.view(), gates.view(), y.view_mut())
    })
}

fn optimiser(dev: &Device) -> Outcome {
    // The model undercounts the traffic of buffers that the first waves do not touch, so one dominates.
    let lengths = [[1 << 27].as_slice(), &[1 << 18, 4096, 4096, 128, 64].repeat(8)].concat();
    let state = |&len: &usize| (0..4).map(|_| Array::<f32, 1>::zeros(dev, [len])).collect();
    let mut states: Vec<Vec<_>> = lengths.iter().map(state).collect::<Result<_, _>>()?;
    let mut parameters = vec![];
    for state in &mut states {
        let [weights, gradient, means, squares] = &mut state[..] else { unreachable!() };
        let (exp_avg, exp_avg_sq) = (means.view_mut(), squares.view_mut());
        parameters.push(Parameter {
            weights: weights.view_mut(),
            gradient: gradient.view(),
            exp_avg,
            exp_avg_sq,
        });
    }
    let bytes = 28 * lengths.iter().sum::<usize>();
    row(dev, "`adamw`", "41 tensors of 64 to 2²⁷ `f32`", bytes, || {
        adamw(dev, &mut parameters, AdamW::default())
    })
}

fn scans_and_sorts(dev: &Device) -> Outcome {
    let shape = [(1 << 26) + 1];
    let (x, mut y) = (Array::<f32, 1>::zeros(dev, shape)?, Array::zeros(dev, shape)?);
    row(dev, "`inclusive_sum`", "2²⁶ + 1 `f32`", 2 * x.bytes(), || {
        inclusive_sum(dev, x.view(), y.view_mut())
    })?;
    // An estimate runs every pass but the last in full, which limits the length.
    let mut keys = Array::random(dev, [1 << 21], |bits| bits as u32)?;
    let mut values = Array::zeros(dev, keys.1)?;
    row(dev, "`sort`, against four copies", "2²¹ `u32` with values", 16 * keys.bytes(), || {
        sort(dev, keys.view_mut(), Some(values.view_mut()), Order::Ascending)
    })
}

fn sampling(dev: &Device, shape @ [rows, _]: [usize; 2]) -> Outcome {
    let (logits, problem) = (Array::random(dev, shape, logit)?, &format!("{shape:?}"));
    let (counters, mut tokens) = (Array::zeros(dev, [rows])?, Array::zeros(dev, [rows])?);
    row(dev, "`greedy`", problem, logits.bytes(), || {
        greedy(dev, logits.view(), tokens.view_mut())
    })?;
    for (call, top_k, top_p) in [("`sample`", 0, 1.0), ("`sample`, top-k and top-p", 50, 0.9)] {
        let sampling = Sampling { top_k, top_p, ..Sampling::default() };
        row(dev, call, problem, logits.bytes(), || {
            sample(dev, logits.view(), counters.view(), tokens.view_mut(), sampling)
        })?;
    }
    Ok(())
}
