//! Takes a Python value apart into the scalars of a struct, an enum, a tuple or an array.
//!
//! The kernel's parameters name those scalars by their paths, as `job.shape[0]` and
//! `job.fill.Ramp.start` do, so the paths say what to look up.

use std::iter::Peekable;
use std::slice::Iter;

use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use pyo3::{intern, prelude::*};
use tirx_runtime::abi::Param;

use crate::error::bad_argument;
use crate::scalar;

type Value<'py> = Bound<'py, PyAny>;

/// The parameters that have no argument yet.
pub type Params<'a> = Peekable<Iter<'a, Param>>;

/// Takes the parameters under `path`, and appends the bits of each. A `value` of `None` stands for
/// the fields of an enum's other variants, which are zero.
pub fn flatten(
    path: &str,
    value: Option<&Value<'_>>,
    params: &mut Params,
    bits: &mut impl FnMut(u64),
) -> PyResult<()> {
    let Some(param) = params.next_if(|param| param.name == path) else {
        return flatten_fields(path, value, params, bits);
    };
    if param.variants.is_empty() {
        bits(value.map_or(Ok(0), |value| scalar::bits(path, param.dtype, value))?);
        return Ok(());
    }
    let chosen = value.map(|value| variant(path, &param.variants, value)).transpose()?;
    bits(chosen.as_ref().map_or(0, |(position, _)| *position as u64));
    for (position, name) in param.variants.iter().enumerate() {
        let fields = chosen.as_ref().filter(|it| it.0 == position).map(|it| &it.1);
        flatten_fields(&format!("{path}.{name}"), fields, params, bits)?;
    }
    Ok(())
}

fn flatten_fields(
    path: &str,
    value: Option<&Value<'_>>,
    params: &mut Params,
    bits: &mut impl FnMut(u64),
) -> PyResult<()> {
    let mut count = 0;
    while let Some(child) = params.peek().and_then(|param| child_path(path, &param.name)) {
        let key = child[path.len()..].trim_matches(['.', '[', ']']);
        let field = value.map(|value| field(path, value, key)).transpose()?;
        flatten(child, field.as_ref(), params, bits)?;
        count += 1;
    }
    match value
        .filter(|it| count > 0 && (is_sequence(it) || it.is_instance_of::<PyDict>()))
        .map(|it| it.len())
        .transpose()?
    {
        Some(len) if len > count => {
            Err(bad_argument(path, format_args!("has {len} items, and takes {count}")))
        }
        _ => Ok(()),
    }
}

/// The start of `name` that is one step longer than `path`, if `name` is under that.
fn child_path<'a>(path: &str, name: &'a str) -> Option<&'a str> {
    let step = name.strip_prefix(path)?.strip_prefix(['.', '['])?;
    Some(&name[..path.len() + 1 + step.find(['.', '[']).unwrap_or(step.len())])
}

fn is_sequence(value: &Value<'_>) -> bool {
    value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>()
}

fn field<'py>(path: &str, value: &Value<'py>, key: &str) -> PyResult<Value<'py>> {
    let found = match (key.parse::<usize>(), key) {
        (Ok(index), _) => value.get_item(index),
        // An integer of 128 bits is two fields.
        (_, "low") if value.is_instance_of::<PyInt>() => value.bitand(u64::MAX),
        (_, "high") if value.is_instance_of::<PyInt>() => {
            let high = value.rshift(64)?;
            if high.lt(0)? { high.add(1u128 << 64) } else { Ok(high) }
        }
        _ if value.is_instance_of::<PyDict>() => value.get_item(key),
        _ => value.getattr(key),
    };
    found.map_err(|cause| {
        let error = bad_argument(path, format_args!("has no item `{key}`"));
        error.set_cause(value.py(), Some(cause));
        error
    })
}

/// The position of the variant that `value` stands for, and what holds its fields.
fn variant<'py>(
    path: &str,
    variants: &[String],
    value: &Value<'py>,
) -> PyResult<(usize, Value<'py>)> {
    let py = value.py();
    let alone = |field: &Value<'py>| PyTuple::new(py, [field]).map(Bound::into_any);
    if variants == ["None", "Some"] {
        return Ok((usize::from(!value.is_none()), alone(value)?));
    }
    let (name, fields) = match value
        .cast::<PyDict>()
        .ok()
        .filter(|it| it.len() == 1)
        .and_then(|it| it.iter().next())
    {
        Some((name, fields)) if is_sequence(&fields) || fields.is_instance_of::<PyDict>() => {
            (name, fields)
        }
        Some((name, field)) => (name, alone(&field)?),
        None if value.is_instance_of::<PyString>() => {
            (value.clone(), PyTuple::empty(py).into_any())
        }
        // A member of Python's `Enum` has `_name_`, and a dataclass the name of its class.
        None => (
            value
                .getattr_opt(intern!(py, "_name_"))?
                .map_or_else(|| value.get_type().name().map(Bound::into_any), Ok)?,
            value.clone(),
        ),
    };
    let position = variants.iter().position(|variant| name.eq(variant).unwrap_or_default());
    let unknown = || {
        bad_argument(
            path,
            format_args!("is `{name}`, which is none of the variants {}", variants.join(", ")),
        )
    };
    Ok((position.ok_or_else(unknown)?, fields))
}
