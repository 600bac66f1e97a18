//! Bulk and tensor copies: cuts each into checked pieces of 16 bytes, and moves them.

use std::ops::Range;

use tirx_abi::DType;

use super::cluster::Cluster;
use super::copy::Piece;
use super::memory::{Place, Region, Span};
use super::report::{Outcome, fault, for_lanes, illegal, not_modelled};
use super::step::Active;
use super::warp::each;
use crate::check::{Channel, Mode, Record};
use crate::numeric::{Format, Int, OUT_OF_BOUNDS_NAN, Type, Update, from_bytes};
use crate::program::{Access, Address, Bulk, Extent, Reg, Space, Strength};
use crate::tensor_map::Field;
use crate::{FaultKind, TensorMap};

pub const MAP_BYTES: usize = 128;

/// Where a shared address goes under a swizzle of `width` bytes: the index of its 16 bytes within
/// that width is XORed with the number of its 128-byte line, counted from `first_line`.
#[inline]
pub fn swizzle(address: usize, width: usize, first_line: usize) -> usize {
    address ^ ((address >> 7).wrapping_sub(first_line) << 4 & width.saturating_sub(16))
}

fn element_type(dtype: DType) -> Type {
    match Format::from_name(dtype.name()) {
        Some(format) => Type::Float(format, 1),
        None => Type::Int(Int { bits: dtype.bits(), signed: dtype.is_signed() }),
    }
}

/// Sixteen bytes of what a load finds outside the tensor.
fn filler(map: &TensorMap) -> [u8; 16] {
    let pattern = if map.fill_nan { OUT_OF_BOUNDS_NAN } else { 0 };
    std::array::from_fn(|index| pattern.to_le_bytes()[index % 2])
}

/// One bulk copy or reduction.
struct Transfer<'a> {
    pieces: Vec<Piece<'a>>,
    update: Option<Update>,
}

/// The boxes of a tensor copy, which lie one after another in shared memory.
pub struct Boxes<'a> {
    map: TensorMap,
    corners: Vec<Vec<i64>>,
    /// The rows of one box.
    height: usize,
    pub loads: bool,
    pub tile: Place<'a>,
}

impl Boxes<'_> {
    pub fn rows(&self) -> usize {
        self.height * self.corners.len()
    }

    pub fn row_bytes(&self) -> usize {
        (self.map.box_dims[0] * self.map.dtype.bytes()) as usize
    }

    /// A row shorter than its swizzle is taken to fill the whole width; the manual does not say.
    pub fn pitch(&self) -> usize {
        self.row_bytes().max(self.map.swizzle_bytes as usize)
    }

    /// The addresses of the part of a row that is inside the tensor, if any is.
    pub fn inside_tensor(&self, row: usize) -> Option<Range<u64>> {
        let (corner, size) = (&self.corners[row / self.height], i64::from(self.map.dtype.bytes()));
        let start = (corner[0] * size).max(0);
        let end = (corner[0] * size + self.row_bytes() as i64).min(self.map.dims[0] as i64 * size);
        let address = row_address(&self.map, corner, row).filter(|_| start < end)?;
        Some(address.checked_add_signed(start)?..address.checked_add_signed(end)?)
    }
}

impl<'a> Cluster<'a> {
    pub fn bulk_copy(&mut self, at: Active, bulk: &Bulk) -> Outcome<()> {
        if bulk.paired && self.blocks.len() % 2 == 1 {
            return illegal("`cta_group::2` needs a cluster of whole pairs of blocks".into());
        }
        for_lanes(at.lanes, |lane| {
            let Transfer { pieces, update } = match &bulk.extent {
                Extent::Bytes(bytes) => self.linear_transfer(at, lane, bulk, *bytes)?,
                Extent::Box(_) | Extent::FourRows(_) => self.box_transfer(at, lane, bulk)?,
            };
            self.steps += pieces.len() as u64;
            self.count_pieces(at, &pieces);
            self.deliver(at, lane, bulk, &pieces, pieces.iter().map(|it| it.bytes).sum(), update)
        })
    }

