//! Dense and batched GEMMs, by each plan.

use std::collections::BTreeSet;

use tirx_kernels::gemm::{Gemm, Multiplies, Options, Plan, gemm};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{BadArgument, DType, Error, prelude::*};

use crate::matrix::{Layout, Layout::*, Matrices, inner_product};
use crate::support::{assert_close, device, devices, rejection, unit_roundoff};

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Those of `a`, `b` and `c`.
    batches: [usize; 3],
    layouts: [Layout; 3],
    /// M, N and K.
    extents: [usize; 3],
    alpha: f64,
    beta: f64,
    has_bias: bool,
    tf32: bool,
}

/// It leaves a part of a tile in every dimension, and has several iterations of any kernel.
const PLAIN: Case = Case {
    batches: [1; 3],
    layouts: [Rows(8), Columns(0), Rows(8)],
    extents: [136, 72, 280],
    alpha: 1.0,
    beta: 0.0,
    has_bias: false,
    tf32: false,
};

impl Case {
    /// Runs the plans that `pick` keeps, and checks all of `c`'s buffer after each.
    fn check<T: Multiplies<C> + Float, C: Float>(
        self,
        dev: &Device,
        mut pick: impl FnMut(usize, &Plan) -> bool,
    ) {
        let Case { batches, layouts, extents: [m, n, k], alpha, beta, tf32, .. } = self;
        let a = Matrices::<T>::random(dev, [batches[0], m, k], layouts[0], 1);
        let b = Matrices::<T>::random(dev, [batches[1], k, n], layouts[1], 2);
        let mut c = Matrices::<C>::random(dev, [batches[2], m, n], layouts[2], 3);
        let bias = Matrices::<C>::random(dev, [1, 1, n], Rows(0), 4);

        // Each addition may truncate, and tf32 truncates both operands to 11 bits.
        let sum_roundoff =
            if T::DTYPE == DType::F64 { unit_roundoff::<f64>() } else { unit_roundoff::<f32>() };
        let relative = 2.0 * (k + 4) as f64 * sum_roundoff + if tf32 { 2f64.powi(-9) } else { 0.0 };
        let mut expected = c.unchanged();
        for batch in 0..batches[2] {
            let columns = Vec::from_iter((0..n).map(|j| b.column(batch, j)));
            for (i, row) in (0..m).map(|i| (i, a.row(batch, i))) {
                for (j, column) in columns.iter().enumerate() {
                    let ((sum, size), at) =
                        (inner_product(&row, column), c.position([batch, i, j]));
                    let bias = if self.has_bias { bias.values[j].to_f64() } else { 0.0 };
                    let old = beta * expected[at].0;
                    expected[at] = (
                        alpha * sum + old + bias,
                        relative * (alpha.abs() * size + old.abs() + bias.abs()),
                    );
                }
            }
        }

        let bias = self.has_bias.then(|| Tensor::new(&bias.buffer, [n]).unwrap());
        let options = Options { alpha, beta, bias, tf32 };
        let plans =
            Gemm::new(dev, a.tensor(), b.tensor(), c.tensor_mut(), options).unwrap().plans();
        assert!(!plans.is_empty(), "{self:?} has no plan on {dev}");
        for (_, plan) in plans.into_iter().enumerate().filter(|(at, plan)| pick(*at, plan)) {
            c.reset();
            Gemm::new(dev, a.tensor(), b.tensor(), c.tensor_mut(), options)
                .unwrap()
                .run(plan)
                .unwrap();
            assert_close(
                &format!("{self:?} on {dev} by {plan}"),
                &c.buffer.to_vec().unwrap(),
                &expected,
            );
        }
    }
}

fn best(rank: usize, _: &Plan) -> bool {
    rank == 0
}

/// Keeps the first plan of each kernel and config that copies no operand, unless `seen` has it.
fn each_kernel(seen: &mut BTreeSet<String>) -> impl FnMut(usize, &Plan) -> bool {
    |_, plan| {
        let text = plan.to_string();
        !text.contains("copied") && seen.insert(text.split(';').next().unwrap().to_owned())
    }
}

