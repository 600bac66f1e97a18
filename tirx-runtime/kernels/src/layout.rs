//! Where the elements of a tensor lie in its memory.

use std::ops::Range;

use tirx_runtime::{BadArgument, Error};

use crate::call::Call;

/// Its elements are known to lie within the memory that it was made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout<const RANK: usize> {
    offset: usize,
    pub shape: [usize; RANK],
    pub strides: [usize; RANK],
}

/// The strides of a row-major tensor. They saturate only if it is empty or fits no memory.
fn row_major<const RANK: usize>(shape: [usize; RANK]) -> [usize; RANK] {
    std::array::from_fn(|dim| shape[dim + 1..].iter().fold(1, |a, &b| b.saturating_mul(a)))
}

/// The elements from a tensor's first to its last, unless that number overflows.
fn span(shape: &[usize], strides: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    let mut dims = shape.iter().zip(strides);
    dims.try_fold(1usize, |span, (extent, &stride)| {
        span.checked_add((extent - 1).checked_mul(stride)?)
    })
}

impl<const RANK: usize> Layout<RANK> {
    /// A layout within `len` elements, which is row-major unless it has `strides`.
    pub fn new(
        len: usize,
        shape: [usize; RANK],
        strides: Option<[usize; RANK]>,
    ) -> Result<Self, Error> {
        let strides = strides.unwrap_or_else(|| row_major(shape));
        if span(&shape, &strides).is_none_or(|span| span > len) {
            let problem = BadArgument::Bounds { shape: shape.into(), strides: strides.into(), len };
            return Err(Call("Tensor::new").rejects("data", problem));
        }
        Ok(Layout { offset: 0, shape, strides }.normalised())
    }

    /// Gives each stride that reaches no element the value that it would have in a contiguous
    /// tensor, so that it never stands in the way of a fast kernel.
    fn normalised(mut self) -> Self {
        let mut inner = 1;
        for dim in (0..RANK).rev() {
            if self.shape[dim] == 1 || self.is_empty() {
                self.strides[dim] = inner;
            }
            inner = self.strides[dim].saturating_mul(self.shape[dim].max(1));
        }
        if self.is_empty() { Layout { offset: 0, ..self } } else { self }
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_empty() || self.strides == row_major(self.shape)
    }

    /// The part of the memory from the first element to the last.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + span(&self.shape, &self.strides).unwrap_or_default()
    }

    fn extent(&self, call: Call, dim: usize) -> Result<usize, Error> {
        call.require(dim < RANK, "dim", dim, format_args!("the tensor has {RANK} dimensions"))?;
        Ok(self.shape[dim])
    }

    pub fn swap(mut self, a: usize, b: usize) -> Result<Self, Error> {
        self.extent(Call("Tensor::swap"), a.max(b))?;
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        Ok(self.normalised())
    }

    pub fn narrow(mut self, dim: usize, range: Range<usize>) -> Result<Self, Error> {
        let call = Call("Tensor::narrow");
        let extent = self.extent(call, dim)?;
        let is_within = range.start <= range.end && range.end <= extent;
        call.require(
            is_within,
            "range",
            format_args!("{range:?}"),
            format_args!("dimension {dim} has an extent of {extent}"),
        )?;
        self.shape[dim] = range.len();
        if !self.is_empty() {
            self.offset += range.start * self.strides[dim];
        }
        Ok(self.normalised())
    }

    /// The same elements in the same order, where strides can give them this shape.
    pub fn reshape<const TO: usize>(self, shape: [usize; TO]) -> Result<Layout<TO>, Error> {
        let call = Call("Tensor::reshape");
        let count = |shape: &[usize]| match shape.contains(&0) {
            true => Some(0),
            false => shape.iter().try_fold(1, |count: usize, &it| count.checked_mul(it)),
        };
        let has_as_many = count(&shape).is_some() && count(&shape) == count(&self.shape);
        call.require(
            has_as_many,
            "shape",
            format_args!("{shape:?}"),
            format_args!("it must have as many elements as {:?}", self.shape),
        )?;
        let strides = if self.is_empty() { Some([0; TO]) } else { self.strides_for(shape) };
        let requirement = "no strides give its elements the new shape, so copy it first";
        let strides = strides.ok_or_else(|| call.rejects_layout("self", &self, requirement))?;
        Ok(Layout { offset: self.offset, shape, strides }.normalised())
    }

    /// Cuts each new dimension, from the last on, out of a run of evenly spaced elements.
    fn strides_for<const TO: usize>(&self, shape: [usize; TO]) -> Option<[usize; TO]> {
        let mut old = self.shape.into_iter().zip(self.strides).rev().filter(|dim| dim.0 > 1);
        let (mut run, mut step) = (1, 1);
        let mut strides = [0; TO];
        for dim in (0..TO).rev() {
            while run % shape[dim] != 0 {
                let (extent, stride) = old.next()?;
                match run {
                    1 => step = stride,
                    _ if stride == run * step => {}
                    _ => return None,
                }
                run *= extent;
            }
            strides[dim] = step;
            run /= shape[dim];
            step *= shape[dim];
        }
        Some(strides)
    }
}
