//! Matches a Python call with a kernel's parameters.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use tirx_jit::{Interface, ParamOutline, Template};
use tirx_runtime::abi::{Param, ParamKind};
use tirx_runtime::{Arg, DType, Device, Error, Generic, Kernel, Target};

use crate::error::{LaunchError, bad_argument, from_compiler, mismatch};
use crate::operands::Operands;
use crate::{aggregate, generics};

/// What a caller has given for one parameter, with tensors as positions among the [`Operands`].
enum Given<'py> {
    Absent,
    Value(Bound<'py, PyAny>),
    Tensors(Vec<usize>),
}

/// One argument of the launch.
enum Argument {
    Absent,
    Bits(u64),
    /// The position and the length of a slice, or of each member of a list.
    Slices(Vec<(usize, usize)>),
}

/// A kernel that is compiled for a call, with that call's arguments.
pub struct Call<'py> {
    operands: Operands<'py>,
    device: Device,
    kernel: Arc<Kernel>,
    arguments: Vec<Argument>,
}

/// `template` for a device of this target. A compilation releases the GIL.
pub fn specialise(
    py: Python<'_>,
    template: &Template,
    target: Target,
    values: &[Option<Generic>],
) -> PyResult<Arc<Kernel>> {
    let compile = || py.detach(|| template.specialise(target, values)).map_err(from_compiler);
    template.cached(target, values).map_or_else(compile, Ok)
}

/// Rejects a keyword that names no generic parameter, and none of `params`.
pub fn check_keywords(
    interface: &Interface,
    params: &[ParamOutline],
    keywords: Option<&Bound<'_, PyDict>>,
) -> PyResult<()> {
    let names =
        || interface.generics.iter().map(|it| &*it.name).chain(params.iter().map(|it| &*it.name));
    for (key, _) in keywords.into_iter().flatten() {
        let key: String = key.extract()?;
        if names().all(|name| name != key) {
            let known = Vec::from_iter(names()).join(", ");
            return Err(bad_argument(
                &key,
                format_args!(
                    "is no keyword that this call of `{}` takes; those are [{known}]",
                    interface.name
                ),
            ));
        }
    }
    Ok(())
}

impl<'py> Call<'py> {
    pub fn new(
        template: &Template,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let (py, interface) = (args.py(), template.interface());
        let wrong_count = || {
            let names = Vec::from_iter(interface.params.iter().map(|it| &*it.name)).join(", ");
            LaunchError::new_err(format!(
                "`{}` takes the {} arguments ({names})",
                interface.name,
                interface.params.len()
            ))
        };
        check_keywords(
            interface,
            interface.params.get(args.len()..).ok_or_else(wrong_count)?,
            keywords,
        )?;

        let (mut operands, mut positional) = (Operands::new(py), args.iter());
        let mut given = Vec::with_capacity(interface.params.len());
        for param in &interface.params {
            let by_keyword = || keywords.and_then(|it| it.get_item(&param.name).ok()?);
            let value = positional.next().or_else(by_keyword).ok_or_else(wrong_count)?;
            given.push(borrow(param, value, &mut operands)?);
        }

        let first_dtype = |generic: &str| {
            interface.params.iter().zip(&given).find_map(|(param, given)| match given {
                Given::Tensors(tensors) if param.element == generic => {
                    Some(operands.get(*tensors.first()?).dtype)
                }
                _ => None,
            })
        };
        let values = generics::values(&interface.generics, keywords, first_dtype)?;
        let device = operands.device(&interface.targets)?;
        let kernel = specialise(py, template, device.target(), &values)?;

        let mut params = kernel.spec().variants[0].params.iter().peekable();
        let mut arguments = Vec::with_capacity(params.len());
        for (outline, given) in interface.params.iter().zip(given) {
            match given {
                Given::Value(value) => {
                    aggregate::flatten(&outline.name, Some(&value), &mut params, &mut |bits| {
                        arguments.push(Argument::Bits(bits))
                    })?
                }
                Given::Absent => arguments.extend(params.next().map(|_| Argument::Absent)),
                Given::Tensors(tensors) => {
                    let param = params.next().expect("each slice is one parameter");
                    let slices =
                        tensors.into_iter().map(|at| Ok((at, slice_len(param, &operands, at)?)));
                    arguments.push(Argument::Slices(slices.collect::<PyResult<_>>()?));
                }
            }
        }
        Ok(Call { operands, device, kernel, arguments })
    }

