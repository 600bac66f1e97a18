//! Compiles tirx kernels at run time, in milliseconds and with no toolchain.
//!
//! With this crate as a dependency, a `#[kernel]` that has the option `jit` takes values that its
//! `with(..)` does not list. [`compile`] and [`load`] read kernels from text.

/// Compiles and runs the examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/jit.md")]
struct Manual;

mod embedded;
mod error;
mod template;
mod worker;

#[doc(hidden)]
pub use embedded::Embedded;
pub use error::{CompileError, Mistake};
pub use template::{Template, compile, load};
pub use tirx_core::{GenericOutline, Interface, ParamOutline};
