//! `wgmma`: MMAs, and the registers that an MMA in flight holds.
//!
//! Each warp owns 16 rows of A and D.

use super::cluster::Cluster;
use super::descriptor::Descriptor;
use super::matrix::{Real, decode_into, multiply_add, require_whole_warp, transposed};
use super::memory::Span;
use super::operands::Chunks;
use super::registers::Registers;
use super::report::{Outcome, explained, fault, not_modelled};
use super::step::Active;
use crate::FaultKind;
use crate::check::{CELL, Channel, Entry, Mode, Record, Taint, Time};
use crate::numeric::Type;
use crate::program::{Instruction, Op, RANK_SHIFT, Reg, Shape, SharedMatrix, Space, Wgmma, WgmmaA};

/// The MMAs that a warp has issued.
#[derive(Default)]
pub struct IssuedMmas {
    /// Whether it has executed `wgmma.fence`.
    pub fenced: bool,
    issued: Time,
    completed: Time,
    /// By row: the last MMA that accumulated into it.
    holds: Vec<Option<Hold>>,
}

#[derive(Clone, Copy)]
struct Hold {
    time: Time,
    pc: usize,
    /// Whether the register only holds a copy of an accumulator, and so may be overwritten.
    is_copy: bool,
}

impl IssuedMmas {
    #[inline]
    pub fn in_flight(&self) -> bool {
        self.issued > self.completed
    }

    fn hold(&self, reg: Reg) -> Option<Hold> {
        self.holds[reg.0 as usize].filter(|hold| hold.time > self.completed)
    }
}

/// Rows of A or columns of B from shared memory, each with 32 bytes along K, or 64 beside a sparse A.
struct Tile {
    element: Type,
    transposed: bool,
    /// They go along K for each row in turn, or if transposed along M or N for each K in turn.
    runs: Vec<[u8; CELL]>,
    /// By run.
    taints: Vec<(usize, Taint<u16>)>,
}

impl Tile {
    /// Its elements, with the contiguous dimension varying fastest, and `trial` in tainted bytes.
    fn read<T: Real>(&self, trial: Option<u64>) -> Vec<T> {
        let mut runs = std::borrow::Cow::from(&self.runs);
        if let Some(bits) = trial {
            for (run, taint) in &self.taints {
                let tainted = (0..CELL).filter(|byte| taint.mask >> byte & 1 == 1);
                tainted.for_each(|byte| runs.to_mut()[*run][byte] = bits as u8);
            }
        }
        let bytes = runs.as_flattened();
        let mut values = vec![T::default(); bytes.len() * 8 / self.element.bits() as usize];
        match self.element.bits() {
            1 => {
                let bits = bytes.iter().flat_map(|&byte| (0..8).map(move |at| (byte >> at).into()));
                decode_into(&mut values, self.element, bits.enumerate())
            }
            8 => {
                decode_into(&mut values, self.element, bytes.iter().map(|&b| b.into()).enumerate())
            }
            16 => decode_into(
                &mut values,
                self.element,
                bytes.as_chunks().0.iter().map(|&b| u16::from_le_bytes(b).into()).enumerate(),
            ),
            _ => decode_into(
                &mut values,
                self.element,
                bytes.as_chunks().0.iter().map(|&b| u32::from_le_bytes(b).into()).enumerate(),
            ),
        }
        values
    }

    /// Its row-major matrix of `rows` rows, which are along K if `k_is_row`.
    fn matrix<T: Real>(&self, trial: Option<u64>, rows: usize, k_is_row: bool) -> Vec<T> {
        let values = self.read::<T>(trial);
        if self.transposed == k_is_row { values } else { transposed(&values, rows) }
    }
}

/// `a` is missing if it is in registers.
fn multiply<T: Real>(
    wgmma: &Wgmma,
    (a, b, chunks, accumulate): (Option<&Tile>, &Tile, Option<&Chunks>, bool),
    registers: &mut Registers,
    trial: Option<u64>,
) {
    let Wgmma { shape: shape @ Shape { m, n, k }, ref d, negate, saturate, .. } = *wgmma;
    let mut a: Vec<T> = match &wgmma.a {
        WgmmaA::Registers(fragment) => {
            fragment.read(registers, (m * k) >> usize::from(chunks.is_some()))
        }
        WgmmaA::Shared(_) => a.map(|tile| tile.matrix(trial, m, false)).unwrap_or_default(),
    };
    if negate {
        a.iter_mut().for_each(|value| *value = -*value);
    }
    let mut acc = if accumulate { d.read(registers, m * n) } else { vec![T::default(); m * n] };
    let b = b.matrix(trial, k, true);
    match chunks {
        Some(chunks) => chunks.multiply_add(&mut acc, &a, &b),
        None => multiply_add(&mut acc, &a, &b, shape),
    }
    d.write(registers, &acc, saturate);
}

