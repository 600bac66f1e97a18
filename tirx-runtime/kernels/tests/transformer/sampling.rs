use tirx_kernels::{Real, transformer::*};
use tirx_runtime::{prelude::*, random::philox};

use crate::Outcome;
use crate::data::*;
use crate::support::{device, devices, widen};

fn settings(temperature: f32, top_k: usize, top_p: f32) -> Sampling {
    Sampling { temperature, top_k, top_p, seed: 0x1234_5678_9abc }
}

/// Each token's probability after the filters, by a sort as in transformers.
fn probabilities(logits: &[f64], sampling: Sampling) -> Vec<f64> {
    let mut rising: Vec<usize> = (0..logits.len()).collect();
    rising.sort_by(|&a, &b| logits[a].partial_cmp(&logits[b]).unwrap());
    let nth = |n: usize| logits[rising[logits.len().saturating_sub(n)]];
    let (top, least) = (nth(1), nth(if sampling.top_k == 0 { usize::MAX } else { sampling.top_k }));
    let odds =
        |&it: &f64| f64::from(it >= least) * ((it - top) / f64::from(sampling.temperature)).exp();
    let mut odds: Vec<f64> = logits.iter().map(odds).collect();
    let (total, mut running) = (odds.iter().sum::<f64>(), 0.0);
    for &token in &rising[..logits.len() - 1] {
        running += odds[token] / total;
        if running <= 1.0 - f64::from(sampling.top_p) {
            odds[token] = 0.0;
        }
    }
    let total: f64 = odds.iter().sum();
    odds.iter().map(|it| it / total).collect()
}

/// Replays one graph for each of `steps` counters, and returns the tokens of each step.
fn draw<T: Real>(
    dev: &Device,
    logits: &[T],
    rows: usize,
    steps: u32,
    sampling: Sampling,
) -> Outcome<Vec<Vec<u32>>> {
    let logits = Matrix::new(dev, logits, logits.len() / rows)?;
    let (mut counters, mut tokens) = (dev.zeros(rows)?, dev.zeros(rows)?);
    let graph = dev.capture(|| {
        sample(dev, logits.view(), vector(&counters), vector_mut(&mut tokens), sampling)
    })?;
    let step = |step| {
        counters.copy_from_slice(&vec![step; rows])?;
        graph.launch()?;
        tokens.to_vec()
    };
    (0..steps).map(step).collect()
}

/// Asserts that each draw is the token in whose share of the distribution its random number falls.
fn check<T: Real>(
    dev: &Device,
    logits: &[T],
    rows: usize,
    steps: u32,
    sampling: Sampling,
) -> Outcome {
    let tokens = draw(dev, logits, rows, steps, sampling)?;
    for (row, logits) in widen(logits).chunks(logits.len() / rows).enumerate() {
        let shares = probabilities(logits, sampling);
        let kept = (0..logits.len()).filter(|&it| shares[it] > 0.0);
        let cut = kept.map(|it| logits[it]).fold(f64::MAX, f64::min);
        let is_cut = sampling.top_p < 1.0 || (1..logits.len()).contains(&sampling.top_k);
        // Tokens lie in the order of their indices, but those that tie at the cut come last.
        let place = |token: usize| (is_cut && logits[token] == cut, token);
        for (step, tokens) in (0..).zip(&tokens) {
            let key = [sampling.seed as u32, (sampling.seed >> 32) as u32];
            let point = f64::from(philox([step, row as u32, 0, 0], key)[0]) / 2f64.powi(32);
            let token = tokens[row] as usize;
            let earlier = (0..logits.len()).filter(|&it| place(it) < place(token));
            let start: f64 = earlier.map(|it| shares[it]).sum();
            // A weight errs by 4 units and 3 for each unit of its exponent, as does the total.
            let slack = 2.0 * U * (4.0 + 3.0 * (logits.len() as f64).ln());
            assert!(shares[token] > 0.0, "{sampling:?} removes token {token}");
            let is_hit = (start - slack..start + shares[token] + slack).contains(&point);
            assert!(is_hit, "{sampling:?} starts token {token} at {start}, and drew {point}");
        }
    }
    Ok(())
}

