//! `tcgen05.mma`, as the work of each tensor core on its own quarter of the lanes.
//!
//! A core has up to 32 rows of the accumulator, and finds its rows of A and all its scales in its own lanes.
//! Of a pair, each block has half the rows of A and of the accumulator, and half the columns of B.

use std::ops::Range;
use std::rc::Rc;

use super::instruction::{Described, MmaOperand, is_zero_column};
use super::moves::widen_to_bytes;
use super::storage::{LANES, Patch, QUARTER, Words};
use crate::check::{Cause, Channel, Mode};
use crate::exec::cluster::Cluster;
use crate::exec::matrix::{Real, decode_into, multiply_add, transposed};
use crate::exec::operands::{Chunks, scale_blocks};
use crate::exec::report::{Outcome, illegal, not_modelled, undefined};
use crate::exec::step::Active;
use crate::numeric::{Format, Rounding, Type};
use crate::program::{Address, Collector, MmaKind, Reg, Shape, TensorA, TensorMma};
use crate::trace::Product;

/// The columns of tensor memory that a row of A takes.
const A_COLUMNS: usize = 8;

/// One core's share of an MMA.
struct Share {
    acc: Patch,
    /// Of the block's part of A.
    rows: Range<usize>,
    /// Of all of B.
    columns: Range<usize>,
}

/// What one core reads.
struct Inputs {
    a: Words,
    chunks: Option<Chunks>,
    /// Column after column; empty if nothing is added.
    acc: Words,
    /// A word for each of its rows, and of its columns; empty without scales.
    scales: [Words; 2],
}

/// The elements of `bits` bits in `words`.
fn decode<T: Real>(words: &[u32], bits: usize, element: Type) -> Vec<T> {
    let per_word = 32 / bits;
    let padding = if bits == 8 && element.bits() == 4 { 2 } else { 0 };
    let mut values = vec![T::default(); words.len() * per_word];
    let fields = words.iter().flat_map(|&word| {
        (0..per_word).map(move |index| u64::from(word >> (index * bits + padding)))
    });
    decode_into(&mut values, element, fields.enumerate());
    values
}

fn encode(value: f64, sum: Type, saturate: bool) -> u32 {
    match sum {
        Type::Int(int) if saturate => int.saturate(value as i128) as u32,
        Type::Int(_) => value as i64 as u32,
        Type::Float(format, _) => format.encode(value, Rounding::NearestEven) as u32,
    }
}

/// The positions of a core's rows of a sparse A, from `words`, which go column after column.
fn chunks_of(words: &Words, share: &Share, described: &Described, bits: usize) -> Outcome<Chunks> {
    if share.rows.len() < QUARTER {
        return not_modelled("a sparse MMA that uses half of the lanes");
    }
    Chunks::new([QUARTER, described.shape.k], bits, |row, chunk| {
        let (word, nibble) = match bits {
            // Rows that are 8 apart share two words, each of which has half of their chunks.
            16.. => ((row & !8) + chunk / 4 * 8, row / 8 % 2 * 4 + chunk % 4),
            _ => (chunk / 8 * QUARTER + row, chunk % 8),
        };
        let field = |word: u32| word as usize >> (4 * nibble) & 15;
        match (&words.cause, field(words.values[word])) {
            (Some(cause), _) if field(words.taint_at(word)) != 0 => {
                undefined(cause.clone(), "gives the positions of a sparse operand")
            }
            // The manual lists one pair that does not increase.
            (_, code) => Ok((code, code != 0b0110)),
        }
    })
}

/// An MMA whose B has been read.
struct Multiplication<'p> {
    mma: &'p TensorMma,
    described: &'p Described,
    /// The part of each block.
    b: Vec<Words>,
    zero_columns: u64,
}

