//! A decoded kernel: what `decode` makes and `exec` runs.
//!
//! Names are gone. Every operand, be it a register, a literal, a special register or a variable's
//! address, is a row of 32 values in a warp's register file.

mod matrix;
mod tcgen05;

use std::collections::BTreeMap;

pub use self::matrix::{
    BlockScales, ByteShape, Fragment, Mma, MoveByteTiles, MoveFragment, Positions, Shape,
    SharedMatrix, Wgmma, WgmmaA,
};
pub use self::tcgen05::{
    Collector, MmaKind, MoveShape, Pick, Scales, Tcgen05, TensorA, TensorAction, TensorCopy,
    TensorMma, TensorMove,
};
use crate::Site;
use crate::numeric::{Extremum, Int, Update};
use crate::tensor_map::Field;

/// One register of a warp: a value for each lane.
pub type Row = [u64; 32];
/// Computes a row from up to four others.
pub type RowFunction = Box<dyn Fn([&Row; 4], &mut Row) + Send + Sync>;

/// The index of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(pub u32);

impl Reg {
    /// Always zero.
    pub const ZERO: Reg = Reg(0);
    /// Takes the results that nobody wants.
    pub const SINK: Reg = Reg(1);
    /// The local address of the running function's frame.
    pub const FRAME: Reg = Reg(2);
    /// The carry flag of extended-precision arithmetic.
    pub const CARRY: Reg = Reg(3);
    /// How many rows have a fixed meaning.
    pub const RESERVED: u32 = 4;
}

/// Where shared, local and parameter memory appear among generic addresses. Each spans 2³² bytes.
pub const SHARED_WINDOW: u64 = 1 << 40;
pub const LOCAL_WINDOW: u64 = 2 << 40;
pub const PARAM_WINDOW: u64 = 3 << 40;
/// The address of a module's first function. The others follow, one byte apart.
pub const FUNCTION_BASE: u64 = 4 << 40;
/// As on the hardware, a block's first kilobyte of shared memory is the system's.
pub const SHARED_BASE: u64 = 1024;
/// A shared address holds its block's rank in the cluster from this bit up.
pub const RANK_SHIFT: u32 = 24;
/// The most local memory that a thread can have.
pub const MAX_LOCAL_BYTES: u64 = 512 * 1024;

/// An `.entry`, with the functions that it calls.
#[derive(Default)]
pub struct Kernel {
    pub code: Vec<Instruction>,
    /// The place and opcode of each instruction.
    pub origins: Vec<(Site, String)>,
    /// The instruction that each label stands before.
    pub labels: Vec<usize>,
    /// For each row, the bits of its declared register; none if it is something else.
    pub widths: Vec<u64>,
    pub register_names: BTreeMap<u32, String>,
    /// The rows that start with a value.
    pub presets: Vec<(Reg, Preset)>,
    pub entry: Routine,
    /// By position in the module.
    pub functions: BTreeMap<u64, Routine>,
    /// The name, offset and size of each parameter.
    pub params: Vec<(String, usize, usize)>,
    pub static_shared_bytes: u64,
    pub shared_variables: Vec<SharedVariable>,
    pub dynamic_shared_align: u64,
    pub directives: Vec<tirx_ptx::Directive>,
    /// Whether the order of blocks can change the result, or blocks can wait for each other.
    pub blocks_interact: bool,
}

impl Kernel {
    /// The numbers of a directive such as `reqntid`, padded with ones.
    pub fn directive(&self, name: &str) -> Option<[u32; 3]> {
        let values = &self.directives.iter().find(|d| d.name == name)?.values;
        Some([0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(1)))
    }

    /// For each instruction that starts a basic block, the length of that. The others have 0.
    pub fn block_lengths(&self) -> Vec<u32> {
        let after_jumps = (1..self.code.len()).filter(|pc| self.code[pc - 1].op.ends_block());
        let mut starts: Vec<usize> = after_jumps.chain(self.labels.iter().copied()).collect();
        starts.extend([0, self.code.len()]);
        starts.sort_unstable();
        starts.dedup();
        let mut lengths = vec![0; self.code.len()];
        starts.windows(2).for_each(|pair| lengths[pair[0]] = (pair[1] - pair[0]) as u32);
        lengths
    }

    /// The shared address at which dynamic shared memory starts.
    pub fn dynamic_shared_start(&self) -> u64 {
        (SHARED_BASE + self.static_shared_bytes).next_multiple_of(self.dynamic_shared_align.max(1))
    }
}

pub struct SharedVariable {
    pub name: String,
    pub addresses: std::ops::Range<u64>,
    pub element_bytes: u64,
}

/// The body of an entry or function.
#[derive(Default)]
pub struct Routine {
    pub start: usize,
    pub frame_bytes: u64,
    pub params: Vec<Slot>,
    pub returns: Vec<Slot>,
    /// What a recursive call has to save.
    pub registers: Vec<Reg>,
}

