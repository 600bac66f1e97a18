//! `ldmatrix` and `stmatrix` on matrices whose rows have 16 elements, each in a byte of a register.

use super::cluster::Cluster;
use super::matrix::require_whole_warp;
use super::memory::Span;
use super::report::Outcome;
use super::step::Active;
use crate::check::{Mode, Taint};
use crate::program::{ByteShape, MoveByteTiles};

impl ByteShape {
    /// The row, which is also the lane that points at it, and the column of a register's byte.
    fn place(self, register: usize, lane: usize, byte: usize) -> (usize, usize) {
        let (quad, member) = (lane / 4, lane % 4);
        match self {
            Self::Load8x16 => (register * 8 + quad, member * 4 + byte),
            Self::Load16x16 => (register / 2 * 16 + member * 4 + byte, quad + register % 2 * 8),
            Self::Store16x8 => (register * 8 + member * 2 + byte % 2, quad + byte / 2 * 8),
        }
    }
}

impl Cluster<'_> {
    pub fn move_byte_tiles(&mut self, at: Active, movement: &MoveByteTiles) -> Outcome<()> {
        require_whole_warp(at)?;
        let MoveByteTiles { address, ref tiles, shape, bits, is_signed } = *movement;
        let store = movement.stores();
        let pointing = Active { lanes: u32::MAX >> (32 - 8 * tiles.len()), ..at };
        let row_bytes = movement.row_bytes();
        let places = self.resolve_all(pointing, address, Span::natural(row_bytes, store))?;
        let places = &places[..8 * tiles.len()];
        let record = self.collective_record(at, if store { Mode::Write } else { Mode::Read });
        let registers = &mut self.warps[at.warp].registers;
        let mut rows = vec![([0; 16], None::<Taint<u16>>); places.len()];
        let words = tiles.iter().enumerate().flat_map(|tile| (0..32).map(move |lane| (tile, lane)));

        if store {
            for ((index, &reg), lane) in words {
                for byte in 0..4 {
                    let (row, column) = shape.place(index, lane, byte);
                    let (data, taint) = &mut rows[row];
                    data[column] = (registers[reg][lane] >> (8 * byte)) as u8;
                    let own = registers.taint(reg, lane).and_then(|own| {
                        Taint { mask: own.mask >> (8 * byte), ..own }.bytes(column, 1)
                    });
                    *taint = Taint::or(taint.take(), own);
                }
            }
            let mut rows = places.iter().zip(rows);
            return rows.try_for_each(|(&place, (data, taint))| {
                self.memory.store(place, &data, record, taint)
            });
        }

        for (&place, (data, taint)) in places.iter().zip(&mut rows) {
            *taint = self.memory.load(place, &mut data[..row_bytes], record);
        }
        tiles.iter().for_each(|&reg| registers.define(reg, at.lanes));
        // Narrow elements are packed at the start of a row, and go to the low bits of their bytes.
        let ones: u64 = (1 << bits) - 1;
        let widen = |field: u64| match is_signed && field >> (bits - 1) & 1 == 1 {
            true => (field | !ones) & 0xff,
            false => field & ones,
        };
        for ((index, &reg), lane) in words {
            let (mut word, mut taint) = (0, None);
            for byte in 0..4 {
                let (row, column) = shape.place(index, lane, byte);
                let ((data, of_row), start) = (&rows[row], column * bits);
                word |= widen((u128::from_le_bytes(*data) >> start) as u64) << (8 * byte);
                let own = of_row.as_ref().and_then(|of_row| {
                    let own = of_row.bits(start / 8, (start % 8 + bits).div_ceil(8))?;
                    Some(Taint { mask: widen(own.mask >> (start % 8)) << (8 * byte), ..own })
                });
                taint = Taint::or(taint, own);
            }
            registers[reg][lane] = word;
            if taint.is_some() {
                registers.set_taint(reg, lane, taint);
            }
        }
        Ok(())
    }
}
