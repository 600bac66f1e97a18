//! Branches and jumps, as structured regions.
//!
//! A jump unwinds the evaluator as a [`Stop`] until it meets a region that stays in the IR, and
//! becomes that region's exit. So a jump under constant conditions leaves nothing behind.

use super::join::Edge;
use super::prelude::*;
use crate::ir::Attributes;

pub enum Jump {
    /// Out of the frame at this depth, with a value.
    Leave(usize, Val),
    /// To the next iteration of the loop at this depth.
    Repeat(usize),
    /// Out of the kernel. It also follows a loop that never ends.
    Return,
    /// On from a `panic!`. A failed check does not stop its thread, so this goes on with the other
    /// arm of the innermost branch, as if that had been taken after an `assert!`.
    Fault,
}

/// Which jumps a frame takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// None.
    Plain,
    /// `return`; and no other jump leaves it.
    Function,
    /// `break` with its label.
    Labelled,
    /// `break` and `continue`.
    Loop,
    /// `break`, around all of an unrolled loop.
    Unrolled,
    /// `continue`, around one copy of an unrolled loop's body.
    Iteration,
}

/// How much existed before a frame. Only that is visible after it.
#[derive(Clone, Copy)]
pub struct Start {
    pub variables: usize,
    pub values: usize,
}

/// A region that is being evaluated.
pub struct Frame {
    role: Role,
    label: Option<Rc<str>>,
    pub region: Region,
    pub start: Start,
    /// The values at the start, of the older variables that have changed since.
    pub saved: BTreeMap<usize, Val>,
    /// The jumps out of it so far, whose exits wait until all are known.
    pub edges: Vec<Edge>,
    /// For a loop, the variables that it carries, as they are at the start of an iteration.
    pub carried: Vec<(usize, Val)>,
    /// Those of them that have ended an iteration with more parts than they started it with.
    pub wider: Vec<(usize, Val)>,
    /// Whether it is a loop with a range, which returns what it carries.
    pub counted: bool,
}

impl Evaluator {
    pub fn start(&self) -> Start {
        Start { variables: self.variables.len(), values: self.ir.function.values.len() }
    }

    /// The innermost frame's region.
    pub fn region(&self) -> Region {
        self.frames[self.frames.len() - 1].region
    }

    /// Opens a frame with a new region, and returns its depth.
    pub fn open(&mut self, role: Role, label: Option<&Name>) -> usize {
        let region = self.ir.region();
        self.ir.enter(region);
        self.frames.push(Frame {
            role,
            label: label.map(|label| label.text.clone()),
            region,
            start: self.start(),
            saved: BTreeMap::new(),
            edges: Vec::new(),
            carried: Vec::new(),
            wider: Vec::new(),
            counted: false,
        });
        self.frames.len() - 1
    }

    /// Closes the innermost frame, and takes the variables back to its start.
    pub fn close(&mut self) -> Frame {
        let mut frame = self.pop();
        for (id, val) in std::mem::take(&mut frame.saved) {
            self.variables[id].val = val;
        }
        frame
    }

    fn pop(&mut self) -> Frame {
        self.ir.leave();
        self.frames.pop().expect("each frame is closed once")
    }

    /// The way out of the frame at `depth` from here.
    fn edge(&mut self, depth: usize, value: Val) -> Eval<Edge> {
        let value = self.loaded(&value)?;
        let changed = self.frames[depth].saved.keys();
        self.steps += changed.len();
        let changed = changed.map(|&id| (id, self.variables[id].val.clone())).collect();
        Ok(Edge { region: self.region(), changed, value })
    }

    /// Ends the innermost frame's region with `jump`.
    pub fn land(&mut self, jump: Jump) -> Eval<()> {
        let exit = match jump {
            Jump::Return => Exit::Return,
            Jump::Fault => return Ok(()),
            Jump::Repeat(depth) => {
                Exit::Continue(self.frames[depth].region, self.carried_values(depth)?)
            }
            Jump::Leave(depth, value) if self.frames[depth].counted => {
                self.require_unit(&value)?;
                Exit::Break(self.frames[depth].region, self.carried_values(depth)?)
            }
            Jump::Leave(depth, value) => {
                let edge = self.edge(depth, value)?;
                self.frames[depth].edges.push(edge);
                return Ok(());
            }
        };
        self.ir.set_exit(self.region(), exit);
        Ok(())
    }

