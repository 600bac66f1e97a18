//! Binds tensors to loads, stores and copies.

use super::kinds::Class;
use super::prelude::*;
use super::{Binding, Plan, kinds};
use crate::tiling::{Atom, VECTOR_BYTES};

impl Evaluator {
    /// `ld`, `st`, `red` and `atom`.
    pub fn bind_vectors(&mut self, binding: &mut Binding) -> Eval<Plan> {
        let (tensor, width) = self.bind_moved_tiles(binding)?;
        let at = binding.position("a").expect("an access has an address");
        let contiguous =
            self.bind_memory(binding, at, &tensor, binding.form.entry().name() != "ld")?;
        let dim = self.run_dim(binding, at, &tensor, &[contiguous], width)?;
        binding.mask = self.mask(binding.call.option("mask"), &tensor.shape)?;
        self.check_safety(binding, true, width * tensor.dtype.bytes())?;
        Ok((Family::Vector(dim), Atom::vector(dim, width)))
    }

    /// `ldmatrix` and `stmatrix`.
    pub fn bind_matrices(&mut self, binding: &mut Binding) -> Eval<Plan> {
        let (tensor, _) = self.bind_moved_tiles(binding)?;
        let at = binding.position("row").expect("matrices have rows");
        let bits = tensor.dtype.bits();
        let contiguous = match binding.has("s4") {
            true => self.bind_nibbles(binding, at, &tensor)?,
            false => self.bind_memory(binding, at, &tensor, false)?,
        };
        let columns =
            self.run_dim(binding, at, &tensor, &[contiguous], VECTOR_BYTES / tensor.dtype.bytes())?;
        let span = binding.span(at);
        let needed_bits = if binding.has("b8") || binding.has("b8x16") {
            Some(8)
        } else {
            binding.has("trans").then_some(16)
        };
        if let Some(needed) = needed_bits.filter(|&needed| needed != bits) {
            bail!(
                self,
                span,
                "`{}` moves elements of {needed} bits, and these have {bits}",
                binding.opcode
            );
        }
        let count = [1, 2, 4].into_iter().find(|it| binding.has(&format!("x{it}"))).unwrap_or(1);
        let height = if binding.has("m16n16") { 16 } else { 8 };
        let rows = (0..tensor.shape.len())
            .rfind(|&dim| dim != columns && tensor.shape[dim].is_multiple_of(height));
        let matrices =
            tensor.shape.iter().product::<u32>() * tensor.dtype.bytes() / (height * VECTOR_BYTES);
        let Some(rows) = rows.filter(|_| matrices.is_multiple_of(count)) else {
            bail!(
                self,
                span,
                "a {tensor} is not made of what `{}` moves: {count} of {height} rows of {VECTOR_BYTES} bytes",
                binding.opcode
            );
        };
        let atom = match binding.has("trans") {
            true => Atom::fragment(rows, height / 4, columns, bits == 8),
            false => Atom::fragment(columns, 32 / bits, rows, false),
        };
        Ok((Family::Matrices(rows, count), atom))
    }

    /// Binds the shared bytes that each hold two neighbours along the last dimension of `tensor`.
    fn bind_nibbles(
        &mut self,
        binding: &mut Binding,
        at: usize,
        tensor: &TensorType,
    ) -> Eval<Option<usize>> {
        ensure!(
            self,
            tensor.dtype == I8,
            binding.span(0),
            "`{}` returns `i8`, and this is a {tensor}",
            binding.opcode
        );
        let mut shape = tensor.shape.clone();
        let last = tensor.shape.len() - 1;
        shape[last] = shape[last].div_ceil(2);
        let bytes = TensorType { dtype: U8, shape };
        Ok(self.bind_memory(binding, at, &bytes, false)?.filter(|&dim| dim == last))
    }

    /// The rows of the view that a gather or a scatter of `tensor` names.
    fn picked_rows(&mut self, binding: &Binding, tensor: &TensorType) -> Eval<Vec<Value>> {
        let call = binding.call;
        let opcode = binding.opcode;
        let Some(rows) = call.option("rows") else {
            bail!(
                self,
                call.span,
                "`{opcode}` needs its rows",
                help = "pass `rows = [..]`, with a `usize` for each row of the shared tensor"
            );
        };
        match tensor.shape[..] {
            [height, _] if height.is_multiple_of(4) => self.offsets(rows, height as usize, "row"),
            _ => {
                bail!(
                    self,
                    call.span,
                    "`{opcode}` moves four rows of a matrix at a time, and this is a {tensor}"
                )
            }
        }
    }