    /// Moves the pieces of a copy to each destination, and reports `bytes` to the mbarrier there.
    pub fn deliver(
        &mut self,
        at: Active,
        lane: usize,
        bulk: &Bulk,
        pieces: &[Piece],
        bytes: usize,
        update: Option<Update>,
    ) -> Outcome<()> {
        let Some(mbarrier) = bulk.mbarrier else {
            let read = self.record_for(at, lane, Channel::BulkRead, Mode::Read);
            let write = self.record_for(at, lane, Channel::BulkWrite, Mode::Write);
            return pieces
                .iter()
                .try_for_each(|&piece| self.transfer(piece, [read, write], update));
        };
        let mbarrier = self.mbarrier_place(at, lane, mbarrier)?;
        let Some(ranks) = bulk.multicast else {
            let write = self.attach_copy(at, lane, mbarrier, bytes)?;
            let records = [Record { mode: Mode::Read, ..write }, write];
            return pieces.iter().try_for_each(|&piece| self.transfer(piece, records, update));
        };
        let Region::Shared(signalled) = mbarrier.region else {
            return fault(FaultKind::OutOfBounds, "an mbarrier must be in shared memory".into());
        };
        self.multicast_ranks(at, lane, ranks)?.try_for_each(|rank| {
            let owner = if bulk.paired { rank & !1 | signalled & 1 } else { rank };
            [rank, owner].into_iter().try_for_each(|rank| self.memory.require_block(rank))?;
            let (region, mbarrier) =
                (Region::Shared(rank), Place { region: Region::Shared(owner), ..mbarrier });
            let write = self.attach_copy(at, lane, mbarrier, bytes)?;
            // The end of the read shows at any of the mbarriers, so it counts as over at once.
            let records = [self.record(at, lane, Mode::Read), write];
            pieces.iter().try_for_each(|&piece| {
                self.transfer(Piece { to: Place { region, ..piece.to }, ..piece }, records, update)
            })
        })
    }

    /// The blocks of the cluster that the mask in `mask` names.
    pub fn multicast_ranks(
        &self,
        at: Active,
        lane: usize,
        mask: Reg,
    ) -> Outcome<impl Iterator<Item = usize> + use<>> {
        let (registers, blocks) = (&self.warps[at.warp].registers, self.blocks.len());
        registers.require(&[mask], 1 << lane, "is a mask of blocks")?;
        let ranks = registers.u32(mask, lane) & 0xffff;
        if ranks >> blocks != 0 {
            let message =
                format!("the mask {ranks:#x} names a block outside a cluster of {blocks}");
            return fault(FaultKind::OutOfBounds, message);
        }
        Ok(each(ranks))
    }

