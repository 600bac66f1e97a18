//! Tiny random models give the logits and the tokens of transformers.

use serde_json::json;
use tirx_llama::{Batch, Checkpoint, End, Model, Precision, open_unchecked};
use tirx_runtime::prelude::*;

use crate::support::{GREEDY, Run, name, open, tiny_with};

/// The model has shards, grouped heads, Llama 3's RoPE, an odd vocabulary and two end tokens.
#[test]
fn each_sequence_of_a_batch_goes_on_as_it_does_alone() {
    let (run, checkpoint) = (Run::named("batch"), open("tiny"));
    let lengths: Vec<_> = run.sequences.iter().map(|it| it.tokens.len()).collect();
    assert_eq!((lengths, checkpoint.precision()), (vec![3, 5, 6, 8], Precision::Bf16));
    run.check::<f32>(&checkpoint);
    run.check::<f16>(&checkpoint);
    run.check::<bf16>(&checkpoint);
}

#[test]
fn a_prompt_may_be_longer_than_a_pass() {
    Run::named("long").check_on::<f32>(&open_unchecked().unwrap(), &open("tiny"));
}

#[test]
fn a_sliding_window_and_linear_rope_scaling_apply() {
    for run in ["window", "linear_rope"].map(Run::named) {
        run.check::<f32>(&Checkpoint::open(name(&tiny_with(&run.changes))).unwrap());
    }
}

/// It has every format, and `rope_freqs`.
#[test]
fn a_gguf_file_gives_the_logits_of_its_dequantised_weights() {
    let (run, checkpoint) = (Run::named("mixed"), open("mixed.gguf"));
    run.check::<f16>(&checkpoint);
    run.check::<bf16>(&checkpoint);
}

#[test]
fn a_tied_gguf_file_of_floats_runs_in_f32_too() {
    let (run, checkpoint) = (Run::named("tied"), open("sentencepiece.gguf"));
    assert_eq!(checkpoint.precision(), Precision::F16);
    run.check::<f16>(&checkpoint);
    run.check::<f32>(&checkpoint);
}

#[test]
fn it_runs_from_ampere_to_blackwell() {
    let (run, checkpoint) = (Run::named("mixed"), open("mixed.gguf"));
    for target in [Target::Sm80, Target::Sm100a, Target::Sm120a] {
        run.check_on::<f16>(&Device::sim(target), &checkpoint);
    }
}

#[test]
fn a_sequence_ends_at_a_full_context_and_leaves_the_others_going() {
    let run = Run::named("batch");
    let (full, short) = (&run.sequences[2], &run.sequences[0]);
    let folder = tiny_with(&json!({"max_position_embeddings": full.prompt.len()}));
    let checkpoint = Checkpoint::open(name(&folder)).unwrap();
    let model = Model::<f32>::load(&Device::open().unwrap(), &checkpoint).unwrap();
    let prompts = [full.prompt.clone(), short.prompt.clone()];
    let mut batch = Batch::new(&model, &prompts, usize::MAX, GREEDY).unwrap();
    let tokens = (0..4).flat_map(|_| batch.step().unwrap());
    assert_eq!(
        tokens.map(|it| (it.sequence, it.id, it.end)).collect::<Vec<_>>(),
        [
            (0, full.tokens[0], Some(End::Context)),
            (1, short.tokens[0], None),
            (1, short.tokens[1], None),
            (1, short.tokens[2], Some(End::Token)),
        ]
    );
}
