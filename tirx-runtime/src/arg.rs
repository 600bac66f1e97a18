//! Turns Rust values into kernel arguments that carry their own type.
//!
//! An [`Arg`] can only be made from a value or a borrow, and the launcher compares its type with
//! the kernel's. So the traits here can be implemented anywhere without harm.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, SyncOnDrop,
};
use tirx_abi::{DType, Param, ParamKind};

use crate::buffer::Allocation;
use crate::{Buffer, BufferView, BufferViewMut, Device, Element, Storable, storable};

/// What a `&[T]` parameter takes: a [`Buffer`], a view of one, or one of cudarc's slices and views,
/// by value or by reference.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel's `&[{T}]`",
    note = "pass a `&Buffer<{T}>` or a view of one; `dev.upload(..)` makes a buffer from host data"
)]
pub trait SliceArg<T: Storable> {
    /// The elements, borrowed for reading.
    fn arg(&self) -> Arg<'_>;
}

/// What a `&mut [T]` parameter takes: the kinds of [`SliceArg`] that may be written.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for a kernel's `&mut [{T}]`",
    note = "pass a `&mut Buffer<{T}>`, or a view from `slice_mut(..)`"
)]
pub trait SliceArgMut<T: Storable> {
    /// The elements, borrowed for writing.
    fn arg_mut(&mut self) -> Arg<'_>;
}

/// One argument of [`Kernel::launch`](crate::Kernel::launch).
pub struct Arg<'a> {
    pub(crate) dtype: DType,
    /// The name and size of its elements, if they are structs or arrays.
    pub(crate) record: Option<(&'static str, usize)>,
    pub(crate) kind: ParamKind,
    /// A scalar's bits, or the length of a slice or a list.
    pub(crate) bits: u64,
    /// The bytes of `source` that come before a slice's first element.
    skipped: u64,
    source: Source<'a>,
}

enum Source<'a> {
    Scalar,
    None,
    Ours { device: &'a Device, address: u64, memory: Option<&'a Arc<Allocation>> },
    List(Vec<Arg<'a>>),
    Cudarc(&'a dyn CudarcRead),
    CudarcMut(RefCell<&'a mut dyn CudarcWrite>),
}

/// cudarc orders its streams by events: taking an address waits for them, and dropping the guard
/// records them. This is `DevicePtr` without its element type.
trait CudarcRead {
    fn owner(&self) -> &CudaStream;
    fn read<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>);
}

trait CudarcWrite: CudarcRead {
    fn write<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>);
}

