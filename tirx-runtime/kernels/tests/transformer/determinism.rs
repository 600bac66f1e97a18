//! Results that must not change between runs, or with the batch.

use tirx_kernels::transformer::*;
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::*;
use crate::support::{random, widen};

#[test]
fn sums_of_floats_are_the_same_in_every_run() -> Outcome {
    let dev = device();
    let (values, columns) = (random::<f32>(40 * 512, 1), 512);
    let (flat, x) = (dev.upload(&values)?, Matrix::new(&dev, &values, columns)?);
    let run = || -> Outcome<_> {
        let (mut sums, mut dweight) = (dev.zeros(values.len())?, dev.zeros(columns)?);
        let (mut dx, weight) =
            (Matrix::blank(&dev, [40, columns])?, vector(&flat).narrow(0, 0..columns)?);
        inclusive_sum(&dev, vector(&flat), vector_mut(&mut sums))?;
        let gradients =
            NormGradients { dx: dx.view_mut(), dweight: vector_mut(&mut dweight), dbias: None };
        layer_norm_backward(&dev, x.view(), weight, x.view(), gradients, 1e-5)?;
        Ok([sums.to_vec()?, dweight.to_vec()?])
    };
    assert!(run()? == run()?);
    Ok(())
}

#[test]
fn a_row_is_normalised_and_sampled_alike_in_any_batch() -> Outcome {
    let (dev, columns) = (device(), 2056);
    let weight = dev.upload(&random::<bf16>(columns, 2))?;
    // The larger batch gets fewer slices for each row.
    let run = |rows: usize| -> Outcome<_> {
        let x = Matrix::new(&dev, &scaled::<bf16>(rows * columns, 4.0, 1), columns)?;
        let mut y = Matrix::blank(&dev, [rows, columns])?;
        let (counters, mut tokens) = (dev.zeros(rows)?, dev.zeros(rows)?);
        rms_norm(&dev, x.view(), vector(&weight), y.view_mut(), 1e-5)?;
        let sampling = Sampling { top_p: 0.9, ..Sampling::default() };
        sample(&dev, x.view(), vector(&counters), vector_mut(&mut tokens), sampling)?;
        Ok((widen(&y.read()?[..columns]), tokens.to_vec()?[0]))
    };
    assert!(run(1)? == run(2 * dev.multiprocessor_count() + 1)?);
    Ok(())
}