impl<'a> Cluster<'a> {
    /// The `count` rows or columns of `matrix` from `first` on, each `depth` bytes long.
    fn tile(
        &mut self,
        at: Active,
        matrix: SharedMatrix,
        first: usize,
        [count, depth]: [usize; 2],
    ) -> Outcome<Tile> {
        let SharedMatrix { descriptor, element, transposed } = matrix;
        self.warps[at.warp].registers.require(&[descriptor], 1, "is a matrix descriptor")?;
        let descriptor = Descriptor::of_wgmma(self.warps[at.warp].registers[descriptor][0]);
        if !transposed && (32..depth).contains(&descriptor.swizzle_width) {
            return not_modelled("an operand whose 64 bytes along K lie in a swizzle of 32");
        }
        // Only 16-bit elements can be transposed.
        let (lines, bytes) = if transposed {
            (0..depth / 2, 2 * first..2 * (first + count))
        } else {
            (first..first + count, 0..depth)
        };
        let thread = self.thread(at, 0);
        let agent = self.memory.order.agent(Channel::Wgmma, at.warp);
        let record = Record { agent, ..self.collective_record(at, Mode::Read) };
        let (mut runs, mut taints) = (Vec::with_capacity(2 * count), Vec::new());
        for line in lines {
            for along in bytes.clone().step_by(16) {
                let address =
                    (thread.rank << RANK_SHIFT) + descriptor.address(line, along, transposed);
                let place = self.memory.resolve(
                    thread,
                    Space::Shared,
                    address as u64,
                    Span::natural(CELL, false),
                )?;
                let mut run = [0; CELL];
                if let Some(taint) = self.memory.load(place, &mut run, record) {
                    taints.push((runs.len(), taint));
                }
                runs.push(run);
            }
        }
        Ok(Tile { element, transposed, runs, taints })
    }

    pub fn issue_wgmma(&mut self, at: Active, wgmma: &'a Wgmma) -> Outcome<()> {
        require_whole_warp(at)?;
        if self.memory.checks && !self.warps[at.warp].mmas.fenced {
            let outcome =
                fault(FaultKind::AsyncHazard, "no `wgmma.fence` has come before it".into());
            return outcome.map_err(|stop| {
                stop.with_help("call `wgmma::fence()` once its registers are ready")
            });
        }
        let Shape { m, n, k } = wgmma.shape;
        let (a, operands) = match &wgmma.a {
            WgmmaA::Registers(fragment) => (None, &fragment.registers[..]),
            WgmmaA::Shared(matrix) => (
                Some(self.tile(
                    at,
                    *matrix,
                    at.warp % self.grid.warps_per_block % 4 * m,
                    [m, 32],
                )?),
                &[][..],
            ),
        };
        let b = self.tile(at, wgmma.b, 0, [n, k * wgmma.b.element.bits() as usize / 8])?;
        self.steps += (m * n / 4) as u64;
        self.counts.tensor(at.pc, m * n * k);

        let (warp, acc) = (&mut self.warps[at.warp], &wgmma.d.registers[..]);
        warp.registers.require(&[wgmma.accumulate.reg], 1, "decides whether to accumulate")?;
        let accumulate = warp.registers.holds(wgmma.accumulate) & 1 == 1;
        let chunks = wgmma.positions.map(|it| Chunks::read(it, &warp.registers, k)).transpose()?;
        let sources = [operands, if accumulate { acc } else { &[] }].concat();
        // Padding is mostly unwritten, so a race is the likelier cause of a fault.
        let causes = a.iter().chain([&b]).flat_map(|tile| &tile.taints).map(|taint| &taint.1.cause);
        let cause = causes.min_by_key(|cause| !cause.is_race()).cloned();
        let run = if wgmma.d.needs_f64() { multiply::<f64> } else { multiply::<f32> };
        warp.registers.compute(at.lanes, (&sources, acc), cause, |registers, trial| {
            run(wgmma, (a.as_ref(), &b, chunks.as_ref(), accumulate), registers, trial);
        });
        if self.memory.checks {
            let (mmas, time) = (&mut warp.mmas, self.memory.order.now);
            mmas.issued = time;
            mmas.holds.resize(self.grid.kernel.widths.len(), None);
            let hold = Hold { time, pc: at.pc, is_copy: false };
            acc.iter().for_each(|reg| mmas.holds[reg.0 as usize] = Some(hold));
        }
        Ok(())
    }

    /// Faults if an instruction touches the accumulators of an MMA in flight.
    ///
    /// Compilers emit a `mov` when they only mean to rename a register, so a `mov` may touch them,
    /// and its result is in flight with its source. They also overwrite the registers of A, which
    /// ptxas then renames.
    pub fn check_mma_registers(&mut self, at: Active, instruction: &Instruction) -> Outcome<()> {
        let mmas = &mut self.warps[at.warp].mmas;
        let held = |regs: &[Reg], forbids: fn(&Hold) -> bool| {
            regs.iter().find_map(|&reg| Some((reg, mmas.hold(reg).filter(forbids)?)))
        };
        let read = held(&instruction.reads, |_| true);
        let written = held(&instruction.writes, |hold| !hold.is_copy);
        let (verb, (reg, hold)) = match (&instruction.op, read, written) {
            (_, Some(read), _) if !instruction.moves => ("reads", read),
            (Op::Wgmma(_), ..) => return Ok(()),
            (.., Some(written)) if !instruction.moves => ("writes", written),
            _ => {
                let copy = read.map(|(_, hold)| Hold { is_copy: true, ..hold });
                instruction.writes.iter().for_each(|reg| mmas.holds[reg.0 as usize] = copy);
                return Ok(());
            }
        };
        let name = self.grid.kernel.register_names.get(&reg.0).map_or("a register", |name| name);
        let message = format!("it {verb} `{name}`, which is an accumulator of an MMA in flight");
        let mut fault = self.blame(FaultKind::AsyncHazard, &message, at.warp, at.lanes, at.pc);
        fault.other =
            Some(self.action(self.index, at.warp, at.lanes, hold.pc, " has not been waited for"));
        explained(fault.with_help("commit the `wgmma` and wait for its group first"))
    }

    /// Completes all but the newest `keep` groups of this warp, and says up to when.
    pub fn complete_mmas(&mut self, at: Active, keep: u64) -> Entry {
        let order = &mut self.memory.order;
        let time = order.wait(at.warp, u32::MAX, Channel::Wgmma, keep);
        self.warps[at.warp].mmas.completed = time;
        Entry { agent: order.agent(Channel::Wgmma, at.warp), time, lanes: u32::MAX }
    }
}
