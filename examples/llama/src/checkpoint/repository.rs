//! Finds files in a folder or on the Hugging Face hub.

use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::progress_bar;

pub struct Repository {
    model: String,
    is_on_hub: bool,
}

impl Repository {
    pub fn folder(path: &str) -> Repository {
        Repository { model: path.into(), is_on_hub: false }
    }

    pub fn hub(owner: &str, name: &str) -> Repository {
        Repository { model: format!("{owner}/{name}"), is_on_hub: true }
    }

    /// The path of a file that must be there.
    pub fn get(&self, file: &str) -> Result<PathBuf, Error> {
        if self.is_on_hub {
            return self.download(file).map_err(|cause| self.failure(file, cause));
        }
        let missing = || Error::MissingFile { model: self.model.clone(), file: file.into() };
        self.find(file)?.ok_or_else(missing)
    }

    /// The path of a file that a model may lack.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        if !self.is_on_hub {
            return Ok(Some(Path::new(&self.model).join(file)).filter(|path| path.exists()));
        }
        match self.download(file) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failure(file, cause)),
        }
    }

    /// A JSON file, or the default if it is not there.
    pub fn json_or_default<T: DeserializeOwned + Default>(&self, file: &str) -> Result<T, Error> {
        self.find(file)?.map_or_else(|| Ok(T::default()), |path| read_json(&path))
    }

    /// Fetches `file` into the hub's cache, unless it is there.
    fn download(&self, file: &str) -> Result<PathBuf, HFError> {
        let ((owner, name), bar) = (hf_hub::split_id(&self.model), progress_bar(file.into()));
        let model = HFClientSync::new()?.model(owner, name);
        let is_offline = std::env::var_os("HF_HUB_OFFLINE").is_some_and(|it| it == "1");
        model
            .download_file()
            .filename(file)
            .local_files_only(is_offline)
            .progress(Download(bar))
            .send()
    }

    fn failure(&self, file: &str, cause: HFError) -> Error {
        Error::Download { model: self.model.clone(), file: file.into(), cause: cause.into() }
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let bytes = std::fs::read(path).map_err(Error::reading(path))?;
    serde_json::from_slice(&bytes).map_err(|cause| match cause.is_data() {
        true => Error::reading(path)(cause),
        false => Error::parsing(path)(cause),
    })
}

struct Download(ProgressBar);

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed)
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
