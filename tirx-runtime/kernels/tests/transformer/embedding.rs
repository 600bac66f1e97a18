use tirx_kernels::{Real, transformer::embedding};
use tirx_runtime::prelude::*;

use crate::Outcome;
use crate::data::{Matrix, replay, vector};
use crate::support::{devices, random, widen};

fn check<T: Real>(dev: &Device, columns: usize) -> Outcome {
    let (values, ids) = (random::<T>(5 * columns, 1), [4, 0, 0, 5, 2, u32::MAX, 1, 3, 4]);
    let (table, on_device) = (Matrix::new(dev, &values, columns)?, dev.upload(&ids)?);
    let mut y = Matrix::blank(dev, [ids.len(), columns])?;
    replay(dev, || embedding(dev, table.view(), vector(&on_device), y.view_mut()))?;
    let row = |id: u32| values.chunks(columns).nth(id as usize).map_or(vec![0.0; columns], widen);
    assert_eq!(widen(&y.read()?), ids.map(row).concat());
    Ok(())
}

#[test]
fn rows_are_looked_up_and_missing_ones_are_zeros() -> Outcome {
    for dev in devices() {
        check::<f16>(&dev, 1)?;
        check::<bf16>(&dev, 1032)?;
        check::<f32>(&dev, 515)?;
    }
    Ok(())
}
