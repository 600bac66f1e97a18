//! Grouped GEMMs.

use tirx_kernels::Tensor;
use tirx_kernels::gemm::grouped;
use tirx_runtime::prelude::*;

use crate::matrix::{Layout, Layout::*, Matrices, inner_product};
use crate::support::{assert_close, device, devices, rejection, unit_roundoff};

fn check(dev: &Device, offsets: &[u32], layouts: [Layout; 2], [m, n, k]: [usize; 3]) {
    let a = Matrices::<bf16>::random(dev, [1, m, k], layouts[0], 1);
    let b = Matrices::<bf16>::random(dev, [offsets.len() - 1, k, n], layouts[1], 2);
    let mut c = Matrices::<bf16>::random(dev, [1, m, n], Rows(8), 3);
    let on_device = dev.upload(offsets).unwrap();
    grouped(
        dev,
        a.matrix(),
        b.tensor(),
        Tensor::new(&on_device, [offsets.len()]).unwrap(),
        c.matrix_mut(),
    )
    .unwrap();

    let mut expected = c.unchanged();
    for (group, bounds) in offsets.windows(2).enumerate() {
        let columns = Vec::from_iter((0..n).map(|j| b.column(group, j)));
        for i in bounds[0] as usize..m.min(bounds[1] as usize) {
            let row = a.row(0, i);
            for (j, column) in columns.iter().enumerate() {
                let (sum, size) = inner_product(&row, column);
                expected[c.position([0, i, j])] =
                    (sum, 2.0 * k as f64 * unit_roundoff::<f32>() * size);
            }
        }
    }
    assert_close(&format!("{offsets:?} on {dev}"), &c.buffer.to_vec().unwrap(), &expected);
}

#[test]
fn groups_of_any_length_in_either_layout() {
    for dev in devices() {
        check(&dev, &[0, 0, 1, 130, 130, 258, 300, 300], [Rows(0), Columns(0)], [300, 136, 72]);
        check(&dev, &[3, 127, 129, 150], [Columns(0), Rows(0)], [160, 24, 37]);
    }
}

#[test]
fn many_groups_and_offsets_past_the_end() {
    check(
        &device(),
        &Vec::from_iter((0..40).map(|it| it * it / 4)),
        [Rows(0), Columns(0)],
        [340, 8, 8],
    );
}

#[test]
fn bad_arguments_are_rejected() {
    let dev = device();
    let (a, offsets) =
        (Matrices::<f16>::random(&dev, [1, 8, 8], Rows(0), 1), dev.zeros::<u32>(3).unwrap());
    let call = |count, layout| {
        let mut c = Matrices::<f16>::random(&dev, [1, 8, 8], layout, 3);
        rejection(grouped(
            &dev,
            a.matrix(),
            a.tensor(),
            Tensor::new(&offsets, [count]).unwrap(),
            c.matrix_mut(),
        ))
        .0
    };
    assert_eq!([call(3, Rows(0)), call(2, Rows(1))], ["offsets", "c"]);
}
