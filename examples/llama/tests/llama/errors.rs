//! A damaged or unsupported model, and a bad prompt, get an error that names the cause.

use std::path::Path;

use serde_json::json;
use tirx_llama::{Batch, Checkpoint, Error, Model, Unsupported};
use tirx_runtime::prelude::*;

use crate::support::{GREEDY, change_json, fixture, name, open, tiny_with};

const SHARD: &str = "model-00002-of-00002.safetensors";

fn failure(model: &Path) -> Error {
    Checkpoint::open(model.to_str().unwrap()).err().expect("it must not open")
}

fn assert_names(error: &Error, cause: &str) {
    assert!(error.to_string().contains(cause), "`{error}` does not name `{cause}`");
}

/// Replaces the first `old` in a file by as many bytes.
fn patch(path: &Path, old: &[u8], new: &[u8]) {
    let mut bytes = std::fs::read(path).unwrap();
    let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new);
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn a_truncated_file_is_named_wherever_it_ends() {
    let folder = tiny_with(&json!({}));
    std::fs::copy(fixture("mixed.gguf"), folder.path().join("mixed.gguf")).unwrap();
    for file in
        ["mixed.gguf", SHARD, "model.safetensors.index.json", "tokenizer.json", "config.json"]
    {
        let path = folder.path().join(file);
        let model = if file.ends_with(".gguf") { &path } else { folder.path() };
        let bytes = std::fs::read(&path).unwrap();
        for len in [0, 3, 20, 500, bytes.len() / 50, bytes.len() / 2, bytes.len() - 40] {
            std::fs::write(&path, &bytes[..len]).unwrap();
            assert_names(&failure(model), &format!("{file} is cut short or damaged"));
        }
        std::fs::write(&path, bytes).unwrap();
    }
}

#[test]
fn a_missing_file_is_named() {
    let folder = tiny_with(&json!({}));
    assert_names(&failure(&folder.path().join(SHARD)), "name the model's folder");
    assert!(matches!(failure(&folder.path().join("absent.gguf")), Error::NoSuchModel(_)));
    for file in [SHARD, "tokenizer.json", "config.json"] {
        std::fs::remove_file(folder.path().join(file)).unwrap();
        assert_names(&failure(folder.path()), &format!("has no {file}"));
    }
}

#[test]
fn a_shard_must_be_in_the_models_folder() {
    let folder = tiny_with(&json!({}));
    let changes = json!({"weight_map": {"lm_head.weight": folder.path().join(SHARD)}});
    change_json(&folder.path().join("model.safetensors.index.json"), &changes);
    assert_names(&failure(folder.path()), "weight_map");
}

#[test]
fn settings_that_change_the_arithmetic_are_not_ignored() {
    for (changes, cause) in [
        (json!({"model_type": "gpt2"}), "gpt2"),
        (json!({"hidden_act": "gelu"}), "gelu"),
        (json!({"attention_bias": true}), "attention_bias"),
        (json!({"mlp_bias": true}), "mlp_bias"),
        (json!({"sliding_window": 8}), "sliding_window"),
        (json!({"layer_types": ["sliding_attention", "full_attention"]}), "layer_types"),
        (json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2}}), "dynamic"),
        (json!({"rope_parameters": {"rope_type": "yarn"}}), "yarn"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "partial_rotary_factor"),
        (json!({"head_dim": 100}), "heads of 100"),
        (json!({"num_key_value_heads": 0}), "0 of keys"),
        (json!({"num_attention_heads": 0}), "0 heads"),
        (json!({"vocab_size": u64::MAX}), "vocabulary"),
        (json!({"num_hidden_layers": 1}), "model.layers.1."),
    ] {
        let error = failure(tiny_with(&changes).path());
        assert!(matches!(error, Error::Unsupported(_)), "{error}");
        assert_names(&error, cause);
    }
}

#[test]
fn tensors_must_agree_with_the_settings() {
    for (changes, cause) in [
        (
            json!({"num_hidden_layers": 1 << 20}),
            "no tensor `model.layers.2.input_layernorm.weight`",
        ),
        (json!({"intermediate_size": 72}), "gate_proj.weight` is [64, 32]"),
        (json!({"hidden_size": "wide"}), "`hidden_size` is missing or invalid"),
    ] {
        assert_names(&failure(tiny_with(&changes).path()), cause);
    }
    let folder = tiny_with(&json!({}));
    patch(&folder.path().join(SHARD), b"\"BF16\"", b"\"I16\" ");
    assert_names(&failure(folder.path()), "is stored as I16");
}