    fn linear_transfer(
        &self,
        at: Active,
        lane: usize,
        bulk: &Bulk,
        bytes: Reg,
    ) -> Outcome<Transfer<'a>> {
        let bytes = self.warps[at.warp].registers.u32(bytes, lane) as usize;
        if !bytes.is_multiple_of(16) {
            return fault(
                FaultKind::Misaligned,
                format!("a bulk copy moves a multiple of 16 bytes, not {bytes}"),
            );
        }
        let to = self.resolve(at, lane, bulk.to, Span { bytes, align: 16, writes: true })?;
        let from = self.resolve(at, lane, bulk.from, Span { bytes, align: 16, writes: false })?;
        let piece = |start| Piece {
            to: to.plus(start),
            bytes: 16,
            from: Some((from.plus(start), 16)),
            data: [0; 16],
        };
        Ok(Transfer { pieces: (0..bytes).step_by(16).map(piece).collect(), update: bulk.update })
    }

    fn read_map(&self, at: Active, lane: usize, address: Address) -> Outcome<[u8; MAP_BYTES]> {
        let place =
            self.resolve(at, lane, address, Span { bytes: MAP_BYTES, align: 64, writes: false })?;
        let mut encoded = [0; MAP_BYTES];
        self.memory.read(place, &mut encoded);
        Ok(encoded)
    }

    fn tensor_map(&self, at: Active, lane: usize, address: Address) -> Outcome<TensorMap> {
        match TensorMap::decode(&self.read_map(at, lane, address)?) {
            Ok(Some(map)) => Ok(map),
            Ok(None) => not_modelled("interleaved, strided, packed or tf32 tensor maps"),
            Err(problem) => illegal(format!("the operand is not a valid tensor map: {problem}")),
        }
    }

    fn corner_of_box(
        &self,
        at: Active,
        lane: usize,
        map: &TensorMap,
        coordinates: &[Reg],
    ) -> Outcome<Vec<i64>> {
        if map.dims.len() != coordinates.len() {
            return illegal(format!("the tensor map has {} dimensions", map.dims.len()));
        }
        let registers = &self.warps[at.warp].registers;
        let corner: Vec<i64> =
            coordinates.iter().map(|&reg| (registers.u32(reg, lane) as i32).into()).collect();
        if corner[0] * i64::from(map.dtype.bytes()) % 16 != 0 {
            let message = format!(
                "the box starts at element {} of a row, which is not a multiple of 16 bytes",
                corner[0]
            );
            return fault(FaultKind::Misaligned, message);
        }
        Ok(corner)
    }

    /// Checks the operands of a tensor copy.
    pub fn boxes(&self, at: Active, lane: usize, bulk: &Bulk) -> Outcome<Boxes<'a>> {
        let loads = bulk.mbarrier.is_some();
        let map = self.tensor_map(at, lane, bulk.tensor_map())?;
        let corners = match &bulk.extent {
            Extent::Bytes(_) => Vec::new(),
            Extent::Box(coordinates) => vec![coordinates.clone()],
            Extent::FourRows(given) => given[1..].iter().map(|&row| vec![given[0], row]).collect(),
        };
        let corners = corners.iter().map(|corner| self.corner_of_box(at, lane, &map, corner));
        let corners = corners.collect::<Outcome<Vec<_>>>()?;
        if let Some(corner) = corners.iter().find(|it| !loads && it.iter().any(|&at| at < 0)) {
            return illegal(format!(
                "a tensor store cannot start at the negative coordinates {corner:?}"
            ));
        }
        let height: usize = map.box_dims[1..].iter().map(|&extent| extent as usize).product();
        if corners.len() > 1 && height > 1 {
            return illegal(format!("the tensor map's box must be one row, and it has {height}"));
        }
        let tile = Place { region: Region::Params, offset: 0 };
        let boxes = Boxes { map, corners, height, loads, tile };
        let span = Span { bytes: boxes.rows() * boxes.pitch(), align: 128, writes: loads };
        let tile = self.resolve(at, lane, if loads { bulk.to } else { bulk.from }, span)?;
        Ok(Boxes { tile, ..boxes })
    }

    fn box_transfer(&self, at: Active, lane: usize, bulk: &Bulk) -> Outcome<Transfer<'a>> {
        let boxes = self.boxes(at, lane, bulk)?;
        let Boxes { ref map, ref corners, height, loads, tile } = boxes;
        let (size, width, data) =
            (i64::from(map.dtype.bytes()), map.swizzle_bytes as usize, filler(map));
        let (row_bytes, pitch) = (boxes.row_bytes(), boxes.pitch());
        let mut pieces = Vec::with_capacity(boxes.rows() * row_bytes / 16);
        for row in 0..boxes.rows() {
            let corner = &corners[row / height];
            let row_address = row_address(map, corner, row);
            for start in (0..row_bytes).step_by(16) {
                let shared =
                    Place { offset: swizzle(tile.offset + row * pitch + start, width, 0), ..tile };
                let column = corner[0] * size + start as i64;
                let mut bytes = (map.dims[0] as i64 * size - column).clamp(0, 16) as usize;
                if !loads {
                    // An H100 writes all of the last 16 bytes of a row (triton-lang/triton#11583).
                    bytes = bytes.next_multiple_of(16);
                }
                let inside = row_address.filter(|_| column >= 0 && bytes > 0).map(|address| {
                    let (address, span) = (
                        address.wrapping_add_signed(column),
                        Span { bytes, align: 16, writes: !loads },
                    );
                    self.memory.resolve(self.thread(at, lane), Space::Global, address, span)
                });
                match (inside.transpose()?, loads) {
                    (global, true) => pieces.push(Piece {
                        to: shared,
                        bytes: 16,
                        from: global.map(|g| (g, bytes)),
                        data,
                    }),
                    (Some(global), false) => {
                        pieces.push(Piece { to: global, bytes, from: Some((shared, bytes)), data })
                    }
                    (None, false) => {}
                }
            }
        }
        let update = bulk.update.map(|update| Update { ty: element_type(map.dtype), ..update });
        Ok(Transfer { pieces, update })
    }

    pub fn store_async(
        &mut self,
        at: Active,
        access: &Access,
        update: Option<Update>,
        mbarrier: Address,
    ) -> Outcome<()> {
        let bytes = access.bytes();
        if bytes > 16 {
            return not_modelled("an asynchronous store of over 16 bytes");
        }
        for_lanes(at.lanes, |lane| {
            let to = self.resolve(at, lane, access.address, Span::natural(bytes, true))?;
            if !matches!(to.region, Region::Shared(_)) {
                return fault(
                    FaultKind::OutOfBounds,
                    "the address must be in shared memory".into(),
                );
            }
            let (data, taint) = self.gather(at, lane, &access.values, access.element_bytes());
            let write =
                self.attach_copy(at, lane, self.mbarrier_place(at, lane, mbarrier)?, bytes)?;
            let Some(update) = update else {
                return self.memory.store(to, &data[..bytes], write, taint);
            };
            let write = Record { strength: Strength::Cluster, ..write };
            self.memory.update(to, update, [from_bytes(&data[..8]), 0], write, taint).map(|_| ())
        })
    }

    pub fn replace_map_field(
        &mut self,
        at: Active,
        map: Address,
        field: Field,
        index: Reg,
        value: Reg,
    ) -> Outcome<()> {
        for_lanes(at.lanes, |lane| {
            let map =
                self.resolve(at, lane, map, Span { bytes: MAP_BYTES, align: 64, writes: true })?;
            let registers = &self.warps[at.warp].registers;
            let index = registers.u32(index, lane);
            let Some(range) = field.bytes(index as usize) else {
                return illegal(format!("a tensor map has no dimension {index} for this field"));
            };
            let value = match field {
                Field::Address | Field::Stride => registers[value][lane],
                _ => registers.u32(value, lane).into(),
            };
            let record = self.record(at, lane, Mode::Write);
            self.store_cells(map.plus(range.start), &value.to_le_bytes()[..range.len()], record)
        })
    }

    pub fn copy_map(&mut self, at: Active, to: Address, from: Address) -> Outcome<()> {
        let encoded = self.read_map(at, at.first_lane(), from)?;
        let to = self.resolve(
            at,
            at.first_lane(),
            to,
            Span { bytes: MAP_BYTES, align: 64, writes: true },
        )?;
        self.store_cells(to, &encoded, self.collective_record(at, Mode::Write))
    }
}

/// The address of the tensor's row that is row `row` of the box, unless that is outside.
fn row_address(map: &TensorMap, corner: &[i64], mut row: usize) -> Option<u64> {
    (1..corner.len()).try_fold(map.address, |address, dim| {
        let extent = map.box_dims[dim] as usize;
        let index = u64::try_from(corner[dim] + (row % extent) as i64).ok()?;
        row /= extent;
        (index < map.dims[dim])
            .then(|| address.wrapping_add(index.wrapping_mul(map.strides_bytes[dim - 1])))
    })
}
