//! GEMMs of 8-bit floats with scales.

use tirx_kernels::gemm::scaled;
use tirx_runtime::prelude::*;

use crate::matrix::{Layout, Layout::*, Matrices, inner_product};
use crate::support::{assert_close, device, devices, rejection};

/// `blocks` has the rows and columns of `a` that share a scale, and then those of `b`.
fn check(dev: &Device, blocks: [[usize; 2]; 2], layouts: [Layout; 2], [m, n, k]: [usize; 3]) {
    let a = Matrices::<f8e4m3>::random(dev, [1, m, k], layouts[0], 1);
    let b = Matrices::<f8e4m3>::random(dev, [1, k, n], layouts[1], 2);
    let [[a_rows, a_columns], [b_rows, b_columns]] = blocks;
    let a_scales =
        Matrices::<f32>::random(dev, [1, m.div_ceil(a_rows), k.div_ceil(a_columns)], layouts[1], 3);
    let b_scales =
        Matrices::<f32>::random(dev, [1, k.div_ceil(b_rows), n.div_ceil(b_columns)], layouts[0], 4);
    let mut c = Matrices::<f16>::random(dev, [1, m, n], Rows(8), 5);
    scaled(dev, (a.matrix(), a_scales.matrix()), (b.matrix(), b_scales.matrix()), c.matrix_mut())
        .unwrap();

    let apply = |values: Vec<f64>, scales: Vec<f64>, run: usize| {
        Vec::from_iter(values.iter().enumerate().map(|(at, value)| value * scales[at / run]))
    };
    let columns = Vec::from_iter(
        (0..n).map(|j| apply(b.column(0, j), b_scales.column(0, j / b_columns), b_rows)),
    );
    let mut expected = c.unchanged();
    for i in 0..m {
        let row = apply(a.row(0, i), a_scales.row(0, i / a_rows), a_columns);
        for (j, column) in columns.iter().enumerate() {
            // Tensor cores may keep only 13 bits of a block's partial sums, which is four MMAs.
            let (sum, size) = inner_product(&row, column);
            expected[c.position([0, i, j])] = (sum, size * 4.0 * 2f64.powi(-13));
        }
    }
    assert_close(&format!("{blocks:?} on {dev}"), &c.buffer.to_vec().unwrap(), &expected);
}

const ALL: usize = usize::MAX;

#[test]
fn scales_for_blocks_rows_or_whole_matrices() {
    for dev in devices() {
        check(&dev, [[1, 128], [128, 128]], [Rows(0), Columns(0)], [130, 136, 272]);
        check(&dev, [[1, ALL], [ALL, 1]], [Columns(0), Rows(0)], [9, 136, 133]);
        check(&dev, [[ALL; 2]; 2], [Rows(0), Columns(0)], [20, 8, 144]);
    }
}

#[test]
fn scales_of_other_shapes_are_rejected() {
    let dev = device();
    let a = Matrices::<f8e4m3>::random(&dev, [1, 16, 16], Rows(0), 1);
    let [one, two] = [1, 2].map(|rows| Matrices::<f32>::random(&dev, [1, rows, 1], Rows(0), 2));
    let mut c = Matrices::<bf16>::random(&dev, [1, 16, 16], Rows(0), 3);
    assert_eq!(
        rejection(scaled(
            &dev,
            (a.matrix(), two.matrix()),
            (a.matrix(), one.matrix()),
            c.matrix_mut()
        ))
        .0,
        "a_scales"
    );
    assert_eq!(
        rejection(scaled(
            &dev,
            (a.matrix(), one.matrix()),
            (a.matrix(), two.matrix()),
            c.matrix_mut()
        ))
        .0,
        "b_scales"
    );
}
