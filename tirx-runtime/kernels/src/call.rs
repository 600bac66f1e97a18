//! What every function of the library does around its launches: check the arguments, and find a
//! config that the device takes.

use std::fmt::Display;

use tirx_runtime::{BadArgument, Device, Element, Error, Refusal, SliceArg};

use crate::Tensor;
use crate::layout::Layout;

/// TMA and the widest vectors need addresses and strides that are multiples of this many bytes.
pub(crate) const ALIGNMENT: usize = 16;

/// A call of the public function with this name.
#[derive(Clone, Copy)]
pub(crate) struct Call(pub &'static str);

impl Call {
    pub fn rejects(self, argument: &'static str, problem: BadArgument) -> Error {
        Error::Argument { function: self.0, argument, problem: problem.into() }
    }

    pub fn rejects_layout<const RANK: usize>(
        self,
        argument: &'static str,
        layout: &Layout<RANK>,
        requirement: &'static str,
    ) -> Error {
        let (shape, strides) = (layout.shape.into(), layout.strides.into());
        self.rejects(argument, BadArgument::Layout { shape, strides, requirement })
    }

    /// Fails with "`argument` is `found`; `requirement`" unless the condition `holds`.
    pub fn require(
        self,
        holds: bool,
        argument: &'static str,
        found: impl Display,
        requirement: impl Display,
    ) -> Result<(), Error> {
        if holds {
            return Ok(());
        }
        let (found, requirement) = (found.to_string(), requirement.to_string());
        Err(self.rejects(argument, BadArgument::Value { found, requirement }))
    }

    pub fn require_shape<const RANK: usize>(
        self,
        argument: &'static str,
        found: [usize; RANK],
        expected: [usize; RANK],
    ) -> Result<(), Error> {
        if found == expected {
            return Ok(());
        }
        let (found, expected) = (found.into(), expected.into());
        Err(self.rejects(argument, BadArgument::Shape { found, expected }))
    }

    pub fn require_contiguous<T: Element, const RANK: usize>(
        self,
        argument: &'static str,
        tensor: Tensor<T, RANK>,
    ) -> Result<(), Error> {
        match tensor.is_contiguous() {
            true => Ok(()),
            false => Err(self.rejects_layout(argument, &tensor.layout, "it must be contiguous")),
        }
    }

    pub fn require_contiguous_rows<T: Element, const RANK: usize>(
        self,
        argument: &'static str,
        tensor: Tensor<T, RANK>,
    ) -> Result<(), Error> {
        match tensor.strides()[RANK - 1] {
            1 => Ok(()),
            _ => Err(self.rejects_layout(argument, &tensor.layout, "its last stride must be 1")),
        }
    }

    pub fn require_aligned<T: Element, const RANK: usize>(
        self,
        dev: &Device,
        argument: &'static str,
        tensor: Tensor<T, RANK>,
    ) -> Result<(), Error> {
        let requirement = "it must be on this device, with contiguous rows that start and end at multiples of 16 bytes";
        match is_aligned(dev, tensor) {
            true => Ok(()),
            false => Err(self.rejects_layout(argument, &tensor.layout, requirement)),
        }
    }
}

/// Whether each row is contiguous, and starts and ends at a multiple of [`ALIGNMENT`].
pub(crate) fn is_aligned<T: Element, const RANK: usize>(
    dev: &Device,
    tensor: Tensor<T, RANK>,
) -> bool {
    let is_whole = |elements: &usize| elements.is_multiple_of(ALIGNMENT / size_of::<T>());
    let strides = tensor.strides();
    tensor.is_empty()
        || (strides[RANK - 1] == 1
            && strides[..RANK - 1].iter().all(is_whole)
            && is_whole(&tensor.shape()[RANK - 1])
            && tensor.arg().is_aligned(dev, ALIGNMENT as u64))
}

/// Launches the first of `configs` that is compiled for the device and fits its shared memory.
///
/// # Panics
/// If there are no configs.
pub(crate) fn launch_first_that_fits<C>(
    configs: impl IntoIterator<Item = C>,
    mut launch: impl FnMut(C) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut rejection = None;
    for config in configs {
        match launch(config) {
            Err(error) if does_not_fit(&error) => rejection = Some(error),
            outcome => return outcome,
        }
    }
    Err(rejection.expect("every kernel has a config"))
}

fn does_not_fit(error: &Error) -> bool {
    use Refusal::{NoTarget, NoVariant, SharedMemory};
    matches!(error, Error::Refused { refusal, .. }
        if matches!(**refusal, SharedMemory { .. } | NoTarget { .. } | NoVariant { .. }))
}
