use tirx_kernels::{Real, Tensor, TensorMut, transformer::*};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{assert_close, device, devices, random, widen};

const EPSILON: f32 = 1.0 / 1024.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Rms,
    AddRms,
    Layer,
}

struct Inputs<T> {
    x: Vec<T>,
    weight: Vec<T>,
    bias: Option<Vec<T>>,
    dy: Vec<T>,
}

#[derive(Default)]
struct Reference {
    y: Vec<Bounded>,
    dx: Vec<Bounded>,
    dweight: Vec<Bounded>,
    dbias: Vec<Bounded>,
}

fn reference<T: Real>(inputs: &Inputs<T>, is_centred: bool) -> Reference {
    let (weight, columns) = (widen(&inputs.weight), inputs.weight.len());
    let bias = inputs.bias.as_deref().map_or(vec![0.0; columns], widen);
    // An element passes through under `24 + columns / 256` additions of a mean, and a dozen other
    // roundings. A sum over rows has one more for each row.
    let error = U * (36 + columns / 256) as f64;
    let column_error = 2.0 * error + U * (inputs.x.len() / columns) as f64;
    let mean = |term: &dyn Fn(usize) -> f64| (0..columns).map(term).sum::<f64>() / columns as f64;
    let shift = |term: &dyn Fn(usize) -> f64| if is_centred { mean(term) } else { 0.0 };
    let zeros = vec![(0.0, 0.0); columns];
    let mut all = Reference { dweight: zeros.clone(), dbias: zeros, ..Default::default() };
    for (x, dy) in widen(&inputs.x).chunks(columns).zip(widen(&inputs.dy).chunks(columns)) {
        let (centre, centre_size) = (shift(&|i| x[i]), shift(&|i| x[i].abs()));
        let scale = (mean(&|i| (x[i] - centre).powi(2)) + f64::from(EPSILON)).sqrt().recip();
        let normal = |i: usize| (x[i] - centre) * scale;
        let size = |i: usize| normal(i).abs() + centre_size * scale;
        let slope = |i: usize| dy[i] * weight[i];
        let (drift, drift_size) = (shift(&slope), shift(&|i| slope(i).abs()));
        let (along, along_size) =
            (mean(&|i| slope(i) * normal(i)), mean(&|i| slope(i).abs() * size(i)));
        for i in 0..columns {
            let y_size = size(i) * weight[i].abs() + bias[i].abs();
            all.y.push((normal(i) * weight[i] + bias[i], error * y_size));
            let dx_size = scale * (slope(i).abs() + drift_size + size(i) * along_size);
            all.dx.push((scale * (slope(i) - drift - normal(i) * along), 3.0 * error * dx_size));
            all.dweight[i].0 += dy[i] * normal(i);
            all.dweight[i].1 += column_error * dy[i].abs() * size(i);
            all.dbias[i].0 += dy[i];
            all.dbias[i].1 += column_error * dy[i].abs();
        }
    }
    all
}

/// Runs both passes. With a residual, `inputs.x` is what is added to it.
fn check<T: Real>(dev: &Device, kind: Kind, mut inputs: Inputs<T>) -> Outcome<Reference> {
    let (len, columns) = (inputs.x.len(), inputs.weight.len());
    let matrix = |values: &[T]| Matrix::new(dev, values, columns);
    let (earlier, earlier_dx) = (random::<T>(len, 8), random::<T>(len, 9));
    let (x, dy, mut residual) = (matrix(&inputs.x)?, matrix(&inputs.dy)?, matrix(&earlier)?);
    let (mut y, mut dx) = (Matrix::blank(dev, [len / columns, columns])?, matrix(&earlier_dx)?);
    let (weight, bias) =
        (dev.upload(&inputs.weight)?, inputs.bias.as_ref().map(|it| dev.upload(it)));
    let (weight, bias) = (vector(&weight), bias.transpose()?);
    let (mut dweight, mut dbias) = (dev.zeros(columns)?, dev.zeros(columns)?);
    replay(dev, || {
        let dbias = bias.is_some().then(|| vector_mut(&mut dbias));
        let gradients =
            NormGradients { dx: dx.view_mut(), dweight: vector_mut(&mut dweight), dbias };
        let (x, dy, y) = (x.view(), dy.view(), y.view_mut());
        match kind {
            Kind::Rms => {
                rms_norm(dev, x, weight, y, EPSILON)?;
                rms_norm_backward(dev, x, weight, dy, gradients, EPSILON)
            }
            Kind::AddRms => {
                add_rms_norm(dev, x, residual.view_mut(), weight, y, EPSILON)?;
                add_rms_norm_backward(dev, residual.view(), weight, dy, gradients, EPSILON)
            }
            Kind::Layer => {
                layer_norm(dev, x, weight, bias.as_ref().map(vector), y, EPSILON)?;
                layer_norm_backward(dev, x, weight, dy, gradients, EPSILON)
            }
        }
    })?;

    if kind == Kind::AddRms {
        inputs.x = narrowed(inputs.x.iter().zip(&earlier).map(|(a, b)| a.to_f64() + b.to_f64()));
        assert_eq!(widen(&residual.read()?), widen(&inputs.x));
    }
    let mut expected = reference(&inputs, kind == Kind::Layer);
    if kind == Kind::AddRms {
        for (dx, earlier) in expected.dx.iter_mut().zip(widen(&earlier_dx)) {
            *dx = (dx.0 + earlier, dx.1 + U * (dx.0 + earlier).abs());
        }
    }
    let name = |part| format!("{part} of {kind:?} with {columns} columns of {}", T::DTYPE);
    assert_close(&name("y"), &y.read()?, &expected.y);
    assert_close(&name("dx"), &dx.read()?, &expected.dx);
    assert_close(&name("dweight"), &dweight.to_vec()?, &expected.dweight);
    if bias.is_some() {
        assert_close(&name("dbias"), &dbias.to_vec()?, &expected.dbias);
    }
    Ok(expected)
}