    /// Calls `work` without the GIL, with what [`Kernel::launch`] takes.
    pub fn run<T: Send>(
        &self,
        work: impl FnOnce(&Kernel, &Device, &[Generic], &[Arg]) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let Call { device, kernel, arguments, .. } = self;
        let variant = &kernel.spec().variants[0];
        self.operands.run(device, |addresses| {
            let arg = |(param, argument): (&Param, &Argument)| {
                // SAFETY: the tensor is contiguous and has `len` elements. On a GPU, its library frees it
                // only in the order of the stream, as it must for its own kernels.
                let slice = |&(at, len): &(usize, usize)| unsafe {
                    Arg::borrow_raw(device, param, addresses[at], len)
                };
                match argument {
                    Argument::Absent => Arg::absent(param),
                    &Argument::Bits(bits) => Arg::from_bits(param.dtype, bits),
                    Argument::Slices(members) if param.kind.is_list() => {
                        Arg::from_members(param, members.iter().map(slice).collect())
                    }
                    Argument::Slices(only) => slice(&only[0]),
                }
            };
            work(
                kernel,
                device,
                &variant.with,
                &Vec::from_iter(variant.params.iter().zip(arguments).map(arg)),
            )
        })
    }
}

fn borrow<'py>(
    param: &ParamOutline,
    value: Bound<'py, PyAny>,
    operands: &mut Operands<'py>,
) -> PyResult<Given<'py>> {
    let (name, is_written) = (&param.name, param.kind.is_written());
    Ok(match param.kind {
        _ if param.optional && value.is_none() => Given::Absent,
        ParamKind::Scalar => Given::Value(value),
        ParamKind::Slice | ParamKind::SliceMut => {
            Given::Tensors(vec![operands.add(name, &value, is_written)?])
        }
        _ if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() => {
            let member = |(at, member): (usize, PyResult<_>)| {
                operands.add(&format!("{name}[{at}]"), &member?, is_written)
            };
            Given::Tensors(value.try_iter()?.enumerate().map(member).collect::<PyResult<_>>()?)
        }
        _ => return Err(mismatch(name, "a list of tensors", &value)),
    })
}

/// The length of the tensor at position `at`, as a slice for `param`.
fn slice_len(param: &Param, operands: &Operands, at: usize) -> PyResult<usize> {
    let (tensor, name, element) = (operands.get(at), &param.name, param.element_name());
    if !tensor.is_contiguous() {
        let (shape, strides) = (&tensor.shape, &tensor.strides);
        return Err(bad_argument(
            name,
            format_args!(
                "must be contiguous, and has the shape {shape:?} with the strides {strides:?}"
            ),
        ));
    }
    let (bytes, element_bytes) = (tensor.bytes(), param.element_bytes() as usize);
    let expected = match param.dtype {
        DType::Usize => DType::U64,
        DType::Isize => DType::I64,
        dtype => dtype,
    };
    match param.record {
        Some(_) if !bytes.is_multiple_of(element_bytes) => Err(bad_argument(
            name,
            format_args!("has {bytes} bytes, and each `{element}` takes {element_bytes}"),
        )),
        None if tensor.dtype != expected => {
            let [found, expected] = [tensor.dtype, expected].map(DType::numpy_name);
            Err(bad_argument(
                name,
                format_args!(
                    "has the dtype {found}, and the kernel's `{element}` takes {expected}"
                ),
            ))
        }
        _ => Ok(bytes.checked_div(element_bytes).unwrap_or_default()),
    }
}
