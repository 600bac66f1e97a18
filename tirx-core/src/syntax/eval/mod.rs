//! Runs a kernel's typed tree for one target and one value of each generic, and leaves tile IR
//! behind.
//!
//! This is a partial evaluator. Generics, constants, tuples, arrays, structs, enums, closures,
//! nested functions and `&mut` references exist only here; what depends on the launch becomes instructions.

/// The first of its arguments, so that a macro can put an optional part before its default.
macro_rules! first {
    ($first:expr $(, $default:expr)?) => {
        $first
    };
}

mod adt;
mod advice;
mod ascribe;
mod blame;
mod builtin;
mod call;
mod carry;
mod closure;
mod coverage;
mod dispatch;
mod dropped;
mod early;
mod elementwise;
mod expr;
mod flow;
mod intrinsic;
mod join;
pub mod library;
mod literal;
mod loops;
mod matches;
mod math;
mod name;
mod opened;
mod overflow;
mod params;
mod pattern;
mod place;
mod positions;
mod prelude;
mod ptx;
mod record;
mod reference;
mod scope;
mod slices;
mod storage;
mod table;
mod types;
mod typing;
mod unknown;
mod value;

use std::ops::Range;

use rustc_hash::FxHashMap;
use tirx_abi::Generic;

pub use self::builtin::{Builtin, Form, Instruction, Output, Param, Passing, Typing};
pub use self::builtin::{instructions, method_params, methods};
use self::flow::{Frame, Jump};
pub use self::math::{Method, Related, Returns, Scalar};
use self::prelude::*;
pub use self::ptx::{TypeFamily, Wanted, address_types};
use self::scope::{Activation, Env, Variable};
use self::storage::Plan;
use super::infer::{Instance, Ty, Types};
use super::limits::{MAX_DEPTH, MAX_STEPS};
use super::options::Options;
use super::signature::GenericParam;
use super::{Elaborated, Fallible, Kernel, ast, limits, parse};
use crate::analysis;
use crate::ir::trainium::Iteration;

/// The most instructions of a variant.
const MAX_INSTRUCTIONS: usize = 50_000;
/// The most blocks of a cluster that all GPUs with clusters accept.
const MAX_CLUSTER: u32 = 8;

/// Why an expression gave no value.
enum Stop {
    /// Control went elsewhere.
    Jump(Jump),
    /// An error is recorded. The next statement can still be checked.
    Error,
    /// A limit is passed, and recorded.
    Limit,
}

type Eval<T> = Result<T, Stop>;

/// What `each` returns for every item, up to the first error.
fn try_map<'a, T, U>(items: &'a [T], each: impl FnMut(&'a T) -> Eval<U>) -> Eval<Vec<U>> {
    items.iter().map(each).collect()
}

struct Evaluator {
    ir: Builder,
    types: Rc<Types>,
    /// The const generics that values have settled, by their representatives among the `types`.
    solved: FxHashMap<Ty, Val>,
    /// What is known of the integers that have been built so far.
    integers: analysis::Cache,
    errors: Vec<Diagnostic>,
    lints: Vec<Diagnostic>,
    /// Every variable declared so far.
    variables: Vec<Variable>,
    /// The arrays of variables that need local memory.
    plan: Plan,
    /// Every activation so far.
    activations: Vec<Activation>,
    /// The newest activation of each instance.
    newest: FxHashMap<Instance, Env>,
    /// The current activation.
    env: Env,
    /// The control flow that is open, innermost last.
    frames: Vec<Frame>,
    /// The functions that are being inlined, innermost last.
    calls: Vec<Rc<ast::Function>>,
    /// The call in the kernel's own source that has led here, if this is the standard library.
    stdlib_call: Option<Span>,
    /// How many instructions and errors have their final places in the source.
    located: (usize, usize),
    /// The outermost list whose parts are being merged.
    merged: Option<Span>,
    /// The current thread group, numbered from the start of the block.
    threads: Range<u32>,
    /// Whether this is the value of a `const`.
    in_const: bool,
    /// Whether this is one of the copies of an unrolled loop's body.
    in_unrolled: bool,
    /// The iterations of unrolled loops that are open, innermost last.
    iterations: Vec<Iteration>,
    /// How many of the oldest variables the current statement has not changed: none, if it has had
    /// any other effect.
    unchanged: usize,
    /// Whether any `move` closure changes its own variables, so that copies of values need care.
    has_stateful_closure: bool,
    /// Whether a loop's body has been evaluated again, so that the IR has the first attempt too.
    has_dead_code: bool,
    /// The layout of the elements of each allocation that holds structs or arrays.
    records: rustc_hash::FxHashMap<Value, Rc<record::CLayout>>,
    /// The length of each member of a list, taken where the member is, for use after a branch.
    member_lengths: rustc_hash::FxHashMap<Value, Value>,
    asks_target: bool,
    steps: usize,
    depth: usize,
}

