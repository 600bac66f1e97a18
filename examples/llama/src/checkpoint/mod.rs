//! A model's files: the layout of transformers, or one GGUF file.

mod gguf;
mod gguf_vocabulary;
mod hyperparameters;
mod metadata;
mod repository;
mod transformers;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use self::repository::Repository;
use crate::activation::Precision;
use crate::config::Config;
use crate::error::Error;
use crate::tensors::{Encoding, Tensors};
use crate::vocabulary::Vocabulary;

/// A model whose tensors have been found and checked, and not yet read.
pub struct Checkpoint {
    pub config: Config,
    pub vocabulary: Vocabulary,
    pub(crate) tensors: Tensors,
}

impl Checkpoint {
    /// `model` is a folder, a GGUF file, or `OWNER/NAME` or `OWNER/NAME/FILE.gguf` on the hub.
    pub fn open(model: &str) -> Result<Checkpoint, Error> {
        let path = Path::new(model);
        if path.is_dir() {
            return transformers::open(&Repository::folder(model));
        }
        if path.exists() {
            return gguf::open(path);
        }
        let parts: Vec<&str> = model.splitn(3, '/').collect();
        let is_name = parts.iter().all(|part| !part.is_empty() && !part.starts_with('.'));
        match (&parts[..], is_name, model.ends_with(".gguf")) {
            ([owner, name], true, false) => transformers::open(&Repository::hub(owner, name)),
            ([owner, name, file], true, true) => {
                gguf::open(&Repository::hub(owner, name).get(file)?)
            }
            _ => Err(Error::NoSuchModel(model.into())),
        }
    }

    /// The type that the matrices are stored in. Blocks take `f16`, which rounds them less than
    /// `bf16` does.
    pub fn precision(&self) -> Precision {
        let matrices = || self.tensors.values().filter(|it| it.shape.len() == 2);
        if matrices().all(|it| it.encoding == Encoding::F32) {
            Precision::F32
        } else if matrices().any(|it| it.encoding == Encoding::Bf16) {
            Precision::Bf16
        } else {
            Precision::F16
        }
    }
}

fn map(path: &Path) -> Result<Arc<Mmap>, Error> {
    let file = File::open(path).map_err(Error::reading(path))?;
    // SAFETY: Nothing may change a model's file while it loads. The hub's cache only adds files.
    unsafe { Mmap::map(&file) }.map(Arc::new).map_err(Error::reading(path))
}
