//! The matrix instructions of one warp: fragments in and out of registers, and their product.
//!
//! Products of the narrow formats are exact, and are summed in `f32` in order of K. PTX leaves
//! that order and its rounding open, so a GPU's last bits differ.

use std::ops::Neg;

use super::cluster::Cluster;
use super::memory::Span;
use super::operands::Chunks;
use super::registers::Registers;
use super::registers::Taints;
use super::report::{Outcome, fault, for_lanes};
use super::step::Active;
use crate::FaultKind;
use crate::check::{Mode, Record, Taint};
use crate::numeric::{Format, Rounding, Type, from_bytes};
use crate::program::{Address, Fragment, Instruction, Mma, MoveFragment, Reg, Row, Shape};

/// What an MMA accumulates in. Integer products use `f64`, which holds their sums exactly.
pub trait Real: Copy + Default + Neg<Output = Self> + From<f32> + Into<f64> {
    fn from_f64(value: f64) -> Self;
    fn add_product(self, a: Self, b: Self) -> Self;
}

impl Real for f32 {
    fn from_f64(value: f64) -> f32 {
        value as f32
    }

    #[inline]
    fn add_product(self, a: f32, b: f32) -> f32 {
        self + a * b
    }
}

impl Real for f64 {
    fn from_f64(value: f64) -> f64 {
        value
    }

    #[inline]
    fn add_product(self, a: f64, b: f64) -> f64 {
        a.mul_add(b, self)
    }
}

/// Decodes `elements`, each an index into `matrix` and bits. The type is looked at only once.
#[inline]
pub fn decode_into<T: Real>(
    matrix: &mut [T],
    ty: Type,
    elements: impl Iterator<Item = (usize, u64)>,
) {
    match ty {
        Type::Int(int) => {
            elements.for_each(|(at, bits)| matrix[at] = T::from_f64(int.extend(bits) as i64 as f64))
        }
        Type::Float(Format::F32, _) => {
            elements.for_each(|(at, bits)| matrix[at] = f32::from_bits(bits as u32).into())
        }
        Type::Float(format, _) if format.bits() <= 16 => {
            let table = format.table();
            elements.for_each(|(at, bits)| {
                matrix[at] = table[bits as usize & (table.len() - 1)].into()
            });
        }
        Type::Float(format, _) => {
            elements.for_each(|(at, bits)| matrix[at] = T::from_f64(format.decode(bits)))
        }
    }
}

impl Fragment {
    /// Each element's register, its shift within it, and its place for each lane.
    fn elements(&self) -> impl Iterator<Item = (Reg, u32, &[u16; 32])> {
        let registers = self.registers.iter().zip(self.places.chunks(self.per_register));
        registers.flat_map(move |(&reg, places)| {
            (0..).zip(places).map(move |(i, lanes)| (reg, i * self.element.bits(), lanes))
        })
    }

    /// The row-major matrix of `size` elements.
    pub fn read<T: Real>(&self, registers: &Registers, size: usize) -> Vec<T> {
        let mut matrix = vec![T::default(); size];
        for (reg, shift, places) in self.elements() {
            let elements = places.iter().zip(&registers[reg]);
            decode_into(
                &mut matrix,
                self.element,
                elements.map(|(&at, bits)| (at.into(), bits >> shift)),
            );
        }
        matrix
    }

    pub fn write<T: Real>(&self, registers: &mut Registers, matrix: &[T], saturate: bool) {
        let value = |at: u16| matrix[usize::from(at)].into();
        let nearest = |format: Format, at| format.encode(value(at), Rounding::NearestEven);
        for (reg, shift, places) in self.elements() {
            let bits: Row = match self.element {
                Type::Float(Format::F32, _) => places.map(|at| nearest(Format::F32, at)),
                Type::Float(format, _) => places.map(|at| nearest(format, at)),
                Type::Int(int) if saturate => places.map(|at| int.saturate(value(at) as i128)),
                Type::Int(_) => places.map(|at| value(at) as i64 as u64),
            };
            insert(&mut registers[reg], shift, &bits);
        }
    }
}

/// Sets the bits of each lane from `shift` up.
fn insert(row: &mut Row, shift: u32, values: &Row) {
    for (bits, value) in row.iter_mut().zip(values) {
        *bits = *bits & ((1 << shift) - 1) | value << shift;
    }
}

/// `d += a * b`, all row-major, with M and N multiples of 8.
pub fn multiply_add<T: Real>(d: &mut [T], a: &[T], b: &[T], Shape { n, k, .. }: Shape) {
    // Four rows of eight sums stay in the host's vector registers.
    let (b, chunks) = (b.as_chunks::<8>().0, n / 8);
    for (d, a) in d.as_chunks_mut::<8>().0.chunks_exact_mut(4 * chunks).zip(a.chunks_exact(4 * k)) {
        let a: [&[T]; 4] = std::array::from_fn(|row| &a[row * k..][..k]);
        for chunk in 0..chunks {
            let mut acc: [[T; 8]; 4] = std::array::from_fn(|row| d[row * chunks + chunk]);
            for step in 0..k {
                let b = &b[step * chunks + chunk];
                for (acc, a) in acc.iter_mut().zip(a) {
                    *acc = std::array::from_fn(|i| acc[i].add_product(a[step], b[i]));
                }
            }
            for (row, acc) in acc.into_iter().enumerate() {
                d[row * chunks + chunk] = acc;
            }
        }
    }
}

