//! Checks the arguments of a dense GEMM, and carries out a plan.

use tirx_runtime::{Arg, ByValue, Error, prelude::*};

use super::finish::finish;
use super::main_loop::block::{Job, Matrices};
use super::operand::{Source, orientations, padded, scratch_for};
use super::plan::{Plan, Problem};
use super::{Multiplies, Options};
use crate::call::{ALIGNMENT, Call};
use crate::{Tensor, TensorMut};

const CALL: Call = Call("gemm");

/// The kernels index in 32 bits, and a row of `f64` may have 1 GiB.
const MAX_EXTENT: usize = 1 << 27;

pub(super) fn check_extents(
    call: Call,
    name: &'static str,
    shape: [usize; 3],
) -> Result<(), Error> {
    let longest = shape.into_iter().fold(0, usize::max);
    call.require(
        longest <= MAX_EXTENT,
        name,
        format_args!("{longest} long in one dimension"),
        format_args!("the limit is {MAX_EXTENT}"),
    )
}

/// The arguments of [`gemm`](super::gemm), for a caller who wants to see its plan or pick another.
pub struct Gemm<'a, 'c, T: Element, C: Element> {
    dev: &'a Device,
    operands: [Tensor<'a, T, 3>; 2],
    c: TensorMut<'c, C, 3>,
    options: Options<'a, C>,
    problem: Problem,
}

fn batch_shape<const RANK: usize>(shape: [usize; RANK]) -> [usize; 3] {
    const { assert!(RANK == 2 || RANK == 3, "a GEMM takes matrices, or batches of them") }
    [if RANK == 3 { shape[0] } else { 1 }, shape[RANK - 2], shape[RANK - 1]]
}

/// The shape that an operand of `rows` by `columns` must have, if it is now `found`.
fn operand_shape<const RANK: usize>(
    found: [usize; RANK],
    batches: usize,
    matrix: [usize; 2],
) -> [usize; RANK] {
    let mut shape = [if found[0] == 1 { 1 } else { batches }; RANK];
    shape[RANK - 2..].copy_from_slice(&matrix);
    shape
}

fn check_options<C: Element>(options: &Options<C>, n: usize) -> Result<(), Error> {
    for (name, factor) in [("alpha", options.alpha), ("beta", options.beta)] {
        let is_exact = C::DTYPE.is_float() || f64::from(factor as i32) == factor;
        CALL.require(is_exact, name, factor, "for integers it must be a value of `i32`")?;
    }
    options.bias.map_or(Ok(()), |bias| {
        CALL.require_shape("bias", bias.shape(), [n])?;
        CALL.require_contiguous("bias", bias)
    })
}

impl<'a, 'c, T: Multiplies<C>, C: Element> Gemm<'a, 'c, T, C> {
    /// Checks the arguments. Nothing runs yet.
    pub fn new<const RANK: usize>(
        dev: &'a Device,
        a: Tensor<'a, T, RANK>,
        b: Tensor<'a, T, RANK>,
        c: TensorMut<'c, C, RANK>,
        options: Options<'a, C>,
    ) -> Result<Self, Error> {
        let [a_shape, b_shape, c_shape] = [a.shape(), b.shape(), c.shape()].map(batch_shape);
        let ([batches, m, n], k) = (c_shape, a_shape[2]);
        CALL.require_shape("a", a.shape(), operand_shape(a.shape(), batches, [m, k]))?;
        CALL.require_shape("b", b.shape(), operand_shape(b.shape(), batches, [k, n]))?;
        check_extents(CALL, "c", c_shape)?;
        check_extents(CALL, "a", a_shape)?;
        check_options(&options, n)?;

        let (mut operands, mut c) =
            ([a.reshape(a_shape)?, b.reshape(b_shape)?], c.reshape(c_shape)?);
        // The kernels store rows, so a column-major `c` is computed as `bᵀ aᵀ`.
        if c.strides()[1] == 1 && c.strides()[2] != 1 && options.bias.is_none() {
            operands = [operands[1].transpose(), operands[0].transpose()];
            c = c.transpose();
        }
        let bias_alignment = match options.bias {
            Some(bias) if !bias.arg().is_aligned(dev, ALIGNMENT as u64) => size_of::<C>(),
            _ => ALIGNMENT,
        };
        let rows = orientations(dev, c.as_tensor())[0].filter(|it| it.matrices.shape == c.shape());
        let problem = Problem {
            batches,
            extents: [c.shape()[1], c.shape()[2], k],
            operand: T::DTYPE,
            accumulator: T::Accumulator::DTYPE,
            output: C::DTYPE,
            tf32: options.tf32,
            operands: operands.map(|it| orientations(dev, it)),
            direct_output: rows
                .filter(|_| options.beta == 0.0)
                .map(|it| it.alignment.min(bias_alignment)),
        };
        Ok(Gemm { dev, operands, c, options, problem })
    }

