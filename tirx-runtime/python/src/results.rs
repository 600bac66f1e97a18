//! What `time` and `tune` return.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tirx_runtime::Generic;

use crate::error::from_runtime;

/// The time of a launch. `print` of an estimate says what bounds it.
#[pyclass(frozen, module = "tirx")]
pub struct Timing(pub tirx_runtime::Timing);

#[pymethods]
impl Timing {
    /// The time between an event before the launch and one after, from a cold L2 cache.
    #[getter]
    fn seconds(&self) -> f64 {
        self.0.duration().as_secs_f64()
    }

    /// Whether it comes from the timing model, and not from a GPU's clock.
    #[getter]
    fn is_estimate(&self) -> bool {
        self.0.is_estimate()
    }

    /// Writes a timeline that Perfetto opens.
    fn write_trace(&self, path: PathBuf) -> PyResult<()> {
        self.0.write_trace(path).map_err(from_runtime)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// What `tune` found. `print` shows each config's time.
#[pyclass(frozen, module = "tirx")]
pub struct Tuning(pub tirx_runtime::Tuning);

#[pymethods]
impl Tuning {
    /// The fastest config, as keywords that fix it in any call.
    #[getter]
    fn best<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let config = PyDict::new(py);
        for (name, value) in self.0.names.iter().zip(&self.0.trials[self.0.best].config) {
            match *value {
                Generic::Bool(value) => config.set_item(name, value),
                Generic::Int(value) => config.set_item(name, value),
                named => config.set_item(name, named.to_string()),
            }?;
        }
        Ok(config)
    }

    /// Whether the times come from the timing model, and not from a GPU's clock.
    #[getter]
    fn is_estimate(&self) -> bool {
        self.0.estimated
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
