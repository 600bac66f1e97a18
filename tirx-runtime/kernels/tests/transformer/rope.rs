use tirx_kernels::{Real, Tensor, transformer::*};
use tirx_runtime::{Error, prelude::*};

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, random, widen};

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

/// Three tokens of 4 + 2 + 2 heads go to a cache of two pages of three, but for the second one.
fn check_append<T: Real>(dev: &Device, size: usize, pairing: Pairing) -> Outcome {
    let (positions, slots) = (&[9, 2, 700], [4, u32::MAX, 0]);
    let frequencies = &narrowed((0..size / 2).map(|it| 0.75f64.powi(it as i32)));
    let x = random::<T>(3 * 8 * size, 1);
    let case = Case {
        head_size: size,
        positions,
        frequencies,
        pairing,
        has_table: false,
        is_backward: false,
    };
    let rotated = check(dev, case, &x)?;

    let mut qkv = Matrix::new(dev, &x, 8 * size)?;
    let zeros = vec![T::from_f32(0.0); 6 * 2 * size];
    let (mut keys, mut values) =
        (Matrix::new(dev, &zeros, 2 * size)?, Matrix::new(dev, &zeros, size)?);
    let (inverse, positions, on_device) =
        (dev.upload(frequencies)?, dev.upload(positions)?, dev.upload(&slots)?);
    let cache = CacheSlots {
        slots: vector(&on_device),
        keys: keys.view_mut().reshape([2, 3, 2, size])?,
        values: values.view_mut().reshape([2, 3, 2, size])?,
    };
    let (view, angles) =
        (qkv.view_mut().reshape([3, 8, size])?, Angles::InverseFrequencies(vector(&inverse)));
    replay(dev, || rope_and_append(dev, view, vector(&positions), angles, pairing, cache))?;

    let mut expected: Vec<Bounded> = widen(&x).into_iter().map(|it| (it, 0.0)).collect();
    let [mut expected_keys, mut expected_values] = [(); 2].map(|()| vec![(0.0, 0.0); zeros.len()]);
    for (token, slot) in slots.into_iter().enumerate() {
        let heads = |first: usize, count: usize| {
            (8 * token + first) * size..(8 * token + first + count) * size
        };
        expected[heads(0, 4)].copy_from_slice(&rotated[heads(0, 4)]);
        if slot < 6 {
            let row = slot as usize * 2 * size;
            expected_keys[row..][..2 * size].copy_from_slice(&rotated[heads(4, 2)]);
            expected_values[row..][..2 * size].copy_from_slice(&expected[heads(6, 2)]);
        }
    }
    assert_close("qkv", &qkv.read()?, &expected);
    assert_close("keys", &keys.read()?, &expected_keys);
    assert_close("values", &values.read()?, &expected_values);
    Ok(())
}

#[test]
fn rotated_keys_and_plain_values_go_to_their_slots() -> Outcome {
    for dev in devices() {
        for pairing in [Pairing::HalfSplit, Pairing::Interleaved] {
            check_append::<bf16>(&dev, 128, pairing)?;
            check_append::<f32>(&dev, 10, pairing)?;
        }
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