    pub fn require_unit(&mut self, val: &Val) -> Eval<()> {
        if val.is_unit() || val.is_absent() { Ok(()) } else { self.expected("`()`", val) }
    }

    /// Runs `body` in a new region, and undoes its assignments. There is no edge if it jumps.
    pub fn arm(
        &mut self,
        body: impl FnOnce(&mut Self) -> Eval<Val>,
    ) -> Eval<(Region, Option<Edge>)> {
        let depth = self.open(Role::Plain, None);
        let edge = match body(self) {
            Ok(value) => self.edge(depth, value).map(Some),
            Err(Stop::Jump(jump)) => self.land(jump).map(|()| None),
            Err(stop) => Err(stop),
        };
        Ok((self.close().region, edge?))
    }

    /// `if condition { then } else { otherwise }`. Under a constant, only one arm is evaluated.
    pub fn choose(
        &mut self,
        condition: Value,
        span: Span,
        then: impl FnOnce(&mut Self) -> Eval<Val>,
        otherwise: impl FnOnce(&mut Self) -> Eval<Val>,
    ) -> Eval<Val> {
        if let Some(known) = self.int_const(condition) {
            // The dead arm may have the effect that a statement is there for.
            self.note_effect();
            return if known == 0 { otherwise(self) } else { then(self) };
        }
        let start = self.start();
        let yes = match self.arm(then) {
            Ok((_, Some(edge))) => Ok(edge),
            Ok((jumping, None)) => {
                self.guard(condition, [Some(jumping), None], span);
                return otherwise(self);
            }
            Err(Stop::Limit) => return Err(Stop::Limit),
            Err(stop) => Err(stop),
        };
        let no = self.arm(otherwise)?;
        self.merge_arms(condition, start, yes?, no, span)
    }

    fn merge_arms(
        &mut self,
        condition: Value,
        start: Start,
        yes: Edge,
        (otherwise, no): (Region, Option<Edge>),
        span: Span,
    ) -> Eval<Val> {
        let Some(no) = no else {
            self.guard(condition, [None, Some(otherwise)], span);
            self.ir.splice(yes.region);
            yes.changed.into_iter().for_each(|(id, val)| self.write(id, val));
            return Ok(yes.value);
        };
        let arms = [yes.region, otherwise];
        let mut joined = self.join(&[yes, no], start)?;
        for (arm, passed) in arms.into_iter().zip(joined.passed.drain(..)) {
            self.ir.set_exit(arm, Exit::Yield(passed));
        }
        let results = self.at(span).branch(condition, arms, joined.types.clone());
        let results = self.without_selections(&joined, results);
        self.resume(&joined, &results, span)
    }

    /// An `if` of which one arm jumps. The other is empty: its code follows the `if`.
    fn guard(&mut self, condition: Value, arms: [Option<Region>; 2], span: Span) {
        let function = &self.ir.function;
        if let Some(&RegionData { ref insts, exit: Exit::Yield(_), .. }) =
            arms[0].or(arms[1]).map(|it| &function.regions[it])
            && let [only] = insts[..]
            && let InstData { op: Op::Assert(_, message), span, .. } = function.insts[only].clone()
        {
            // An arm that only panics is an assertion of the opposite.
            let holds =
                if arms[0].is_some() { self.at(span).map(Not, &[condition]) } else { condition };
            self.has_dead_code = true;
            return self.at(span).assert(holds, &message);
        }
        let [then, otherwise] = arms.map(|arm| arm.unwrap_or_else(|| self.ir.region()));
        self.at(span).effect(Op::If { condition, then, otherwise });
    }

    /// Runs `body`, which jumps may leave. If one does at run time, it is
    /// [a branch](super::early), or else a loop of one iteration.
    pub fn leavable(
        &mut self,
        role: Role,
        label: Option<&Name>,
        span: Span,
        body: impl FnOnce(&mut Self) -> Eval<Val>,
    ) -> Eval<Val> {
        let depth = self.open(role, label);
        let result = body(self);
        self.end_leavable(depth, result, span)
    }

