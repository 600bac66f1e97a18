//! A simulator that runs PTX on the CPU, and stops at the bugs that a GPU would hide.
//!
//! A [`Gpu`] owns memory, loads PTX text and launches its kernels. Inside, `decode` turns each
//! parsed kernel into the `program` form once, `exec` runs that a warp at a time, and `check`
//! judges its accesses by happens-before. `trainium` runs the instructions of a NeuronCore instead.
//! A [`trace`] is what one block executes, for the timing model.

mod check;
mod coverage;
mod decode;
mod error;
mod exec;
mod global;
mod gpu;
mod model;
mod names;
mod numeric;
mod profile;
mod program;
mod stats;
mod tensor_map;
pub mod trace;
mod trainium;

pub use coverage::models;
pub use error::{Action, Element, Error, Fault, FaultKind, Site};
pub use gpu::{Gpu, Launch, Module, Options};
pub use names::{BufferName, Names};
pub use profile::Profile;
pub use stats::{LineStats, Stats, Work};
pub use tensor_map::TensorMap;
pub use trainium::{CoreArg, estimate_trainium};
