//! Write GPU kernels in Rust, and run them on CUDA or on a built-in simulator.
//!
//! A [`Device`] is a GPU with a stream, or a simulated GPU. A [`Buffer`] is memory on one. A
//! `#[kernel]` function is compiled to PTX with your crate, and called like any function, with the
//! device first. [`language`] documents what its body can call.
//!
//! ```
//! use tirx_runtime::prelude::*;
//!
//! let dev = Device::open()?;
//! let x = dev.upload(&[1.0f32, 2.0, 3.0])?;
//! assert_eq!(x.slice(1..).to_vec()?, [2.0, 3.0]);
//! # Ok::<(), tirx_runtime::Error>(())
//! ```

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("tirx needs a 64-bit little-endian host, as CUDA does");

/// Compiles and runs the examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/runtime.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/timing.md")]
struct TimingManual;

mod arg;
mod backend;
mod buffer;
mod by_value;
mod device;
mod element;
mod error;
mod fp8;
mod graph;
mod host_thread;
mod kernel;
pub mod language;
mod launch;
mod manifest;
pub mod math;
pub mod narrow;
mod output;
mod packed;
mod pool;
pub mod random;
pub mod raw;
mod storable;
mod time;
mod tuning;

pub use arg::{Arg, SliceArg, SliceArgMut};
pub use backend::cuda::CurrentContext;
pub use buffer::{Buffer, BufferView, BufferViewMut};
pub use by_value::ByValue;
pub use device::Device;
pub use element::{Element, Float};
pub use error::{BadArgument, Error, Refusal};
pub use fp8::*;
pub use graph::Graph;
pub use kernel::{Kernel, Specialiser};
pub use manifest::build_files;
pub use packed::Registry;
pub use storable::{Plain, Storable};
pub use time::Timing;
pub use tirx_abi::{DType, Generic, Target};
#[doc(hidden)]
pub use tirx_macros::__editor_view;
pub use tirx_macros::{device, kernel, ptx};
pub use tuning::{Trial, Tuning};
pub use {cudarc, half, tirx_abi as abi, tirx_sim as sim, tirx_timing as timing};

#[doc(hidden)]
#[path = "names.rs"]
pub mod __names;

/// What a program with kernels needs: `use tirx_runtime::prelude::*;`.
pub mod prelude {
    pub use half::{bf16, f16};

    pub use crate::{
        Buffer, Device, Element, Float, SliceArg, SliceArgMut, Target, device, fp8::*, kernel,
        narrow::types::*, ptx,
    };
}