#[test]
fn greedy_takes_the_first_maximum() -> Outcome {
    for dev in devices() {
        for (rows, vocabulary) in [(2, 7001), (40, 4200), (3, 5)] {
            let mut logits = scaled::<bf16>(rows * vocabulary, 3.0, 1);
            logits[0] = bf16::NAN;
            logits[vocabulary..2 * vocabulary].fill(bf16::NEG_INFINITY);
            let first_maximum = |row: &[bf16]| {
                let top = widen(row).into_iter().fold(f64::NEG_INFINITY, f64::max);
                row.iter().position(|it| it.to_f64() == top).unwrap() as u32
            };
            let expected: Vec<u32> = logits.chunks(vocabulary).map(first_maximum).collect();
            let (x, mut tokens) = (Matrix::new(&dev, &logits, vocabulary)?, dev.zeros(rows)?);
            greedy(&dev, x.view(), vector_mut(&mut tokens))?;
            assert_eq!(tokens.to_vec()?, expected);
            assert_eq!(draw(&dev, &logits, rows, 1, settings(0.0, 5, 0.5))?, [expected]);
        }
    }
    Ok(())
}

#[test]
fn draws_follow_the_filtered_distribution_on_every_gpu() -> Outcome {
    for dev in devices() {
        check::<bf16>(&dev, &scaled(2 * 2056, 9.0, 1), 2, 2, settings(0.8, 50, 0.9))?;
        check::<f32>(&dev, &scaled(2 * 301, 9.0, 2), 2, 2, settings(1.5, 200, 0.7))?;
    }
    Ok(())
}

#[test]
fn each_filter_works_alone_and_at_its_limits() -> Outcome {
    let dev = device();
    for (top_k, top_p) in [(0, 1.0), (7, 1.0), (0, 0.6), (1, 1.0), (0, 0.0), (9999, 0.999)] {
        check::<f16>(&dev, &scaled(2 * 2500, 6.0, 3), 2, 2, settings(0.7, top_k, top_p))?;
        let negative: Vec<f32> = scaled::<f32>(200, 1e-3, 4).iter().map(|it| it - 5.0).collect();
        check(&dev, &negative, 2, 2, settings(1.0, top_k, top_p))?;
    }
    check::<f32>(&dev, &[0.5], 1, 1, settings(1.0, 3, 0.5))
}

#[test]
fn large_vocabularies_and_batches_are_sampled() -> Outcome {
    check::<bf16>(&device(), &scaled(151_936, 10.0, 5), 1, 1, settings(1.0, 0, 0.95))?;
    check::<bf16>(&device(), &scaled(16 * 4200, 4.0, 6), 16, 1, settings(1.0, 900, 0.8))
}

#[test]
fn as_many_ties_are_kept_as_by_transformers() -> Outcome {
    let logits = fixture("sampling.logits");
    for (top_k, top_p) in [(20, 1.0), (300, 0.9), (40, 0.75)] {
        let sampling = settings(2.0, top_k, top_p);
        let mut reference: Vec<_> =
            probabilities(&logits, sampling).iter().map(|&it| (it, 0.0)).collect();
        reference.sort_by(|a, b| a.0.total_cmp(&b.0));
        assert_is_pytorchs(&format!("sampling.top_{top_k}"), &reference);
        check::<bf16>(&device(), &narrowed(logits.clone()), 1, 8, sampling)?;
    }
    let zeros: Vec<f32> = (0..3000).map(|it| [0.0, -0.0][it % 2]).collect();
    check(&device(), &zeros, 1, 4, settings(1.0, 10, 0.4003))
}

#[test]
fn masked_and_infinite_logits_give_a_token() -> Outcome {
    let mut logits =
        [[f32::NEG_INFINITY; 50], [-1e30; 50], [f32::NAN; 50], [1.0; 50], [f32::NEG_INFINITY; 50]];
    for (row, value) in logits.iter_mut().zip([-7.0, -7.0, -7.0, f32::INFINITY]) {
        row[33] = value;
    }
    for sampling in [settings(1.0, 0, 1.0), settings(1e-40, 5, 1.0), settings(3.0, 5, 0.9)] {
        let tokens = &draw(&device(), logits.as_flattened(), 5, 1, sampling)?[0];
        assert!(tokens[..4] == [33; 4] && tokens[4] < 50, "{tokens:?}");
    }
    Ok(())
}
