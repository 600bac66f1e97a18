//! Tests of the family `attention`.

mod arguments;
mod layer;
mod pytorch;
mod reference;
mod results;
mod strides;
#[path = "../support/mod.rs"]
mod support;
