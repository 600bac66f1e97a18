//! The fixtures, changed copies of them, and the comparison with a run of transformers.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Output};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use tirx_kernels::transformer::Sampling;
use tirx_llama::{Activation, Batch, Checkpoint, Model};
use tirx_runtime::prelude::*;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const GREEDY: Sampling = Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0 };

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn open(name: &str) -> Checkpoint {
    Checkpoint::open(&fixture(name)).unwrap()
}

pub fn command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tirx-llama"))
}

pub fn printed(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn refusal(output: Output) -> String {
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// A copy of the tiny model's folder, with these keys of its `config.json` replaced.
pub fn tiny_with(changes: &Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(fixture("tiny")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    change_json(&folder.path().join("config.json"), changes);
    folder
}

pub fn change_json(path: &Path, changes: &Value) {
    let mut json: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    std::fs::write(path, json.to_string()).unwrap();
}

pub fn name(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

/// Greedy continuations by transformers in `f32`.
#[derive(Deserialize)]
pub struct Run {
    pub limit: usize,
    /// The distance between the logits that are recorded.
    stride: usize,
    /// For each 16-bit type, the largest error of transformers' own logits in it.
    errors: HashMap<String, f32>,
    pub sequences: Vec<Sequence>,
    /// What differs from the model's `config.json`.
    #[serde(default)]
    pub changes: Value,
}

#[derive(Deserialize)]
pub struct Sequence {
    pub prompt: Vec<u32>,
    pub tokens: Vec<u32>,
    /// By how much each token's logit is the largest.
    margins: Vec<f32>,
    logits: Vec<Vec<f32>>,
    pub text: Option<String>,
}

impl Run {
    pub fn named(name: &str) -> Run {
        let mut runs: HashMap<String, Run> =
            serde_json::from_str(include_str!("../fixtures/runs.json")).unwrap();
        runs.remove(name).unwrap()
    }

    pub fn prompts(&self) -> Vec<Vec<u32>> {
        self.sequences.iter().map(|it| it.prompt.clone()).collect()
    }

    pub fn check<T: Activation>(&self, checkpoint: &Checkpoint) {
        self.check_on::<T>(&Device::open().unwrap(), checkpoint);
    }

    /// Runs the prompts as one batch. In `f32` the tokens must be the same. In 16 bits a logit may
    /// have twice the error of transformers, and a token may differ only where that allows it.
    pub fn check_on<T: Activation>(&self, dev: &Device, checkpoint: &Checkpoint) {
        let narrow_error = self.errors.get(&T::DTYPE.to_string());
        let bound = narrow_error.map_or(5e-4, |error| 2.0 * error);
        let model = Model::<T>::load(dev, checkpoint).unwrap();
        let mut batch = Batch::new(&model, &self.prompts(), self.limit, GREEDY).unwrap();
        let (mut has_diverged, mut worst) = (vec![false; self.sequences.len()], 0.0f32);
        for step in 0..self.limit {
            for token in batch.step().unwrap() {
                if has_diverged[token.sequence] {
                    continue;
                }
                let expected = &self.sequences[token.sequence];
                let logits = batch.logits(token.sequence).unwrap();
                assert_eq!(logits.len().div_ceil(self.stride), expected.logits[step].len());
                for (found, wanted) in
                    logits.iter().step_by(self.stride).zip(&expected.logits[step])
                {
                    let error = (found - wanted).abs();
                    assert!(error <= bound, "step {step}, {token:?}: {found}, not {wanted}");
                    worst = worst.max(error);
                }
                if token.id == expected.tokens[step] {
                    assert_eq!(token.end.is_some(), step + 1 == expected.tokens.len());
                } else {
                    let is_close = narrow_error.is_some() && expected.margins[step] < 2.0 * bound;
                    assert!(is_close, "step {step}: {token:?}, not {}", expected.tokens[step]);
                    has_diverged[token.sequence] = true;
                }
            }
        }
        assert!(batch.has_ended());
        println!("{}: error {worst}, bound {bound}, diverged {has_diverged:?}", T::DTYPE);
    }
}

/// How transformers or `sentencepiece` encodes a text.
#[derive(Deserialize)]
pub struct Encoded {
    pub text: String,
    pub raw: Vec<u32>,
    chat: Option<Vec<u32>>,
    with_system: Option<Vec<u32>>,
}

impl Encoded {
    pub fn by(tokenizer: &str) -> Vec<Encoded> {
        let mut all: HashMap<String, Vec<Encoded>> =
            serde_json::from_str(include_str!("../fixtures/tokens.json")).unwrap();
        all.remove(tokenizer).unwrap()
    }
}

pub fn check_tokenizer(checkpoint: &Checkpoint, tokenizer: &str) {
    let vocabulary = &checkpoint.vocabulary;
    for Encoded { text, raw, chat, with_system } in Encoded::by(tokenizer) {
        assert_eq!(vocabulary.raw(&text).unwrap(), raw, "{text}");
        assert_eq!(vocabulary.chat(None, &text).ok(), chat, "{text}");
        assert_eq!(vocabulary.chat(Some("Be brief."), &text).ok(), with_system, "{text}");
    }
}
