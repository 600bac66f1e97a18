//! Scopes: what each name in a function means, and where its storage is.
//!
//! Registers and shared variables get their storage at first use, since compilers declare far more
//! than one kernel needs.

use rustc_hash::FxHashMap;
use tirx_ptx::{self as ast, Statement};

use super::{Decoded, Decoder, Reject, invalid};
use crate::numeric::Int;
use crate::program::{
    FUNCTION_BASE, MAX_LOCAL_BYTES, Preset, RANK_SHIFT, Reg, SHARED_BASE, SharedVariable, Slot,
    Space,
};

/// The most registers and distinct literals in a kernel. Each costs a warp 256 bytes.
const MAX_ROWS: u32 = 1 << 18;
/// The most bytes of parameters that any target takes.
const MAX_PARAM_BYTES: u64 = 32764;
/// Frames start on multiples of this, which no variable's alignment may exceed.
const FRAME_ALIGN: u64 = 256;

#[derive(Clone, Copy)]
enum Symbol<'a> {
    /// A register, or a variable outside any frame.
    Variable(&'a ast::Variable),
    Frame {
        offset: u64,
        bytes: u64,
    },
    KernelParam(u64),
    Label(usize),
    Table(&'a [String]),
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Symbol<'a>>,
    /// Declarations such as `%r<8>`, by prefix.
    ranges: FxHashMap<&'a str, &'a ast::Variable>,
}

#[derive(Default)]
pub struct Symbols<'a> {
    scopes: Vec<Scope<'a>>,
    /// By declaration, and number within it.
    rows: FxHashMap<(*const ast::Variable, u32), Reg>,
    shared_offsets: FxHashMap<*const ast::Variable, u64>,
    frame_bytes: u64,
    routine_rows: Vec<Reg>,
}

/// A register: `count` rows, if it is a vector or has 128 bits.
#[derive(Clone, Copy)]
pub struct Register {
    pub first: Reg,
    pub count: u32,
    pub ty: ast::Type,
}

/// The address of a variable or function: a row plus an offset.
pub struct Pointer {
    pub space: Space,
    pub base: Reg,
    pub offset: u64,
    pub element_bytes: u64,
}

impl<'a> Symbols<'a> {
    pub fn enter_routine(&mut self) {
        self.scopes = vec![Scope::default()];
        self.frame_bytes = 0;
    }

    /// The size of the routine's frame, and its registers.
    pub fn leave_routine(&mut self) -> (u64, Vec<Reg>) {
        let frame_bytes = self.frame_bytes.next_multiple_of(FRAME_ALIGN);
        (frame_bytes, std::mem::take(&mut self.routine_rows))
    }

    pub fn enter_block(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn leave_block(&mut self) {
        self.scopes.pop();
    }

    fn define(&mut self, name: &'a str, symbol: Symbol<'a>) -> Decoded<()> {
        let earlier = self.scopes.last_mut().and_then(|scope| scope.names.insert(name, symbol));
        match earlier {
            Some(_) => invalid(format!("`{name}` is declared twice")),
            None => Ok(()),
        }
    }

    /// What `name` means, and its number within a declaration such as `%r<8>`.
    fn find(&self, name: &str) -> Option<(Symbol<'a>, u32)> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        self.scopes.iter().rev().find_map(|scope| {
            let numbered = (1..=digits).rev().find_map(|digits| {
                let (prefix, number) = name.split_at(name.len() - digits);
                let (variable, number) = (*scope.ranges.get(prefix)?, number.parse().ok()?);
                (Some(number) < variable.count).then_some((Symbol::Variable(variable), number))
            });
            scope.names.get(name).map(|&symbol| (symbol, 0)).or(numbered)
        })
    }
}

/// Places `variable` after the first `used` bytes, and returns its offset and size.
fn place(variable: &ast::Variable, used: u64, limit: u64) -> Decoded<(u64, u64)> {
    let offset = used.next_multiple_of(variable.alignment().max(1).into());
    match variable.bytes().filter(|bytes| bytes.saturating_add(offset) <= limit) {
        Some(bytes) => Ok((offset, bytes)),
        None => invalid(format!(
            "`{}` takes .{} memory past its limit of {limit} bytes",
            variable.name,
            variable.space.name()
        )),
    }
}

