use tirx_kernels::{Real, Tensor, transformer::*};
use tirx_runtime::{Error, prelude::*};

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

#[derive(Clone, Copy)]
struct Case<'a> {
    head_size: usize,
    positions: &'a [u32],
    frequencies: &'a [f32],
    pairing: Pairing,
    has_table: bool,
    is_backward: bool,
}

fn check<T: Real>(dev: &Device, case: Case, x: &[T]) -> Outcome<Vec<Bounded>> {
    let Case { head_size, positions, frequencies, pairing, has_table, is_backward } = case;
    let (tokens, pairs) = (positions.len(), frequencies.len());
    let angle = |position: u32, pair: usize| f64::from(position as f32 * frequencies[pair]);
    let table = |function: fn(f64) -> f64| {
        let rows = if has_table { 0..=positions[tokens - 1] } else { 0..=0 };
        let angles = rows.flat_map(|position| (0..pairs).map(move |pair| angle(position, pair)));
        Matrix::new(dev, &narrowed::<f32>(angles.map(function)), pairs)
    };
    let (cos, sin) = (table(f64::cos)?, table(f64::sin)?);
    let (inverse, on_device) = (dev.upload(frequencies)?, dev.upload(positions)?);
    let angles = match has_table {
        true => Angles::Table { cos: cos.view(), sin: sin.view() },
        false => Angles::InverseFrequencies(vector(&inverse)),
    };
    let (mut y, heads) = (Matrix::new(dev, x, x.len() / tokens)?, x.len() / tokens / head_size);
    let view = y.view_mut().reshape([tokens, heads, head_size])?;
    let rotate = if is_backward { rope_backward } else { rope };
    replay(dev, || rotate(dev, view, vector(&on_device), angles, pairing))?;

    let mut expected: Vec<Bounded> = widen(x).into_iter().map(|it| (it, 0.0)).collect();
    for (row, head) in expected.chunks_mut(head_size).enumerate() {
        for pair in 0..pairs {
            let (i, j) = match pairing {
                Pairing::HalfSplit => (pair, pair + pairs),
                Pairing::Interleaved => (2 * pair, 2 * pair + 1),
            };
            let (sin, cos) = angle(positions[row / heads], pair).sin_cos();
            let (a, b, sin) = (head[i].0, head[j].0, if is_backward { -sin } else { sin });
            // The hardware's sine is within 12 units, and the reduced angle and the products add 8.
            let slack = 20.0 * U * (a.abs() + b.abs());
            (head[i], head[j]) = ((a * cos - b * sin, slack), (a * sin + b * cos, slack));
        }
    }
    assert_close("x", &y.read()?, &expected);
    Ok(expected)
}

fn check_shape<T: Real>(dev: &Device, heads: usize, head_size: usize, pairs: usize) -> Outcome {
    let frequencies = &narrowed((0..pairs).map(|it| 5e5f64.powf(-(it as f64) / pairs as f64)));
    let x = random::<T>(4 * heads * head_size, 1);
    for pairing in [Pairing::HalfSplit, Pairing::Interleaved] {
        for (has_table, positions) in [(true, &[3, 0, 3, 20]), (false, &[0, 5, 131_071, 4_000_000])]
        {
            for is_backward in [false, true] {
                let case =
                    Case { head_size, positions, frequencies, pairing, has_table, is_backward };
                check(dev, case, &x)?;
            }
        }
    }
    Ok(())
}

#[test]
fn whole_and_partial_heads_are_rotated_in_both_pairings() -> Outcome {
    for dev in devices() {
        check_shape::<bf16>(&dev, 5, 128, 64)?;
        check_shape::<f16>(&dev, 3, 80, 20)?;
        check_shape::<f32>(&dev, 2, 64, 12)?;
        check_shape::<f32>(&dev, 1, 7, 3)?;
    }
    Ok(())
}

#[test]
fn the_pairings_and_gradients_are_those_of_transformers() -> Outcome {
    let (positions, frequencies) = (&[0, 7, 1000], &narrowed((0..8).map(|it| 0.5f64.powi(it))));
    for (pairing, name) in
        [(Pairing::HalfSplit, "half_split"), (Pairing::Interleaved, "interleaved")]
    {
        for (is_backward, from, to) in [(false, "x", "y"), (true, "dy", "dx")] {
            let case = Case {
                head_size: 16,
                positions,
                frequencies,
                pairing,
                has_table: false,
                is_backward,
            };
            let reference = check(&device(), case, &given(&format!("{name}.{from}")))?;
            assert_is_pytorchs(&format!("{name}.{to}"), &reference);
        }
    }
    Ok(())
}

#[test]
fn a_position_past_the_table_fails_a_check() -> Outcome {
    let dev = device();
    let (table, positions, mut x) = (dev.zeros(8)?, dev.upload(&[2])?, dev.zeros::<f32>(8)?);
    let (table, x) = (Tensor::new(&table, [2, 4])?, vector_mut(&mut x).reshape([1, 1, 8])?);
    let angles = Angles::Table { cos: table, sin: table };
    let outcome = rope(&dev, x, vector(&positions), angles, Pairing::HalfSplit);
    assert!(matches!(outcome.and(dev.synchronize()), Err(Error::CheckFailed { .. })));
    Ok(())
}
