//! Skips the iterations of a counted loop, so that counting its instructions takes constant time.
//!
//! If three iterations execute the same linear instructions, and every value moves by the same step
//! twice, then it keeps moving so. All comparisons keep their results until a value wraps around or
//! two meet, and the loop jumps to just before the first iteration in which that can happen.

use crate::exec::cluster::Cluster;
use crate::exec::registers::Registers;
use crate::exec::step::Active;
use crate::exec::warp::each;
use crate::program::{Kernel, Op, Reg, Row};

/// A loop is first watched after this many iterations, and then each time their number doubles.
const FIRST_WATCH: u64 = 8;
const WATCHED_ITERATIONS: usize = 3;
/// The most instructions of the slice that an iteration may have.
const LONGEST_ITERATION: usize = 256;
/// The most steps that a skip counts as, so that an endless loop still reaches the step limit soon.
const STEPS_PER_SKIP: u64 = 1000;

/// The innermost loop that a warp is in.
#[derive(Default)]
pub struct LoopWatch {
    branch: usize,
    iterations: u64,
    /// While it is watched, what each iteration has executed.
    log: Vec<Vec<Executed>>,
    /// The warp's count of instructions when the last iteration began.
    instructions: u64,
}

struct Executed {
    pc: usize,
    lanes: u32,
    /// Three sources and the result.
    values: [(Reg, Row); 4],
}

const RESULT: usize = 3;

impl LoopWatch {
    /// Logs an instruction that is about to be executed.
    pub fn log(&mut self, at: Active, kernel: &Kernel, registers: &Registers) {
        let Some(iteration) = self.log.last_mut() else { return };
        if let Some(Executed { values: [.., (reg, result)], .. }) = iteration.last_mut() {
            *result = registers[*reg];
        }
        let instruction = &kernel.code[at.pc];
        let first = |regs: &[Reg], at: usize| regs.get(at).copied().unwrap_or(Reg::ZERO);
        let sources = match &instruction.op {
            Op::Compute { sources, .. } => sources,
            _ => &instruction.reads[..],
        };
        let regs = [
            first(sources, 0),
            first(sources, 1),
            first(sources, 2),
            first(&instruction.writes, 0),
        ];
        iteration.push(Executed {
            pc: at.pc,
            lanes: at.lanes,
            values: regs.map(|it| (it, registers[it])),
        });
        if iteration.len() > LONGEST_ITERATION {
            self.log.clear();
        }
    }
}

impl Cluster<'_> {
    /// Ends an iteration at a backward branch, and skips as many more as are sure to be like it.
    pub fn end_iteration(&mut self, at: Active) {
        let Some(recorder) = &mut self.recorder else { return };
        let warp = &mut recorder.warps[at.warp];
        let watch = &mut warp.loop_watch;
        if watch.branch != at.pc {
            *watch = LoopWatch { branch: at.pc, ..LoopWatch::default() };
        }
        watch.iterations += 1;
        let length =
            warp.instructions - std::mem::replace(&mut watch.instructions, warp.instructions);
        match &watch.log[..] {
            [] if watch.iterations < FIRST_WATCH || !watch.iterations.is_power_of_two() => {}
            [first, second, third] => {
                let (kernel, registers) = (self.grid.kernel, &mut self.warps[at.warp].registers);
                if let Some(count @ 1..) = steady_iterations(kernel, [first, second, third]) {
                    advance(kernel, registers, [second, third], count);
                    let skipped = length.saturating_mul(count);
                    warp.instructions = warp.instructions.saturating_add(skipped);
                    recorder.instructions = recorder.instructions.saturating_add(skipped);
                    self.steps += count.min(STEPS_PER_SKIP);
                    watch.iterations = 0;
                }
                watch.log.clear();
            }
            _ => watch.log.push(Vec::new()),
        }
    }
}