    /// `cp.async`, and the bulk and tensor copies.
    pub fn bind_copy(&mut self, binding: &mut Binding, class: Class) -> Eval<Plan> {
        let at = usize::from(
            !matches!(binding.slots[0].spec.shape, Shape::Address(space) if space.starts_with("shared")),
        );
        let (_, tensor) = self.shared(&binding.given(at))?;
        let sides = [
            self.bind_memory(binding, 0, &tensor, true)?,
            self.bind_memory(binding, 1, &tensor, false)?,
        ];
        if let Some(at) = binding.position("barrier") {
            binding.bind(at, ApplyOperand::Memory(self.barrier(&binding.given(at))?));
        }
        let combined = binding.form.modifiers().find_map(kinds::element_type);
        if let Some(dtype) = combined.filter(|&it| it != tensor.dtype) {
            bail!(
                self,
                binding.span(at),
                "`{}` combines `{dtype}`, and this is a {tensor}",
                binding.opcode
            );
        }
        self.check_safety(binding, matches!(class, Class::Copy | Class::Bulk), VECTOR_BYTES)?;
        match class {
            Class::Tensor => return Ok((Family::Tensor(Vec::new()), Atom::default())),
            Class::Rows => {
                return Ok((Family::Tensor(self.picked_rows(binding, &tensor)?), Atom::default()));
            }
            _ => {}
        }
        let mut bytes = VECTOR_BYTES;
        if class == Class::Copy {
            let slot = &mut binding.slots[2];
            if let Some(given) = &slot.given {
                bytes = self.const_in(given, 4..=VECTOR_BYTES, "the bytes of one copy")?;
            }
            let span = slot.given.as_ref().map_or(binding.call.span, |it| it.span);
            slot.given = Some(Val::ir(self.ir.int(U32, bytes.into()), span));
            ensure!(
                self,
                bytes.is_multiple_of(tensor.dtype.bytes()),
                span,
                "a copy of {bytes} bytes takes part of a `{}`",
                tensor.dtype
            );
        }
        let elements = bytes / tensor.dtype.bytes();
        let dim = self.run_dim(binding, at, &tensor, &sides, elements)?;
        Ok(match class {
            Class::Copy => (Family::Copy(dim), Atom::vector(dim, elements)),
            _ => (Family::Bulk(dim), Atom::vector(dim, tensor.shape[dim])),
        })
    }

    /// Binds the tiles that go to or from memory, which have one type; returns that, and how many
    /// elements one instruction moves.
    pub fn bind_moved_tiles(&mut self, binding: &mut Binding) -> Eval<(TensorType, u32)> {
        let mut first: Option<(TensorType, u32)> = None;
        for at in 0..binding.slots.len() {
            let spec = binding.slots[at].spec;
            let is_data = !matches!(spec.name, "policy" | "second_half" | "extreme");
            let Some((register, _)) = kinds::registers(&spec).filter(|_| is_data) else { continue };
            let whole = first.as_ref().map(|it| it.0.clone());
            if let Some(whole) = whole.or_else(|| self.shared_operand_type(binding)) {
                self.broadcast_scalar(binding, at, &whole)?;
            }
            let (tile, tensor) = self.tile_operand(binding, at)?;
            let packing = self.packing_of(binding, at, &tensor, false)?;
            let bits = register.bits;
            let (expected, _) = first.get_or_insert((tensor.clone(), packing.span()));
            if *expected != tensor || bits != packing.per_register * tensor.dtype.bits() {
                let wanted = if *expected == tensor {
                    format!("elements of up to {bits} bits")
                } else {
                    format!("a {expected}")
                };
                bail!(
                    self,
                    binding.span(at),
                    "{} takes {wanted}, and this is a {tensor}",
                    binding.title(at)
                );
            }
            binding.bind_tile(at, tile, packing);
        }
        Ok(first.expect("an access has data"))
    }

    /// The type of the first argument that is a shared tensor.
    fn shared_operand_type(&self, binding: &Binding) -> Option<TensorType> {
        binding.slots.iter().find_map(|slot| match self.type_of(slot.given.as_ref()?) {
            Some(Type::Shared(tensor)) => Some(tensor.clone()),
            _ => None,
        })
    }

