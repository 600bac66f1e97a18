//! A kernel's instructions, as far as they bear on its time.

use crate::Site;
use crate::program::{
    self, Extent, Kernel, Op, Preset, Queue, Reg, Shape, Space, Strength, TensorAction, WgmmaA,
};

/// The instructions of a kernel and of the functions that it calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Code {
    /// In the order of the text.
    pub instructions: Vec<Instruction>,
    /// What each operand's number stands for.
    pub operands: Vec<Operand>,
}

/// Something that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// A register of this many bits.
    Register(u32),
    /// A literal, the address of a variable, or a size of the launch.
    Constant,
    /// A special register that differs among the lanes of a warp, such as `%tid.x`.
    Thread,
    /// One that differs only among warps or blocks, such as `%ctaid.x`.
    Block,
}

/// One PTX instruction. Its operands are indices into [`Code::operands`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    /// Its name and modifiers.
    pub opcode: String,
    /// Where it is.
    pub site: Site,
    /// What it does.
    pub kind: Kind,
    /// Whether it is the first of a basic block.
    pub starts_block: bool,
    /// The predicate that it runs under.
    pub guard: Option<u32>,
    /// Its other inputs.
    pub reads: Vec<u32>,
    /// Its results.
    pub writes: Vec<u32>,
    /// The addresses that it accesses. That of a copy's destination comes first.
    pub addresses: Vec<Address>,
}

/// An operand in square brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The operand that the offset is added to.
    pub base: u32,
    /// Whether it may be in shared or local memory.
    pub on_chip: bool,
    /// Whether it may be in global memory.
    pub global: bool,
}

/// The work of one matrix instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Product {
    /// The multiply-adds, without those of a sparse operand's zeros.
    pub multiply_adds: u32,
    /// The width of an element of the operands.
    pub bits: u8,
    /// The bytes of operands that it reads from shared memory.
    pub shared_bytes: u16,
}

/// The classes of instructions that take different paths through an SM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It only computes, within each thread.
    Arithmetic,
    /// It reads a parameter of the kernel.
    Parameter,
    /// A shuffle, a vote or another exchange within a warp.
    Exchange,
    /// A load, which the L1 cache may serve if `cached`.
    #[allow(missing_docs)]
    Load { cached: bool },
    /// A store.
    Store,
    /// `atom` or `red`.
    Atomic,
    /// `cp.async`, which the L1 cache may serve if `cached`.
    #[allow(missing_docs)]
    CopyAsync { cached: bool },
    /// A bulk or tensor copy, which `loads` if it reports to an mbarrier.
    #[allow(missing_docs)]
    Bulk { loads: bool, is_tensor: bool },
    /// It closes a group of asynchronous work.
    Commit(Queue),
    /// It waits for all groups but the newest `keep`, or with `None` for all work.
    #[allow(missing_docs)]
    Wait { queue: Queue, keep: Option<u64>, reads_only: bool },
    /// `mma` or `wmma.mma`.
    Mma(Product),
    /// One warp's quarter of a `wgmma.mma_async`.
    Wgmma(Product),
    /// `tcgen05.mma`, `tcgen05.cp` or `tcgen05.commit`.
    TensorCore,
    /// A load from tensor memory, or a store to it.
    TensorMove,
    /// A named barrier.
    Barrier,
    /// `barrier.cluster.arrive`.
    ClusterArrive,
    /// `barrier.cluster.wait`.
    ClusterWait,
    /// An operation on an mbarrier.
    Mbarrier,
    /// A fence that waits for the warp's accesses to global memory.
    GlobalFence,
    /// Anything else that accesses to memory stay on their side of.
    Fence,
    /// A hint.
    Hint,
    /// A branch to one of these instructions.
    Branch(Vec<u32>),
    /// A call.
    Call,
    /// The end of a thread or of a function.
    Return,
}

impl Product {
    pub(crate) fn new(shape: Shape, bits: u32, is_sparse: bool, shared_bytes: usize) -> Product {
        let multiply_adds = (shape.m * shape.n * shape.k) >> u32::from(is_sparse);
        let (bits, shared_bytes) = (bits as u8, shared_bytes as u16);
        Product { multiply_adds: multiply_adds as u32, bits, shared_bytes }
    }
}