impl Multiplication<'_> {
    /// An operand with one row for each M or N.
    fn rows<T: Real>(&self, words: &Words, operand: MmaOperand, trial: Option<u32>) -> Vec<T> {
        let values = decode(&words.tried(trial), self.mma.kind.bits(), operand.element);
        match operand.transposed {
            true => transposed(&values, values.len() / operand.depth),
            false => values,
        }
    }

    /// All of B, with one row for each N.
    fn all_of_b<T: Real>(&self, trial: Option<u32>) -> Vec<T> {
        let Described { shape, operands, .. } = *self.described;
        let mut b: Vec<T> =
            self.b.iter().flat_map(|part| self.rows(part, operands[1], trial)).collect();
        let masked = b.chunks_exact_mut(shape.k).enumerate();
        masked
            .filter(|it| is_zero_column(self.zero_columns, shape, it.0))
            .for_each(|it| it.1.fill(T::default()));
        b
    }

    fn apply_scales<T: Real>(&self, rows: &mut [T], operand: MmaOperand, scales: &[u32]) {
        let Some(count) = self.mma.scales.map(|scales| scales.count) else { return };
        let format = self.described.scale;
        for (row, word) in rows.chunks_exact_mut(operand.depth).zip(scales) {
            scale_blocks(row, count, format, &word.to_le_bytes()[operand.first_scale..]);
        }
    }

    /// One core's accumulator, column after column. `b` is its columns of B.
    fn accumulate<T: Real>(&self, inputs: &Inputs, b: &[T], trial: Option<u32>) -> Vec<u32> {
        let Described { shape: Shape { k, .. }, operands, sum, negate, saturate, .. } =
            *self.described;
        let (mut a, mut b) = (self.rows::<T>(&inputs.a, operands[0], trial), b.to_vec());
        self.apply_scales(&mut a, operands[0], &inputs.scales[0].tried(trial));
        self.apply_scales(&mut b, operands[1], &inputs.scales[1].tried(trial));
        if negate {
            a.iter_mut().for_each(|value| *value = -*value);
        }
        let (rows, columns) = (a.len() / operands[0].depth, b.len() / k);
        let mut acc = decode::<T>(&inputs.acc.tried(trial), 32, sum);
        if self.mma.halvings > 0 {
            let scale = 0.5f64.powi(self.mma.halvings);
            acc.iter_mut().for_each(|value| *value = T::from_f64((*value).into() * scale));
        }
        acc.resize(rows * columns, T::default());
        // Tensor memory is kept column after column.
        if let Some(chunks) = &inputs.chunks {
            let mut by_rows = transposed(&acc, rows);
            chunks.multiply_add(&mut by_rows, &a, &transposed(&b, k));
            acc = transposed(&by_rows, columns);
        } else {
            multiply_add(&mut acc, &b, &transposed(&a, k), Shape { m: columns, n: rows, k });
        }
        acc.into_iter().map(|value| encode(value.into(), sum, saturate)).collect()
    }

    /// The accumulator of every core, with the bits that depend on something undefined tainted.
    fn run<T: Real>(&self, cores: &[(Share, Inputs)]) -> Vec<Words> {
        let k = self.described.shape.k;
        let run_all = |trial| -> Vec<Vec<u32>> {
            let b = self.all_of_b::<T>(trial);
            let own = |share: &Share| &b[share.columns.start * k..share.columns.end * k];
            cores.iter().map(|(share, inputs)| self.accumulate(inputs, own(share), trial)).collect()
        };
        let cause = |inputs: &Inputs| -> Option<Rc<Cause>> {
            let all = [&inputs.acc, &inputs.a].into_iter().chain(&self.b).chain(&inputs.scales);
            all.filter_map(|words| words.cause.clone()).min_by_key(|cause| !cause.is_race())
        };
        let mut results: Vec<Words> = run_all(None).into_iter().map(Words::new).collect();
        let causes: Vec<_> = cores.iter().map(|core| cause(&core.1)).collect();
        for trial in [0, !0].into_iter().filter(|_| causes.iter().any(Option::is_some)) {
            for ((result, tried), cause) in
                results.iter_mut().zip(run_all(Some(trial))).zip(&causes)
            {
                let Some(cause) = cause else { continue };
                for (index, bits) in tried.into_iter().enumerate() {
                    result.add_taint(index, bits ^ result.values[index], cause);
                }
            }
        }
        results
    }
}