    /// Binds the address at `at` to memory that holds `tensor`. Returns the dimension of `tensor`
    /// whose elements are known to be neighbours there.
    fn bind_memory(
        &mut self,
        binding: &mut Binding,
        at: usize,
        tensor: &TensorType,
        is_written: bool,
    ) -> Eval<Option<usize>> {
        let val = binding.given(at);
        let spec = binding.slots[at].spec;
        let (space, map_rank) = match spec.shape {
            Shape::Address(space) => (space.split("::").next().unwrap_or(space), None),
            Shape::Tensor(_) if binding.has("2d") => ("global", Some(2)),
            Shape::Tensor(rank) => ("global", Some(rank)),
            _ => ("", None),
        };
        let wanted = match (&val.kind, self.type_of(&val), space) {
            (&Kind::Ir(shared), Some(Type::Shared(own)), "shared") if own == tensor => {
                binding.bind(at, ApplyOperand::Memory(shared));
                let function = &self.ir.function;
                return Ok(Origin::of(function, shared).contiguous_dim(function));
            }
            (&Kind::Ir(view), Some(&Type::Global(dtype, rank)), "global")
                if dtype == tensor.dtype && map_rank.is_none_or(|own| own == rank) =>
            {
                let dims = self.spanned_dims(binding.call, tensor.shape.len(), rank, val.span)?;
                let access =
                    Access { view, offsets: self.optional_offsets(binding.call, rank)?, dims };
                if is_written {
                    self.check_writable(&val)?;
                }
                let dim = access.contiguous_dim(&self.ir.function);
                binding.bind(at, ApplyOperand::Global(access));
                return Ok(dim);
            }
            (.., "shared") => format!("a shared {tensor}"),
            (.., "global") => {
                let rank = map_rank.map_or(String::new(), |rank| format!(" of {rank} dimensions"));
                format!("a view of `{}`{rank}", tensor.dtype)
            }
            _ => {
                bail!(
                    self,
                    binding.call[0].span,
                    "`{}` must name the state space `global` or `shared`",
                    binding.opcode
                );
            }
        };
        bail!(
            self,
            val.span,
            "{} must be {wanted}, not {}",
            binding.title(at),
            self.describe(&val),
            help = match self.type_of(&val) {
                Some(Type::Shared(own))
                    if own.dtype == tensor.dtype && own.shape != tensor.shape =>
                    "for part of a shared tensor, pass a `.slice`".to_owned(),
                _ => format!("the form is `{}`", binding.form),
            }
        )
    }

    /// The dimension along which `tensor` has whole runs of `elements` in the memory on all
    /// `sides`.
    fn run_dim(
        &mut self,
        binding: &Binding,
        at: usize,
        tensor: &TensorType,
        sides: &[Option<usize>],
        elements: u32,
    ) -> Eval<usize> {
        let span = binding.span(at);
        let opcode = binding.opcode;
        match sides[0].filter(|_| sides.iter().all(|side| *side == sides[0])) {
            Some(dim) if tensor.shape[dim].is_multiple_of(elements) => Ok(dim),
            Some(dim) => {
                bail!(
                    self,
                    span,
                    "`{opcode}` moves {elements} neighbours at a time, and this {tensor} has {} along dimension {dim}",
                    tensor.shape[dim]
                )
            }
            None if elements == 1 => Ok(tensor.shape.len() - 1),
            None => {
                bail!(
                    self,
                    span,
                    "`{opcode}` moves {elements} neighbours at a time, and no dimension of this {tensor} is known to be contiguous in its memory",
                    help =
                        "a view needs a stride that is the constant 1, and a copy cannot transpose"
                )
            }
        }
    }

    /// Rejects, outside an `unsafe` block, what may touch memory that it should not. An access
    /// must be aligned to at most `alignment` bytes.
    fn check_safety(
        &mut self,
        binding: &Binding,
        may_leave_view: bool,
        alignment: u32,
    ) -> Eval<()> {
        let view = binding.slots.iter().find_map(|slot| match &slot.bound {
            Some(ApplyOperand::Global(access)) => Some(access.view),
            _ => None,
        });
        for option in ["offsets", "dims", "clip"].into_iter().filter(|_| view.is_none()) {
            if let Some(val) = binding.call.option(option) {
                bail!(
                    self,
                    val.span,
                    "`{option}` is for views, and `{}` has none",
                    binding.opcode,
                    help = "for part of a shared tensor, pass a `.slice`"
                );
            }
        }
        let is_writable = |view| self.ir.function.check_writable(view).is_ok();
        let (danger, help) = match view {
            _ if binding.call.is_unsafe => return Ok(()),
            Some(_) if alignment > VECTOR_BYTES => {
                ("needs more alignment than the 16 bytes that a launcher checks", "")
            }
            Some(_) if may_leave_view && !binding.clips => {
                let can_clip = binding.position("bytes").is_none()
                    || binding.form.entry().name() == "cp.async";
                (
                    "may leave its view",
                    if can_clip { ", or pass `clip = true`" } else { ", or use a tensor copy" },
                )
            }
            Some(view) if binding.has("nc") && is_writable(view) => {
                ("may miss this kernel's stores to its view", "")
            }
            _ if binding.position("blocks").is_some() => ("writes to other blocks", ""),
            _ => return Ok(()),
        };
        bail!(
            self,
            binding.call[0].span,
            "`{}` {danger}, so it needs an `unsafe` block",
            binding.opcode,
            help = "write `unsafe {{ tile::apply(..) }}`{help}"
        )
    }
}
