//! The builder's checked methods for a whole kernel: parameters, the grid, views, loads and stores.

use proc_macro2::Span;
use tirx_abi::{DType, Param, ParamKind, Target};

use super::{Access, Address, Builder, Op, Special, Type, Value, checked_shape, expr::Built};

impl Builder {
    /// Starts a kernel of four warps. Its instructions are credited to the lines that build them.
    #[track_caller]
    pub fn kernel(name: &str, target: Target) -> Builder {
        let file = std::panic::Location::caller().file();
        let mut builder = Builder::new(name.to_owned(), file.to_owned(), Span::call_site(), target);
        builder.line = Some(0);
        builder
    }

    /// Adds a parameter: a scalar, a `&[T]` or a `&mut [T]`.
    pub fn param(&mut self, name: &str, dtype: DType, kind: ParamKind) -> Built {
        super::check_storable(dtype)?;
        let name = name.to_owned();
        Ok(self.function_param(Param::new(name, dtype, kind)))
    }

    /// The length of a slice.
    #[track_caller]
    pub fn len(&mut self, slice: Value) -> Built {
        self.checked(Op::Len(slice), Type::Scalar(DType::Usize))
    }

    /// `len` elements of a slice from `start` on. The caller makes sure that they lie inside it,
    /// even after a failed check.
    pub(crate) fn subslice(&mut self, slice: Value, start: Value, len: Value) -> Value {
        let ty = self.function.ty(slice).clone();
        self.emit(Op::Subslice { slice, start, len }, ty)
    }

    /// The slice at this position of a list, which is empty out of range.
    pub(crate) fn member(&mut self, list: Value, at: Value) -> Value {
        self.emit(Op::Member(list, at), Type::Slice(self.function.dtype(list)))
    }

    /// A block's or a thread's position.
    #[track_caller]
    pub fn special(&mut self, special: Special) -> Built {
        self.checked(Op::Special(special), Type::Scalar(DType::Usize))
    }

    /// A row-major view of a slice.
    #[track_caller]
    pub fn global_view(&mut self, slice: Value, shape: &[Value]) -> Built {
        self.global_view_as(slice, shape, self.function.dtype(slice))
    }

    /// The same for a slice of `u8` or `u32`, as a dense stream of elements of up to 8 bits.
    #[track_caller]
    pub fn global_view_as(&mut self, slice: Value, shape: &[Value], dtype: DType) -> Built {
        super::check_rank(shape.len())?;
        let ty = Type::Global(dtype, shape.len());
        self.checked(Op::GlobalView { slice, shape: shape.to_vec(), strides: None }, ty)
    }

    /// A new shared tensor.
    #[track_caller]
    pub fn shared_tensor(&mut self, dtype: DType, shape: &[u32]) -> Built {
        self.checked(
            Op::SharedTensor,
            Type::Shared(super::TensorType { dtype, shape: checked_shape(shape)? }),
        )
    }

    /// The tile of `shape` at `offsets`, along the view's last dimensions; zero outside the view.
    #[track_caller]
    pub fn load_global(&mut self, view: Value, offsets: &[Value], shape: &[u32]) -> Built {
        let ty = self.tile_type(self.function.dtype(view), &checked_shape(shape)?);
        self.checked(
            Op::LoadGlobal { access: access(view, offsets, shape.len()), mask: None, fill: None },
            ty,
        )
    }

    /// Stores `tile` at `offsets`, along the view's last dimensions, as far as it is inside.
    #[track_caller]
    pub fn store_global(&mut self, view: Value, tile: Value, offsets: &[Value]) -> Built<()> {
        let access = access(view, offsets, self.function.shape(tile).len());
        self.checked_effect(Op::StoreGlobal { access, tile, mask: None })
    }

    /// The address of an element of a slice, a view or a shared tensor, in its state space: a `u64` if
    /// that is global, and a `u32` if shared. Nothing checks that it is inside.
    #[track_caller]
    pub fn ptr_to(&mut self, memory: Value, indices: &[Value]) -> Built {
        let is_shared = matches!(self.function.ty(memory), Type::Shared(_));
        let ty = Type::Scalar(if is_shared { DType::U32 } else { DType::U64 });
        self.checked(Op::Address(Address::Element { memory, indices: indices.to_vec() }), ty)
    }

    /// [`ptr_to`](Self::ptr_to) the first element; or the generic address of a tensor map.
    #[track_caller]
    pub fn data_ptr(&mut self, memory: Value) -> Built {
        let zero = self.int(DType::Usize, 0);
        self.ptr_to(memory, &vec![zero; self.function.ty(memory).rank()])
    }

    /// A [`Type::TensorMap`], which the launcher encodes, for copies between the last dimensions of
    /// `view` and tensors that are laid out like `shared`.
    #[track_caller]
    pub fn tensor_map(&mut self, view: Value, shared: Value) -> Built {
        self.checked(Op::Address(Address::TensorMap { view, shared }), Type::TensorMap)
    }

    /// Credits what follows to the caller's line, in a function that is built by hand.
    #[track_caller]
    pub(super) fn note_caller(&mut self) {
        if let Some(line) = &mut self.line {
            *line = std::panic::Location::caller().line();
        }
    }
}

fn access(view: Value, offsets: &[Value], rank: usize) -> Access {
    Access {
        view,
        offsets: offsets.to_vec(),
        dims: (offsets.len().saturating_sub(rank)..offsets.len()).collect(),
    }
}
