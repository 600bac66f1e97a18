//! Checks that the threads of a group reach each collective instruction together, and agree on
//! its scalar operands.
//!
//! Each value gets a [`Mask`] of the threads between which it may differ, and so does
//! each point of the code, for the conditions under which it is reached. Loops carry both backwards,
//! so the function is walked until nothing changes.

use std::ops::Range;

use super::{DivergenceMask as Mask, WARP};
use crate::Diagnostic;
use crate::analysis::{Integers, Scopes};
use crate::entity::SideTable;
use crate::ir::{
    Exit, Function, Inst, InstData, LoopRange, Op, Region,
    ScalarFn::{self, *},
    Shuffle, Special, Threads, Value, WarpOp,
};

const SOURCES: &str =
    "values that come from `thread_idx()`, `lane_idx()`, `warp_idx()` or an `unsafe` `ptx!` differ";

/// The walks after which the values that one loop carries are no longer told apart. A chain of
/// them that feed one another would otherwise take a walk for each link.
const EXACT_WALKS: usize = 64;

pub fn check(function: &Function) -> Vec<Diagnostic> {
    analyse(function).1
}

/// Where the threads of a group may part, for lowering.
pub struct Divergence {
    /// The prints and scalar atomics that threads may reach apart, or with other operands.
    per_thread: SideTable<Inst, bool>,
    insts: SideTable<Inst, Mask>,
    values: SideTable<Value, Mask>,
}

impl Divergence {
    pub fn of(function: &Function) -> Divergence {
        analyse(function).0
    }

    /// Whether a print or an atomic acts in each thread, and not once for the group.
    pub fn is_per_thread(&self, inst: Inst) -> bool {
        self.per_thread[inst]
    }

    /// Where threads may differ in whether they run `inst`, or in its operands. For a loop, it is
    /// where they may differ in the iterations that they run.
    pub fn of_inst(&self, inst: Inst) -> Mask {
        self.insts[inst]
    }

    pub fn of_value(&self, value: Value) -> Mask {
        self.values[value]
    }
}

fn analyse(function: &Function) -> (Divergence, Vec<Diagnostic>) {
    let mut analysis = Analysis {
        function,
        integers: Integers::of(function),
        scopes: &Scopes::of(function),
        found: Divergence {
            per_thread: SideTable::of(&function.insts),
            insts: SideTable::of(&function.insts),
            values: SideTable::of(&function.values),
        },
        left_earlier: SideTable::of(&function.regions),
        loops: Vec::new(),
        gone: Vec::new(),
        walks: 0,
        changed: true,
        errors: Vec::new(),
        last_problem: None,
        conditions: Vec::new(),
    };
    while std::mem::take(&mut analysis.changed) {
        analysis.walks += 1;
        analysis.errors.clear();
        analysis.last_problem = None;
        analysis.gone = vec![Mask::NONE];
        analysis.region(function.body, Mask::NONE);
    }
    (analysis.found, analysis.errors)
}

/// The values that an exit passes, and the conditions under which it is taken.
type Path<'f> = (&'f [Value], Mask);

/// A loop that is being walked, and the jumps met so far.
struct OpenLoop<'f> {
    body: Region,
    continues: Vec<Path<'f>>,
    breaks: Vec<Path<'f>>,
    /// The conditions of all jumps that leave it, those to outer loops too.
    left: Mask,
}

struct Analysis<'f> {
    function: &'f Function,
    integers: Integers<'f>,
    scopes: &'f Scopes,
    found: Divergence,
    /// For each loop's body, the conditions under which threads have left in earlier iterations.
    left_earlier: SideTable<Region, Mask>,
    loops: Vec<OpenLoop<'f>>,
    /// The open branches and loops, each with the mask of its condition or its bounds.
    conditions: Vec<(&'f InstData, Mask)>,
    /// The conditions under which threads have returned, then jumped to each open loop.
    gone: Vec<Mask>,
    walks: usize,
    changed: bool,
    errors: Vec<Diagnostic>,
    /// Why the threads disagreed at the last error, if that was about an instruction.
    last_problem: Option<String>,
}

impl<'f> Analysis<'f> {
    fn of(&self, values: &[Value]) -> Mask {
        values.iter().fold(Mask::NONE, |mask, &value| mask | self.found.values[value])
    }