/// Where an argument or result of a call is kept.
#[derive(Clone, Copy)]
pub enum Slot {
    /// `count` rows from `first`, each with an element of this many bytes.
    Registers {
        first: Reg,
        count: u32,
        bytes: u32,
    },
    Frame {
        offset: u64,
        bytes: u64,
    },
}

impl Slot {
    /// All of one row.
    pub fn scalar(first: Reg) -> Slot {
        Slot::Registers { first, count: 1, bytes: 8 }
    }
}

/// The system's shared memory that cooperative groups use for tiles of several warps. It starts as
/// zeros, and only a kernel that reads `%reserved_smem_offset_1` may touch it.
pub const RESERVED_SHARED: std::ops::Range<u64> = SHARED_BASE / 2..SHARED_BASE;

/// The first value of a row. The `usize` of a vector is its axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    /// What approximate instructions draw their errors from; zero for no errors.
    ApproximationSeed,
    /// An offset in this block's shared memory, as an address.
    Shared(u64),
    DynamicShared,
    DynamicSharedBytes,
    TotalSharedBytes,
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Cluster(usize),
    ClusterCount(usize),
    BlockInCluster(usize),
    ClusterSize(usize),
    BlockRank,
    BlocksInCluster,
    Lane,
    Warp,
    SmId,
    SmCount,
    /// The 32 bits from this one of the address of a cooperative launch's workspace.
    GridWorkspace(u32),
    /// The address of [`RESERVED_SHARED`].
    ReservedShared,
    IsExplicitCluster,
    /// The mask of the lanes below, at and above this one, as chosen.
    LaneMask([bool; 3]),
}

#[derive(Default)]
pub struct Instruction {
    pub guard: Option<Predicate>,
    /// Whether all live lanes of a warp must execute it together.
    pub aligned: bool,
    /// Whether it is a `mov`.
    pub moves: bool,
    /// The additions and multiplications of floats that each lane does.
    pub flops: u32,
    /// The declared registers among its operands.
    pub reads: Vec<Reg>,
    pub writes: Vec<Reg>,
    /// The literals, special registers and addresses of variables among them.
    pub presets: Vec<Reg>,
    pub op: Op,
}

#[derive(Clone, Copy)]
pub struct Predicate {
    pub reg: Reg,
    pub negated: bool,
}

#[derive(Default)]
pub enum Op {
    /// Any instruction without effects. All outputs see the old sources.
    Compute {
        sources: [Reg; 4],
        outputs: Vec<(Reg, RowFunction)>,
    },
    /// `cvt.rs` of four values, whose random bits are one source more than `Compute` has.
    ConvertFour {
        to: Reg,
        sources: [Reg; 5],
        function: Box<dyn Fn([u64; 5]) -> u64 + Send + Sync>,
    },
    Clock(Reg),
    ActiveMask(Reg),
    /// A hint, or a fence for something that is not checked.
    #[default]
    Nothing,
    Fence(Strength),
    /// `fence.proxy.async`, for these state spaces.
    ProxyFence {
        shared: bool,
        global: bool,
    },
    WgmmaFence,
    /// The two forms of `tcgen05.fence`.
    FenceBeforeSync,
    FenceAfterSync,
    Sleep,

    Branch {
        label: usize,
    },
    BranchTable {
        index: Reg,
        labels: Vec<usize>,
    },
    Call(Call),
    /// A call of `vprintf`.
    Print(Call),
    Return,
    Exit,
    Trap(&'static str),
    NotModelled(String),

    Load(Access),
    Store(Access),
    /// The operands are the `values` of the access.
    Atomic {
        access: Access,
        update: Update,
        swap: Vec<Reg>,
        results: Vec<Reg>,
    },
    /// `st.bulk`.
    Zero {
        address: Address,
        bytes: Reg,
    },

    Collective(Collective),
    Barrier(Barrier),
    ClusterArrive,
    ClusterWait,
    SetRegisterCount {
        count: Reg,
        increases: bool,
    },
    Mbarrier {
        address: Address,
        action: MbarrierAction,
        result: Reg,
    },

    CopyAsync(CopyAsync),
    Bulk(Box<Bulk>),
    /// `st.async` and `red.async`.
    StoreAsync {
        access: Access,
        update: Option<Update>,
        mbarrier: Address,
    },
    Commit(Queue),
    /// Completes all groups but the newest `keep`, or with `None` even what is not committed.
    Wait {
        queue: Queue,
        keep: Option<u64>,
        reads_only: bool,
    },
    ReplaceMapField {
        map: Address,
        field: Field,
        index: Reg,
        value: Reg,
    },
    CopyMap {
        to: Address,
        from: Address,
    },

    /// `ldmatrix` and `stmatrix`: one register for each 8x8 matrix.
    MoveTiles {
        address: Address,
        tiles: Vec<Reg>,
        transpose: bool,
        store: bool,
    },
    MoveByteTiles(MoveByteTiles),
    Transpose {
        to: Reg,
        from: Reg,
    },
    MoveFragment(Box<MoveFragment>),
    Mma(Box<Mma>),
    Wgmma(Box<Wgmma>),
    Tcgen05(Box<Tcgen05>),
}

impl Op {
    fn ends_block(&self) -> bool {
        use Op::*;
        matches!(self, Branch { .. } | BranchTable { .. } | Call(_) | Return | Exit | Trap(_))
    }

