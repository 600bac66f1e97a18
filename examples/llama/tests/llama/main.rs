//! Every expected value is from transformers, `gguf` or `sentencepiece`, by `fixtures/make.py`.
//!
//! The tests of SmolLM2 download it, 270 MB, once.

mod command;
mod errors;
mod estimate;
mod generation;
mod hub;
mod smollm2;
mod support;
mod text;
