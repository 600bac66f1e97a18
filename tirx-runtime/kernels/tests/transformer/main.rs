//! Tests of the family `transformer`.

mod adamw;
mod arguments;
mod cross_entropy;
mod data;
mod embedding;
mod norms;
mod rope;
mod routing;
mod sampling;
mod scan;
mod sort;
#[path = "../support/mod.rs"]
mod support;
mod swiglu;

type Outcome<T = ()> = Result<T, tirx_runtime::Error>;