/// The row-major matrix with `width` columns, column after column.
pub fn transposed<T: Copy>(matrix: &[T], width: usize) -> Vec<T> {
    let mut columns = Vec::with_capacity(matrix.len());
    (0..width).for_each(|at| columns.extend(matrix.chunks_exact(width).map(|row| row[at])));
    columns
}

/// `picks` say where the scales of A and of B are.
fn multiply<T: Real>(
    mma: &Mma,
    (chunks, picks): (Option<&Chunks>, [[usize; 2]; 2]),
    registers: &mut Registers,
) {
    let (Shape { m, n, k }, batch) = (mma.shape, mma.batch);
    let mut a = mma.a.read::<T>(registers, (batch * m * k) >> usize::from(chunks.is_some()));
    let mut b = mma.b.read(registers, batch * k * n);
    let mut d = mma.c.read::<T>(registers, batch * m * n);
    if let Some([of_a, of_b]) = &mma.scales {
        let mut columns = transposed(&b, n);
        of_a.apply(registers, &mut a, m, picks[0]);
        of_b.apply(registers, &mut columns, n, picks[1]);
        b = transposed(&columns, k);
    }
    if mma.xor {
        // For bits, `x ^ y` is `x + (1 - 2 x) y`.
        for (acc, row) in d.chunks_exact_mut(n).zip(a.chunks_exact_mut(k)) {
            let ones: f64 = row.iter().map(|&bit| bit.into()).sum();
            acc.iter_mut().for_each(|sum| *sum = T::from_f64((*sum).into() + ones));
            row.iter_mut().for_each(|bit| *bit = T::from_f64(1.0 - 2.0 * (*bit).into()));
        }
    }
    for (index, acc) in d.chunks_exact_mut(m * n).enumerate() {
        match chunks {
            Some(chunks) => chunks.multiply_add(acc, &a, &b),
            None => multiply_add(acc, &a[index * m * k..], &b[index * k * n..], mma.shape),
        }
    }
    mma.d.write(registers, &d, mma.saturate);
}

/// An 8x8 matrix of 16-bit elements, of which each lane holds two neighbours in a row.
fn mirrored(tile: &Row) -> Row {
    let element =
        |row: usize, column: usize| tile[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| {
        element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16
    })
}

pub fn require_whole_warp(at: Active) -> Outcome<()> {
    match at.lanes {
        u32::MAX => Ok(()),
        lanes => fault(
            FaultKind::BarrierDivergence,
            format!("it needs all 32 lanes of the warp, and has {lanes:#010x}"),
        ),
    }
}