#[test]
fn what_a_gguf_file_needs_beyond_llama_is_named() {
    // After a tensor's name come its rank, its extents and its type. Type 3 is Q4_1.
    let down = |kind: u8| {
        let extents = [64u64, 256].map(u64::to_le_bytes).concat();
        [&b"blk.0.ffn_down.weight\x02\0\0\0"[..], &extents, &[kind]].concat()
    };
    let (q5_1, q4_1) = (down(7), down(3));
    let cases: [(&str, &[u8], &[u8], &str); 8] = [
        ("mixed.gguf", b"llama", b"mamba", "its architecture is `mamba`"),
        ("mixed.gguf", &q5_1, &q4_1, "`blk.0.ffn_down.weight` is stored as Q4_1"),
        ("mixed.gguf", b"rope_freqs.weight", b"blk.0.attn_q.bias", "blk.0.attn_q.bias"),
        ("mixed.gguf", b"llama-bpe", b"chameleon", "`tokenizer.ggml.pre` is chameleon"),
        ("mixed.gguf", b"llama.rope.freq_base", b"llama.residual_scale", "residual_scale"),
        (
            "mixed.gguf",
            b"rope.dimension_count\x04\0\0\0\x10",
            b"rope.dimension_count\x04\0\0\0\x08",
            "dimension_count` is 8",
        ),
        ("mixed.gguf", b"GGUF\x03", b"GGUF\x01", "`GGUF version` is 1"),
        ("sentencepiece.gguf", b"linear", b"yarn-2", "`llama.rope.scaling.type` is yarn-2"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (model, old, new, cause) in cases {
        let path = folder.path().join(model);
        std::fs::copy(fixture(model), &path).unwrap();
        patch(&path, old, new);
        let error = failure(&path);
        assert!(matches!(error, Error::Unsupported(_)), "{error}");
        assert_names(&error, cause);
    }
}

#[test]
fn quantised_weights_do_not_run_in_f32() {
    let model = Model::<f32>::load(&Device::open().unwrap(), &open("mixed.gguf"));
    assert!(matches!(model, Err(Error::Unsupported(Unsupported::QuantisedInF32))));
}

#[test]
fn bad_prompts_are_rejected() {
    let model = Model::<f32>::load(&Device::open().unwrap(), &open("tiny")).unwrap();
    let failure = |prompt| Batch::new(&model, &[vec![5], prompt], 1, GREEDY).err().unwrap();
    assert!(matches!(failure(vec![]), Error::EmptyPrompt));
    assert!(matches!(failure(vec![5; 641]), Error::LongPrompt { tokens: 641, context: 640 }));
    assert!(matches!(failure(vec![323, 5]), Error::UnknownToken { id: 323, .. }));
}

#[test]
fn an_overflow_of_f16_is_reported() {
    let folder = tiny_with(&json!({}));
    let path = folder.path().join(SHARD);
    let mut bytes = std::fs::read(&path).unwrap();
    let (header, metadata) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let weight = metadata.info("model.layers.1.post_attention_layernorm.weight").unwrap();
    let at = 8 + header + weight.data_offsets.0;
    bytes[at..at + 2].copy_from_slice(&bf16::from_f32(6e4).to_le_bytes());
    std::fs::write(&path, bytes).unwrap();

    let (dev, checkpoint) = (Device::open().unwrap(), Checkpoint::open(name(&folder)).unwrap());
    let narrow = Model::<f16>::load(&dev, &checkpoint).unwrap();
    let step = Batch::new(&narrow, &[vec![5]], 1, GREEDY).unwrap().step();
    assert!(matches!(step, Err(Error::NotFinite)), "{step:?}");
    let wide = Model::<bf16>::load(&dev, &checkpoint).unwrap();
    Batch::new(&wide, &[vec![5]], 1, GREEDY).unwrap().step().unwrap();
}
