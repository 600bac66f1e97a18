//! Strided views, which every family takes.

mod support;

use support::{device, rejection};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{BadArgument, Error, prelude::*};

#[kernel(grid = [1], warps = 1)]
fn list(shape: [usize; 3], strides: [usize; 3], from: &[u32], to: &mut [u32]) {
    let from = global_view(from, shape, strides = strides);
    for at in (thread_idx()..to.len()).step_by(32) {
        to[at] = from[[at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]]];
    }
}

/// The elements in row-major order, as a kernel finds them.
fn elements(dev: &Device, tensor: Tensor<u32, 3>) -> Result<Vec<u32>, Error> {
    let mut listed = dev.zeros(tensor.shape().iter().product())?;
    list(dev, tensor.shape(), tensor.strides(), tensor, &mut listed)?;
    listed.to_vec()
}

#[test]
fn views_reach_the_elements_that_they_name() -> Result<(), Error> {
    let dev = device();
    let numbers = dev.upload(&Vec::from_iter(0..24))?;
    let whole = Tensor::new(&numbers, [2, 3, 4])?;
    assert_eq!(elements(&dev, whole.narrow(1, 1..2)?.narrow(2, 1..3)?)?, [5, 6, 17, 18]);
    assert_eq!(
        elements(&dev, whole.narrow(0, 1..2)?.transpose().narrow(1, 2..4)?)?,
        [14, 18, 22, 15, 19, 23]
    );
    assert!(elements(&dev, whole.narrow(1, 3..3)?)?.is_empty());
    assert_eq!(elements(&dev, Tensor::strided(&numbers, [2, 1, 2], [0, 9, 7])?)?, [0, 7, 0, 7]);
    Ok(())
}

#[test]
fn a_reshape_keeps_the_order_or_fails() -> Result<(), Error> {
    let dev = device();
    let numbers = dev.upload(&Vec::from_iter(0..96))?;
    let shapes = [[24, 1, 1], [1, 6, 4], [2, 3, 4], [4, 3, 2], [2, 2, 6], [3, 2, 4], [12, 1, 2]];
    for strides in [[12, 4, 1], [48, 16, 1], [24, 8, 2], [1, 2, 6], [48, 4, 1], [0, 0, 1]] {
        let tensor = Tensor::strided(&numbers, [2, 3, 4], strides)?;
        let listed = elements(&dev, tensor)?;
        for shape in shapes {
            // Any strides that work must lead from the first element to its three neighbours.
            let steps = [shape[1] * shape[2], shape[2], 1]
                .map(|at| listed.get(at).map_or(0, |&it| it as usize));
            let is_possible = Tensor::strided(&numbers, shape, steps)
                .is_ok_and(|it| elements(&dev, it).unwrap() == listed);
            match tensor.reshape(shape) {
                Ok(reshaped) => {
                    assert_eq!(elements(&dev, reshaped)?, listed, "{tensor:?} as {shape:?}")
                }
                Err(_) => assert!(!is_possible, "{tensor:?} as {shape:?}"),
            }
        }
    }
    Ok(())
}

#[test]
fn views_past_their_memory_are_rejected() -> Result<(), Error> {
    let dev = device();
    let mut numbers = dev.zeros::<u32>(24)?;
    let too_few = BadArgument::Bounds { shape: vec![5, 5], strides: vec![5, 1], len: 24 };
    assert_eq!(rejection(TensorMut::new(&mut numbers, [5, 5])), ("data", too_few));
    assert_eq!(rejection(Tensor::new(&numbers, [usize::MAX; 3])).0, "data");
    assert_eq!(rejection(Tensor::strided(&numbers, [3, 1], [1 << 63, 1])).0, "data");
    let matrix = Tensor::new(&numbers, [4, 6])?;
    assert_eq!(rejection(matrix.narrow(1, 2..7)).0, "range");
    assert_eq!(rejection(matrix.swap(0, 2)).0, "dim");
    assert_eq!(rejection(matrix.reshape([5, 5])).0, "shape");
    assert!(Tensor::new(&numbers, [usize::MAX, usize::MAX, 0])?.reshape([0])?.is_empty());
    Ok(())
}
