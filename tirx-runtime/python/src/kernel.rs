//! The class `Kernel`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tirx_jit::Template;
use tirx_runtime::abi::ParamKind;

use crate::arguments::{Call, check_keywords, specialise};
use crate::devices::{parse_target, share_tuning, simulator};
use crate::error::from_compiler;
use crate::generics;
use crate::results::{Timing, Tuning};

/// The kernels in `source`, whose errors name `file`.
#[pyfunction]
pub fn compile(py: Python<'_>, source: &str, file: &str) -> PyResult<Vec<Kernel>> {
    let templates = py.detach(|| tirx_jit::compile(source, file)).map_err(from_compiler)?;
    Ok(templates.into_iter().map(Kernel).collect())
}

/// A `#[kernel]` function. Call it with its arguments, and with generic parameters as keywords.
///
/// The first call for each device and each choice of generic parameters compiles it.
#[pyclass(frozen, module = "tirx")]
pub struct Kernel(Template);

impl Kernel {
    fn compiled(
        &self,
        py: Python<'_>,
        target: Option<&str>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Arc<tirx_runtime::Kernel>> {
        let interface = self.0.interface();
        check_keywords(interface, &[], keywords)?;
        let target =
            target.map_or_else(|| Ok(simulator(&interface.targets).target()), parse_target)?;
        specialise(py, &self.0, target, &generics::values(&interface.generics, keywords, |_| None)?)
    }
}

#[pymethods]
impl Kernel {
    /// The function's name.
    #[getter]
    fn name(&self) -> &str {
        &self.0.interface().name
    }

    /// The text of its doc comments.
    #[getter]
    fn doc(&self) -> Option<&str> {
        self.0.interface().doc.as_deref()
    }

    /// The name and the Rust type of each parameter.
    #[getter]
    fn parameters(&self) -> Vec<(&str, String)> {
        let params = self.0.interface().params.iter();
        let rust_type = |kind: ParamKind, element, optional| match kind.rust_type(element) {
            plain if optional => format!("Option<{plain}>"),
            plain => plain,
        };
        params.map(|it| (&*it.name, rust_type(it.kind, &it.element, it.optional))).collect()
    }

    /// The names of its generic parameters.
    #[getter]
    fn generics(&self) -> Vec<&str> {
        self.0.interface().generics.iter().map(|it| &*it.name).collect()
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        Call::new(&self.0, args, keywords)?
            .run(|kernel, device, with, args| kernel.launch(device, with, None, args))
    }

    /// Times each config on these arguments, and has later calls of about their size use the fastest.
    ///
    /// It waits for the GPU, and leaves the tensors as they were.
    #[pyo3(signature = (*args, **keywords))]
    fn tune<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Tuning> {
        Call::new(&self.0, args, keywords)?.run(|kernel, device, with, args| {
            let tuning = kernel.tune(device, with, args)?;
            share_tuning(device).map(|()| Tuning(tuning))
        })
    }

    /// The time of one call: measured on a GPU, and for CPU tensors estimated by the timing model.
    ///
    /// It waits for the GPU, and leaves the tensors as they were.
    #[pyo3(signature = (*args, **keywords))]
    fn time<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Timing> {
        let call = Call::new(&self.0, args, keywords)?;
        call.run(|kernel, device, with, args| {
            device.time(|| kernel.launch(device, with, None, args)).map(Timing)
        })
    }

    /// The PTX that a GPU of `target` gets for aligned arguments and the first config.
    ///
    /// There are no tensors here, so type parameters are keywords too.
    #[pyo3(signature = (target = None, /, **keywords))]
    fn ptx(
        &self,
        py: Python<'_>,
        target: Option<&str>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        let kernel = self.compiled(py, target, keywords)?;
        let newest = kernel.spec().variants.iter().map(|variant| variant.target).max();
        Ok(newest
            .and_then(|target| kernel.ptx(target).or(kernel.nki(target)))
            .unwrap_or_default()
            .to_owned())
    }

    /// What the compiler decided for `target`, with the cause and the fix of each slow fallback.
    #[pyo3(signature = (target = None, /, **keywords))]
    fn report(
        &self,
        py: Python<'_>,
        target: Option<&str>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        Ok(self.compiled(py, target, keywords)?.report())
    }

    /// A kernel never changes, so a copy of a model can share it.
    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }

    fn __repr__(&self) -> String {
        let params =
            Vec::from_iter(self.parameters().into_iter().map(|(name, ty)| format!("{name}: {ty}")));
        format!("<kernel {}({})>", self.name(), params.join(", "))
    }
}