#[test]
fn every_kernel_for_halves_in_every_layout() {
    for a in [Rows(8), Columns(0)] {
        for b in [Rows(0), Columns(8)] {
            let case = Case { layouts: [a, b, Rows(8)], alpha: 0.5, has_bias: true, ..PLAIN };
            let mut seen = BTreeSet::new();
            devices().iter().for_each(|dev| case.check::<f16, f16>(dev, each_kernel(&mut seen)));
            assert!(seen.len() >= 3, "{seen:?}");
            devices().iter().for_each(|dev| case.check::<bf16, bf16>(dev, best));
        }
    }
}

#[test]
fn every_kernel_for_wider_floats() {
    for b in [Rows(0), Columns(8)] {
        let case =
            Case { layouts: [Rows(4), b, Rows(4)], extents: [40, 68, 52], has_bias: true, ..PLAIN };
        let (mut singles, mut doubles) = (BTreeSet::new(), BTreeSet::new());
        for dev in devices() {
            case.check::<f32, f32>(&dev, each_kernel(&mut singles));
            Case { tf32: true, ..case }.check::<f32, f32>(&dev, each_kernel(&mut singles));
            case.check::<f64, f64>(&dev, each_kernel(&mut doubles));
            case.check::<bf16, f32>(&dev, best);
        }
    }
}

#[test]
fn unaligned_and_scattered_tensors() {
    let layouts = [Rows(0), Rows(1), Columns(0), Columns(3), Scattered];
    let mut generator = fastrand::Rng::with_seed(5);
    for (dev, round) in devices().iter().cycle().zip(0..40) {
        let case = Case {
            layouts: [(); 3].map(|()| layouts[generator.usize(..layouts.len())]),
            extents: [(); 3].map(|()| [1, 2, 7, 20, 33, 70][generator.usize(..6)]),
            beta: [0.0, -2.0][generator.usize(..2)],
            has_bias: generator.bool(),
            ..PLAIN
        };
        match round % 5 {
            0 => case.check::<f32, f32>(dev, best),
            1 => case.check::<f64, f64>(dev, best),
            2 => case.check::<f16, f32>(dev, best),
            _ => case.check::<f16, f16>(dev, |rank, _| rank < 3),
        }
    }
}

#[test]
fn batches_with_broadcasting() {
    for dev in devices() {
        for batches in [[3, 3, 3], [1, 3, 3], [3, 1, 3]] {
            let case = Case { batches, extents: [24, 40, 136], ..PLAIN };
            let mut splits_k = false;
            case.check::<f16, f16>(&dev, |rank, plan| {
                rank == 0 || (plan.splits() > 1 && !std::mem::replace(&mut splits_k, true))
            });
            assert!(splits_k || !dev.is_simulator());
        }
    }
}

#[test]
fn a_long_k_is_split_and_gives_the_same_bits_each_time() {
    let dev = Device::sim_of("h100".parse().unwrap(), Default::default());
    let case = Case { layouts: [Columns(0), Rows(0), Rows(0)], extents: [8, 8, 20000], ..PLAIN };
    case.check::<f16, f32>(&dev, |rank, plan| {
        assert!(rank > 0 || plan.splits() > 8, "{plan}");
        rank == 0
    });

    let dev = device();
    let (a, b) = (
        Matrices::<f16>::random(&dev, [1, 8, 4096], Columns(0), 1),
        Matrices::<f16>::random(&dev, [1, 4096, 8], Rows(0), 2),
    );
    let mut c = Matrices::<f32>::random(&dev, [1, 8, 8], Rows(0), 3);
    gemm(&dev, a.matrix(), b.matrix(), c.matrix_mut(), Default::default()).unwrap();
    let first = c.buffer.to_vec().unwrap();
    let graph = dev
        .capture(|| gemm(&dev, a.matrix(), b.matrix(), c.matrix_mut(), Default::default()))
        .unwrap();
    for _ in 0..2 {
        c.reset();
        graph.launch().unwrap();
        assert_eq!(c.buffer.to_vec().unwrap(), first);
    }
}

