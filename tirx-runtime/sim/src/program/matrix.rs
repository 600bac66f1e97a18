//! The decoded matrix instructions of warps and warpgroups.

use super::{Address, Predicate, Reg};
use crate::numeric::{Format, Type};

/// A matrix spread over the registers of a warp.
pub struct Fragment {
    pub element: Type,
    pub registers: Vec<Reg>,
    pub per_register: usize,
    /// For each element of each register, and each lane, its index in the row-major matrix.
    pub places: Vec<[u16; 32]>,
}

/// `wmma.load` and `wmma.store`.
pub struct MoveFragment {
    pub address: Address,
    pub fragment: Fragment,
    pub columns: usize,
    pub column_major: bool,
    pub stride: Reg,
    pub store: bool,
}

/// `d = a * b + c`, for `batch` sets of matrices.
pub struct Mma {
    pub shape: Shape,
    pub batch: usize,
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    pub positions: Option<Positions>,
    /// Those of A, and of B.
    pub scales: Option<[BlockScales; 2]>,
    /// Whether bits are combined by `xor`, and not multiplied.
    pub xor: bool,
    pub saturate: bool,
}

/// Where the elements of a sparse A belong. It holds half of each row.
#[derive(Clone, Copy)]
pub struct Positions {
    pub reg: Reg,
    /// Which of each four lanes give them.
    pub selector: usize,
    /// Whether the two of a chunk must be in increasing order.
    pub is_ordered: bool,
    /// Of A's elements.
    pub bits: usize,
}

/// The scales of an operand of `mma`.
pub struct BlockScales {
    pub reg: Reg,
    /// The first byte, and which of each four lanes give them.
    pub pick: [Reg; 2],
    pub format: Format,
    /// For each row or column.
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// One warp's 16 rows of a `wgmma.mma_async`.
pub struct Wgmma {
    pub shape: Shape,
    pub a: WgmmaA,
    pub b: SharedMatrix,
    pub d: Fragment,
    pub positions: Option<Positions>,
    pub accumulate: Predicate,
    pub negate: bool,
    pub saturate: bool,
}

pub enum WgmmaA {
    Registers(Fragment),
    Shared(SharedMatrix),
}

#[derive(Clone, Copy)]
pub struct SharedMatrix {
    pub descriptor: Reg,
    pub element: Type,
    /// Whether M or N, and not K, is the contiguous dimension.
    pub transposed: bool,
}

impl Fragment {
    /// Whether `f32` is too narrow for its elements.
    pub fn needs_f64(&self) -> bool {
        matches!(self.element, Type::Int(_) | Type::Float(Format::F64, _))
    }
}

/// How `ldmatrix` or `stmatrix` deals matrices of bytes to the lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteShape {
    Load8x16,
    Load16x16,
    Store16x8,
}

pub struct MoveByteTiles {
    pub address: Address,
    pub tiles: Vec<Reg>,
    pub shape: ByteShape,
    /// The width of an element in memory.
    pub bits: usize,
    /// Whether elements are sign-extended. Their rows then have no padding.
    pub is_signed: bool,
}

impl MoveByteTiles {
    pub fn stores(&self) -> bool {
        self.shape == ByteShape::Store16x8
    }

    /// The bytes at each lane's address.
    pub fn row_bytes(&self) -> usize {
        if self.is_signed { 2 * self.bits } else { 16 }
    }
}