    fn of_bounds(&self, range: Option<LoopRange>) -> Mask {
        range.map_or(Mask::NONE, |it| self.of(&[it.start, it.end, it.step]))
    }

    fn widen(&mut self, values: &[Value], mask: Mask) {
        for &value in values {
            let known = &mut self.found.values[value];
            self.changed |= *known | mask != *known;
            *known |= mask;
        }
    }

    /// The conditions under which this point is reached, inside branches on `branches`.
    fn control(&self, branches: Mask) -> Mask {
        self.gone.iter().fold(branches, |mask, &gone| mask | gone)
    }

    /// Walks a region, and returns what it yields, if it does.
    fn region(&mut self, region: Region, branches: Mask) -> Option<&'f [Value]> {
        let data = &self.function.regions[region];
        let scope = self.scopes.of_region(region);
        let threads = &scope.threads;
        for &id in &data.insts {
            let inst = &self.function.insts[id];
            let control = self.control(branches);
            let mut mask = control | self.of(&inst.op.operands());
            if acts_per_thread(self.function, inst, mask, threads) {
                self.found.per_thread[id] = true;
                self.widen(&inst.results, Mask::LANES);
                self.found.insts[id] = Mask::LANES;
                continue;
            }
            let goes_on = self.inst(inst, branches, threads);
            if let Op::Loop { range, body, .. } = inst.op {
                mask = control | self.of_bounds(range) | self.left_earlier[body];
            }
            if scope.per_element {
                mask |= Mask::LANES;
            }
            self.found.insts[id] = mask | Mask::edges(threads);
            goes_on?;
        }
        let control = self.control(branches);
        let (slot, first_left) = match &data.exit {
            Exit::Yield(values) => return Some(values),
            Exit::Return => (0, 0),
            Exit::Continue(body, values) | Exit::Break(body, values) => {
                let depth = self.loops.iter().rposition(|open| open.body == *body)?;
                let open = &mut self.loops[depth];
                let stays = matches!(data.exit, Exit::Continue(..));
                let paths = if stays { &mut open.continues } else { &mut open.breaks };
                paths.push((values, control));
                (depth + 1, depth + usize::from(stays))
            }
        };
        self.gone[slot] |= control;
        for open in &mut self.loops[first_left..] {
            open.left |= control;
        }
        None
    }

    /// Walks an instruction. It returns `None` if control never goes on after it.
    fn inst(&mut self, inst: &'f InstData, branches: Mask, threads: &Range<u32>) -> Option<()> {
        let errors = self.errors.len();
        match &inst.op {
            &Op::If { condition, then, otherwise } => {
                let condition = self.of(&[condition]);
                self.conditions.push((inst, condition));
                let before = self.gone.clone();
                let yes = self.region(then, branches | condition);
                let after_then = std::mem::replace(&mut self.gone, before);
                let no = self.region(otherwise, branches | condition);
                self.conditions.pop();
                for (gone, more) in self.gone.iter_mut().zip(after_then) {
                    *gone |= more;
                }
                let paths = Vec::from_iter(yes.into_iter().chain(no).map(|it| (it, condition)));
                self.meet(&inst.results, &paths);
            }
            Op::Loop { range, inits, body, .. } => {
                self.any_loop(inst, *range, inits, *body, branches)?
            }
            Op::ThreadGroup { threads, body, otherwise } => {
                let yielded = self.region(*body, branches).unwrap_or(otherwise);
                let edges = Mask::edges(threads);
                self.meet(&inst.results, &[(yielded, edges), (otherwise, edges)]);
            }
            &Op::Warp { op, value, lane } => {
                self.collective(inst, branches, threads);
                let mask = self.of_warp_op(op, value, lane);
                self.widen(&inst.results, mask);
            }
            // The elements are not told apart, nor are the times at which they are read.
            Op::StoreLocal(place, values) => {
                let mask = self.of(&[place.index])
                    | self.of(values)
                    | self.control(branches)
                    | Mask::edges(threads);
                self.widen(&[place.array], mask);
            }
            _ if inst.threads(self.function) != Threads::PerThread => {
                self.collective(inst, branches, threads);
                return Some(());
            }
            op => {
                let mask = self.of_scalar(inst).unwrap_or_else(|| self.of(&op.operands()));
                self.widen(&inst.results, mask);
            }
        }
        let is_split = |value: &Value| {
            self.function.ty(*value).is_tile() && self.of(&[*value]).splits(threads)
        };
        if self.errors.len() == errors && inst.results.iter().any(is_split) {
            let message =
                "this chooses a tile by a condition that differs between the threads of its group";
            let help = format!("{SOURCES}; `where_(cond, x, y)` chooses element by element");
            self.errors.push(Diagnostic::error(inst.span, message).help(help));
            self.last_problem = None;
        }
        Some(())
    }

    /// Widens `results` by what each path passes, and by its conditions where paths disagree.
    fn meet(&mut self, results: &[Value], paths: &[Path]) {
        for (at, &result) in results.iter().enumerate() {
            let agree = paths.iter().all(|path| path.0[at] == paths[0].0[at]);
            for &(values, control) in paths {
                let passed = self.of(&[values[at]]);
                self.widen(&[result], if agree { passed } else { passed | control });
            }
        }
    }

    fn any_loop(
        &mut self,
        inst: &'f InstData,
        range: Option<LoopRange>,
        inits: &[Value],
        body: Region,
        branches: Mask,
    ) -> Option<()> {
        let function = self.function;
        let params = &function.regions[body].params;
        let (index, carried) = params.split_at(range.is_some().into());
        let bounds = self.of_bounds(range);
        self.widen(index, bounds);
        self.meet(carried, &[(inits, Mask::NONE)]);

        let varying = self.left_earlier[body] | bounds;
        self.loops.push(OpenLoop {
            body,
            continues: Vec::new(),
            breaks: Vec::new(),
            left: Mask::NONE,
        });
        self.gone.push(self.left_earlier[body]);
        self.conditions.push((inst, bounds));
        self.region(body, branches | bounds);
        self.conditions.pop();
        self.gone.pop();
        let mut walked = self.loops.pop()?;

        self.meet(carried, &walked.continues);
        if self.walks > EXACT_WALKS {
            let any = self.of(carried);
            let scalars = carried.iter().filter(|&&value| !function.ty(value).is_tile());
            for &value in scalars {
                self.widen(&[value], any);
            }
        }
        if !walked.continues.is_empty() {
            self.changed |= varying | walked.left != varying;
            self.left_earlier[body] = varying | walked.left;
            // Threads that leave in different iterations see different values, even on one path.
            self.widen(&inst.results, varying | walked.left);
        }
        if range.is_some() {
            walked.breaks.push((carried, bounds));
        }
        self.meet(&inst.results, &walked.breaks);
        (!walked.breaks.is_empty()).then_some(())
    }

    /// The mask of a per-thread instruction's results, where that is not just its operands'.
    fn of_scalar(&self, inst: &InstData) -> Option<Mask> {
        match &inst.op {
            Op::Special(Special::LaneIdx) => Some(Mask::LANES),
            Op::Ptx(it) if !it.effects.is_empty() => Some(Mask::LANES),
            Op::Map(_, args) if self.of(args) == Mask::NONE => None,
            Op::Map(kind @ (Lt | Le | Eq | Ne), args) => self.comparison(*kind, args[0], args[1]),
            Op::Special(_) | Op::Map(..) => {
                let of_thread = self.integers.thread_divisor(inst.results[0]).map(Mask::every);
                of_thread.or_else(|| {
                    let others = self.of(&self.integers.without_lane(inst.results[0])?);
                    Some(others | Mask::LANES.between_warps() | Mask::BY_THREAD)
                })
            }
            _ => None,
        }
    }

    fn of_warp_op(&self, op: WarpOp, value: Value, lane: Option<Value>) -> Mask {
        let own = self.of(&[value]);
        let Some(lane) = lane.filter(|_| own.splits_warps()) else { return own.between_warps() };
        // A lane that is out of range would leave each lane its own value.
        let is_broadcast = op == WarpOp::Shuffle(Shuffle::Index)
            && !self.of(&[lane]).splits_warps()
            && self.integers.range(lane).1 < WARP.into();
        if is_broadcast { (own | self.of(&[lane])).between_warps() } else { own }
    }

    /// The mask of a comparison between `thread_idx() / d` and a constant.
    fn comparison(&self, relation: ScalarFn, a: Value, b: Value) -> Option<Mask> {
        let is_reversed = self.function.int_const(a).is_some();
        let (rank, bound) = if is_reversed { (b, a) } else { (a, b) };
        let bound = self.function.int_const(bound)?;
        let divisor = self.integers.thread_divisor(rank)?;
        let [at, after] = [bound, bound + 1].map(|rank| Mask::before(rank * divisor));
        let mask = match (relation, is_reversed) {
            (Lt, false) | (Le, true) => at,
            (Lt | Le, _) => after,
            _ => at | after,
        };
        Some(if divisor == 1 { mask | Mask::BY_THREAD } else { mask })
    }

    /// Checks an instruction that all of the group, or all of a warp, must reach together.
    fn collective(&mut self, inst: &'f InstData, branches: Mask, threads: &Range<u32>) {
        let mut operands = inst.op.operands();
        let is_of_warp = matches!(inst.op, Op::Warp { .. });
        operands.retain(|&operand| !is_of_warp && !self.function.ty(operand).is_tile());
        for region in inst.op.regions() {
            let returned = self.gone.clone();
            operands.extend(self.region(region, Mask::NONE).unwrap_or_default());
            self.gone = returned;
        }
        // Warps come to a named barrier one by one, so only the lanes of each must agree.
        let is_by_warps = is_of_warp || matches!(inst.op, Op::NamedBarrier { .. });
        let splits =
            |mask: Mask| if is_by_warps { mask.splits_warps() } else { mask.splits(threads) };
        let cause = self.conditions.iter().rfind(|it| splits(it.1)).map(|it| it.0);
        let is_by_loop = match cause {
            Some(cause) => matches!(cause.op, Op::Loop { .. }),
            None => self.gone[1..].iter().any(|&gone| splits(gone)),
        };
        let (problem, fix) = if splits(self.control(branches)) {
            let problem = match (splits(branches), is_of_warp) {
                (true, true) => "is under a condition that differs between the lanes of a warp",
                (true, false) => {
                    "is under a condition that differs between the threads of its group"
                }
                (false, true) => {
                    "follows a `break`, `continue` or `return` that only some lanes of a warp take"
                }
                (false, false) => {
                    "follows a `break`, `continue` or `return` that only some threads take"
                }
            };
            let fix = if is_of_warp && is_by_loop {
                "let all lanes run each iteration, as in `while warp::any(i < n)`, and give the idle ones a neutral value"
            } else if is_of_warp {
                "let every lane reach it, and give the idle ones a neutral value, as in `warp::sum(if i < n { x[i] } else { 0.0 })`"
            } else if inst.threads(self.function) == Threads::Elected {
                "to run it on one thread, use `single_thread(|| ..)`"
            } else {
                "move it to where all threads reach it, or to give work to some warps, use `thread_group(a..b, || ..)`"
            };
            (problem.to_owned(), fix)
        } else if let Some(&operand) = operands.iter().find(|&&operand| splits(self.of(&[operand])))
        {
            let name = self.function.values[operand].name.as_ref();
            let what = name.map_or("a value that".to_owned(), |name| format!("`{name}`, which"));
            let fix = "for a tile of indices, use `arange` or an `init` closure, and for a thread's own element, `view[[i, j]]`";
            (format!("takes {what} differs between the threads of its group"), fix)
        } else {
            return;
        };
        let message = format!("{} {problem}", inst.op.title());
        // The instructions that follow under one condition say nothing new.
        if self.last_problem.replace(problem.clone()) != Some(problem) {
            let help = if is_of_warp { fix.to_owned() } else { format!("{SOURCES}; {fix}") };
            let mut error = Diagnostic::error(inst.span, message).help(help);
            // A function may have many callers, and only this one is at fault.
            let call = |inst: &InstData| inst.call.map(|call| call.start());
            if let Some(cause) = cause.filter(|cause| call(cause) != call(inst)) {
                error = error.label(cause.span, "it is called under this condition");
            }
            self.errors.push(error);
        }
    }
}

/// Whether `inst` is a print or a scalar atomic that each of `threads` makes for itself. Where
/// they agree on it, one of them acts for all.
fn acts_per_thread(function: &Function, inst: &InstData, mask: Mask, threads: &Range<u32>) -> bool {
    let is_by_thread = mask.is_by_thread() && threads.len() > 1;
    match (&inst.op, &inst.results[..]) {
        (Op::Printf(..), _) => mask.splits(threads),
        (Op::Indexed(_), &[result]) if !function.ty(result).is_tile() => {
            is_by_thread || mask.splits(threads)
        }
        _ => false,
    }
}