    fn end_leavable(&mut self, depth: usize, result: Eval<Val>, span: Span) -> Eval<Val> {
        let left_early = !self.frames[depth].edges.is_empty();
        let joined = match result {
            Ok(value) if left_early => self.land(Jump::Leave(depth, value)),
            Err(Stop::Jump(Jump::Fault)) if left_early => {
                self.land(Jump::Leave(depth, Kind::Absent.at(span)))
            }
            Err(Stop::Jump(jump)) if left_early => self.land(jump),
            result => {
                let region = self.pop().region;
                self.ir.splice(region);
                return match result {
                    Err(Stop::Jump(Jump::Leave(to, value))) if to == depth => Ok(value),
                    result => result,
                };
            }
        };
        let frame = self.close();
        joined?;
        if self.leaves_by_guards(&frame) {
            return self.as_branches(&frame, span);
        }
        self.open_ended_loop(&frame, Vec::new(), (1, Attributes::default()), span)
    }

    /// Emits the loop without a range whose body was `frame`, and goes on after its breaks.
    pub fn open_ended_loop(
        &mut self,
        frame: &Frame,
        inits: Vec<Value>,
        (stages, attributes): (u32, Attributes),
        span: Span,
    ) -> Eval<Val> {
        let op = Op::Loop { range: None, inits, body: frame.region, stages };
        if frame.edges.is_empty() {
            self.at(span).effect(op);
            *self.ir.last_attributes() = attributes;
            return Err(Stop::Jump(Jump::Return));
        }
        let mut joined = self.join(&frame.edges, frame.start)?;
        for (edge, passed) in frame.edges.iter().zip(joined.passed.drain(..)) {
            self.ir.set_exit(edge.region, Exit::Break(frame.region, passed));
        }
        let results = self.at(span).inst(op, joined.types.clone());
        *self.ir.last_attributes() = attributes;
        self.resume(&joined, &results, span)
    }

    pub fn break_expr(
        &mut self,
        label: Option<&Name>,
        value: Option<&Expr>,
        span: Span,
    ) -> Eval<Val> {
        let value = value.map_or(Ok(Val::unit(span)), |value| self.expr(value))?;
        let roles = [Role::Loop, Role::Unrolled, Role::Labelled];
        let depth = self.jump_target(&roles[..2 + usize::from(label.is_some())], label, span)?;
        Err(Stop::Jump(Jump::Leave(depth, value)))
    }

    pub fn continue_expr(&mut self, label: Option<&Name>, span: Span) -> Eval<Val> {
        let depth = self.jump_target(&[Role::Loop, Role::Iteration], label, span)?;
        Err(Stop::Jump(match self.frames[depth].role {
            Role::Loop => Jump::Repeat(depth),
            _ => Jump::Leave(depth, Val::unit(span)),
        }))
    }

    pub fn return_expr(&mut self, value: Option<&Expr>, span: Span) -> Eval<Val> {
        let value = value.map_or(Ok(Val::unit(span)), |value| self.expr(value))?;
        match self.frames.iter().rposition(|frame| frame.role == Role::Function) {
            Some(depth) => {
                self.check_returned(&value)?;
                Err(Stop::Jump(Jump::Leave(depth, value)))
            }
            None if value.is_unit() => Err(Stop::Jump(Jump::Return)),
            None => {
                self.reject_question_mark(&value, "a kernel cannot return a value")?;
                bail!(self, value.span, "a kernel cannot return a value")
            }
        }
    }

    /// Rejects `returned` for this `reason`, if it is what a `?` returns.
    pub fn reject_question_mark(&mut self, returned: &Val, reason: &str) -> Eval<()> {
        ensure!(
            self,
            returned.span.source_text().is_none_or(|text| text != "?"),
            returned.span,
            "this `?` may return {}, and {reason}",
            self.describe(returned),
            help = "use `let .. else`, a `match` or `unwrap_or(..)` in its place"
        );
        Ok(())
    }

    /// The innermost frame of the current function that has one of `roles`, and any `label`.
    fn jump_target(&mut self, roles: &[Role], label: Option<&Name>, span: Span) -> Eval<usize> {
        let frames = self.frames.iter().enumerate().rev();
        let found =
            frames.take_while(|(_, frame)| frame.role != Role::Function).find(|(_, frame)| {
                roles.contains(&frame.role)
                    && label.is_none_or(|it| frame.label.as_ref() == Some(&it.text))
            });
        match (found, label) {
            (Some((depth, _)), _) => Ok(depth),
            (None, Some(label)) => {
                bail!(self, label.span, "no enclosing loop is labelled `'{}`", label.text)
            }
            (None, None) => {
                bail!(self, span, "this is not inside a loop of its own function or closure")
            }
        }
    }
}