    /// The plan that [`gemm`](super::gemm) takes, or `None` if `c` is empty.
    pub fn best_plan(&self) -> Option<Plan> {
        self.costed_plans().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(plan, _)| plan)
    }

    /// Every plan that the device can run, from the one that is expected to be fastest.
    pub fn plans(&self) -> Vec<Plan> {
        let mut plans = Vec::from_iter(self.costed_plans());
        plans.sort_by(|a, b| a.1.total_cmp(&b.1));
        plans.into_iter().map(|(plan, _)| plan).collect()
    }

    fn costed_plans(&self) -> impl Iterator<Item = (Plan, f64)> {
        (!self.c.is_empty()).then(|| self.problem.plans(self.dev)).into_iter().flatten()
    }

    /// Queues the GEMM. The plan may come from another GEMM with the same types and layouts: one
    /// plan adds in the same order for any number of rows.
    pub fn run(&mut self, plan: Plan) -> Result<(), Error> {
        let Gemm { dev, problem, options, .. } = *self;
        CALL.require(problem.allows(&plan), "plan", plan, "it is for other types or layouts")?;
        if self.c.is_empty() {
            return Ok(());
        }
        let source = |side: usize| {
            let (operand, is_transposed) = (self.operands[side], plan.tiling.transposed[side]);
            let in_place = problem.stored(plan.tiling, side).filter(|_| !plan.packs[side]);
            Source::new(dev, if is_transposed { operand.transpose() } else { operand }, in_place)
        };
        let sources = [source(0)?, source(1)?];
        let [a, b] = sources.each_ref().map(|it| it.matrices);
        let ([batches, m, n], k) = (self.c.shape(), problem.extents[2]);
        let (splits, split_depth) = (plan.splits, plan.split_depth(k));
        let job = |c| Job { a, b, c, k, splits, split_depth, alpha: options.alpha };

        if !plan.finishes {
            let [batch_stride, row_stride, _] = self.c.strides();
            let job = job(Matrices { shape: [batches, m, n], batch_stride, row_stride });
            return launch(dev, plan, job, &sources, options.bias, &mut self.c);
        }
        let layout = padded::<T::Accumulator>([batches * splits, m, n]);
        let mut parts = scratch_for::<T::Accumulator>(dev, layout)?;
        launch(dev, plan, job(layout), &sources, None, &mut parts)?;
        finish(dev, (&parts, layout), splits, &options, &mut self.c)
    }
}

fn launch<T: Element, C: Element>(
    dev: &Device,
    plan: Plan,
    job: Job,
    [a, b]: &[Source<T>; 2],
    bias: Option<Tensor<C, 1>>,
    c: &mut dyn SliceArgMut<C>,
) -> Result<(), Error> {
    let mut args = Vec::new();
    ByValue::flatten(Some(&job), &mut args);
    let bias = Arg::optional_slice(bias.as_ref().map(|it| it as &dyn SliceArg<C>));
    args.extend([a.arg(), b.arg(), bias, c.arg_mut()]);
    let variant = plan.tiling.variant;
    plan.tiling.kernel.launch(dev, &variant.with, Some(&variant.config), &args)
}