/// The difference of two values of a register, with its sign.
fn difference(new: u64, old: u64, mask: u64) -> i64 {
    (new.wrapping_sub(old) << (mask.leading_zeros() % 64)) as i64 >> (mask.leading_zeros() % 64)
}

/// How often `step` can be added to `value` before it reaches zero or changes its sign bit.
fn steps_within_half(value: u64, step: i64, mask: u64) -> u64 {
    let half = mask >> 1;
    let room = if step > 0 { half - (value & half) } else { (value & half).saturating_sub(1) };
    match (step, value & half) {
        (0, _) => u64::MAX,
        (_, 0) => 0,
        _ => room / step.unsigned_abs(),
    }
}

/// How many more iterations are sure to be like these, if the loop is steady.
fn steady_iterations(kernel: &Kernel, log: [&Vec<Executed>; WATCHED_ITERATIONS]) -> Option<u64> {
    let [first, second, third] = log;
    let mut count = u64::MAX;
    (first.len() == third.len() && second.len() == third.len()).then_some(())?;
    for ((first, second), third) in first.iter().zip(second).zip(third) {
        let is_alike = |other: &Executed| (other.pc, other.lanes) == (third.pc, third.lanes);
        (is_alike(first) && is_alike(second)).then_some(())?;
        let masks = third.values.each_ref().map(|value| kernel.widths[value.0.0 as usize]);
        let (mut moves, opcode) = ([false; 4], &kernel.origins[third.pc].1);
        let compares = ["setp", "min", "max"].iter().any(|name| opcode.starts_with(name));
        for lane in each(third.lanes) {
            let value = |of: &Executed, at: usize| of.values[at].1[lane];
            let mut steps = [0; 4];
            for (at, &mask) in masks.iter().enumerate() {
                steps[at] = difference(value(third, at), value(second, at), mask);
                (steps[at] == difference(value(second, at), value(first, at), mask))
                    .then_some(())?;
                moves[at] |= steps[at] != 0;
                count = count.min(steps_within_half(value(third, at), steps[at], mask));
            }
            if compares {
                let gap = value(third, 0).wrapping_sub(value(third, 1));
                let step = steps[0].wrapping_sub(steps[1]);
                count = count.min(steps_within_half(gap, step, masks[0] | masks[1]));
            }
        }
        let instruction = &kernel.code[third.pc];
        let is_logged = instruction.reads.len() <= RESULT && !matches!(instruction.op, Op::Call(_));
        let is_single = instruction.writes.len() == 1 || compares;
        (is_logged && (moves == [false; 4] || is_single && is_linear(opcode, moves)))
            .then_some(())?;
    }
    (count < u64::MAX).then_some(count)
}

/// Whether an instruction's result moves evenly if the sources in `moves` do.
fn is_linear(opcode: &str, [first, second, third, _]: [bool; 4]) -> bool {
    let mut parts = opcode.split('.');
    let name = parts.next().unwrap_or_default();
    let is_plain = |part: &str| !part.contains('f') && !matches!(part, "sat" | "hi" | "cc");
    parts.filter(|_| name != "selp" && name != "mov").all(is_plain)
        && match name {
            "add" | "sub" | "neg" | "mov" | "cvt" | "cvta" | "min" | "max" => true,
            "mul" | "mad" => !(first && second),
            "shl" => !second,
            "setp" | "selp" => !third,
            _ => false,
        }
}

/// Gives the registers the values that they have `count` iterations after the last of `log`.
fn advance(kernel: &Kernel, registers: &mut Registers, log: [&Vec<Executed>; 2], count: u64) {
    for (old, new) in log[0].iter().zip(log[1]) {
        let ((_, old), (reg, values)) = (&old.values[RESULT], &new.values[RESULT]);
        let mask = kernel.widths[reg.0 as usize];
        for lane in each(new.lanes).filter(|_| mask != 0) {
            let step = difference(values[lane], old[lane], mask) as u64;
            registers[*reg][lane] = values[lane].wrapping_add(step.wrapping_mul(count));
        }
    }
}
