//! Attention over whole sequences, and one step of decoding.

use serde_json::json;
use tirx_examples::attention::{self, Problem};
use tirx_examples::reference::Deviation;
use tirx_kernels::decode::{self, PageTable, paged_attention};
use tirx_kernels::{Tensor, TensorMut, attention::Options};
use tirx_runtime::{BufferView, BufferViewMut, Error, prelude::*};

use super::table::Work;
use super::{Baseline, Bench, Comparison, Input, Job};
use crate::Outcome;

/// The rows of an output that are compared with attention in `f64`, beside its first and last.
const SAMPLES: usize = 30;

/// Scores of uniform numbers are nearly equal, which would hide a wrong softmax. This spreads them.
const SHARPNESS: f32 = 4.0;

type Forward =
    fn(&Device, Problem, [BufferView<'_, f16>; 3], BufferViewMut<'_, f16>) -> Result<(), Error>;

pub fn simple(bench: &mut Bench) -> Outcome {
    forward(bench, attention::launch_simple, "Triton", 1.0)
}

pub fn hopper(bench: &mut Bench) -> Outcome {
    forward(bench, launch_library, "PyTorch", 0.95)
}

fn launch_library(
    dev: &Device,
    problem: Problem,
    [q, k, v]: [BufferView<'_, f16>; 3],
    mut out: BufferViewMut<'_, f16>,
) -> Result<(), Error> {
    let Problem { batch, heads, kv_heads, q_len, kv_len, head_size, causal, scale } = problem;
    let (queries, keys) = ([batch, heads, q_len, head_size], [batch, kv_heads, kv_len, head_size]);
    let input = |data, shape| Tensor::new(data, shape)?.swap(1, 2);
    let (q, k, v) = (input(&q, queries)?, input(&k, keys)?, input(&v, keys)?);
    let out = TensorMut::new(&mut out, queries)?.swap(1, 2)?;
    let options = Options { scale: Some(scale), causal, ..Options::default() };
    tirx_kernels::attention::forward(dev, q, k, v, out, None, options)
}

fn forward(bench: &mut Bench, kernel: Forward, package: &'static str, goal: f64) -> Outcome {
    let full = vec![
        ([1, 16, 16, 8192, 128], false),
        ([2, 32, 8, 4096, 128], true),
        ([4, 32, 32, 2048, 64], false),
        ([2, 32, 8, 3000, 96], true),
    ];
    let small = vec![([1, 2, 1, 150, 96], true), ([2, 1, 1, 70, 64], false)];
    let dev = bench.dev.clone();
    for ([batch, heads, kv_heads, len, head_size], causal) in bench.sizes(full, small) {
        let scale = SHARPNESS / (head_size as f32).sqrt();
        let problem =
            Problem { batch, heads, kv_heads, q_len: len, kv_len: len, head_size, causal, scale };
        let q = Input::<f16>::random(&dev, problem.q_elements(), 1)?;
        let (k, v) = (
            Input::random(&dev, problem.kv_elements(), 2)?,
            Input::random(&dev, problem.kv_elements(), 3)?,
        );
        let (host, queries) = ([&q.host[..], &k.host, &v.host], batch * heads * len);
        let check = |out: &[f16]| {
            let mut generator = fastrand::Rng::with_seed(1);
            let drawn = (0..SAMPLES).map(|_| generator.usize(..queries));
            Deviation::of_attention(problem, host, out, drawn.chain([0, queries - 1]))
        };
        let options = json!({
            "batch": batch, "heads": heads, "kv_heads": kv_heads, "length": len, "head_size": head_size,
            "causal": causal, "scale": scale,
        });
        let seen = if causal { len.div_ceil(2) } else { len };
        bench.run_comparison(Comparison {
            case: format!(
                "{batch}x{heads}/{kv_heads} heads of {head_size}, {len}{}",
                if causal { ", causal" } else { "" }
            ),
            work: Work::Flops(4.0 * (problem.q_elements() * seen) as f64),
            before: vec![f16::NAN; problem.q_elements()],
            check: &check,
            ours: Box::new(|out| {
                Ok(kernel(
                    &dev,
                    problem,
                    [&q, &k, &v].map(|it| it.device.slice(..)),
                    out.slice_mut(..),
                )?)
            }),
            baselines: vec![(
                Baseline::Script(package, Job::new("attention", options, &host)),
                Some(goal),
            )],
        })?;
    }
    Ok(())
}

pub fn decode(bench: &mut Bench) -> Outcome {
    const PAGE: usize = 16;
    let dev = bench.dev.clone();
    let ([heads, kv_heads], head_size) = (bench.sizes([32, 8], [4, 2]), 128);
    for [batch, len] in bench.sizes(vec![[32, 4096], [2, 32768]], vec![[2, 150]]) {
        let (table_width, scale) =
            (usize::div_ceil(len, PAGE), SHARPNESS / (head_size as f32).sqrt());
        let (pages, page_elements) = (batch * table_width, PAGE * head_size);
        let mut table = Vec::from_iter(0..pages as u32);
        fastrand::Rng::with_seed(1).shuffle(&mut table);
        let (table, lengths) = (Input::new(&dev, table)?, dev.upload(&vec![len as u32; batch])?);
        let q = Input::<f16>::random(&dev, batch * heads * head_size, 1)?;
        let [k, v] =
            [2, 3].map(|seed| Input::<f16>::random(&dev, pages * kv_heads * page_elements, seed));
        let (k, v) = (k?, v?);

        // The queries of the first and of the last head of keys.
        let check = |out: &[f16]| {
            let (group, mut worst) = (heads / kv_heads, Deviation::default());
            for (sequence, head) in [(0, 0), (batch - 1, kv_heads - 1)] {
                let own_pages = &table.host[sequence * table_width..][..table_width];
                let in_order = |cache: &[f16]| {
                    let page = |&page: &u32| {
                        &cache[(page as usize * kv_heads + head) * page_elements..][..page_elements]
                    };
                    Vec::from_iter(own_pages.iter().flat_map(page).copied().take(len * head_size))
                };
                let one = Problem {
                    batch: 1,
                    heads: group,
                    kv_heads: 1,
                    q_len: 1,
                    kv_len: len,
                    head_size,
                    causal: false,
                    scale,
                };
                let first = (sequence * heads + head * group) * head_size;
                let operands = [&q.host[first..], &in_order(&k.host), &in_order(&v.host)];
                let found = Deviation::of_attention(one, operands, &out[first..], 0..group);
                worst = if found.of_bound > worst.of_bound { found } else { worst };
            }
            worst
        };
        let (queries, cache) = ([batch, heads, head_size], [pages, kv_heads, PAGE, head_size]);
        let paged = |data| Tensor::new(data, cache)?.swap(1, 2);
        let (query, keys, values) =
            (Tensor::new(&q.device, queries)?, paged(&k.device)?, paged(&v.device)?);
        let table = PageTable {
            pages: Tensor::new(&table.device, [batch, table_width])?,
            lengths: Tensor::new(&lengths, [batch])?,
        };
        let options = decode::Options { scale: Some(scale), ..Default::default() };
        let bytes = 2 * batch * kv_heads * len * head_size * size_of::<f16>();
        bench.run_comparison(Comparison {
            case: format!("{batch}x{heads}/{kv_heads} heads of {head_size}, {len} keys"),
            work: Work::Bytes(bytes as f64),
            before: vec![f16::NAN; q.host.len()],
            check: &check,
            ours: Box::new(|out| {
                let out = TensorMut::new(out, queries)?;
                Ok(paged_attention(&dev, query, keys, values, table, out, options)?)
            }),
            baselines: vec![(Baseline::Copy(bytes), Some(0.85))],
        })?;
    }
    Ok(())
}
