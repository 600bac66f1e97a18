//! Tests of the family `decode`.

mod append;
mod arguments;
mod batch;
mod latent;
mod paged;
#[path = "../support/mod.rs"]
mod support;