impl Code {
    pub(crate) fn of(kernel: &Kernel) -> Code {
        let operand = |&mask: &u64| match mask {
            0 => Operand::Constant,
            _ => Operand::Register(mask.count_ones()),
        };
        let mut operands: Vec<_> = kernel.widths.iter().map(operand).collect();
        for &(reg, preset) in &kernel.presets {
            operands[reg.0 as usize] = match preset {
                Preset::Thread(_) | Preset::Lane | Preset::LaneMask(_) => Operand::Thread,
                Preset::Block(_) | Preset::Cluster(_) | Preset::Warp | Preset::SmId => {
                    Operand::Block
                }
                Preset::BlockInCluster(_) | Preset::BlockRank => Operand::Block,
                _ => Operand::Constant,
            };
        }
        let all = kernel.code.iter().zip(&kernel.origins).zip(kernel.block_lengths());
        let instructions = all.map(|((instruction, (site, opcode)), block_length)| {
            let program::Instruction { guard, reads, presets, writes, op, .. } = instruction;
            let number = |reg: &Reg| reg.0;
            Instruction {
                opcode: opcode.clone(),
                site: site.clone(),
                kind: kind(kernel, op, opcode),
                starts_block: block_length > 0,
                guard: guard.map(|guard| guard.reg.0),
                reads: reads.iter().chain(presets).map(number).collect(),
                writes: writes.iter().map(number).collect(),
                addresses: op.addresses().into_iter().map(Address::of).collect(),
            }
        });
        Code { instructions: instructions.collect(), operands }
    }
}

impl Address {
    fn of(program::Address { base, space, .. }: program::Address) -> Address {
        let global = matches!(space, Space::Global | Space::Generic);
        Address { base: base.0, on_chip: space != Space::Global, global }
    }
}

fn kind(kernel: &Kernel, op: &Op, opcode: &str) -> Kind {
    let cached = !opcode.split('.').any(|modifier| modifier == "cg");
    let target = |&label: &usize| kernel.labels[label] as u32;
    match op {
        Op::Compute { .. } | Op::ConvertFour { .. } | Op::Clock(_) | Op::ActiveMask(_) => {
            Kind::Arithmetic
        }
        Op::Collective(_) | Op::Transpose { .. } => Kind::Exchange,
        Op::Load(access) if access.address.space == Space::Param => Kind::Parameter,
        Op::Load(access) => {
            Kind::Load { cached: cached && access.semantics.strength != Strength::Gpu }
        }
        Op::MoveTiles { store: false, .. } => Kind::Load { cached },
        Op::MoveByteTiles(movement) if !movement.stores() => Kind::Load { cached },
        Op::MoveFragment(movement) if !movement.store => Kind::Load { cached },
        Op::Store(_) | Op::StoreAsync { .. } | Op::Zero { .. } => Kind::Store,
        Op::MoveTiles { .. } | Op::MoveByteTiles(_) | Op::MoveFragment(_) => Kind::Store,
        Op::Atomic { .. } => Kind::Atomic,
        Op::CopyAsync(_) => Kind::CopyAsync { cached },
        Op::Bulk(bulk) => Kind::Bulk {
            loads: bulk.mbarrier.is_some(),
            is_tensor: !matches!(bulk.extent, Extent::Bytes(_)),
        },
        &Op::Commit(queue) => Kind::Commit(queue),
        &Op::Wait { queue, keep, reads_only } => Kind::Wait { queue, keep, reads_only },
        Op::Mma(mma) => {
            let shape = Shape { m: mma.batch * mma.shape.m, ..mma.shape };
            Kind::Mma(Product::new(shape, mma.a.element.bits(), mma.positions.is_some(), 0))
        }
        Op::Wgmma(wgmma) => {
            let (Shape { m, n, k }, bits) = (wgmma.shape, wgmma.b.element.bits());
            // The four warps share one read of B, and a row of A has 32 bytes.
            let a_bytes = if matches!(wgmma.a, WgmmaA::Shared(_)) { 32 * m } else { 0 };
            let shared_bytes = a_bytes + n * k * bits as usize / 8 / 4;
            Kind::Wgmma(Product::new(wgmma.shape, bits, wgmma.positions.is_some(), shared_bytes))
        }
        Op::Tcgen05(instruction) => match instruction.action {
            TensorAction::Mma(_) | TensorAction::Copy(_) | TensorAction::Commit { .. } => {
                Kind::TensorCore
            }
            TensorAction::Move(_) => Kind::TensorMove,
            _ => Kind::Fence,
        },
        Op::Barrier(_) => Kind::Barrier,
        Op::ClusterArrive => Kind::ClusterArrive,
        Op::ClusterWait => Kind::ClusterWait,
        Op::Mbarrier { .. } => Kind::Mbarrier,
        Op::Fence(Strength::Gpu) | Op::CopyMap { .. } => Kind::GlobalFence,
        Op::Fence(_) | Op::ProxyFence { .. } | Op::WgmmaFence | Op::Sleep | Op::Print(_) => {
            Kind::Fence
        }
        Op::FenceBeforeSync | Op::FenceAfterSync => Kind::Fence,
        Op::SetRegisterCount { .. } | Op::ReplaceMapField { .. } => Kind::Fence,
        Op::Nothing => Kind::Hint,
        Op::Branch { label } => Kind::Branch(vec![target(label)]),
        Op::BranchTable { labels, .. } => Kind::Branch(labels.iter().map(target).collect()),
        Op::Call(_) => Kind::Call,
        Op::Return | Op::Exit | Op::Trap(_) | Op::NotModelled(_) => Kind::Return,
    }
}
