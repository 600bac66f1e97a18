//! The functions of the kernel library, with every output as an argument. `tirx.ops` gives them
//! PyTorch's conventions.

#[macro_use]
mod declare;
mod attention;
mod gemm;
mod operand;
mod transformer;

use pyo3::prelude::*;

/// An operation's name, its inputs, its outputs, and the name and Rust type of each of its options.
type Signature =
    (&'static str, Vec<&'static str>, Vec<&'static str>, Vec<(&'static str, &'static str)>);

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let ops = PyModule::new(module.py(), "ops")?;
    let signatures = [attention::add_to(&ops)?, gemm::add_to(&ops)?, transformer::add_to(&ops)?];
    ops.add_function(wrap_pyfunction!(transformer::adamw, &ops)?)?;
    module.add("op_signatures", signatures.concat())?;
    module.add("ops", ops)
}
