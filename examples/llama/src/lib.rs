//! Generates text with a model of the Llama family, on the kernels of `tirx-kernels`.
//!
//! A [`Checkpoint`] is a model's files. Its [`Vocabulary`] turns prompts into tokens, a [`Model`]
//! has its weights on a device, and a [`Batch`] continues the prompts with that.

mod activation;
mod batch;
mod cache;
mod chat;
mod checkpoint;
mod config;
mod error;
pub mod estimate;
mod model;
mod tensors;
mod vocabulary;
mod weights;

pub use activation::{Activation, Precision};
pub use batch::{Batch, End, Token};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::{Error, Unsupported};
pub use model::Model;
pub use tensors::Encoding;
pub use vocabulary::{TextStream, Vocabulary};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tirx_runtime::{Device, sim};

/// [`Device::open`], but a simulator does not look for races and undefined values, which takes most
/// of its time.
pub fn open_unchecked() -> Result<Device, Error> {
    let dev = Device::open()?;
    let mut options = sim::Options::default();
    options.checks = false;
    Ok(if dev.is_simulator() { Device::sim_with_options(dev.target(), options) } else { dev })
}

/// A bar that counts bytes on standard error, if that is a terminal, until it is dropped.
fn progress_bar(message: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}
