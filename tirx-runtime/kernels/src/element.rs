//! The sets of element types for which kernels are compiled.

use tirx_runtime::prelude::*;

mod sealed {
    pub trait Sealed {}
}

/// `f16`, `bf16` or `f32`.
pub trait Real: Float + sealed::Sealed {}

/// `f16` or `bf16`.
pub trait Half: Real {}

impl sealed::Sealed for f16 {}
impl sealed::Sealed for bf16 {}
impl sealed::Sealed for f32 {}

impl Real for f16 {}
impl Real for bf16 {}
impl Real for f32 {}

impl Half for f16 {}
impl Half for bf16 {}