impl<'a> Arg<'a> {
    /// A scalar argument.
    pub fn scalar<T: Element>(value: T) -> Arg<'a> {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(&storable::to_bytes(&[value]));
        Arg::new::<T>(ParamKind::Scalar, u64::from_le_bytes(bytes), Source::Scalar)
    }

    /// An argument for an `Option<T>`.
    pub fn optional_scalar<T: Element>(value: Option<T>) -> Arg<'a> {
        value.map_or_else(|| Arg::new::<T>(ParamKind::Scalar, 0, Source::None), Arg::scalar)
    }

    /// An argument for an `Option<&[T]>`.
    pub fn optional_slice<T: Storable>(slice: Option<&'a dyn SliceArg<T>>) -> Arg<'a> {
        slice.map_or_else(|| Arg::new::<T>(ParamKind::Slice, 0, Source::None), SliceArg::arg)
    }

    /// An argument for an `Option<&mut [T]>`.
    pub fn optional_slice_mut<T: Storable>(
        slice: Option<&'a mut (dyn SliceArgMut<T> + '_)>,
    ) -> Arg<'a> {
        slice.map_or_else(
            || Arg::new::<T>(ParamKind::SliceMut, 0, Source::None),
            |slice| slice.arg_mut(),
        )
    }

    /// An argument for a `&[&[T]]`.
    pub fn list<T: Storable>(slices: &'a [impl SliceArg<T>]) -> Arg<'a> {
        Arg::of_members::<T>(ParamKind::List, slices.iter().map(SliceArg::arg).collect())
    }

    /// An argument for a `&mut [&mut [T]]`.
    pub fn list_mut<T: Storable>(slices: &'a mut [impl SliceArgMut<T>]) -> Arg<'a> {
        let members = slices.iter_mut().map(SliceArgMut::arg_mut);
        Arg::of_members::<T>(ParamKind::ListMut, members.collect())
    }

    fn of_members<T: Storable>(kind: ParamKind, members: Vec<Arg<'a>>) -> Arg<'a> {
        Arg::new::<T>(kind, members.len() as u64, Source::List(members))
    }

    /// A scalar of a type that is known only at run time, from the low bits of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Arg<'a> {
        let mask = if dtype == DType::Bool { 1 } else { u64::MAX >> (64 - dtype.bits()) };
        let (kind, source) = (ParamKind::Scalar, Source::Scalar);
        Arg { dtype, record: None, kind, bits: bits & mask, skipped: 0, source }
    }

    /// `None`, for the optional `param`.
    pub fn absent(param: &Param) -> Arg<'a> {
        Arg::like(param, param.kind, 0, Source::None)
    }

    /// The list `param`, whose `members` come from [`borrow_raw`](Self::borrow_raw).
    pub fn from_members(param: &Param, members: Vec<Arg<'a>>) -> Arg<'a> {
        Arg::like(param, param.kind, members.len() as u64, Source::List(members))
    }

    /// `len` elements at `address` as the slice `param`, or as a member of that list.
    ///
    /// # Safety
    /// As for [`Device::borrow_raw`], with the elements of `param`.
    pub unsafe fn borrow_raw(
        device: &'a Device,
        param: &Param,
        address: u64,
        len: usize,
    ) -> Arg<'a> {
        let kind = if param.kind.is_written() { ParamKind::SliceMut } else { ParamKind::Slice };
        Arg::like(param, kind, len as u64, Source::Ours { device, address, memory: None })
    }

    fn like(param: &Param, kind: ParamKind, bits: u64, source: Source<'a>) -> Arg<'a> {
        let record = param.record.as_ref().map(|record| ("raw memory", record.bytes as usize));
        Arg { dtype: param.dtype, record, kind, bits, skipped: 0, source }
    }

    /// The number of elements, if it is a slice.
    pub fn slice_len(&self) -> Option<usize> {
        let is_slice = matches!(self.kind, ParamKind::Slice | ParamKind::SliceMut);
        (is_slice && self.is_some()).then_some(self.bits as usize)
    }

    /// The elements in `range`, if it is a slice that has them.
    pub fn part(self, range: Range<usize>) -> Option<Arg<'a>> {
        if range.start > range.end || range.end > self.slice_len()? {
            return None;
        }
        let element_bytes = self.record.map_or(self.dtype.bytes() as usize, |(_, bytes)| bytes);
        let skipped = self.skipped.checked_add(range.start.checked_mul(element_bytes)? as u64)?;
        Some(Arg { bits: range.len() as u64, skipped, ..self })
    }

    /// Whether it is a slice on `device` that starts at a multiple of `bytes`.
    pub fn is_aligned(&self, device: &Device, bytes: u64) -> bool {
        self.slice_len().is_some()
            && self.acquire(device).is_some_and(|it| it.is_multiple_of(bytes))
    }

    /// The slices that it passes: itself, the members of a list, or none.
    pub(crate) fn slices(&self) -> &[Arg<'a>] {
        match &self.source {
            Source::Scalar | Source::None => &[],
            Source::List(members) => members,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn is_some(&self) -> bool {
        !matches!(self.source, Source::None)
    }

    pub(crate) fn is_cudarc(&self) -> bool {
        self.slices().iter().any(|it| matches!(it.source, Source::Cudarc(_) | Source::CudarcMut(_)))
    }

    /// Whether it has a [`Buffer`], a view of one, or a view from `borrow_raw`.
    pub(crate) fn is_buffer(&self) -> bool {
        self.slices().iter().any(|it| matches!(it.source, Source::Ours { .. }))
    }

    /// The buffer that it is part of.
    pub(crate) fn memory(&self) -> Option<&Arc<Allocation>> {
        match self.source {
            Source::Ours { memory, .. } => memory,
            _ => None,
        }
    }

    fn new<T: Storable>(kind: ParamKind, bits: u64, source: Source<'a>) -> Arg<'a> {
        let record = T::SCALAR.is_none().then(|| (std::any::type_name::<T>(), size_of::<T>()));
        Arg { dtype: T::SCALAR.unwrap_or(DType::U8), record, kind, bits, skipped: 0, source }
    }

    /// What [`HostExpr::Param`](tirx_abi::HostExpr::Param) means: an integer's value, or a length.
    pub(crate) fn value(&self) -> i128 {
        match self.kind {
            ParamKind::Scalar if self.dtype.is_signed() => self.dtype.wrap(self.bits.into()),
            _ => self.bits.into(),
        }
    }

    /// The address on `device`, whose stream then waits for earlier users of the memory. It is
    /// `None` for another device's memory.
    pub(crate) fn acquire(&self, device: &Device) -> Option<u64> {
        let address = self.access(device, |guard| std::mem::forget(guard))?;
        Some(address.wrapping_add(self.skipped))
    }

    /// Makes later users of the memory wait for what is now queued on `device`.
    pub(crate) fn release(&self, device: &Device) {
        for slice in self.slices() {
            slice.access(device, |guard| drop(guard));
        }
    }

    fn access(&self, device: &Device, finish: fn(SyncOnDrop)) -> Option<u64> {
        let stream = |owner: &CudaStream| {
            device.cuda_stream().filter(|stream| stream.context() == owner.context())
        };
        let finish = |(address, guard): (u64, SyncOnDrop)| {
            finish(guard);
            address
        };
        match &self.source {
            Source::Scalar | Source::None | Source::List(_) => Some(0),
            Source::Ours { device: owner, address, .. } => (*owner == device).then_some(*address),
            Source::Cudarc(slice) => Some(finish(slice.read(stream(slice.owner())?))),
            Source::CudarcMut(slice) => {
                let mut slice = slice.borrow_mut();
                let stream = stream(slice.owner())?;
                Some(finish(slice.write(stream)))
            }
        }
    }
}

macro_rules! our_slices {
    ($trait:ident, $method:ident, $kind:ident, $receiver:ty: $($type:ty),*) => {$(
        impl<T: Storable> $trait<T> for $type {
            fn $method(self: $receiver) -> Arg<'_> {
                let source = Source::Ours { device: (*self).device(), address: (*self).device_ptr(), memory: (*self).memory() };
                Arg::new::<T>(ParamKind::$kind, (*self).len() as u64, source)
            }
        }
    )*};
}

our_slices!(SliceArg, arg, Slice, &Self: Buffer<T>, BufferView<'_, T>, BufferViewMut<'_, T>);
our_slices!(SliceArgMut, arg_mut, SliceMut, &mut Self: Buffer<T>, BufferViewMut<'_, T>);

macro_rules! cudarc_readable {
    ($($type:ty),*) => {$(
        impl<T: Storable> CudarcRead for $type {
            fn owner(&self) -> &CudaStream {
                cudarc::driver::DeviceSlice::stream(self)
            }

            fn read<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
                self.device_ptr(stream)
            }
        }

        impl<T: Storable> SliceArg<T> for $type {
            fn arg(&self) -> Arg<'_> {
                Arg::new::<T>(ParamKind::Slice, self.len() as u64, Source::Cudarc(self))
            }
        }
    )*};
}

macro_rules! cudarc_writable {
    ($($type:ty),*) => {$(
        impl<T: Storable> CudarcWrite for $type {
            fn write<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
                self.device_ptr_mut(stream)
            }
        }

        impl<T: Storable> SliceArgMut<T> for $type {
            fn arg_mut(&mut self) -> Arg<'_> {
                let len = self.len() as u64;
                Arg::new::<T>(ParamKind::SliceMut, len, Source::CudarcMut(RefCell::new(self)))
            }
        }
    )*};
}

cudarc_readable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
cudarc_writable!(CudaSlice<T>, CudaViewMut<'_, T>);

impl<T: Storable, S: SliceArg<T> + ?Sized> SliceArg<T> for &S {
    fn arg(&self) -> Arg<'_> {
        S::arg(self)
    }
}

impl<T: Storable, S: SliceArg<T> + ?Sized> SliceArg<T> for &mut S {
    fn arg(&self) -> Arg<'_> {
        S::arg(self)
    }
}

impl<T: Storable, S: SliceArgMut<T> + ?Sized> SliceArgMut<T> for &mut S {
    fn arg_mut(&mut self) -> Arg<'_> {
        S::arg_mut(self)
    }
}
