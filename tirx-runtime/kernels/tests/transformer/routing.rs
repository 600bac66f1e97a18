use tirx_kernels::{Real, Tensor, TensorMut, transformer::*};
use tirx_runtime::{Error, prelude::*};

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

fn check_gates<T: Real>(dev: &Device, logits: &[T], count: usize, k: usize) -> Outcome {
    let (x, tokens) = (Matrix::new(dev, logits, count)?, logits.len() / count);
    for renormalise in [false, true] {
        let (mut experts, mut gates) = (dev.zeros(tokens * k)?, dev.zeros(tokens * k)?);
        let to =
            (TensorMut::new(&mut experts, [tokens, k])?, TensorMut::new(&mut gates, [tokens, k])?);
        replay(dev, || top_k_gates(dev, x.view(), to.0, to.1, renormalise))?;
        let (mut chosen, mut expected) = (vec![], vec![]);
        for x in widen(logits).chunks(count) {
            let mut order: Vec<usize> = (0..count).collect();
            order.sort_by(|&a, &b| x[b].partial_cmp(&x[a]).unwrap());
            let odds =
                |&it: &usize| if x[it] == x[order[0]] { 1.0 } else { (x[it] - x[order[0]]).exp() };
            let total: f64 = order[..if renormalise { k } else { count }].iter().map(odds).sum();
            // Exponents of up to 8 err by 28 units, above and below, and the sum has its own.
            let error = U * (70 + k + count / 32) as f64;
            chosen.extend(order[..k].iter().map(|&it| it as u32));
            expected
                .extend(order[..k].iter().map(|it| (odds(it) / total, error * odds(it) / total)));
        }
        assert_eq!(experts.to_vec()?, chosen);
        assert_close("gates", &gates.to_vec()?, &expected);
    }
    Ok(())
}

#[test]
fn gates_are_the_largest_of_the_softmax() -> Outcome {
    for dev in devices() {
        check_gates::<bf16>(&dev, &scaled(7 * 256, 4.0, 1), 256, 8)?;
        check_gates::<f16>(&dev, &scaled(5 * 7, 4.0, 2), 7, 7)?;
        check_gates::<f32>(&dev, &scaled(2 * 389, 4.0, 3), 389, 35)?;
    }
    let masked = f32::NEG_INFINITY;
    check_gates(
        &device(),
        &[masked, 1.0, masked, masked, masked, masked, -1e30, -1e30, -1e30],
        3,
        2,
    )
}

/// The offsets, each row's token, and each pair's row.
fn dispatch(dev: &Device, experts: &[u32], k: usize, count: usize) -> Outcome<[Vec<u32>; 3]> {
    let (shape, on_device) = ([experts.len() / k, k], dev.upload(experts)?);
    let mut offsets = dev.upload(&vec![9; count + 1])?;
    let (mut tokens, mut rows) = (dev.zeros(experts.len())?, dev.zeros(experts.len())?);
    let dispatch = Dispatch {
        offsets: vector_mut(&mut offsets),
        tokens: vector_mut(&mut tokens),
        rows: TensorMut::new(&mut rows, shape)?,
    };
    replay(dev, || sort_by_expert(dev, Tensor::new(&on_device, shape)?, dispatch))?;
    Ok([offsets.to_vec()?, tokens.to_vec()?, rows.to_vec()?])
}

#[test]
fn pairs_are_sorted_stably_by_expert() -> Outcome {
    let mut generator = fastrand::Rng::with_seed(1);
    for dev in devices() {
        for (tokens, k, count) in [(1, 8, 256), (1400, 3, 7), (100, 2, 257), (0, 2, 4), (3, 1, 1)] {
            let experts: Vec<u32> = (0..tokens * k).map(|_| generator.u32(..count)).collect();
            let mut pairs: Vec<usize> = (0..experts.len()).collect();
            pairs.sort_by_key(|&it| experts[it]);
            let [offsets, sources, rows] = dispatch(&dev, &experts, k, count as usize)?;
            let offset = |expert| experts.iter().filter(|&&it| it < expert).count() as u32;
            assert_eq!(offsets, (0..=count).map(offset).collect::<Vec<_>>());
            for (row, pair) in pairs.into_iter().enumerate() {
                assert_eq!((sources[row] as usize, rows[pair] as usize), (pair / k, row));
            }
        }
    }
    Ok(())
}

#[test]
fn an_expert_with_no_offset_fails_a_check() {
    for expert in [4, 256, u32::MAX] {
        assert!(matches!(dispatch(&device(), &[0, expert], 2, 4), Err(Error::CheckFailed { .. })));
    }
}

fn check_combination<T: Real>(dev: &Device, k: usize, columns: usize) -> Outcome {
    let (values, gates) = (random::<T>(3 * k * columns, 1), random::<f32>(3 * k, 2));
    // The first pair's row is missing.
    let rows: Vec<u32> = (1..=3 * k as u32).rev().collect();
    let (outputs, mut y) = (Matrix::new(dev, &values, columns)?, Matrix::blank(dev, [3, columns])?);
    let pairs = (dev.upload(&rows)?, dev.upload(&gates)?);
    let pairs = (Tensor::new(&pairs.0, [3, k])?, Tensor::new(&pairs.1, [3, k])?);
    replay(dev, || combine_experts(dev, outputs.view(), pairs.0, pairs.1, y.view_mut()))?;
    let mut expected = vec![(0.0, 0.0); 3 * columns];
    for pair in 1..3 * k {
        let output = widen(&values[rows[pair] as usize * columns..][..columns]);
        for (sum, output) in expected[pair / k * columns..].iter_mut().zip(output) {
            let term = output * f64::from(gates[pair]);
            *sum = (sum.0 + term, sum.1 + k as f64 * U * term.abs());
        }
    }
    assert_close("y", &y.read()?, &expected);
    Ok(())
}

#[test]
fn outputs_are_combined_by_their_gates() -> Outcome {
    for dev in devices() {
        check_combination::<bf16>(&dev, 6, 1032)?;
        check_combination::<f16>(&dev, 1, 9)?;
        check_combination::<f32>(&dev, 2, 100)?;
    }
    Ok(())
}
