use tirx_kernels::{Real, transformer::*};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

fn side_by_side<T: Copy>(left: &[T], right: &[T], columns: usize) -> Vec<T> {
    left.chunks(columns).zip(right.chunks(columns)).flat_map(|(a, b)| [a, b].concat()).collect()
}

/// Returns the references of the result and of both gradients.
fn check<T: Real>(
    dev: &Device,
    columns: usize,
    [gate, up, dy]: [Vec<T>; 3],
) -> Outcome<[Vec<Bounded>; 3]> {
    let rows = gate.len() / columns;
    let fused = Matrix::new(dev, &side_by_side(&gate, &up, columns), 2 * columns)?;
    let half = |at: usize| fused.view().narrow(1, at * columns..(at + 1) * columns);
    let (slopes, mut y) = (Matrix::new(dev, &dy, columns)?, Matrix::blank(dev, [rows, columns])?);
    let mut gradients = Matrix::blank(dev, [rows, 2 * columns])?;
    replay(dev, || {
        swiglu(dev, half(0)?, half(1)?, y.view_mut())?;
        let gradients = gradients.view_mut().reshape([rows, 2, columns])?;
        swiglu_backward(dev, half(0)?, half(1)?, slopes.view(), gradients)
    })?;

    let mut expected = [vec![], vec![], vec![]];
    for ((gate, up), dy) in widen(&gate).into_iter().zip(widen(&up)).zip(widen(&dy)) {
        let sigmoid = 1.0 / (1.0 + (-gate).exp());
        // The exponential's relative error grows with its argument.
        let error = U * (12.0 + 2.0 * gate.abs()) * sigmoid;
        let slope = sigmoid + gate * sigmoid * (1.0 - sigmoid);
        expected[0].push((gate * sigmoid * up, error * (gate * up).abs()));
        expected[1].push((slope * up * dy, error * (1.0 + 2.0 * gate.abs()) * (up * dy).abs()));
        expected[2].push((gate * sigmoid * dy, error * (gate * dy).abs()));
    }
    assert_close("y", &y.read()?, &expected[0]);
    assert_close(
        "gradients",
        &gradients.read()?,
        &side_by_side(&expected[1], &expected[2], columns),
    );
    Ok(expected)
}

fn check_shape<T: Real>(dev: &Device, rows: usize, columns: usize) -> Outcome {
    let len = rows * columns;
    let mut gate = scaled::<T>(len, 8.0, 1);
    gate[..2].copy_from_slice(&[-300.0, 300.0].map(T::from_f32));
    check(dev, columns, [gate, random(len, 2), random(len, 3)]).map(drop)
}

#[test]
fn the_halves_of_a_matrix_are_gated_and_differentiated() -> Outcome {
    for dev in devices() {
        check_shape::<bf16>(&dev, 5, 520)?;
        check_shape::<f16>(&dev, 3, 1)?;
        check_shape::<f32>(&dev, 1, 1027)?;
    }
    Ok(())
}

#[test]
fn the_gradients_are_pytorchs() -> Outcome {
    let reference = check(&device(), 40, ["swiglu.gate", "swiglu.up", "swiglu.dy"].map(given))?;
    for (name, reference) in ["swiglu.y", "swiglu.dgate", "swiglu.dup"].into_iter().zip(reference) {
        assert_is_pytorchs(name, &reference);
    }
    Ok(())
}
