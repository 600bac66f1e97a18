//! The tirx compiler: Rust functions of tile instructions to PTX.
//!
//! Data flows one way: tokens, tile [IR](ir), checks, layouts, per-thread IR, PTX text.

mod analysis;
mod check;
mod compile;
mod diagnostic;
mod entity;
pub mod ir;
mod jit;
mod layout;
mod lower;
mod memory;
mod passes;
mod persist;
mod pipeline;
mod places;
mod select;
mod simplify;
mod snapshot;
mod source;
mod specialise;
mod syntax;
mod thread;
mod tiling;
mod trn;
mod variant;

pub use compile::{
    Compiled, FunctionError, check_device, compile, compile_file, compile_function, emit, tile_ir,
};
pub use diagnostic::{Diagnostic, DiagnosticKind, Label};
pub use jit::{GenericOutline, Interface, ParamOutline, compile_source, interface, read_kernels};
pub use passes::{Pass, UnknownPass};
pub use places::{Place, Placement};
pub use proc_macro2::Span;
pub use source::file_of;
pub use syntax::editor::{Instruction, editor_view, instructions, method_params, methods};
pub use syntax::opcode::{instruction_forms, instruction_name};
pub use syntax::resolve::{BuiltinUse, NameEvent, Outline};
pub use syntax::signature::{GenericParam, KernelParam, Signature};
pub use syntax::uses::{
    DeviceItem, Import, Imports, Linked, Package, Stop, item_name, unqualified,
};
pub use tirx_abi::{DType, KernelSpec, ParamKind, Target};
pub use tirx_ptx::{InstructionForm, OpcodeError};
