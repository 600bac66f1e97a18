//! RMS norm and layer norm, and their gradients.
//!
//! Aligned rows that fit a block's registers are read once. Any others are streamed twice.

pub(super) mod backward;
pub(super) mod forward;
pub(super) mod held;
pub(super) mod streamed;

use tirx_runtime::{Error, prelude::*};

use crate::call::Call;

/// What both passes of a norm know.
#[device]
#[derive(Clone, Copy)]
pub struct Norm {
    pub shape: [usize; 2],
    /// Whether the mean is taken off, as in layer norm.
    pub is_centred: bool,
    pub epsilon: f32,
}

/// A backward pass, which writes its sums over rows as `[results, groups, columns]`.
#[device(uses(Norm))]
#[derive(Clone, Copy)]
pub struct Backward {
    pub norm: Norm,
    /// Between the rows of `x`, `dy` and `dx`.
    pub strides: [usize; 3],
    pub groups: usize,
    /// 2 if the bias has a gradient besides the weight's, and else 1.
    pub results: usize,
    /// Whether `dx` is added to.
    pub accumulates: bool,
}

impl Norm {
    fn check(self, call: Call) -> Result<(), Error> {
        let is_valid = self.epsilon >= 0.0 && self.epsilon.is_finite();
        call.require(is_valid, "epsilon", self.epsilon, "it must be finite and not negative")
    }
}
