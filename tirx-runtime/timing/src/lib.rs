//! Estimates how long a kernel takes on a GPU, and where that time goes, with no GPU.
//!
//! A [`Stream`] takes the simulator's tracer of each launch. `machine` predicts the machine code and
//! its registers, from which the `occupancy` follows. `sample` picks and traces the blocks that
//! stand for the grid, and `reuse` finds what they miss in the L2 cache. `replay` runs the traces on
//! the resources of one SM, and `launch` scales that to the grid.
//!
//! The model knows nothing of a kernel's name or compiler. Its constants are in [`Gpu`].

mod gpu;
mod launch;
mod machine;
mod occupancy;
mod replay;
mod report;
mod reuse;
mod sample;
mod stream;
mod timeline;

pub use gpu::{Gpu, UnknownGpu};
pub use occupancy::{Limit, Occupancy};
pub use report::{Bound, Estimate, Line, Resource, Stall};
pub use stream::Stream;