/// The IR of one specialisation of `kernel`.
pub fn kernel(
    kernel: &Kernel,
    types: Types,
    generics: &[Generic],
    target: Target,
) -> Fallible<Elaborated> {
    let name = &kernel.signature.name;
    let (types, mut plan) = (Rc::new(types), Plan::default());
    // An evaluation that finds more arrays for local memory has only been a trial.
    let (evaluator, outcome) = loop {
        let ir =
            Builder::new(parse::text(name).to_string(), kernel.file.clone(), name.span(), target);
        let mut evaluator = Evaluator { plan: plan.clone(), ..Evaluator::new(ir, types.clone()) };
        let outcome = evaluator.kernel(kernel, generics);
        if evaluator.plan == plan {
            break (evaluator, outcome);
        }
        plan = evaluator.plan;
    };
    match outcome {
        Ok(()) if evaluator.errors.is_empty() => {
            let Evaluator { ir, asks_target, lints, has_dead_code, .. } = evaluator;
            Ok(Elaborated { function: ir.finish().pruned(has_dead_code)?, asks_target, lints })
        }
        _ => Err(evaluator.errors),
    }
}

/// The value that `with` or `config` gives to `param`.
pub fn generic(value: &Expr, types: Types, param: &GenericParam) -> Result<Generic, Diagnostic> {
    let ir = Builder::new(String::new(), String::new(), value.span, Target::Sm80);
    let mut evaluator = Evaluator::new(ir, Rc::new(types));
    let result = evaluator.generic_value(value, param).ok();
    match evaluator.errors.into_iter().next() {
        Some(error) => Err(error),
        None => result.ok_or_else(|| error!(value.span, "expected a constant")),
    }
}

impl Evaluator {
    fn new(ir: Builder, types: Rc<Types>) -> Evaluator {
        let mut evaluator = Evaluator {
            ir,
            types,
            solved: FxHashMap::default(),
            newest: FxHashMap::default(),
            stdlib_call: None,
            located: (0, 0),
            merged: None,
            has_dead_code: false,
            integers: analysis::Cache::default(),
            errors: Vec::new(),
            lints: Vec::new(),
            variables: Vec::new(),
            plan: Plan::default(),
            activations: Vec::new(),
            env: 0,
            frames: Vec::new(),
            calls: Vec::new(),
            threads: 0..0,
            in_const: false,
            in_unrolled: false,
            iterations: Vec::new(),
            unchanged: 0,
            has_stateful_closure: false,
            records: Default::default(),
            member_lengths: Default::default(),
            asks_target: false,
            steps: 0,
            depth: 0,
        };
        evaluator.env = evaluator.activation_of(Instance::default());
        evaluator
    }

    fn report<T>(&mut self, error: Diagnostic) -> Eval<T> {
        self.errors.push(error);
        Err(Stop::Error)
    }

    fn check<T>(&mut self, checked: Result<T, Diagnostic>) -> Eval<T> {
        checked.or_else(|error| self.report(error))
    }