impl Cluster<'_> {
    pub fn mma(&mut self, at: Active, mma: &Mma, instruction: &Instruction) -> Outcome<()> {
        require_whole_warp(at)?;
        self.steps += (mma.shape.m * mma.shape.n / 4) as u64;
        // Scaled operands can pass the range of `f32` where their product does not.
        let is_wide = mma.d.needs_f64() || mma.scales.is_some();
        let run = if is_wide { multiply::<f64> } else { multiply::<f32> };
        let Shape { m, n, k } = mma.shape;
        self.counts.tensor(at.pc, mma.batch * m * n * k);
        let operands = (&instruction.reads[..], &instruction.writes[..]);
        let registers = &mut self.warps[at.warp].registers;
        let chunks = mma.positions.map(|it| Chunks::read(it, registers, k)).transpose()?;
        let picks = match &mma.scales {
            Some([of_a, of_b]) => [of_a.picked(registers, m)?, of_b.picked(registers, n)?],
            None => Default::default(),
        };
        registers.compute(at.lanes, operands, None, |registers, _| {
            run(mma, (chunks.as_ref(), picks), registers)
        });
        Ok(())
    }

    /// Lanes 0 to 7 point at the rows of the first tile, and so on.
    pub fn move_tiles(
        &mut self,
        at: Active,
        address: Address,
        tiles: &[Reg],
        transpose: bool,
        store: bool,
    ) -> Outcome<()> {
        require_whole_warp(at)?;
        let pointing = Active { lanes: u32::MAX >> (32 - 8 * tiles.len()), ..at };
        let places = self.resolve_all(pointing, address, Span::natural(16, store))?;
        let record = self.collective_record(at, if store { Mode::Write } else { Mode::Read });
        // Strictly, the instruction is no barrier, and each row is the access of the lane that names it.
        let is_strict = self.memory.order.is_strict;
        let record =
            |lane: usize| if is_strict { Record { lanes: 1 << lane, ..record } } else { record };
        let registers = &mut self.warps[at.warp].registers;
        let oriented = |tile: Row| if transpose { mirrored(&tile) } else { tile };
        // The taint of a tile, in the other of its two arrangements.
        let reoriented = |taints: Taints| -> Taints {
            let masks =
                oriented(taints.each_ref().map(|taint| taint.as_ref().map_or(0, |d| d.mask)));
            std::array::from_fn(|lane| {
                let own = if transpose {
                    [0, 4].map(|next| lane % 4 * 8 + lane / 8 + next)
                } else {
                    [lane; 2]
                };
                let cause = own.iter().find_map(|&source| taints[source].as_ref())?.cause.clone();
                Some(Taint { mask: masks[lane], cause })
            })
        };
        for (tile, (&reg, rows)) in tiles.iter().zip(places.chunks(8)).enumerate() {
            let (mut words, mut taints) = ([[0; 4]; 32], None::<Box<Taints>>);
            if store {
                words = oriented(registers[reg]).map(|bits| (bits as u32).to_le_bytes());
                let own =
                    || Box::new(reoriented(std::array::from_fn(|lane| registers.taint(reg, lane))));
                taints = (registers.tainted(&[reg]) != 0).then(own);
            }
            for (row, (&place, words)) in rows.iter().zip(words.as_chunks_mut::<4>().0).enumerate()
            {
                let record = record(8 * tile + row);
                if store {
                    let parts =
                        taints.iter().flat_map(|taints| taints[4 * row..][..4].iter().enumerate());
                    let taint = parts
                        .map(|(word, taint)| taint.clone()?.bytes(4 * word, 4))
                        .fold(None, Taint::or);
                    self.memory.store(place, words.as_flattened(), record, taint)?;
                } else if let Some(taint) =
                    self.memory.load(place, words.as_flattened_mut(), record)
                {
                    let taints = taints.get_or_insert_default();
                    (0..4).for_each(|word| taints[4 * row + word] = taint.bits(4 * word, 4));
                }
            }
            if !store {
                registers[reg] = oriented(words.map(|word| u32::from_le_bytes(word).into()));
                registers.define(reg, at.lanes);
                if let Some(taints) = taints {
                    let lanes = reoriented(*taints).into_iter().enumerate();
                    lanes.for_each(|(lane, taint)| registers.set_taint(reg, lane, taint));
                }
            }
        }
        Ok(())
    }

    pub fn transpose(&mut self, at: Active, to: Reg, from: Reg) -> Outcome<()> {
        require_whole_warp(at)?;
        let run = |registers: &mut Registers, _| registers[to] = mirrored(&registers[from]);
        self.warps[at.warp].registers.compute(at.lanes, (&[from], &[to]), None, run);
        Ok(())
    }

    pub fn move_fragment(&mut self, at: Active, movement: &MoveFragment) -> Outcome<()> {
        require_whole_warp(at)?;
        let MoveFragment { address, ref fragment, columns, column_major, stride, store } =
            *movement;
        let bytes = fragment.element.bits() as usize / 8;
        let registers = &self.warps[at.warp].registers;
        registers.require(&[address.base, stride], 1, "is used as an address")?;
        let record = self.collective_record(at, if store { Mode::Write } else { Mode::Read });
        let mut places_used = Vec::new();
        let (start, stride) = (registers.address(address, 0), u64::from(registers.u32(stride, 0)));
        for (reg, shift, places) in fragment.elements() {
            let mut loaded = [0; 32];
            for_lanes(at.lanes, |lane| {
                let (row, column) = (
                    u64::from(places[lane]) / columns as u64,
                    u64::from(places[lane]) % columns as u64,
                );
                let index =
                    if column_major { column * stride + row } else { row * stride + column };
                let element = start.wrapping_add(index * bytes as u64);
                let place = self.memory.resolve(
                    self.thread(at, lane),
                    address.space,
                    element,
                    Span::natural(bytes, store),
                )?;
                places_used.push((place, bytes));
                let registers = &mut self.warps[at.warp].registers;
                let (mut data, old) =
                    ((registers[reg][lane] >> shift).to_le_bytes(), registers.taint(reg, lane));
                if store {
                    let taint = old
                        .and_then(|old| Taint { mask: old.mask >> shift, ..old }.bytes(0, bytes));
                    return self.memory.store(place, &data[..bytes], record, taint);
                }
                let new = self
                    .memory
                    .load(place, &mut data[..bytes], record)
                    .and_then(|new| new.bits(0, bytes));
                let kept = old.filter(|_| shift > 0);
                let mask = kept.as_ref().map_or(0, |kept| kept.mask);
                let new = new.map(|new| Taint { mask: mask | new.mask << shift, ..new });
                registers.set_taint(reg, lane, new.or(kept));
                loaded[lane] = from_bytes(&data[..bytes]);
                Ok(())
            })?;
            if !store {
                insert(&mut self.warps[at.warp].registers[reg], shift, &loaded);
            }
        }
        self.counts.global(at.pc, store, places_used.into_iter());
        Ok(())
    }
}
