use tirx_kernels::{Real, Tensor, TensorMut, transformer::*};
use tirx_runtime::{Error, prelude::*};

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

const IGNORED: i64 = -100;

/// The loss and the gradient. One element of `dloss` stands for all rows.
fn run<T: Real>(
    dev: &Device,
    logits: &[T],
    labels: &[i64],
    dloss: &[f32],
) -> Outcome<(Vec<f32>, Vec<T>)> {
    let (rows, classes) = (labels.len(), logits.len() / labels.len());
    let (x, mut dx) = (Matrix::new(dev, logits, classes)?, Matrix::blank(dev, [rows, classes])?);
    let (labels, slopes) = (dev.upload(labels)?, dev.upload(dloss)?);
    let labels = Labels { classes: vector(&labels), ignore_index: IGNORED };
    let dloss = Tensor::strided(&slopes, [rows], [usize::from(dloss.len() > 1)])?;
    let (mut loss, mut statistics) = (dev.zeros(rows)?, dev.zeros(2 * rows)?);
    let mut statistics = TensorMut::new(&mut statistics, [rows, 2])?;
    replay(dev, || {
        cross_entropy(dev, x.view(), labels, vector_mut(&mut loss), statistics.reborrow())?;
        cross_entropy_backward(dev, x.view(), labels, statistics.as_tensor(), dloss, dx.view_mut())
    })?;
    Ok((loss.to_vec()?, dx.read()?))
}

fn check<T: Real>(
    dev: &Device,
    logits: &[T],
    labels: &[i64],
    dloss: &[f32],
) -> Outcome<[Vec<Bounded>; 2]> {
    let classes = logits.len() / labels.len();
    let (mut loss, mut dx) = (vec![], vec![]);
    for ((x, &label), &slope) in widen(logits).chunks(classes).zip(labels).zip(dloss.iter().cycle())
    {
        if label == IGNORED {
            loss.push((0.0, 0.0));
            dx.extend(vec![(0.0, 0.0); classes]);
            continue;
        }
        let top = x.iter().fold(f64::MIN, |a, &b| a.max(b));
        let rest = x.iter().map(|it| (it - top).exp()).sum::<f64>().ln();
        // An exponential errs by 4 units and 3 for each unit of its argument, whose weighted mean is
        // under `ln(classes)`. Each tile rescales the total, and the logarithm is within 8 units.
        let error = U * (40.0 + 6.0 * (classes as f64).ln() + classes as f64 / 64.0);
        let own = top - x[label as usize] + rest;
        loss.push((own, error + U * own));
        for (class, x) in x.iter().enumerate() {
            let (exponent, slope) = ((x - top - rest).max(-200.0), f64::from(slope));
            let gradient = (exponent.exp() - f64::from(class as i64 == label)) * slope;
            let slack = exponent.exp() * slope.abs() * (error - 4.0 * U * exponent);
            dx.push((gradient, slack + 2.0 * U * gradient.abs()));
        }
    }
    let found = run(dev, logits, labels, dloss)?;
    assert_close("loss", &found.0, &loss);
    assert_close("dlogits", &found.1, &dx);
    Ok([loss, dx])
}

fn check_shape<T: Real>(dev: &Device, rows: usize, classes: usize) -> Outcome {
    let label = |row| if row == 1 { IGNORED } else { (classes - 1 - row * 977 % classes) as i64 };
    let labels: Vec<_> = (0..rows).map(label).collect();
    check::<T>(dev, &scaled(rows * classes, 12.0, 1), &labels, &random(rows, 2)).map(drop)
}

#[test]
fn vocabularies_of_any_size_have_a_loss_and_a_gradient() -> Outcome {
    for dev in devices() {
        check_shape::<f32>(&dev, 11, 10)?;
        check_shape::<f16>(&dev, 3, 1000)?;
        check_shape::<bf16>(&dev, 3, 4104)?;
    }
    check_shape::<f32>(&device(), 2, 1)?;
    check_shape::<f32>(&device(), 3, 9000)?;
    check_shape::<bf16>(&device(), 1, 50_257)
}

#[test]
fn masked_logits_give_no_nan() -> Outcome {
    for (classes, mask) in [(9, f32::NEG_INFINITY), (5000, f32::NEG_INFINITY), (5000, -1e30)] {
        // The rows have two logits left, none, and none with no label.
        let mut logits = vec![mask; 3 * classes];
        logits[classes - 2..classes].copy_from_slice(&[1.0, 3.0]);
        let labels = [classes as i64 - 2, 1, IGNORED];
        check(&device(), &logits[..classes], &labels[..1], &[0.5])?;
        if mask.is_finite() {
            check(&device(), &logits, &labels, &[0.5])?;
        } else {
            let (loss, dx) = run(&device(), &logits, &labels, &[0.5])?;
            assert_eq!(loss[1..], [f32::INFINITY, 0.0]);
            assert!(dx.iter().all(|it| it.is_finite()));
        }
    }
    Ok(())
}

#[test]
fn the_gradient_is_pytorchs() -> Outcome {
    let (logits, dloss) = (given("cross_entropy.x"), given("cross_entropy.dy"));
    let [loss, dx] = check(&device(), &logits, &[3, IGNORED, 39, 0, 17], &dloss)?;
    assert_is_pytorchs("cross_entropy.y", &loss);
    assert_is_pytorchs("cross_entropy.dx", &dx);
    Ok(())
}

#[test]
fn a_label_that_is_no_class_fails_a_check() {
    for label in [-1, 4] {
        let outcome = run(&device(), &[0.0f32; 4], &[label], &[1.0]);
        assert!(matches!(outcome, Err(Error::CheckFailed { .. })));
    }
}
