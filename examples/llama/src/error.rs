//! What can go wrong.

use std::path::{Path, PathBuf};

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a prompt is empty; give some text")]
    EmptyPrompt,
    #[error("a prompt has {tokens} tokens, and the model's context has {context}; shorten it")]
    LongPrompt { tokens: usize, context: usize },
    #[error("a prompt has the token {id}, and the model has embeddings for only {vocabulary}")]
    UnknownToken { id: u32, vocabulary: usize },
    #[error(
        "`{model}` is no file or folder, and its {file} cannot be fetched from the Hugging Face hub: {cause}\ncheck the name and the connection; set HF_TOKEN for a gated model, or HF_HUB_OFFLINE=1 to use only the cache"
    )]
    Download { model: String, file: String, cause: Cause },
    #[error(
        "`{0}` is no file or folder, and no name on the hub, such as OWNER/NAME or OWNER/NAME/FILE.gguf"
    )]
    NoSuchModel(String),
    #[error("`{model}` has no {file}")]
    MissingFile { model: String, file: String },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: Cause },
    #[error("{} is cut short or damaged: {cause}\ndelete it and fetch it again", path.display())]
    Damaged { path: PathBuf, cause: Cause },
    #[error("the model has no tensor `{0}`")]
    MissingTensor(String),
    #[error("the tensor `{name}` is {found:?}, and the hyperparameters make it {expected:?}")]
    Shape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("the model's `{0}` is missing or invalid")]
    Metadata(String),
    #[error("this model is not supported: {0}")]
    Unsupported(#[from] Unsupported),
    #[error("the model has no chat template; pass --raw to continue the text as it is")]
    NoTemplate,
    #[error("the model's chat template failed: {0}")]
    Template(#[from] minijinja::Error),
    #[error("the tokenizer failed: {0}")]
    Tokenizer(Cause),
    #[error("the logits are not finite; if f16 has overflowed, pass --precision bf16")]
    NotFinite,
    #[error("cannot print the text: {0}")]
    Output(#[from] std::io::Error),
    #[error(transparent)]
    Device(#[from] tirx_runtime::Error),
}

/// A part of a valid model that this program lacks. Ignoring it would change the results.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("its architecture is `{0}`, which is not Llama's")]
    Architecture(String),
    #[error("its `{key}` is {value}")]
    Setting { key: String, value: String },
    #[error("it has a tensor `{0}`, which a plain Llama has not")]
    Tensor(String),
    #[error("its tensor `{name}` is stored as {format}")]
    Format { name: String, format: String },
    #[error("it has {what}, and the kernels need {requirement}")]
    Size { what: String, requirement: &'static str },
    #[error("its weights are quantised, so they need --precision f16 or bf16")]
    QuantisedInF32,
}

impl Error {
    /// For `map_err` on what reads `path`.
    pub(crate) fn reading<E: Into<Cause>>(path: &Path) -> impl FnOnce(E) -> Error {
        move |cause| Error::Unreadable { path: path.to_owned(), cause: cause.into() }
    }

    /// For `map_err` on what parses `path`.
    pub(crate) fn parsing<E: Into<Cause>>(path: &Path) -> impl FnOnce(E) -> Error {
        move |cause| Error::Damaged { path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn unsupported_setting(key: &str, value: impl ToString) -> Error {
        Unsupported::Setting { key: key.into(), value: value.to_string() }.into()
    }
}
