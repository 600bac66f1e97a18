//! Bad and empty shapes.

use tirx_kernels::{Tensor, TensorMut, transformer::*};
use tirx_runtime::{BadArgument, Error, prelude::*};

use crate::Outcome;
use crate::support::{device, rejection};

/// Makes tensors of zeros, whose memory lasts as long as the process.
struct Maker(Device);

impl Maker {
    fn buffer<T: Element>(&self, shape: &[usize]) -> &'static mut Buffer<T> {
        Box::leak(Box::new(self.0.zeros(shape.iter().product()).unwrap()))
    }

    fn input<T: Element, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> Tensor<'static, T, RANK> {
        Tensor::new(self.buffer(&shape), shape).unwrap()
    }

    fn reals<const RANK: usize>(&self, shape: [usize; RANK]) -> Tensor<'static, f32, RANK> {
        self.input(shape)
    }

    fn output<T: Element, const RANK: usize>(
        &self,
        shape: [usize; RANK],
    ) -> TensorMut<'static, T, RANK> {
        TensorMut::new(self.buffer(&shape), shape).unwrap()
    }

    fn labels(&self, rows: usize) -> Labels<'static> {
        Labels { classes: self.input([rows]), ignore_index: -100 }
    }

    /// Calls each function that takes a matrix `x`, with other arguments that suit `shape`.
    fn calls(&self, x: Tensor<f32, 2>, shape @ [rows, columns]: [usize; 2]) -> Vec<Outcome> {
        let (dev, weight, like) = (&self.0, self.reals([columns]), self.reals(shape));
        let gradients = || NormGradients {
            dx: self.output(shape),
            dweight: self.output([columns]),
            dbias: None,
        };
        let (labels, statistics) = (self.labels(rows), self.reals([rows, 2]));
        let k = [rows, columns.min(1)];
        vec![
            rms_norm(dev, x, weight, self.output(shape), 1.0),
            add_rms_norm(dev, x, self.output(shape), weight, self.output(shape), 1.0),
            layer_norm(dev, x, weight, Some(weight), self.output(shape), 1.0),
            rms_norm_backward(dev, x, weight, like, gradients(), 1.0),
            add_rms_norm_backward(dev, x, weight, like, gradients(), 1.0),
            layer_norm_backward(dev, like, weight, x, gradients(), 1.0),
            swiglu(dev, like, x, self.output(shape)),
            swiglu_backward(dev, like, like, x, self.output([rows, 2, columns])),
            embedding(dev, x, self.input([rows]), self.output(shape)),
            cross_entropy_backward(
                dev,
                x,
                labels,
                statistics,
                self.reals([rows]),
                self.output(shape),
            ),
            top_k_gates(dev, x, self.output(k), self.output(k), true),
            combine_experts(dev, x, self.input(k), self.input(k), self.output(shape)),
        ]
    }
}

#[test]
fn matrices_of_another_shape_or_with_strided_columns_are_rejected() {
    let make = Maker(device());
    for outcome in make.calls(make.reals([3, 5]), [2, 4]) {
        assert!(matches!(rejection(outcome).1, BadArgument::Shape { .. }));
    }
    for outcome in make.calls(make.reals([4, 2]).transpose(), [2, 4]) {
        assert!(matches!(rejection(outcome).1, BadArgument::Layout { .. }));
    }
}

#[test]
fn empty_shapes_do_nothing() -> Outcome {
    let make = Maker(device());
    let dev = &make.0;
    for shape in [[0, 4], [2, 0], [0, 0]] {
        make.calls(make.reals(shape), shape).into_iter().collect::<Outcome>()?;
    }
    let (x, angles) = (make.reals([0, 4]), Angles::InverseFrequencies(make.reals([2])));
    rope(dev, make.output::<f32, 3>([0, 2, 4]), make.input([0]), angles, Pairing::HalfSplit)?;
    cross_entropy(dev, x, make.labels(0), make.output([0]), make.output([0, 2]))?;
    greedy(dev, x, make.output([0]))?;
    sample(dev, x, make.input([0]), make.output([0]), Sampling::default())
}

#[test]
fn each_rejection_names_its_argument() {
    let make = Maker(device());
    let (dev, x) = (&make.0, make.reals([2, 4]));
    let sampled =
        |counters, sampling| sample(dev, x, make.input([counters]), make.output([2]), sampling);
    let rotated = |tokens, angles| {
        rope(
            dev,
            make.output::<f32, 3>([2, 1, 4]),
            make.input([tokens]),
            angles,
            Pairing::HalfSplit,
        )
    };
    let dispatched = |offsets, rows| {
        let (offsets, tokens, rows) = (make.output([offsets]), make.output([4]), make.output(rows));
        sort_by_expert(dev, make.input([2, 2]), Dispatch { offsets, tokens, rows })
    };
    let stepped = |len, settings| {
        let (exp_avg, exp_avg_sq) = (make.output([4]), make.output([len]));
        let (weights, gradient) = (make.output([4]), make.reals([4]));
        adamw(dev, &mut [Parameter { weights, gradient, exp_avg, exp_avg_sq }], settings)
    };
    let (sampling, settings) = (Sampling::default(), AdamW::default());
    let column = x.narrow(1, 0..1).and_then(|it| it.reshape([2])).unwrap();
    for (argument, outcome) in [
        ("epsilon", rms_norm(dev, x, make.reals([4]), make.output([2, 4]), f32::NAN)),
        (
            "bias",
            layer_norm(dev, x, make.reals([4]), Some(make.reals([3])), make.output([2, 4]), 0.0),
        ),
        ("positions", rotated(3, Angles::InverseFrequencies(make.reals([2])))),
        ("angles", rotated(2, Angles::InverseFrequencies(make.reals([3])))),
        ("angles", rotated(2, Angles::Table { cos: make.reals([5, 2]), sin: make.reals([4, 2]) })),
        ("labels", cross_entropy(dev, x, make.labels(3), make.output([2]), make.output([2, 2]))),
        ("counters", sampled(1, sampling)),
        ("temperature", sampled(2, Sampling { temperature: -1.0, ..sampling })),
        ("top_p", sampled(2, Sampling { top_p: f32::NAN, ..sampling })),
        ("logits", greedy(dev, make.reals([2, 0]), make.output([2]))),
        ("experts", top_k_gates(dev, x, make.output([2, 5]), make.output([2, 5]), false)),
        ("offsets", dispatched(0, [2, 2])),
        ("rows", dispatched(3, [4, 1])),
        ("exp_avg_sq", stepped(3, settings)),
        ("step", stepped(4, AdamW { step: 0, ..settings })),
        ("betas", stepped(4, AdamW { betas: (0.9, 1.0), ..settings })),
        ("x", inclusive_sum(dev, column, make.output([2]))),
        ("y", exclusive_sum(dev, make.reals([2]), make.output([3]))),
        ("values", sort(dev, make.output::<u32, 1>([2]), Some(make.output([3])), Order::Ascending)),
    ] {
        assert_eq!(rejection(outcome).0, argument);
    }
}

#[test]
fn a_result_whose_rows_overlap_is_refused() -> Outcome {
    let make = Maker(device());
    let (x, y) = (make.reals([2, 4]), TensorMut::strided(make.buffer(&[8]), [2, 4], [2, 1])?);
    assert!(matches!(swiglu(&make.0, x, x, y), Err(Error::Refused { .. })));
    Ok(())
}
