//! Strided views of device memory.

use std::fmt;
use std::ops::Range;

use tirx_runtime::{Arg, Element, Error, SliceArg, SliceArgMut};

use crate::layout::Layout;

/// A shape and strides over memory that kernels read: a buffer, a view of one, or one of cudarc's
/// slices. Strides count elements, and may be 0 to repeat them.
///
/// As a kernel's `&[T]`, it passes the memory from its first element to its last.
#[derive(Clone, Copy)]
pub struct Tensor<'a, T: Element, const RANK: usize> {
    data: &'a dyn SliceArg<T>,
    pub(crate) layout: Layout<RANK>,
}

/// A shape and strides over memory that kernels write. No two of its elements may overlap.
pub struct TensorMut<'a, T: Element, const RANK: usize> {
    data: &'a mut dyn Writable<T>,
    pub(crate) layout: Layout<RANK>,
}

trait Writable<T: Element>: SliceArg<T> + SliceArgMut<T> {}

impl<T: Element, S: SliceArg<T> + SliceArgMut<T>> Writable<T> for S {}

fn len<T: Element>(data: &dyn SliceArg<T>) -> usize {
    data.arg().slice_len().unwrap_or_default()
}

impl<'a, T: Element, const RANK: usize> Tensor<'a, T, RANK> {
    /// The first elements of `data`, in row-major order.
    pub fn new(data: &'a impl SliceArg<T>, shape: [usize; RANK]) -> Result<Self, Error> {
        Ok(Tensor { layout: Layout::new(len(data), shape, None)?, data })
    }

    /// The elements of `data` that these strides reach.
    pub fn strided(
        data: &'a impl SliceArg<T>,
        shape: [usize; RANK],
        strides: [usize; RANK],
    ) -> Result<Self, Error> {
        Ok(Tensor { layout: Layout::new(len(data), shape, Some(strides))?, data })
    }
}

impl<'a, T: Element, const RANK: usize> TensorMut<'a, T, RANK> {
    /// The first elements of `data`, in row-major order.
    pub fn new(
        data: &'a mut (impl SliceArg<T> + SliceArgMut<T>),
        shape: [usize; RANK],
    ) -> Result<Self, Error> {
        Ok(TensorMut { layout: Layout::new(len(data), shape, None)?, data })
    }

    /// The elements of `data` that these strides reach.
    pub fn strided(
        data: &'a mut (impl SliceArg<T> + SliceArgMut<T>),
        shape: [usize; RANK],
        strides: [usize; RANK],
    ) -> Result<Self, Error> {
        Ok(TensorMut { layout: Layout::new(len(data), shape, Some(strides))?, data })
    }

    /// The same elements, for reading.
    pub fn as_tensor(&self) -> Tensor<'_, T, RANK> {
        Tensor { data: &*self.data, layout: self.layout }
    }

    /// The same elements, for a call that leaves this tensor usable afterwards.
    pub fn reborrow(&mut self) -> TensorMut<'_, T, RANK> {
        TensorMut { data: &mut *self.data, layout: self.layout }
    }
}

macro_rules! views {
    ($($name:ident),*) => {$(
        impl<'a, T: Element, const RANK: usize> $name<'a, T, RANK> {
            /// The extent of each dimension.
            pub fn shape(&self) -> [usize; RANK] {
                self.layout.shape
            }

            /// The distance between neighbours along each dimension. One with an extent of 1 has
            /// the stride that it would have in a contiguous tensor.
            pub fn strides(&self) -> [usize; RANK] {
                self.layout.strides
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.layout.is_empty()
            }

            /// Whether it is row-major with no gaps.
            pub fn is_contiguous(&self) -> bool {
                self.layout.is_contiguous()
            }

            /// The same elements with two dimensions exchanged.
            pub fn swap(self, a: usize, b: usize) -> Result<Self, Error> {
                Ok($name { layout: self.layout.swap(a, b)?, data: self.data })
            }

            /// The same elements with the last two dimensions exchanged.
            pub fn transpose(self) -> Self {
                const { assert!(RANK >= 2, "a vector cannot be transposed") }
                self.swap(RANK - 2, RANK - 1).expect("it has both dimensions")
            }

            /// The elements whose index along `dim` is in `range`.
            pub fn narrow(self, dim: usize, range: Range<usize>) -> Result<Self, Error> {
                Ok($name { layout: self.layout.narrow(dim, range)?, data: self.data })
            }

            /// The same elements in the same order with another shape, if strides can express that.
            pub fn reshape<const TO: usize>(
                self,
                shape: [usize; TO],
            ) -> Result<$name<'a, T, TO>, Error> {
                Ok($name { layout: self.layout.reshape(shape)?, data: self.data })
            }
        }

        impl<T: Element, const RANK: usize> SliceArg<T> for $name<'_, T, RANK> {
            fn arg(&self) -> Arg<'_> {
                part(self.data.arg(), self.layout.range())
            }
        }

        impl<T: Element, const RANK: usize> fmt::Debug for $name<'_, T, RANK> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{:?} with strides {:?}", T::DTYPE, self.shape(), self.strides())
            }
        }
    )*};
}

views!(Tensor, TensorMut);

impl<T: Element, const RANK: usize> SliceArgMut<T> for TensorMut<'_, T, RANK> {
    fn arg_mut(&mut self) -> Arg<'_> {
        part(self.data.arg_mut(), self.layout.range())
    }
}

/// Only a user's own `SliceArg` can have lost elements since the tensor was made. It then passes no
/// slice, which the launcher rejects.
fn part(whole: Arg<'_>, range: Range<usize>) -> Arg<'_> {
    whole.part(range).unwrap_or_else(|| Arg::scalar(false))
}