    /// The builder, whose new instructions then get `span`.
    fn at(&mut self, span: Span) -> &mut Builder {
        self.ir.span = span;
        &mut self.ir
    }

    /// Runs a checked method of the builder, and blames `span` if it fails.
    fn build<T>(
        &mut self,
        span: Span,
        method: impl FnOnce(&mut Builder) -> Result<T, BuildError>,
    ) -> Eval<T> {
        let built = method(self.at(span));
        self.reject(span, built)
    }

    fn reject<T>(&mut self, span: Span, checked: Result<T, BuildError>) -> Eval<T> {
        checked.or_else(|error| bail!(self, span, "{error}", maybe_help = error.help()))
    }

    /// Reports that `found` is not what was `expected`.
    fn expected<T>(&mut self, expected: &str, found: &Val) -> Eval<T> {
        bail!(self, found.span, "expected {expected}, found {}", self.describe(found))
    }

    /// Reports that a limit is passed, which ends the evaluation.
    fn limit(&mut self, error: Diagnostic) -> Eval<()> {
        self.errors.push(error);
        Err(Stop::Limit)
    }

    /// Counts a step of evaluation against the limits.
    fn step(&mut self, span: Span) -> Eval<()> {
        self.steps += 1;
        let help = match self.target().is_trainium() {
            true => "every loop is unrolled on Trainium, so use larger tiles",
            false => "unroll fewer loops, or unroll them in part with `#[unroll(n)]`",
        };
        let error = if self.ir.function.insts.len() > MAX_INSTRUCTIONS {
            error!(span, "this kernel has more than {MAX_INSTRUCTIONS} instructions", help = help)
        } else if self.steps > MAX_STEPS {
            limits::too_many_steps(span, help)
        } else if self.depth > MAX_DEPTH {
            limits::too_deep(&self.calls, span)
        } else {
            return Ok(());
        };
        self.limit(error)
    }

    fn generic_value(&mut self, value: &Expr, param: &GenericParam) -> Eval<Generic> {
        let Some(dtype) = param.dtype else {
            let dtype = self.named_dtype(value)?;
            if param.float && !dtype.is_float() {
                bail!(
                    self,
                    value.span,
                    "`{}` is bound by `Float`, and `{dtype}` is no float",
                    param.name
                );
            }
            return Ok(Generic::Type(dtype));
        };
        let value = self.constant(value)?;
        let number = self.const_of(&value, dtype)?;
        Ok(if dtype == Bool { Generic::Bool(number == 1) } else { Generic::Int(number) })
    }

    fn kernel(&mut self, kernel: &Kernel, generics: &[Generic]) -> Eval<()> {
        for (param, &generic) in kernel.signature.generics.iter().zip(generics) {
            let dtype = param.dtype.unwrap_or(Bool);
            let kind = match generic {
                Generic::Type(dtype) => Kind::Type(dtype),
                Generic::Int(value) => Kind::Ir(self.ir.int(dtype, value)),
                Generic::Bool(value) => Kind::Ir(self.ir.int(dtype, value.into())),
                Generic::Named(_) => {
                    let chosen = param.chosen(generic).ok_or(Stop::Error)?;
                    self.expr(chosen)?.kind
                }
            };
            self.declare(&param.node, kind.at(param.node.span), Binding::Item);
        }
        kernel.signature.params.iter().try_for_each(|param| self.bind_param(param))?;
        let launch = match self.target().is_trainium() {
            true => vec![self.single_core(kernel)],
            false => vec![
                self.warps(kernel),
                self.cluster(kernel),
                self.schedule(kernel),
                self.grid(kernel),
            ],
        };
        self.ir.function.fast_math = kernel.options.fast_math;
        self.threads = 0..self.ir.function.warps * 32;
        match self.block(&kernel.body, kernel.signature.name.span()) {
            Ok(value) if !value.is_unit() => {
                bail!(
                    self,
                    value.span,
                    "a kernel cannot return a value",
                    help = "store it through a `&mut [T]` parameter, or drop it with `let _ = ..;`"
                )
            }
            Ok(_) | Err(Stop::Jump(_)) => launch.into_iter().collect(),
            Err(stop) => Err(stop),
        }
    }

