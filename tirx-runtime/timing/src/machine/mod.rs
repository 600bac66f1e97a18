//! Predicts the machine code that ptxas makes of a kernel: its instructions, their order, and the
//! registers that they need.

mod class;
mod cost;
mod liveness;
mod schedule;
mod select;

use std::ops::Range;

use tirx_sim::trace::{Code, Geometry, Kind};

pub use self::class::Class;
pub use self::cost::{Cost, PIPES, Pipe, tensor_cycles};
use self::liveness::Liveness;
use self::schedule::Scheduler;
use crate::gpu::Gpu;

const MAX_REGISTERS: u32 = 255;
/// ptxas holds about nine in ten of a kernel's live values in registers, and recomputes the rest.
const HELD_TENTHS: u32 = 9;
/// It has this many more for the stack pointer, for temporaries, and for gaps that align vectors.
const RESERVED_REGISTERS: u32 = 12;
/// It spends up to this many more again to start loads early, where that costs no occupancy.
const SCHEDULING_REGISTERS: u32 = 24;

/// A machine instruction.
#[derive(Clone, Debug)]
pub struct Op {
    /// The PTX instruction that it comes from.
    pub instruction: usize,
    pub class: Class,
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
}

impl Op {
    /// Its operands, with a register that it updates named once.
    fn registers(&self) -> impl Iterator<Item = u32> {
        let reads = self.reads.iter().filter(|reg| !self.writes.contains(reg));
        reads.chain(&self.writes).copied()
    }
}

pub struct Block {
    /// Its PTX instructions.
    pub instructions: Range<usize>,
    pub ops: Vec<Op>,
}

/// The position of the block that holds a PTX instruction.
pub fn block_at(blocks: &[Block], instruction: usize) -> usize {
    blocks.partition_point(|block| block.instructions.end <= instruction)
}

pub struct Program {
    pub code: Code,
    pub blocks: Vec<Block>,
    /// One more than the highest number of a register in `blocks`.
    pub values: usize,
    /// The machine's registers that each thread takes.
    pub registers: u32,
    /// The most values that loops keep in local memory.
    pub spilled: u32,
}

impl Program {
    pub fn assemble(code: Code, geometry: &Geometry, gpu: &Gpu) -> Program {
        let (mut blocks, mut widths) = select::select(&code, &gpu.sm);
        let liveness = Liveness::of(&code, &blocks, &widths);
        let kind = |op: &Op| &code.instructions[op.instruction].kind;
        let wgmmas =
            blocks.iter().flat_map(|it| &it.ops).filter(|op| matches!(kind(op), Kind::Wgmma(_)));
        let scheduler = Scheduler {
            code: &code,
            widths: &widths,
            liveness: &liveness,
            cost: &|op| Cost::of(op.class, &code.instructions[op.instruction], gpu),
            accumulators: wgmmas.flat_map(|op| op.writes.clone()).collect(),
        };
        let mut needs = Vec::new();
        for (at, block) in blocks.iter_mut().enumerate() {
            let can_wait =
                |op: &Op| op.class != Class::Other || matches!(kind(op), Kind::Load { .. });
            let live = scheduler.schedule(at, &scheduler.sink(&block.ops, can_wait), 0).pressure;
            needs.push(live * HELD_TENTHS / 10 + RESERVED_REGISTERS);
            block.ops = scheduler.sink(&block.ops, |op| op.class != Class::Other);
        }
        let needed = needs.iter().copied().max().unwrap_or_default();

        let allowed = most_registers(geometry.warps_per_block.div_ceil(4) as u32, gpu);
        let allowed = geometry.register_limit.map_or(allowed, |limit| allowed.min(limit as u32));
        let warps_per_scheduler = gpu.sm.registers / (128 * needed.next_multiple_of(8).max(32));
        let wanted = (needed + SCHEDULING_REGISTERS).min(most_registers(warps_per_scheduler, gpu));
        // With `setmaxnreg`, the warps that need registers get them from those that do not.
        let trades = code.instructions.iter().any(|it| it.opcode.starts_with("setmaxnreg"));
        let usable = if trades { wanted } else { wanted.min(allowed) };

        for (at, block) in blocks.iter_mut().enumerate() {
            let limit = (usable.max(needs[at] + 8) - RESERVED_REGISTERS) * 10 / HELD_TENTHS;
            let order = scheduler.schedule(at, &block.ops, limit).order;
            block.ops = order.into_iter().map(|it| block.ops[it].clone()).collect();
        }
        let mut spilled = 0;
        for (at, block) in blocks.iter_mut().enumerate().filter(|it| liveness.is_in_loop[it.0]) {
            let excess = needs[at].saturating_sub(usable);
            spill(&mut block.ops, excess as usize, &mut widths);
            spilled = spilled.max(excess);
        }
        let registers = if trades { allowed } else { usable };
        Program { blocks, values: widths.len(), registers, spilled, code }
    }
}

/// The registers that a thread can have if a scheduler is to hold so many warps.
fn most_registers(warps: u32, gpu: &Gpu) -> u32 {
    (gpu.sm.registers / (128 * warps.max(1)) / 8 * 8).min(MAX_REGISTERS)
}

/// Adds `count` reloads to a block, evenly spaced, each just ahead of an instruction that needs it.
fn spill(ops: &mut Vec<Op>, count: usize, widths: &mut Vec<u32>) {
    // A short block uses only a few of the values that are live in it.
    let count = count.min(ops.len() / 4);
    let spacing = ops.len() / (count + 1);
    for (at, mut op) in std::mem::take(ops).into_iter().enumerate() {
        if at % spacing == spacing - 1 && at / spacing < count {
            widths.push(32);
            let reloaded = widths.len() as u32 - 1;
            let reload = Op {
                instruction: op.instruction,
                class: Class::Spill,
                reads: Vec::new(),
                writes: vec![reloaded],
            };
            ops.insert(ops.len().saturating_sub(8), reload);
            op.reads.push(reloaded);
        }
        ops.push(op);
    }
}
