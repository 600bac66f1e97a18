//! Tokenizers, chat templates and streaming.

use serde_json::json;
use tirx_llama::{Checkpoint, Error, Vocabulary};

use crate::support::{Encoded, change_json, check_tokenizer, name, open, tiny_with};

const MODELS: [(&str, &str); 3] =
    [("tiny", "byte_level"), ("mixed.gguf", "byte_level"), ("sentencepiece.gguf", "sentencepiece")];

fn pieces(vocabulary: &Vocabulary, before: &[u32], ids: &[u32]) -> Vec<String> {
    let mut stream = vocabulary.stream(before);
    let mut pieces: Vec<_> = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    pieces.push(stream.pending().unwrap());
    pieces
}

#[test]
fn prompts_get_the_tokens_of_the_references() {
    for (model, tokenizer) in MODELS {
        check_tokenizer(&open(model), tokenizer);
    }
}

#[test]
fn a_template_may_be_in_the_tokenizers_settings() {
    let folder = tiny_with(&json!({}));
    let file = folder.path().join("chat_template.jinja");
    let source = std::fs::read_to_string(&file).unwrap();
    std::fs::remove_file(file).unwrap();
    let named = json!([{"name": "tools", "template": ""}, {"name": "default", "template": source}]);
    for template in [json!(source), named] {
        let changes = json!({"chat_template": template, "eos_token": {"content": "<|eot_id|>"}});
        change_json(&folder.path().join("tokenizer_config.json"), &changes);
        check_tokenizer(&Checkpoint::open(name(&folder)).unwrap(), "byte_level");
    }
}

#[test]
fn the_name_of_a_special_token_in_a_message_is_text() {
    let text = "a<|eot_id|>\n<|start|>System \u{F0000}";
    for model in ["tiny", "mixed.gguf"] {
        let vocabulary = open(model).vocabulary;
        let special = |ids: &[u32]| ids.iter().copied().filter(|&id| id < 3).collect::<Vec<_>>();
        let ids = vocabulary.chat(Some(text), text).unwrap();
        assert_eq!(special(&ids), special(&vocabulary.chat(Some("a"), "a").unwrap()));
        assert_eq!(pieces(&vocabulary, &[], &ids).concat().matches(text).count(), 2);
        assert_eq!(special(&vocabulary.raw(text).unwrap()), [0, 2, 1]);
    }
}

/// The expected tokens are those of transformers' `LlamaTokenizer` for the same two files.
#[test]
fn an_older_sentencepiece_file_follows_its_settings() {
    let folder = tiny_with(&json!({}));
    let end = json!({
        "id": 2, "content": "</s>", "special": true, "normalized": false, "single_word": false,
        "lstrip": false, "rstrip": false,
    });
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [end],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]},
        "model": {"type": "BPE", "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4}, "merges": []},
    });
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    for (legacy, expected) in [(false, &[3, 4, 2, 4][..]), (true, &[3, 4, 2, 3, 4])] {
        let settings = json!({"tokenizer_class": "LlamaTokenizer", "legacy": legacy});
        std::fs::write(folder.path().join("tokenizer_config.json"), settings.to_string()).unwrap();
        let vocabulary = Checkpoint::open(name(&folder)).unwrap().vocabulary;
        assert_eq!(vocabulary.raw(" a</s>a").unwrap(), expected);
    }
}

#[test]
fn a_template_can_refuse_and_a_model_can_lack_one() {
    let refused = open("tiny").vocabulary.chat(None, "Refuse").unwrap_err();
    assert!(refused.to_string().contains("the template refuses"), "{refused}");
    let lacking = open("sentencepiece.gguf").vocabulary.chat(None, "Hi");
    assert!(matches!(lacking, Err(Error::NoTemplate)));
}

#[test]
fn a_stream_gives_each_character_whole_and_at_once() {
    for (model, tokenizer) in MODELS {
        let vocabulary = open(model).vocabulary;
        for Encoded { text, raw, .. } in Encoded::by(tokenizer) {
            let pieces = pieces(&vocabulary, &[], &raw);
            assert_eq!(pieces.concat(), text);
            // Its four bytes are four tokens.
            let crab = pieces.windows(4).any(|it| it == ["", "", "", "🦀"]);
            assert_eq!(crab, text.contains('🦀'), "{pieces:?}");
        }
    }
}

#[test]
fn a_stream_keeps_the_space_after_a_prompt_and_survives_stray_bytes() {
    let vocabulary = open("sentencepiece.gguf").vocabulary;
    let ids = |text| vocabulary.raw(text).unwrap();
    assert_eq!(pieces(&vocabulary, &ids("The"), &ids("dog")).concat(), " dog");
    let bytes = [0xC3, 0xA9, 0xFF].map(|byte| 3 + byte);
    let stray = [&bytes[..], &ids("dog"), &bytes[..1]].concat();
    assert_eq!(pieces(&vocabulary, &[], &stray).concat(), "é\u{FFFD} dog\u{FFFD}");
}

#[test]
fn a_gguf_file_has_the_end_tokens_that_it_names_by_id() {
    assert_eq!(open("sentencepiece.gguf").config.end_tokens, [2]);
}
