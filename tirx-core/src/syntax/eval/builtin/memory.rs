//! Slices and views of global memory: their elements, and moving tiles in and out of them.

use super::prelude::*;
use super::signature::*;
use crate::tiling::inverse;

builtins! { BUILTINS, |ev, call|
    "global_view"(slice: OPERAND, shape: USIZE; strides: USIZE, dtype: RESULT) -> Result {
        let Some((slice, &Type::Slice(own))) = ev.in_ir(slice) else {
            let is_list = matches!(ev.type_of(slice), Some(Type::List(_)));
            let help = is_list.then_some("take a member of the list, as in `xs[i]`");
            let found = ev.describe(slice);
            bail!(ev, slice.span, "expected a slice parameter, found {found}", maybe_help = help);
        };
        let dtype = dtype.map_or(Ok(own), |it| ev.viewed_type(own, it))?;
        let rank = ev.array(shape)?.len();
        ev.check_rank(rank, shape.span)?;
        let shape = ev.sizes(shape, rank, "extent")?;
        let strides = strides.map(|it| ev.sizes(it, rank, "stride")).transpose()?;
        ev.ir.emit(Op::GlobalView { slice, shape, strides }, Type::Global(dtype, rank))
    }

    "global_tensor"<T>(shape: USIZE; layout: LAYOUT) -> Result {
        let dtype = ev.type_argument(call)?;
        let rank = ev.array(shape)?.len();
        ev.check_storable(dtype, call.span)?;
        ev.check_rank(rank, shape.span)?;
        let extents = ev.sizes(shape, rank, "extent")?;
        let (order, _) = ev.memory_layout(layout, rank, None)?;
        let len = ev.ir.product(extents.iter().copied());
        let slice = ev.ir.emit(Op::Workspace(len), Type::Slice(dtype));
        let shape = order.iter().map(|&dim| extents[dim]).collect();
        let stored =
            ev.ir.emit(Op::GlobalView { slice, shape, strides: None }, Type::Global(dtype, rank));
        ev.build(call.span, |ir| ir.permute(stored, &inverse(&order)))?
    }

    "load_global"(
        view: OPERAND, offsets: USIZE, shape: USIZE;
        dims, mask, fill: OPERAND
    ) -> Operand {
        let extents = ev.const_shape(shape)?;
        let (access, dtype) = ev.access(call, offsets, extents.len(), shape.span)?;
        let mask = ev.mask(mask, &extents)?;
        let fill = fill.map(|fill| ev.scalar_fill(fill, dtype)).transpose()?;
        ev.emit_tile(Op::LoadGlobal { access, mask, fill }, dtype, &extents)
    }

    "store_global"(view: OPERAND, tile: OPERAND, offsets: USIZE; dims, mask) {
        // A scalar is stored as a tile of one element.
        let shape = if ev.is_scalar(tile) { vec![1] } else { ev.tile(tile)?.1.shape };
        let (access, dtype) = ev.access(call, offsets, shape.len(), tile.span)?;
        ev.check_writable(view)?;
        let tile = ev.stretched(tile, dtype, &shape)?;
        Op::StoreGlobal { access, tile, mask: ev.mask(mask, &shape)? }
    }

    "copy_async"(view: OPERAND, shared: OPERAND, offsets: USIZE; dims, evict: WORD) {
        let (access, shared) = ev.transfer(call)?;
        let policies =
            [("first", Some(Eviction::First)), ("last", Some(Eviction::Last)), ("normal", None)];
        let evict = ev.word(evict, &policies)?.flatten();
        Op::CopyAsync { access, shared, evict }
    }

    "copy_async_commit_group"() { Op::CopyAsyncCommit }
    "copy_async_wait_group"(n) { Op::CopyAsyncWait(Some(ev.pending(n)?)) }
    "copy_async_wait_all"() { Op::CopyAsyncWait(None) }
}

impl Evaluator {
    /// The type that `named` gives to a view of a slice of `own`.
    fn viewed_type(&mut self, own: DType, named: &Val) -> Eval<DType> {
        let dtype = self.as_dtype(named)?;
        let help = match () {
            _ if dtype == own => return Ok(dtype),
            _ if self.target().is_trainium() => "on Trainium, a view has the type of its slice",
            _ if crate::ir::can_view(own, dtype) => return Ok(dtype),
            _ if dtype.bits() > 8 => {
                "`dtype` takes numbers of up to 8 bits; for a wider one, use `view(global_view(..), dtype = ..)`"
            }
            _ => "`dtype` views a slice of `u8` or `u32` as numbers of up to 8 bits",
        };
        bail!(self, named.span, "a slice of `{own}` cannot be viewed as `{dtype}`", help = help)
    }

