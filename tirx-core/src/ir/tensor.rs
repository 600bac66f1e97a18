//! What is known of a tensor: its type, and where and how it is stored.

use tirx_abi::{DType, ParamKind};

use super::{BuildError, Function, Layout, Op, Origin, Type, Value};

/// The most dimensions of a tensor.
pub const MAX_RANK: usize = 6;
/// Far more than any tensor that fits a block, and few enough that sizes in bytes fit a `u32`.
const MAX_ELEMENTS: u128 = 1 << 26;

/// Where a tensor is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Scope {
    Registers,
    Shared,
    Global,
}

/// A tensor of a function.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'f> {
    pub(crate) function: &'f Function,
    pub(crate) value: Value,
    pub(crate) scope: Scope,
}

/// How a tensor is stored, once the compiler has decided what was left open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EffectiveLayout {
    /// Of a tile or a whole shared tensor.
    Fixed(Layout),
    /// Of a view: the elements between indices of each dimension, where they are constant.
    Strided(Vec<Option<u64>>),
    /// Of a tile that has none, because each use computes it.
    Recomputed,
}

impl Function {
    /// `value`, if it is a tile, a shared tensor or a view.
    pub fn tensor(&self, value: Value) -> Option<Tensor<'_>> {
        let scope = match self.ty(value) {
            Type::Tile(_) => Scope::Registers,
            Type::Shared(_) => Scope::Shared,
            Type::Global(..) => Scope::Global,
            _ => return None,
        };
        Some(Tensor { function: self, value, scope })
    }

    /// Rejects memory that comes from a `&[T]`.
    pub(crate) fn check_writable(&self, memory: Value) -> Result<(), BuildError> {
        match self.param_of(memory) {
            Some(param)
                if param.kind == ParamKind::Slice && param.record.is_none() && !param.optional =>
            {
                Err(BuildError::ReadOnly(param.name.clone(), param.dtype))
            }
            Some(param) if param.kind.is_read_only() => {
                let writable = param.kind.writable().rust_type(param.element_name());
                let writable =
                    if param.optional { format!("Option<{writable}>") } else { writable };
                Err(BuildError::ReadOnlyCompound(param.name.clone(), writable))
            }
            _ => Ok(()),
        }
    }
}

impl Tensor<'_> {
    /// The type of an element.
    pub fn dtype(self) -> DType {
        self.function.dtype(self.value)
    }

    /// Where it is stored.
    pub fn scope(self) -> Scope {
        self.scope
    }

    /// The extents, where they are constant. [`Builder::extents`](super::Builder::extents) returns all.
    pub fn shape(self) -> Vec<Option<u64>> {
        let function = self.function;
        let origin = self.origin();
        if self.scope != Scope::Global {
            return function.shape(self.value).iter().map(|&extent| Some(extent.into())).collect();
        }
        let (last, dims) =
            origin.slices.first().map_or((origin.root, &origin.dims), |slice| (slice.0, &slice.1));
        let extent = |&dim: &usize| match function.op(last)? {
            Op::GlobalView { shape, .. } | Op::GlobalSlice { shape, .. } => {
                let is_retyped = origin.is_viewed
                    && origin.contiguous_dim(function).is_some_and(|unit| dims[unit] == dim);
                let extent = function.int_const(shape[dim])? as u64;
                let [old, new] = [last, self.value].map(|it| u64::from(function.dtype(it).bytes()));
                Some(if is_retyped { extent * old / new } else { extent })
            }
            _ => None,
        };
        dims.iter().map(extent).collect()
    }

    /// Whether it has just one element.
    pub fn is_scalar(self) -> bool {
        self.shape().iter().all(|&extent| extent == Some(1))
    }

    /// The layout that was given for it, or for the shared tensor that it is a part of.
    pub fn layout(self) -> Option<Layout> {
        let owner = if self.scope == Scope::Shared { self.origin().root } else { self.value };
        self.function.values[owner].layout.clone()
    }

    pub(crate) fn origin(self) -> Origin {
        Origin::of(self.function, self.value)
    }
}

/// `extents` as a shape, if they are within the limits.
pub(crate) fn checked_shape<T: Copy + Into<i128>>(extents: &[T]) -> Result<Vec<u32>, BuildError> {
    check_rank(extents.len())?;
    let extents = Vec::from_iter(extents.iter().map(|&extent| extent.into()));
    match extents.iter().map(|&extent| extent.max(0) as u128).fold(1, u128::saturating_mul) {
        0 => Err(BuildError::Empty(extents)),
        1..=MAX_ELEMENTS => Ok(extents.iter().map(|&extent| extent as u32).collect()),
        _ => Err(BuildError::TooLarge(extents)),
    }
}

pub(crate) fn check_rank(rank: usize) -> Result<(), BuildError> {
    if (1..=MAX_RANK).contains(&rank) { Ok(()) } else { Err(BuildError::Rank(rank)) }
}

/// Whether a slice of the first type can be viewed in elements of the second.
pub(crate) fn can_view(slice: DType, view: DType) -> bool {
    slice == view
        || (matches!(slice, DType::U8 | DType::U32) && view.bits() <= 8 && view != DType::Bool)
}

pub(crate) fn check_storable(dtype: DType) -> Result<(), BuildError> {
    if dtype.bits() >= 8 { Ok(()) } else { Err(BuildError::NotStorable(dtype)) }
}