#[test]
fn empty_extents() {
    for dev in devices() {
        Case { extents: [9, 16, 0], has_bias: true, ..PLAIN }.check::<f16, f16>(&dev, best);
        Case { extents: [9, 16, 0], beta: 3.0, ..PLAIN }.check::<f32, f32>(&dev, best);
        let (a, mut c) = (dev.zeros::<f16>(8).unwrap(), dev.zeros::<f16>(0).unwrap());
        let (a, b) = (Tensor::new(&a, [0, 4]).unwrap(), Tensor::new(&a, [4, 2]).unwrap());
        gemm(&dev, a, b, TensorMut::new(&mut c, [0, 2]).unwrap(), Default::default()).unwrap();
    }
}

#[test]
fn integers_are_exact() -> Result<(), Error> {
    let ([m, n, k], mut generator) = ([37, 21, 300], fastrand::Rng::with_seed(6));
    let [a, b] = [m * k, k * n].map(|len| Vec::from_iter((0..len).map(|_| generator.i8(..))));
    let element = |at: usize| {
        (0..k)
            .map(|step| i32::from(a[at / n * k + step]) * i32::from(b[step * n + at % n]))
            .sum::<i32>()
    };
    let expected = Vec::from_iter((0..m * n).map(|at| 3 * element(at) - 7));
    for dev in devices() {
        let (a, b, mut c) = (dev.upload(&a)?, dev.upload(&b)?, dev.zeros::<i32>(m * n)?);
        let (a, b) = (Tensor::new(&a, [m, k])?, Tensor::new(&b, [k, n])?);
        let options = Options { alpha: 3.0, beta: -1.0, ..Options::default() };
        for plan in Gemm::new(&dev, a, b, TensorMut::new(&mut c, [m, n])?, options)?.plans() {
            c.copy_from_slice(&vec![7; m * n])?;
            Gemm::new(&dev, a, b, TensorMut::new(&mut c, [m, n])?, options)?.run(plan)?;
            assert_eq!(c.to_vec()?, expected, "{plan}");
        }
        let halved = Options { alpha: 0.5, ..options };
        assert_eq!(rejection(gemm(&dev, a, b, TensorMut::new(&mut c, [m, n])?, halved)).0, "alpha");
    }
    Ok(())
}

#[test]
fn bad_arguments_are_rejected() -> Result<(), Error> {
    let dev = device();
    let (data, mut c) = (dev.zeros::<f16>(4096)?, dev.zeros::<f16>(4096)?);
    let tensor = |shape| Tensor::new(&data, shape).unwrap();
    let mut call = |a, b, shape, options| {
        rejection(gemm(&dev, tensor(a), tensor(b), TensorMut::new(&mut c, shape).unwrap(), options))
    };
    let wrong_k = BadArgument::Shape { found: vec![1, 9, 8], expected: vec![1, 8, 8] };
    assert_eq!(call([1, 8, 8], [1, 9, 8], [1, 8, 8], Options::default()), ("b", wrong_k));
    assert_eq!(call([2, 8, 8], [3, 8, 8], [3, 8, 8], Options::default()).0, "a");
    assert_eq!(call([1, 0, 1 << 40], [1, 1 << 40, 0], [1, 0, 0], Options::default()).0, "a");
    let bias = Some(Tensor::new(&data, [7])?);
    assert_eq!(
        call([1, 8, 8], [1, 8, 8], [1, 8, 8], Options { bias, ..Options::default() }).0,
        "bias"
    );

    let (a, singles) = (tensor([1, 8, 8]), dev.zeros::<f32>(64)?);
    let overlapping =
        gemm(&dev, a, a, TensorMut::strided(&mut c, [1, 8, 8], [0, 4, 1])?, Options::default());
    assert!(matches!(overlapping, Err(Error::Refused { .. })), "{overlapping:?}");
    let (wide, mut out) = (Tensor::new(&singles, [8, 8])?, dev.zeros::<f32>(64)?);
    let plan = Gemm::new(&dev, wide, wide, TensorMut::new(&mut out, [8, 8])?, Options::default())?
        .plans()[0];
    let mut of_halves =
        Gemm::new(&dev, a, a, TensorMut::new(&mut c, [1, 8, 8])?, Options::default())?;
    assert_eq!(rejection(of_halves.run(plan)).0, "plan");
    Ok(())
}
