//! The GPU that the simulator has in mind for each target.

use tirx_abi::{Chip, Target};

/// No PTX runs on Trainium, so any GPU will do for its empty profiles.
pub fn chip(target: Target) -> Chip {
    target.chip().or(Target::Sm80.chip()).expect("`sm_80` is a GPU")
}
