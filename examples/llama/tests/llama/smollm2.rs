//! A real model, from the hub.

use tirx_llama::{Checkpoint, open_unchecked};
use tirx_runtime::prelude::*;

use crate::support::{Run, SMOLLM2, check_tokenizer};

#[test]
fn a_short_prompt_goes_on_as_in_transformers() {
    let checkpoint = Checkpoint::open(SMOLLM2).unwrap();
    check_tokenizer(&checkpoint, "smollm2");
    Run::named("smollm2_short").check_on::<f32>(&open_unchecked().unwrap(), &checkpoint);
}

#[test]
#[ignore = "takes minutes on the simulator"]
fn a_question_gets_the_answer_of_transformers() {
    let (run, checkpoint) = (Run::named("smollm2_chat"), Checkpoint::open(SMOLLM2).unwrap());
    run.check_on::<f32>(&open_unchecked().unwrap(), &checkpoint);
    run.check_on::<bf16>(&open_unchecked().unwrap(), &checkpoint);
}

#[test]
#[ignore = "needs SMOLLM2_GGUF to name the folder that `make.py --smollm2-gguf` wrote"]
fn as_a_gguf_file_it_gives_the_logits_of_its_dequantised_weights() {
    let folder = std::env::var("SMOLLM2_GGUF").expect("SMOLLM2_GGUF names a folder");
    let checkpoint = Checkpoint::open(&format!("{folder}/smollm2.gguf")).unwrap();
    check_tokenizer(&checkpoint, "smollm2");
    let expected = std::fs::read(format!("{folder}/expected.json")).unwrap();
    let run: Run = serde_json::from_slice(&expected).unwrap();
    run.check_on::<f16>(&open_unchecked().unwrap(), &checkpoint);
}
