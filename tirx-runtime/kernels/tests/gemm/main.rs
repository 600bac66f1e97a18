//! Tests of the family `gemm`.

mod dense;
mod grouped;
mod matrix;
mod scaled;
#[path = "../support/mod.rs"]
mod support;
