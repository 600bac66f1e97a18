//! `tirx._native`: compiles kernels, and launches them on tensors that pass by DLPack.
//!
//! A call imports its tensors (`dlpack`), finds their device (`devices`), and gives up the GIL. The
//! work then runs on their addresses, or for CPU tensors on copies in the simulator (`operands`).

mod aggregate;
mod arguments;
mod devices;
mod dlpack;
mod error;
mod generics;
mod kernel;
mod operands;
mod ops;
mod results;
mod scalar;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<kernel::Kernel>()?;
    module.add_class::<results::Timing>()?;
    module.add_class::<results::Tuning>()?;
    module.add_function(wrap_pyfunction!(kernel::compile, module)?)?;
    module.add_function(wrap_pyfunction!(devices::synchronize, module)?)?;
    module.add_function(wrap_pyfunction!(devices::simulate, module)?)?;
    ops::add_to(module)
}