    /// The addresses of the data that it moves, with a copy's destination first.
    pub fn addresses(&self) -> Vec<Address> {
        match self {
            Op::Load(access) | Op::Store(access) | Op::Atomic { access, .. } => {
                vec![access.address]
            }
            Op::StoreAsync { access, mbarrier, .. } => vec![access.address, *mbarrier],
            Op::Zero { address, .. } | Op::MoveTiles { address, .. } => vec![*address],
            Op::MoveByteTiles(movement) => vec![movement.address],
            Op::MoveFragment(movement) => vec![movement.address],
            Op::CopyAsync(copy) => vec![copy.to, copy.from],
            Op::Bulk(bulk) => vec![bulk.to, bulk.from],
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    /// This block's shared memory.
    Shared,
    /// The shared memory of any block in the cluster.
    Cluster,
    Local,
    /// The kernel's parameters.
    Param,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: u64,
    /// The bits of the sum that count.
    pub mask: u64,
}

/// Whom an access is atomic for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    #[default]
    Weak,
    /// Weak, and made by its lanes as one: it is over as soon as it is for any of them.
    Collective,
    /// The scope `cta` or `cluster`.
    Cluster,
    /// The scope `gpu` or `sys`.
    Gpu,
}

/// What an access orders.
#[derive(Clone, Copy, Default)]
pub struct Semantics {
    pub strength: Strength,
    pub acquires: bool,
    pub releases: bool,
}

/// Consecutive values in memory, and their registers.
pub struct Access {
    pub address: Address,
    pub element: Int,
    pub values: Vec<Reg>,
    pub semantics: Semantics,
}

impl Access {
    /// The registers of each 16 bytes.
    #[inline]
    pub fn cells(&self) -> std::slice::Chunks<'_, Reg> {
        self.values.chunks(128 >> self.element.bits.ilog2())
    }

    pub fn element_bytes(&self) -> usize {
        self.element.bits as usize / 8
    }

    pub fn bytes(&self) -> usize {
        self.element_bytes() * self.values.len()
    }
}

pub struct Call {
    pub target: Reg,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// An exchange among the lanes of a mask, which need not be at the same instruction.
pub struct Collective {
    pub kind: CollectiveKind,
    pub members: Reg,
    pub sources: [Reg; 3],
    /// Whether the first source is a negated predicate.
    pub negated: bool,
    pub value: Reg,
    pub flag: Reg,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CollectiveKind {
    Sync,
    ShuffleUp,
    ShuffleDown,
    ShuffleButterfly,
    ShuffleIndex,
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Int),
    MatchAll(Int),
    Reduce(Update),
    ReduceFloats(Extremum),
    Elect,
}

pub struct Barrier {
    pub id: Reg,
    pub threads: Option<Reg>,
    pub waits: bool,
    /// What `bar.red` computes, where to and from what.
    pub reduction: Option<(Reduction, Reg, Predicate)>,
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Count,
    All,
    Any,
}

#[derive(Clone, Copy)]
pub enum MbarrierAction {
    Init {
        count: Reg,
    },
    Invalidate,
    Arrive {
        count: Reg,
        expect_bytes: Reg,
        leaves: bool,
    },
    Expect {
        bytes: Reg,
    },
    Complete {
        bytes: Reg,
    },
    /// `phase` is a parity or the state from an arrival, whose lowest bit is the parity.
    Test {
        phase: Reg,
    },
    /// Arrives once this thread's earlier `cp.async` copies have completed.
    ArriveAfterCopies {
        counted: bool,
    },
}

/// A kind of asynchronous work that completes in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// `cp.async`.
    Copy,
    /// Bulk and tensor copies that report to no mbarrier.
    Bulk,
    /// `wgmma.mma_async`.
    Wgmma,
}

pub struct CopyAsync {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    pub source_bytes: Reg,
    pub ignore_source: Predicate,
}

/// `cp.async.bulk` and `cp.reduce.async.bulk`, with or without `.tensor`.
pub struct Bulk {
    pub to: Address,
    pub from: Address,
    pub extent: Extent,
    /// The type of a tensor reduction is replaced by that of its map.
    pub update: Option<Update>,
    /// Without one, the copy completes with its group.
    pub mbarrier: Option<Address>,
    pub multicast: Option<Reg>,
    /// Whether a multicast reports to one block of each pair: `cta_group::2`.
    pub paired: bool,
}

impl Bulk {
    /// Where the map of a tensor copy is.
    pub fn tensor_map(&self) -> Address {
        if self.mbarrier.is_some() { self.from } else { self.to }
    }
}

pub enum Extent {
    Bytes(Reg),
    /// The coordinates of a box. The global address is then that of a tensor map.
    Box(Vec<Reg>),
    /// The same for a column and four rows, each of which is a box.
    FourRows(Vec<Reg>),
}
