//! The values of a kernel's generic parameters in one call.

use pyo3::types::{PyBool, PyDict};
use pyo3::{intern, prelude::*};
use tirx_jit::GenericOutline;
use tirx_runtime::{DType, Generic};

use crate::error::{bad_argument, mismatch};

/// The value of each of `generics`, by its keyword, by `inferred`, or as the only one that is listed.
/// It is `None` where the configs choose it.
pub fn values(
    generics: &[GenericOutline],
    keywords: Option<&Bound<'_, PyDict>>,
    inferred: impl Fn(&str) -> Option<DType>,
) -> PyResult<Vec<Option<Generic>>> {
    let value = |generic: &GenericOutline| {
        if let Some(given) = keywords.map(|it| it.get_item(&generic.name)).transpose()?.flatten() {
            return parse(generic, &given).map(Some);
        }
        let is_struct = generic.listed.iter().any(|it| matches!(it, Generic::Named(_)));
        match (inferred(&generic.name).filter(|_| !is_struct), &generic.listed[..]) {
            (Some(dtype), _) => Ok(Some(Generic::Type(dtype))),
            (None, &[only]) => Ok(Some(only)),
            (None, _) if generic.is_config => Ok(None),
            (None, listed) => {
                let example = match listed.first() {
                    Some(value @ (Generic::Type(_) | Generic::Named(_))) => format!("\"{value}\""),
                    Some(Generic::Int(value)) => value.to_string(),
                    _ => "...".into(),
                };
                Err(bad_argument(
                    &generic.name,
                    format_args!(
                        "has no value; pass it as a keyword: `{}={example}`",
                        generic.name
                    ),
                ))
            }
        }
    };
    generics.iter().map(value).collect()
}

fn parse(generic: &GenericOutline, given: &Bound<'_, PyAny>) -> PyResult<Generic> {
    let name = &generic.name;
    match generic.dtype {
        Some(DType::Bool) => {
            given.extract().map(Generic::Bool).map_err(|_| mismatch(name, "a `bool`", given))
        }
        Some(dtype) if !given.is_instance_of::<PyBool>() => crate::scalar::bits(name, dtype, given)
            .map(|bits| Generic::Int(dtype.wrap(bits.into()))),
        Some(_) => Err(mismatch(name, "an `int`", given)),
        None => {
            // That is "f16", `torch.float16`, `numpy.float16` or `numpy.dtype("float16")`.
            let text = given
                .getattr_opt(intern!(given.py(), "__name__"))?
                .as_ref()
                .unwrap_or(given)
                .str()?
                .to_string();
            let text = text.trim_start_matches("torch.");
            let listed = generic.listed.iter().copied().find(|it| it.to_string() == text);
            let by_numpy = || {
                DType::NAMES.iter().map(|it| it.0).find(|it| {
                    it.numpy_name() == text && !matches!(it, DType::Usize | DType::Isize)
                })
            };
            let found =
                listed.or_else(|| DType::from_name(text).or_else(by_numpy).map(Generic::Type));
            found.ok_or_else(|| {
                bad_argument(
                    name,
                    format_args!(
                        "is `{text}`, which is no scalar type and is not listed in `with`"
                    ),
                )
            })
        }
    }
}
