//! Turns Rust's errors into the package's exceptions.

use std::fmt::Display;

use pyo3::prelude::*;
use tirx_runtime::{Error as RuntimeError, sim};

pyo3::import_exception!(tirx, Error);
pyo3::import_exception!(tirx, CompileError);
pyo3::import_exception!(tirx, LaunchError);
pyo3::import_exception!(tirx, KernelFault);

/// "`name` `problem`", about an argument.
pub fn bad_argument(name: &str, problem: impl Display) -> PyErr {
    LaunchError::new_err(format!("`{name}` {problem}"))
}

/// The error for a `value` that is not what `name` takes.
pub fn mismatch(name: &str, expected: impl Display, value: &Bound<'_, PyAny>) -> PyErr {
    let found =
        value.get_type().name().map_or_else(|_| "another type".into(), |name| name.to_string());
    bad_argument(name, format_args!("must be {expected}, not `{found}`"))
}

pub fn from_compiler(error: tirx_jit::CompileError) -> PyErr {
    let first = error.mistakes.first();
    let (line, column) = first.map_or((0, 0), |it| (it.line, it.column));
    CompileError::new_err((
        error.to_string(),
        first.map(|it| it.file.clone()).unwrap_or_default(),
        line,
        column,
    ))
}

pub fn from_runtime(error: RuntimeError) -> PyErr {
    let message = error.to_string();
    match error {
        RuntimeError::Refused { .. } | RuntimeError::Argument { .. } => {
            LaunchError::new_err(message)
        }
        RuntimeError::CheckFailed { .. } | RuntimeError::Sim(sim::Error::Fault(_)) => {
            KernelFault::new_err(message)
        }
        _ => Error::new_err(message),
    }
}