    /// A Trainium kernel runs once. It has the options of a grid only if it is for GPUs too.
    fn single_core(&mut self, kernel: &Kernel) -> Eval<()> {
        let options @ Options { grid, targets, .. } = &kernel.options;
        self.ir.function.attributes.extend(kernel.signature.doc().map(|doc| ("doc".into(), doc)));
        let is_for_gpus = targets.is_empty() || targets.iter().any(|it| !it.is_trainium());
        match grid.iter().chain(options.constants()).next() {
            Some(option) if !is_for_gpus => bail!(
                self,
                option.span,
                "a Trainium kernel has no grid, warps or clusters",
                help = "loop over the tiles"
            ),
            _ => Ok(()),
        }
    }

    fn warps(&mut self, kernel: &Kernel) -> Eval<()> {
        if let Some(warps) = &kernel.options.warps {
            let warps = self.constant(warps)?;
            self.ir.function.warps = self.const_in(&warps, 1..=32, "`warps`")?;
        }
        Ok(())
    }

    fn schedule(&mut self, kernel: &Kernel) -> Eval<()> {
        let options = &kernel.options;
        if let Some(count) = &options.max_registers {
            let count = self.constant(count)?;
            self.ir.function.max_registers =
                Some(self.const_in(&count, 24..=255, "`max_registers`")?);
        }
        self.ir.function.persistent = self.is_set(&options.persistent)?;
        self.ir.function.dependent_launch = self.is_set(&options.dependent_launch)?;
        self.ir.function.aligned_only = self.is_set(&options.aligned_only)?;
        Ok(())
    }

    fn is_set(&mut self, option: &Option<Expr>) -> Eval<bool> {
        let Some(condition) = option else { return Ok(false) };
        let condition = self.constant(condition)?;
        Ok(self.const_of(&condition, Bool)? == 1)
    }

    fn cluster(&mut self, kernel: &Kernel) -> Eval<()> {
        let Some(cluster) = &kernel.options.cluster else { return Ok(()) };
        let written = self.constant(cluster)?;
        let mut extents = [1; 3];
        for (extent, value) in extents.iter_mut().zip(self.axes(&written, "cluster")?.iter()) {
            *extent = self.const_in(value, 1..=MAX_CLUSTER, "an extent of a cluster")?;
        }
        let blocks: u32 = extents.iter().product();
        ensure!(
            self,
            blocks <= MAX_CLUSTER,
            written.span,
            "this cluster has {blocks} blocks, and the limit is {MAX_CLUSTER}"
        );
        self.ir.function.cluster = Some(extents);
        let error = Diagnostic::unless_hopper(self.target(), "`cluster`", written.span);
        error.map_or(Ok(()), |error| self.report(error))
    }

    fn grid(&mut self, kernel: &Kernel) -> Eval<()> {
        let Some(grid) = &kernel.options.grid else {
            bail!(
                self,
                self.ir.function.span,
                "this kernel has no `grid`",
                help = "say how many blocks to launch, as in `#[kernel(grid = [n.div_ceil(256)])]`"
            );
        };
        // As a function's body, so that it cannot return from the kernel.
        let written = self.leavable(flow::Role::Function, None, grid.span, |ev| ev.value(grid))?;
        for extent in self.axes(&written, "grid")?.iter() {
            let extent = self.any_int(extent, Usize)?;
            self.ir.function.grid.push(extent);
        }
        Ok(())
    }

    /// The extents along x, and perhaps y and z.
    fn axes(&mut self, list: &Val, option: &str) -> Eval<Rc<Vec<Val>>> {
        let extents = self.array(list)?;
        ensure!(
            self,
            (1..=3).contains(&extents.len()),
            list.span,
            "`{option}` takes 1 to 3 extents, not {}",
            extents.len()
        );
        Ok(extents)
    }
}
