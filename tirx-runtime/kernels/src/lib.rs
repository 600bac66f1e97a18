//! Tuned kernels, behind functions that take strided [`Tensor`]s.
//!
//! Each family is a module and a feature of the same name, so a program compiles only what it
//! calls. A function picks its kernel from the shapes and the GPU with no tuning run, queues it on
//! the device's stream, and can be captured in a graph. It is deterministic unless it says
//! otherwise, and rejects a bad argument with [`Error::Argument`](tirx_runtime::Error::Argument).

// Each family uses its own part of the shared helpers.
#![cfg_attr(not(feature = "all"), allow(dead_code))]

#[cfg(feature = "attention")]
pub mod attention;
#[cfg(feature = "decode")]
pub mod decode;
#[cfg(feature = "gemm")]
pub mod gemm;
#[cfg(feature = "quantised")]
pub mod quantised;
#[cfg(feature = "transformer")]
pub mod transformer;

mod call;
mod element;
mod layout;
mod tensor;

pub use element::{Half, Real};
pub use tensor::{Tensor, TensorMut};
