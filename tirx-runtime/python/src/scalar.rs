//! A Python number as the bits of a kernel's scalar.

use pyo3::prelude::*;
use tirx_runtime::DType;

use crate::error::{bad_argument, mismatch};

pub fn bits(name: &str, dtype: DType, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    if dtype == DType::Bool {
        return value
            .extract::<bool>()
            .map(u64::from)
            .map_err(|_| mismatch(name, "a `bool`", value));
    }
    if dtype.is_float() {
        let number: f64 = value.extract().map_err(|_| mismatch(name, "a number", value))?;
        return Ok(dtype.encode_float(number));
    }
    let number: i128 = value
        .extract()
        .map_err(|_| mismatch(name, format_args!("an `int` that fits `{dtype}`"), value))?;
    match dtype.wrap(number) == number {
        true => Ok(number as u64),
        false => Err(bad_argument(name, format_args!("is {number}, which does not fit `{dtype}`"))),
    }
}
