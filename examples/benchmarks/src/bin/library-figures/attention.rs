//! The figures of the family `attention`.

use tirx_benchmarks::Outcome;
use tirx_runtime::prelude::*;

pub fn print(_dev: &Device) -> Outcome {
    Ok(())
}