impl<'a> Decoder<'a> {
    /// Declares what a branch may name before the statement is reached.
    pub(super) fn declare_labels(&mut self, statement: &'a Statement) -> Decoded<()> {
        match statement {
            Statement::Label(name) => {
                self.kernel.labels.push(0);
                self.symbols.define(name, Symbol::Label(self.kernel.labels.len() - 1))
            }
            Statement::BranchTargets { name, labels } => {
                self.symbols.define(name, Symbol::Table(labels))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn declare(&mut self, variable: &'a ast::Variable) -> Decoded<()> {
        let symbol = match (variable.space, self.symbols.scopes.last_mut()) {
            (ast::Space::Reg, Some(scope)) if variable.count.is_some() => {
                scope.ranges.insert(&variable.name, variable);
                return Ok(());
            }
            _ if variable.count.is_some() => return Err(Reject::NotModelled),
            (ast::Space::Local | ast::Space::Param, _) => {
                if u64::from(variable.alignment()) > FRAME_ALIGN {
                    return Err(Reject::NotModelled);
                }
                let (offset, bytes) = place(variable, self.symbols.frame_bytes, MAX_LOCAL_BYTES)?;
                self.symbols.frame_bytes = offset + bytes;
                Symbol::Frame { offset, bytes }
            }
            _ => Symbol::Variable(variable),
        };
        self.symbols.define(&variable.name, symbol)
    }

    /// Declares a parameter. That of a function has a slot; that of the entry has none.
    pub(super) fn parameter(&mut self, variable: &'a ast::Variable) -> Decoded<Option<Slot>> {
        if !self.in_entry {
            self.declare(variable)?;
            return self.slot(&variable.name).map(Some);
        }
        let used = self.kernel.params.last().map_or(0, |(_, offset, bytes)| offset + bytes);
        let (offset, bytes) = place(variable, used as u64, MAX_PARAM_BYTES)?;
        self.kernel.params.push((variable.name.clone(), offset as usize, bytes as usize));
        self.symbols.define(&variable.name, Symbol::KernelParam(offset))?;
        Ok(None)
    }

    pub(super) fn slot(&mut self, name: &str) -> Decoded<Slot> {
        match self.symbols.find(name) {
            Some((Symbol::Frame { offset, bytes }, _)) => Ok(Slot::Frame { offset, bytes }),
            _ => match self.register(name)? {
                Register { first, count: 1, .. } => Ok(Slot::scalar(first)),
                Register { first, count, ty } => {
                    Ok(Slot::Registers { first, count, bytes: ty.bytes().min(8) })
                }
            },
        }
    }

    pub(super) fn label(&self, name: &str) -> Decoded<usize> {
        match self.symbols.find(name) {
            Some((Symbol::Label(label), _)) => Ok(label),
            _ => invalid(format!("there is no label `{name}`")),
        }
    }

    pub(super) fn label_table(&self, name: &str) -> Decoded<Vec<usize>> {
        match self.symbols.find(name) {
            Some((Symbol::Table(labels), _)) => labels.iter().map(|l| self.label(l)).collect(),
            _ => invalid(format!("there is no `.branchtargets` called `{name}`")),
        }
    }

    fn new_rows(&mut self, count: u32, width: u64) -> Decoded<Reg> {
        let first = self.kernel.widths.len() as u32;
        if first.saturating_add(count) > MAX_ROWS {
            return invalid(format!("the kernel uses over {MAX_ROWS} registers and literals"));
        }
        self.kernel.widths.resize((first + count) as usize, width);
        Ok(Reg(first))
    }

    pub(super) fn preset(&mut self, preset: Preset) -> Decoded<Reg> {
        if !self.presets.contains_key(&preset) {
            let reg = self.new_rows(1, 0)?;
            self.presets.insert(preset, reg);
            self.kernel.presets.push((reg, preset));
        }
        let reg = self.presets[&preset];
        self.operands.presets.push(reg);
        Ok(reg)
    }

    pub(super) fn constant(&mut self, value: u64) -> Decoded<Reg> {
        self.preset(Preset::Constant(value))
    }

    pub(super) fn register(&mut self, name: &str) -> Decoded<Register> {
        let found = self.find_register(name)?;
        found.ok_or_else(|| Reject::Invalid(format!("`{name}` is not a declared register")))
    }

    /// The register called `name`, or the element of one, as in `v.x`.
    pub(super) fn find_register(&mut self, name: &str) -> Decoded<Option<Register>> {
        let (stem, suffix) = name.split_once('.').unwrap_or((name, ""));
        let Some((Symbol::Variable(variable), number)) = self.symbols.find(stem) else {
            return Ok(None);
        };
        if variable.space != ast::Space::Reg {
            return Ok(None);
        }
        let ty = variable.ty;
        let count = if ty == ast::Type::B128 { 2 } else { variable.vector.unwrap_or(1).max(1) };
        let key = (std::ptr::from_ref(variable), number);
        let first = match self.symbols.rows.get(&key) {
            Some(&first) => first,
            None => {
                let bits = if ty == ast::Type::Pred { 1 } else { 8 * ty.bytes().min(8) };
                let first = self.new_rows(count, Int::unsigned(bits).mask())?;
                self.kernel
                    .register_names
                    .extend((first.0..first.0 + count).map(|row| (row, stem.into())));
                self.symbols.rows.insert(key, first);
                self.symbols.routine_rows.extend((first.0..first.0 + count).map(Reg));
                first
            }
        };
        if suffix.is_empty() {
            self.operands.reads.extend((first.0..first.0 + count).map(Reg));
            return Ok(Some(Register { first, count, ty }));
        }
        let element = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&s| s == suffix);
        let element = element.map(|e| e as u32 % 4).filter(|&e| e < count);
        let first = Reg(first.0 + element.ok_or(Reject::NotModelled)?);
        self.operands.reads.push(first);
        Ok(Some(Register { first, count: 1, ty }))
    }

    /// The address of the variable or function called `name`.
    pub(super) fn find_pointer(&mut self, name: &str) -> Decoded<Option<Pointer>> {
        let pointer =
            |space, base, offset| Ok(Some(Pointer { space, base, offset, element_bytes: 0 }));
        let variable = match self.symbols.find(name) {
            Some((Symbol::Frame { offset, .. }, _)) => {
                return pointer(Space::Local, Reg::FRAME, offset);
            }
            Some((Symbol::KernelParam(offset), _)) => {
                return pointer(Space::Param, Reg::ZERO, offset);
            }
            Some((Symbol::Variable(variable), _)) => variable,
            Some(_) => return Ok(None),
            None => match (self.module.variables.get(name), self.module.functions.get(name)) {
                (Some(variable), _) => variable,
                (_, Some(&index)) => {
                    return pointer(Space::Global, Reg::ZERO, FUNCTION_BASE + index as u64);
                }
                _ => return Ok(None),
            },
        };
        let (space, base) = match (variable.space, self.module.address(variable)) {
            (_, Some(address)) => (Space::Global, self.constant(address)?),
            (ast::Space::Shared, _) => (Space::Shared, self.shared_variable(variable)?),
            _ => return Ok(None),
        };
        let element_bytes =
            u64::from(variable.ty.bytes()) * u64::from(variable.vector.unwrap_or(1));
        Ok(Some(Pointer { space, base, offset: 0, element_bytes }))
    }

    fn shared_variable(&mut self, variable: &ast::Variable) -> Decoded<Reg> {
        if variable.dims.first() == Some(&None) {
            let align = &mut self.kernel.dynamic_shared_align;
            *align = (*align).max(variable.alignment().into());
            return self.preset(Preset::DynamicShared);
        }
        let key = std::ptr::from_ref(variable);
        if !self.symbols.shared_offsets.contains_key(&key) {
            let used = SHARED_BASE + self.kernel.static_shared_bytes;
            let (offset, bytes) = place(variable, used, 1 << RANK_SHIFT)?;
            self.kernel.static_shared_bytes = offset + bytes - SHARED_BASE;
            self.symbols.shared_offsets.insert(key, offset);
            self.kernel.shared_variables.push(SharedVariable {
                name: variable.name.clone(),
                addresses: offset..offset + bytes,
                element_bytes: variable.ty.bytes().into(),
            });
        }
        self.preset(Preset::Shared(self.symbols.shared_offsets[&key]))
    }
}
