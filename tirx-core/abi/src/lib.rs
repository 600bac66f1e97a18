//! What the tirx compiler hands to the tirx runtime.
//!
//! A compiled kernel is data: a [`KernelSpec`]. The compiler writes it, the macro embeds it, and
//! the runtime evaluates it at each launch. Neither side links the other.

mod dtype;
mod expr;
mod feature;
mod files;
mod float;
mod shared;
mod source;
mod spec;
mod target;
pub mod trainium;
mod type_name;

pub use dtype::{DType, MmaType};
pub use expr::{EvalError, HostExpr, HostOp, ZeroDivisor};
pub use feature::Feature;
pub use float::{FloatFormat, Specials};
pub use shared::SharedTensor;
pub use source::{KernelSource, Token, TokenKind, TokenPlace};
pub use spec::*;
pub use target::{Chip, Limits, Target, TargetKind, UnknownTarget};
pub use type_name::TypeName;
