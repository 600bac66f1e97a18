//! Finds the instructions that a trace has to execute: a backward slice from the kernel's addresses
//! and branches.
//!
//! The slice follows registers alone. Memory is left to the [`Recorder`](super::Recorder), which
//! notices when a load in the slice reads what a store outside it should have written.

use std::collections::BTreeSet;

use crate::program::{
    CollectiveKind, Instruction, Kernel, MbarrierAction, Op, Reg, Space, Strength, TensorAction,
};

/// What a slice is enough to find out. Each is smaller than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The path of each warp, and every address.
    Addresses,
    /// The paths, with the warps waiting for each other.
    Synchronisation,
    /// The paths, provided that no warp's depends on another.
    Branches,
}

/// What a trace does with an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Skip,
    /// It notes the addresses, and moves no data.
    Observe,
    /// It is a test of an mbarrier, which succeeds at once.
    Pass,
    Execute,
}

pub struct Slice {
    pub purpose: Purpose,
    /// These three are by instruction.
    pub roles: Vec<Role>,
    /// The next instruction that is not skipped, or that starts a basic block.
    pub next: Vec<u32>,
    pub block_lengths: Vec<u32>,
    /// Where each row is kept. Those that the slice does not read share the place of [`Reg::SINK`].
    pub slots: Vec<u32>,
}

impl Slice {
    /// `stores` are the instructions whose data is known to matter.
    pub fn new(kernel: &Kernel, purpose: Purpose, stores: &BTreeSet<usize>) -> Slice {
        let code = &kernel.code;
        let mut writers = vec![Vec::new(); kernel.widths.len()];
        for (pc, instruction) in code.iter().enumerate() {
            instruction.writes.iter().for_each(|reg| writers[reg.0 as usize].push(pc));
        }
        let mut roles: Vec<Role> = code.iter().map(|it| least_role(it, purpose)).collect();
        let (mut wanted, mut to_execute) = (Vec::new(), Vec::new());
        for (pc, instruction) in code.iter().enumerate() {
            match roles[pc] {
                Role::Execute => to_execute.push(pc),
                Role::Observe => wanted.extend(observed_operands(instruction)),
                Role::Pass | Role::Skip => {}
            }
        }
        if purpose != Purpose::Branches {
            to_execute.extend(stores);
        }
        if !kernel.functions.is_empty() {
            // Arguments and results pass through registers and frames that no instruction names.
            let routines = kernel.functions.values();
            wanted.extend(routines.flat_map(|routine| &routine.registers));
            let in_frame = |op: &Op| op.addresses().iter().any(|it| it.space == Space::Local);
            to_execute.extend((0..code.len()).filter(|&pc| in_frame(&code[pc].op)));
        }

        let mut is_needed = vec![false; kernel.widths.len()];
        let mut needs_tensor_memory = false;
        while !(wanted.is_empty() && to_execute.is_empty()) {
            for pc in std::mem::take(&mut to_execute) {
                let Instruction { guard, reads, presets, op, .. } = &code[pc];
                wanted.extend(guard.map(|guard| guard.reg));
                if roles[pc] != Role::Pass {
                    roles[pc] = Role::Execute;
                    wanted.extend(reads.iter().chain(presets));
                }
                if uses_tensor_memory(op) && !std::mem::replace(&mut needs_tensor_memory, true) {
                    to_execute
                        .extend((0..code.len()).filter(|&it| uses_tensor_memory(&code[it].op)));
                }
            }
            for reg in wanted.drain(..) {
                if !std::mem::replace(&mut is_needed[reg.0 as usize], true) {
                    to_execute.extend(&writers[reg.0 as usize]);
                }
            }
        }

        let block_lengths = kernel.block_lengths();
        let mut next: Vec<u32> = (1..=code.len() as u32).collect();
        for pc in (1..code.len()).rev() {
            if roles[pc] == Role::Skip && block_lengths[pc] == 0 {
                next[pc - 1] = next[pc];
            }
        }
        let mut free_slots = Reg::RESERVED..;
        let slots = (0..).zip(is_needed).map(|(row, is_needed)| match row {
            ..Reg::RESERVED => row,
            _ if is_needed => free_slots.next().unwrap_or_default(),
            _ => Reg::SINK.0,
        });
        Slice { purpose, roles, next, block_lengths, slots: slots.collect() }
    }

    /// Whether anything reads a result of `instruction`.
    pub fn needs_result(&self, instruction: &Instruction) -> bool {
        instruction.writes.iter().any(|reg| self.slots[reg.0 as usize] != Reg::SINK.0)
    }
}

/// The role of an instruction whose results nothing needs.
fn least_role(Instruction { op, guard, .. }: &Instruction, purpose: Purpose) -> Role {
    let synchronising = |role| if purpose == Purpose::Branches { Role::Skip } else { role };
    let addressing = if purpose == Purpose::Addresses { Role::Observe } else { Role::Skip };
    match op {
        Op::Branch { .. } | Op::BranchTable { .. } | Op::Call(_) | Op::Return => Role::Execute,
        Op::Exit | Op::Trap(_) | Op::NotModelled(_) => Role::Execute,
        Op::Mbarrier { action: MbarrierAction::Test { .. }, .. }
            if purpose == Purpose::Branches =>
        {
            Role::Pass
        }
        Op::Barrier(_) | Op::ClusterArrive | Op::ClusterWait | Op::Mbarrier { .. } => {
            synchronising(Role::Execute)
        }
        Op::Sleep | Op::SetRegisterCount { .. } => synchronising(Role::Execute),
        Op::ReplaceMapField { .. } | Op::CopyMap { .. } => synchronising(Role::Execute),
        Op::Collective(it) if it.kind == CollectiveKind::Sync => synchronising(Role::Execute),
        Op::Tcgen05(_) if !uses_tensor_memory(op) => synchronising(Role::Execute),
        Op::Bulk(_) | Op::StoreAsync { .. } | Op::Atomic { .. } => synchronising(Role::Observe),
        Op::Store(access) if access.semantics.strength != Strength::Weak => {
            synchronising(Role::Observe)
        }
        Op::Load(access) if access.address.space == Space::Param => Role::Skip,
        Op::Tcgen05(_) => addressing,
        Op::Compute { .. } | Op::ConvertFour { .. } | Op::Collective(_) => Role::Skip,
        _ if guard.is_some() || !op.addresses().is_empty() => addressing,
        _ => Role::Skip,
    }
}

fn uses_tensor_memory(op: &Op) -> bool {
    use TensorAction::{Copy, Mma, Move};
    matches!(op, Op::Tcgen05(it) if matches!(it.action, Copy(_) | Mma(_) | Move(_)))
}

/// The operands that say whether, where and how much an instruction accesses.
fn observed_operands(Instruction { op, guard, reads, presets, .. }: &Instruction) -> Vec<Reg> {
    let mut operands: Vec<Reg> = op.addresses().iter().map(|address| address.base).collect();
    operands.extend(guard.map(|guard| guard.reg));
    match op {
        Op::CopyAsync(_) | Op::Bulk(_) | Op::Zero { .. } => {
            operands.extend(reads.iter().chain(presets));
        }
        Op::MoveFragment(movement) => operands.push(movement.stride),
        Op::Tcgen05(instruction) => {
            if let TensorAction::Mma(mma) = &instruction.action {
                operands.push(mma.descriptor);
            }
        }
        _ => {}
    }
    operands
}