    /// The part of `view` between these ends, which are clamped to it.
    pub fn slice_view(&mut self, view: Value, ends: &[[Value; 2]]) -> Value {
        let mut offsets = Vec::new();
        let mut shape = Vec::new();
        for (&[start, end], whole) in ends.iter().zip(self.ir.extents(view)) {
            let end = if end == whole { end } else { self.ir.map(Min, &[end, whole]) };
            let start = if self.int_const(start) == Some(0) {
                start
            } else {
                self.ir.map(Min, &[start, end])
            };
            offsets.push(start);
            shape.push(self.ir.map(Sub, &[end, start]));
        }
        self.ir.emit(Op::GlobalSlice { view, offsets, shape }, self.ty(view).clone())
    }

    /// The place in a view and the shared tensor, of a call that starts `(view, shared, offsets`.
    pub fn transfer(&mut self, call: &Call) -> Eval<(Access, Value)> {
        ensure!(
            self,
            !matches!(self.type_of(&call[0]), Some(Type::Shared(_))),
            call[0].span,
            "the view comes first",
            help = call.builtin.usage()
        );
        let (shared, tensor) = self.shared(&call[1])?;
        let (access, dtype) = self.access(call, &call[2], tensor.shape.len(), call[1].span)?;
        ensure!(
            self,
            dtype == tensor.dtype,
            call[1].span,
            "`{}` cannot convert between `{dtype}` and `{}`",
            call.name(),
            tensor.dtype,
            help = "give the shared tensor the view's element type"
        );
        Ok((access, shared))
    }

    /// Where a tensor of rank `rank`, written at `at`, lies in the view that `call` starts with.
    fn access(
        &mut self,
        call: &Call,
        offsets: &Val,
        rank: usize,
        at: Span,
    ) -> Eval<(Access, DType)> {
        let (view, dtype, view_rank) = match self.in_ir(&call[0]) {
            Some((view, &Type::Global(dtype, rank))) => (view, dtype, rank),
            Some((_, Type::Slice(_))) => {
                bail!(
                    self,
                    call[0].span,
                    "expected a view, found a slice",
                    help = "make one with `global_view(slice, shape)`"
                );
            }
            _ => return self.expected("a view of global memory", &call[0]),
        };
        let dims = self.spanned_dims(call, rank, view_rank, at)?;
        Ok((Access { view, offsets: self.offsets(offsets, view_rank, "offset")?, dims }, dtype))
    }

    /// The dimensions, out of `outer`, that a tensor of rank `rank` runs along.
    pub fn spanned_dims(
        &mut self,
        call: &Call,
        rank: usize,
        outer: usize,
        at: Span,
    ) -> Eval<Vec<usize>> {
        ensure!(
            self,
            rank <= outer,
            at,
            "a tile of {rank} dimensions cannot lie in a tensor of {outer}"
        );
        match call.option("dims") {
            Some(dims) => self.dimensions(dims, rank, outer),
            None => Ok((outer - rank..outer).collect()),
        }
    }

    pub fn mask(&mut self, mask: Option<&Val>, shape: &[u32]) -> Eval<Option<Value>> {
        mask.map(|mask| self.stretched(mask, Bool, shape)).transpose()
    }

    pub fn scalar_fill(&mut self, val: &Val, dtype: DType) -> Eval<Value> {
        if self.is_tile(val) { self.expected("a scalar", val) } else { self.fill(val, dtype) }
    }

    /// A value of type `dtype`, for which any whole literal will do, since `dtype` may be generic.
    pub fn fill(&mut self, val: &Val, dtype: DType) -> Eval<Value> {
        let number = match val.kind {
            Kind::Literal(Number::Int(value), _) if dtype.is_float() => {
                return Ok(self.ir.int(dtype, value));
            }
            Kind::Literal(Number::Float(value, _), _) if dtype.is_int() && value.fract() == 0.0 => {
                Kind::Literal(Number::Int(value as i128), dtype)
            }
            _ => val.kind.clone(),
        };
        self.coerce(&number.at(val.span), dtype)
    }