fn check_shape<T: Real>(dev: &Device, rows: usize, columns: usize) -> Outcome {
    for kind in [Kind::Rms, Kind::AddRms, Kind::Layer] {
        let bias = (kind == Kind::Layer && rows > 1).then(|| random(columns, 3));
        let (x, dy) = (random(rows * columns, 1), random(rows * columns, 4));
        check::<T>(dev, kind, Inputs { x, weight: random(columns, 2), bias, dy })?;
    }
    Ok(())
}

#[test]
fn norms_and_their_gradients_run_on_every_gpu() -> Outcome {
    for dev in devices() {
        check_shape::<bf16>(&dev, 3, 1032)?;
        check_shape::<f16>(&dev, 1, 8192)?;
        check_shape::<f32>(&dev, 5, 37)?;
    }
    Ok(())
}

#[test]
fn rows_of_any_length_are_normalised() -> Outcome {
    let dev = device();
    check_shape::<f16>(&dev, 3, 1)?;
    check_shape::<f16>(&dev, 33, 128)?;
    check_shape::<f32>(&dev, 9, 500)?;
    check_shape::<f16>(&dev, 3, 4096)?;
    check_shape::<bf16>(&dev, 1, 4099)?;
    check_shape::<f32>(&dev, 2, 4100)?;
    check_shape::<f32>(&dev, 1, 8196)
}

#[test]
fn a_block_adds_up_the_gradients_of_several_tiles() -> Outcome {
    let dev = device();
    let sms = dev.multiprocessor_count() as usize;
    check_shape::<f32>(&dev, 3 * sms + 1, 2052)?;
    check_shape::<f16>(&dev, 6 * sms + 1, 5)
}

#[test]
fn padding_adds_nothing_to_the_gradients_without_an_epsilon() -> Outcome {
    let dev = device();
    let (ones, mut dx, mut dweight) = (dev.upload(&[1.0f32; 4])?, dev.zeros(4)?, dev.zeros(4)?);
    let (x, dx) = (Tensor::new(&ones, [1, 4])?, TensorMut::new(&mut dx, [1, 4])?);
    let gradients = NormGradients { dx, dweight: vector_mut(&mut dweight), dbias: None };
    rms_norm_backward(&dev, x, vector(&ones), x, gradients, 0.0)?;
    assert_close("dweight", &dweight.to_vec()?, &[(1.0, 8.0 * U); 4]);
    Ok(())
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() -> Outcome {
    let x = random::<f32>(100, 1).iter().map(|it| 1000.0 + it).collect();
    let inputs = Inputs { x, weight: random(100, 2), bias: None, dy: random(100, 3) };
    check(&device(), Kind::Layer, inputs).map(drop)
}

#[test]
fn the_gradients_are_pytorchs() -> Outcome {
    for (kind, name) in [(Kind::Rms, "rms_norm"), (Kind::Layer, "layer_norm")] {
        let input = |part| given(&format!("{name}.{part}"));
        let bias = (kind == Kind::Layer).then(|| input("bias"));
        let inputs = Inputs { x: input("x"), weight: input("weight"), bias, dy: input("dy") };
        let reference = check(&device(), kind, inputs)?;
        assert_is_pytorchs(&format!("{name}.y"), &reference.y);
        assert_is_pytorchs(&format!("{name}.dx"), &reference.dx);
        assert_is_pytorchs(&format!("{name}.dweight"), &reference.dweight);
        if kind == Kind::Layer {
            assert_is_pytorchs("layer_norm.dbias", &reference.dbias);
        }
    }
    Ok(())
}

#[test]
fn no_rows_give_the_weight_a_zero_gradient() -> Outcome {
    let dev = device();
    let (weight, mut dx, mut dweight) = (dev.zeros(3)?, dev.zeros(0)?, dev.upload(&[1.0f32; 3])?);
    let (x, dx) = (Tensor::new(&weight, [0, 3])?, TensorMut::new(&mut dx, [0, 3])?);
    let gradients = NormGradients { dx, dweight: vector_mut(&mut dweight), dbias: None };
    rms_norm_backward(&dev, x, vector(&weight), x, gradients, EPSILON)?;
    assert_eq!(dweight.to_vec()?, [0.0; 3]);
    Ok(())
}
