//! The state of one warp: its registers, and where each of its lanes is.

use super::barrier::Arrival;
use super::call::Frame;
use super::grid::Grid;
use super::registers::Registers;
use super::strict::Trail;
use super::wgmma::IssuedMmas;
use crate::program::Reg;

/// The lanes in a mask, lowest first.
pub fn each(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

/// The mask of the lanes for which `test` holds.
#[inline]
pub fn mask_of(test: impl Fn(usize) -> bool) -> u32 {
    (0..32).fold(0, |mask, lane| mask | u32::from(test(lane)) << lane)
}

/// Lanes that are at one instruction.
#[derive(Clone, Copy, Hash)]
pub struct Path {
    pub pc: usize,
    pub lanes: u32,
    /// How many calls deep they are.
    pub depth: usize,
    pub state: State,
}

/// Every path is made ready again when its warp gets a new turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    Ready,
    /// It may be spinning, and lets the others run.
    Yielded,
    /// Its instruction needs other lanes of the warp.
    Converging,
    /// Its instruction needs other warps.
    Waiting,
}

/// A look at memory that another thread would have to change.
#[derive(Clone, Copy)]
pub struct Poll {
    pub pc: usize,
    pub lane: usize,
    pub mbarrier: Option<u32>,
}

pub struct Warp<'a> {
    /// Its block's rank in the cluster.
    pub rank: usize,
    pub registers: Registers<'a>,
    pub paths: Vec<Path>,
    /// The lanes that exist and have not exited.
    pub live: u32,
    /// The barrier that holds the whole warp.
    pub blocked: Option<Arrival<'a>>,
    /// The lanes that have arrived in the current phase of the cluster's barrier.
    pub arrived_in_cluster: u32,
    /// The lanes that have arrived there, and not yet waited.
    pub may_wait_in_cluster: u32,
    /// The lanes that have polled since they last yielded.
    pub polling: u32,
    /// The last poll of its latest turn.
    pub last_poll: Option<Poll>,
    pub register_count: u64,
    pub stacks: [Vec<Frame<'a>>; 32],
    pub mmas: IssuedMmas,
    pub trail: Trail,
}

impl<'a> Warp<'a> {
    pub fn new(grid: &Grid<'a>, slots: &'a [u32], cluster: u64, index: usize) -> Self {
        let mut registers = Registers::new(grid.kernel, slots, grid.options.checks);
        registers[Reg::ZERO] = [0; 32];
        registers[Reg::FRAME] = [0; 32];
        let is_kept = |(reg, _): &&(Reg, _)| slots[reg.0 as usize] != Reg::SINK.0;
        for &(reg, preset) in grid.kernel.presets.iter().filter(is_kept) {
            registers[reg] = grid.preset(preset, cluster, index);
        }
        let live =
            mask_of(|lane| index % grid.warps_per_block * 32 + lane < grid.threads_per_block);
        Warp {
            rank: index / grid.warps_per_block,
            registers,
            paths: vec![Path {
                pc: grid.kernel.entry.start,
                lanes: live,
                depth: 0,
                state: State::Ready,
            }],
            live,
            blocked: None,
            arrived_in_cluster: 0,
            may_wait_in_cluster: 0,
            polling: 0,
            last_poll: None,
            register_count: grid.registers_per_thread().unwrap_or(0),
            stacks: Default::default(),
            mmas: IssuedMmas::default(),
            trail: Trail::default(),
        }
    }

    /// Removes the path to run next, joined with all others at its instruction. Running the one
    /// that is furthest behind is what brings divergent lanes together again.
    pub fn take_path(&mut self) -> Option<Path> {
        let ready = self.paths.iter().filter(|path| path.state == State::Ready);
        let mut next = *ready.min_by_key(|path| (usize::MAX - path.depth, path.pc))?;
        self.paths.retain(|path| {
            let joins = (path.pc, path.depth) == (next.pc, next.depth);
            next.lanes |= if joins { path.lanes } else { 0 };
            !joins
        });
        Some(next)
    }

    pub fn add_path(&mut self, path: Path) {
        if path.lanes != 0 {
            self.paths.push(path);
        }
    }

    /// Lets `lanes`, which wait for the rest of the warp, pass their instructions.
    pub fn advance(&mut self, lanes: u32) {
        for path in std::mem::take(&mut self.paths) {
            self.add_path(Path { lanes: path.lanes & !lanes, ..path });
            self.add_path(Path {
                pc: path.pc + 1,
                lanes: path.lanes & lanes,
                state: State::Ready,
                ..path
            });
        }
    }

    pub fn poll(&mut self, lanes: u32, pc: usize, mbarrier: Option<u32>) {
        self.polling |= lanes;
        self.last_poll = Some(Poll { pc, lane: lanes.trailing_zeros() as usize, mbarrier });
    }
}