impl Cluster<'_> {
    pub(super) fn tensor_mma(
        &mut self,
        at: Active,
        lane: usize,
        mma: &TensorMma,
        ranks: Range<usize>,
    ) -> Outcome<()> {
        let registers = &self.warps[at.warp].registers;
        registers.require(&[mma.descriptor], 1 << lane, "is an instruction descriptor")?;
        registers.require(&[mma.accumulate.reg], 1 << lane, "decides whether to accumulate")?;
        registers.require(&mma.kept_lanes, 1 << lane, "is a mask of lanes")?;
        let kept: Vec<u32> = mma.kept_lanes.iter().map(|&reg| registers.u32(reg, lane)).collect();
        let described = Described::new(mma, registers.u32(mma.descriptor, lane), ranks.len())?;
        let Shape { m, n, k } = described.shape;
        registers.require(mma.zero_columns.as_slice(), 1 << lane, "is a mask of columns")?;
        let zero_columns = mma.zero_columns.map_or(0, |reg| registers[reg][lane]);
        let shift = (zero_columns >> 56 & 63) as usize;
        if shift > 0 && described.operands[1].transposed {
            return not_modelled("a shift of the columns of a transposed B");
        }
        self.use_collector(at, lane, mma)?;
        self.steps += (m * n / 16) as u64;
        self.counts.tensor(at.pc, m * n * k);

        let (mut b, mut cores) = (Vec::new(), Vec::new());
        for rank in ranks.clone() {
            let part = (rank, shift..shift + n / ranks.len());
            b.push(self.shared_operand((at, lane), mma, (mma.b, described.operands[1]), part)?);
            for share in self.shares((at, lane), mma, rank, [m, n], ranks.len())? {
                let inputs = self.core_inputs((at, lane), mma, &described, &share)?;
                cores.push((share, inputs));
            }
        }
        let multiplication = Multiplication { mma, described: &described, b, zero_columns };
        // Scaled operands can pass the range of `f32` where their product does not.
        let is_wide = mma.kind == MmaKind::I8 || mma.scales.is_some();
        let results = if is_wide {
            multiplication.run::<f64>(&cores)
        } else {
            multiplication.run::<f32>(&cores)
        };
        let access = self.record_for(at, lane, Channel::Tensor, Mode::Write);
        for (index, ((Share { acc, .. }, _), words)) in cores.iter().zip(&results).enumerate() {
            let kept = kept.get(index).map_or(0, |mask| mask >> (acc.lanes.start % QUARTER));
            self.memory.store_tensor(acc, access, (words, 0), kept)?;
        }
        Ok(())
    }

    /// What each of `blocks` blocks computes of an MMA.
    pub(in crate::exec) fn tensor_product(
        &self,
        at: Active,
        mma: &TensorMma,
        blocks: usize,
    ) -> Outcome<Product> {
        let descriptor = self.warps[at.warp].registers.u32(mma.descriptor, at.first_lane());
        let Described { shape, operands: [a, b], .. } = Described::new(mma, descriptor, blocks)?;
        let a_elements = if matches!(mma.a, TensorA::Shared(_)) { shape.m * a.depth } else { 0 };
        let shared_bytes = (a_elements + shape.n * b.depth) * mma.kind.bits() / 8 / blocks;
        let shape = Shape { m: shape.m / blocks, ..shape };
        Ok(Product::new(shape, mma.kind.bits() as u32, mma.positions.is_some(), shared_bytes))
    }

    /// The hardware may take an operand from its collector or read it again, so the two must be the same.
    fn use_collector(&mut self, at: Active, lane: usize, mma: &TensorMma) -> Outcome<()> {
        let (warp, Collector { buffer, reads, keeps }) = (&self.warps[at.warp], mma.collector);
        let operand = match (buffer, mma.a) {
            (Some(_), _) => warp.registers[mma.b][lane],
            (None, TensorA::Shared(descriptor)) => warp.registers[descriptor][lane],
            (None, TensorA::Tensor(address)) => warp.registers.address(address, lane),
        };
        let held = &mut self.memory.tensor[warp.rank].collectors[buffer.map_or(0, |at| at + 1)];
        if std::mem::replace(held, keeps.then_some(operand)) != Some(operand) && reads {
            let help = "`fill` it with the same operand, with no `lastuse` or `discard` since, which is the default";
            return illegal("its collector does not hold this operand".into())
                .map_err(|stop| stop.with_help(help));
        }
        Ok(())
    }

    /// How the four cores of a block share its part of an `m` by `n` MMA.
    fn shares(
        &self,
        (at, lane): (Active, usize),
        mma: &TensorMma,
        rank: usize,
        [m, n]: [usize; 2],
        blocks: usize,
    ) -> Outcome<[Share; 4]> {
        let ([first_lane, column], rows) = (self.tensor_address(at, lane, mma.d)?, m / blocks);
        // Fewer than 128 rows either leave half of each quarter idle, or split the columns.
        let height =
            if rows < LANES && blocks == 1 && !mma.stationary { QUARTER / 2 } else { QUARTER };
        let (down, width) = (rows / height, n * rows / (4 * height));
        if first_lane != 0 && first_lane + height != QUARTER {
            return illegal(format!(
                "the accumulator of this MMA cannot start at lane {first_lane}"
            ));
        }
        if let TensorA::Tensor(a) = mma.a
            && self.tensor_address(at, lane, a)?[0] != first_lane
        {
            return illegal(
                "A must start at the same lane of tensor memory as the accumulator".into(),
            );
        }
        Ok(std::array::from_fn(|core| {
            let (lane, row, from) =
                (core * QUARTER + first_lane, core % down * height, core / down * width);
            Share {
                acc: Patch { rank, lanes: lane..lane + height, columns: column..column + width },
                rows: row..row + height,
                columns: from..from + width,
            }
        }))
    }

    fn core_inputs(
        &mut self,
        (at, lane): (Active, usize),
        mma: &TensorMma,
        described: &Described,
        share: &Share,
    ) -> Outcome<Inputs> {
        let access = self.record_for(at, lane, Channel::Tensor, Mode::Read);
        let own_lanes = |cluster: &mut Self, address: Address, columns: Range<usize>| {
            // CUTLASS leaves the ID of the scales in the top bits, so only the column counts.
            let ([_, first], mut words) =
                (cluster.tensor_address(at, lane, address)?, Words::default());
            let patch =
                Patch { columns: first + columns.start..first + columns.end, ..share.acc.clone() };
            cluster.memory.load_tensor(&patch, access, &mut words).map(|()| words)
        };
        let a = match mma.a {
            TensorA::Shared(descriptor) => {
                let part = (share.acc.rank, share.rows.clone());
                self.shared_operand((at, lane), mma, (descriptor, described.operands[0]), part)?
            }
            TensorA::Tensor(address) => own_lanes(self, address, 0..A_COLUMNS)?
                .map(|columns| transposed(columns, share.rows.len())),
        };
        let accumulates = self.warps[at.warp].registers.holds(mma.accumulate) >> lane & 1 == 1;
        let acc = own_lanes(self, mma.d, 0..if accumulates { share.columns.len() } else { 0 })?;
        let scales = match mma.scales.map(|scales| scales.addresses) {
            Some([of_a, of_b]) => [
                own_lanes(self, of_a, share.rows.start / QUARTER..share.rows.end / QUARTER)?,
                own_lanes(self, of_b, 0..share.columns.len().div_ceil(QUARTER))?,
            ],
            None => Default::default(),
        };
        let (bits, mut chunks) = (mma.kind.bits(), None);
        if let Some(address) = mma.positions {
            let columns = described.selector..if bits >= 16 { described.selector + 1 } else { 2 };
            chunks = Some(chunks_of(&own_lanes(self, address, columns)?, share, described, bits)?);
        }
        Ok(Inputs { a, chunks, acc, scales })
    }

    /// These rows of A, or columns of B, from the shared memory of block `rank`.
    fn shared_operand(
        &mut self,
        (at, lane): (Active, usize),
        mma: &TensorMma,
        (descriptor, operand): (Reg, MmaOperand),
        (rank, part): (usize, Range<usize>),
    ) -> Outcome<Words> {
        let (descriptor, bits) = (self.matrix_descriptor(at, lane, descriptor)?, mma.kind.bits());
        if operand.transposed && descriptor.is_coarse != (bits == 32) {
            let message =
                "the swizzle in units of 32 bytes is for transposed `tf32`, which has no other";
            return illegal(message.into());
        }
        let extents = match operand.transposed {
            true => (0..operand.depth, part.start * bits / 8..part.end * bits / 8),
            false => (part, 0..operand.depth * bits / 8),
        };
        let mut words = Words::default();
        self.read_lines((at, lane), (rank, descriptor, operand.transposed), extents, &mut words)?;
        Ok(match operand.element {
            Type::Float(Format::E2m1, _) if bits == 8 => {
                words.map(|words| widen_to_bytes(words, 4))
            }
            Type::Float(Format::E2m3 | Format::E3m2, _) => {
                words.map(|words| widen_to_bytes(words, 6))
            }
            _ => words,
        })
    }
}