    fn sizes(&mut self, val: &Val, count: usize, noun: &str) -> Eval<Vec<Value>> {
        try_map(&self.array_of(val, count, noun)?, |size| self.scalar(size, Usize))
    }

    /// An array of `usize`, where a negative literal wraps.
    pub fn offsets(&mut self, val: &Val, count: usize, noun: &str) -> Eval<Vec<Value>> {
        let items = self.array_of(val, count, noun)?;
        items.iter().try_for_each(|item| self.reject_index_tile(item))?;
        try_map(&items, |item| match item.kind {
            Kind::Literal(Number::Int(..0), _) => {
                let signed = self.coerce(item, Isize)?;
                Ok(self.ir.cast(signed, Usize))
            }
            _ => self.scalar(item, Usize),
        })
    }

    fn reject_index_tile(&mut self, index: &Val) -> Eval<()> {
        ensure!(
            self,
            !self.is_tile(index),
            index.span,
            "expected a scalar `usize`, found {}",
            self.describe(index),
            help = "for a tile of indices, use `gather` or `scatter`"
        );
        Ok(())
    }

    /// The call's `offsets` into a tensor of this rank, which are zeros by default.
    pub fn optional_offsets(&mut self, call: &Call, rank: usize) -> Eval<Vec<Value>> {
        match call.option("offsets") {
            Some(offsets) => self.offsets(offsets, rank, "offset"),
            None => Ok(vec![self.ir.int(Usize, 0); rank]),
        }
    }

    /// `memory[index]`.
    pub fn index_memory(&mut self, val: &Val, index: &Val, span: Span) -> Eval<Place> {
        let (&Kind::Ir(memory), Some(ty)) = (&val.kind, self.type_of(val).cloned()) else {
            bail!(self, span, "{} cannot be indexed", self.describe(val));
        };
        self.ir.span = span;
        let is_list = matches!(index.kind, Kind::List(..));
        self.reject_index_tile(index)?;
        let part = |value| Ok(Place::Temporary(Val::ir(value, span)));
        if let Type::List(_) = ty {
            let at = self.scalar(index, Usize)?;
            let length = self.length_of(val)?.ok_or(Stop::Error)?;
            let is_inside = self.at(span).map(Lt, &[at, length]);
            let name = self.ir.function.param_of(memory).map_or("", |it| &it.name);
            self.ir.assert(is_inside, &format!("index out of range for the list `{name}`"));
            return self.element_place(val, at, span);
        } else if let Some(layout) = self.records_in(val).cloned() {
            return self.index_records(val, layout, index);
        }
        let indices = match ty {
            Type::Global(_, rank) if !is_list && rank > 1 => {
                bail!(
                    self,
                    index.span,
                    "this view has {rank} dimensions, and each takes an index",
                    help = "write `view[[i, j]]` for an element; for a tile of one row or batch, give `load_global` its index as a leading offset"
                );
            }
            Type::Global(..) | Type::Shared(_) if is_list => {
                self.offsets(index, ty.rank(), "coordinate")?
            }
            Type::Shared(tensor) if tensor.shape.len() > 1 => {
                let at = self.bounded_index(index, tensor.shape[0] as usize)?;
                return part(self.ir.index(memory, at));
            }
            Type::Tmem(mut tensor) if tensor.shape.len() > 2 => {
                let at = self.bounded_index(index, tensor.shape.remove(0) as usize)?;
                return part(self.ir.emit(Op::Index(memory, at), Type::Tmem(tensor)));
            }
            Type::Barriers(count) => {
                let at = self.bounded_index(index, count as usize)?;
                return part(self.ir.index(memory, at));
            }
            Type::Slice(_) | Type::Global(..) | Type::Shared(_) => {
                vec![self.scalar(index, Usize)?]
            }
            Type::Tile(_) => {
                bail!(
                    self,
                    span,
                    "a register tile cannot be indexed",
                    help = "its elements are spread over threads: take a `.slice` of it, or index a shared copy"
                );
            }
            _ => bail!(self, span, "`{ty}` cannot be indexed"),
        };
        let (memory, indices) = match self.in_whole(memory, indices[0]) {
            Some([whole, index]) => (whole, vec![index]),
            None => (memory, indices),
        };
        Ok(Place::Element { memory, indices, part: None, is_read_only: val.is_read_only })
    }
}
