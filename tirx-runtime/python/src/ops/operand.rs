//! A Python tensor as one of the library's.

use pyo3::prelude::*;
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::abi::{Param, ParamKind};
use tirx_runtime::{Arg, BadArgument, DType, Device, Element, Error, SliceArg, SliceArgMut};

use crate::dlpack::Description;
use crate::operands::Operands;

/// An argument of an operation: a tensor on the device that runs it, or `None`.
pub struct Operand<'a> {
    function: &'static str,
    name: &'static str,
    device: &'a Device,
    tensor: Option<Description>,
}

/// Calls `work` with an operand for each name, Python value, and whether it is written.
pub fn run<'py>(
    py: Python<'py>,
    function: &'static str,
    tensors: &[(&'static str, &Bound<'py, PyAny>, bool)],
    work: impl FnOnce(&Device, &mut [Operand]) -> Result<(), Error> + Send,
) -> PyResult<()> {
    let mut operands = Operands::new(py);
    let mut described = Vec::new();
    for &(name, value, is_written) in tensors {
        let position =
            (!value.is_none()).then(|| operands.add(name, value, is_written)).transpose()?;
        described.push((name, position.map(|at| (at, operands.get(at).clone()))));
    }
    let device = &operands.device(&[])?;
    operands.run(device, |addresses| {
        let placed =
            |(at, tensor): (usize, Description)| Description { address: addresses[at], ..tensor };
        let operand = |(name, tensor): (_, Option<_>)| Operand {
            function,
            name,
            device,
            tensor: tensor.map(placed),
        };
        work(device, &mut Vec::from_iter(described.into_iter().map(operand)))
    })
}

impl Operand<'_> {
    pub fn has<T: Element>(&self) -> bool {
        self.tensor.as_ref().is_some_and(|it| it.dtype == T::DTYPE)
    }

    pub fn wrong_dtype(&self, expected: &[DType]) -> Error {
        let found = self
            .tensor
            .as_ref()
            .map_or("`None`".into(), |it| format!("of {}", it.dtype.numpy_name()));
        let names = Vec::from_iter(expected.iter().map(|it| it.numpy_name()));
        self.rejected(found, format!("it must be of {}", names.join(" or ")))
    }

    pub fn rejected(&self, found: String, requirement: String) -> Error {
        let problem = BadArgument::Value { found, requirement }.into();
        Error::Argument { function: self.function, argument: self.name, problem }
    }

    fn layout<T: Element, const RANK: usize>(&self) -> Result<[[usize; RANK]; 2], Error> {
        // PyTorch has few operations on unsigned integers, so indices come as signed ones.
        let suits = self.has::<T>() || (T::DTYPE == DType::U32 && self.has::<i32>());
        let tensor =
            self.tensor.as_ref().filter(|_| suits).ok_or_else(|| self.wrong_dtype(&[T::DTYPE]))?;
        match (tensor.shape[..].try_into(), tensor.strides[..].try_into()) {
            (Ok(shape), Ok(strides)) => Ok([shape, strides]),
            _ => Err(self.rejected(
                format!("of the shape {:?}", tensor.shape),
                format!("it must have {RANK} dimensions"),
            )),
        }
    }

    pub fn get<T: Element, const RANK: usize>(&self) -> Result<Tensor<'_, T, RANK>, Error> {
        let [shape, strides] = self.layout::<T, RANK>()?;
        Tensor::strided(self, shape, strides)
    }

    pub fn get_mut<T: Element, const RANK: usize>(
        &mut self,
    ) -> Result<TensorMut<'_, T, RANK>, Error> {
        let [shape, strides] = self.layout::<T, RANK>()?;
        TensorMut::strided(self, shape, strides)
    }

    pub fn optional<T: Element, const RANK: usize>(
        &self,
    ) -> Result<Option<Tensor<'_, T, RANK>>, Error> {
        self.tensor.is_some().then(|| self.get()).transpose()
    }

    pub fn optional_mut<T: Element, const RANK: usize>(
        &mut self,
    ) -> Result<Option<TensorMut<'_, T, RANK>>, Error> {
        self.tensor.is_some().then(|| self.get_mut()).transpose()
    }

    fn memory<T: Element>(&self, kind: ParamKind) -> Arg<'_> {
        let (address, bytes) = self.tensor.as_ref().map_or((0, 0), |it| (it.address, it.bytes()));
        // SAFETY: these bytes are within the tensor. On a GPU, its library frees it only in the order
        // of the stream, as it must for its own kernels.
        unsafe {
            Arg::borrow_raw(
                self.device,
                &Param::new("", T::DTYPE, kind),
                address,
                bytes / size_of::<T>(),
            )
        }
    }
}

impl<T: Element> SliceArg<T> for Operand<'_> {
    fn arg(&self) -> Arg<'_> {
        self.memory::<T>(ParamKind::Slice)
    }
}

impl<T: Element> SliceArgMut<T> for Operand<'_> {
    fn arg_mut(&mut self) -> Arg<'_> {
        self.memory::<T>(ParamKind::SliceMut)
    }
}
