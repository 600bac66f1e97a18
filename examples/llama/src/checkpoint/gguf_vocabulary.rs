//! Rebuilds a tokenizer from a GGUF file's metadata.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, BpeBuilder, Merges, Vocab};
use tokenizers::{
    AddedToken, DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
    Tokenizer,
};

use super::metadata::Metadata;
use crate::chat::Template;
use crate::error::Error;
use crate::vocabulary::Vocabulary;

// GGUF's token types.
const NORMAL: usize = 1;
const UNKNOWN: usize = 2;
const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;

/// A file often names only one end token by its id, where the model has several of these.
const END_NAMES: [&str; 5] =
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"];

const LLAMA_3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The vocabulary, and the end tokens.
pub fn read(metadata: &mut Metadata) -> Result<(Vocabulary, Vec<u32>), Error> {
    let tokens = Tokens::read(metadata)?;
    let (mut tokenizer, starts_by_default) =
        match metadata.required::<String>("tokenizer.ggml.model")?.as_str() {
            "gpt2" => byte_level(metadata, &tokens)?,
            "llama" => (sentencepiece(metadata, &tokens)?, true),
            other => return Err(Error::unsupported_setting("tokenizer.ggml.model", other)),
        };
    let added = tokens.of_types(&[UNKNOWN, CONTROL, USER_DEFINED]).map(|(id, name)| {
        AddedToken::from(name, tokens.types[id] != USER_DEFINED).normalized(false)
    });
    tokenizer.add_tokens(&added.collect::<Vec<_>>());

    let bos = tokens.id(metadata, "tokenizer.ggml.bos_token_id")?;
    let eos = tokens.id(metadata, "tokenizer.ggml.eos_token_id")?;
    let name = |id: Option<usize>| id.map(|id| tokens.names[id].clone()).unwrap_or_default();
    metadata.allow("tokenizer.ggml.add_eos_token", &[false])?;
    if metadata.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(starts_by_default) {
        let id = bos.ok_or_else(|| Error::Metadata("tokenizer.ggml.bos_token_id".into()))?;
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        tokenizer.with_post_processor(Some(stage::<PostProcessorWrapper>(json!({
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, text],
            "pair": [],
            "special_tokens": {"bos": {"id": "bos", "ids": [id], "tokens": [name(bos)]}},
        }))));
    }

    let mut ends = Vec::from_iter(eos);
    ends.extend(tokens.id(metadata, "tokenizer.ggml.eot_token_id")?);
    ends.extend(tokens.id(metadata, "tokenizer.ggml.eom_token_id")?);
    ends.extend(tokens.of_types(&[CONTROL]).filter(|it| END_NAMES.contains(&it.1)).map(|it| it.0));
    let source = metadata.optional("tokenizer.chat_template")?;
    let template =
        source.map(|source| Template { source, bos_token: name(bos), eos_token: name(eos) });
    Ok((Vocabulary { tokenizer, template }, ends.into_iter().map(|id| id as u32).collect()))
}

struct Tokens {
    names: Vec<String>,
    types: Vec<usize>,
}

impl Tokens {
    fn read(metadata: &mut Metadata) -> Result<Tokens, Error> {
        let names: Vec<String> = metadata.required("tokenizer.ggml.tokens")?;
        let types: Vec<usize> = metadata.required("tokenizer.ggml.token_type")?;
        if types.len() != names.len() {
            return Err(Error::Metadata("tokenizer.ggml.token_type".into()));
        }
        Ok(Tokens { names, types })
    }

    fn of_types(&self, types: &[usize]) -> impl Iterator<Item = (usize, &str)> {
        let all = self.names.iter().map(String::as_str).enumerate();
        all.filter(|&(id, _)| types.contains(&self.types[id]))
    }

    fn id(&self, metadata: &mut Metadata, key: &str) -> Result<Option<usize>, Error> {
        match metadata.optional(key)? {
            Some(id) if id >= self.names.len() => Err(Error::Metadata(key.into())),
            id => Ok(id),
        }
    }

    fn vocab(&self) -> Vocab {
        self.names.iter().cloned().zip(0..).collect()
    }
}

/// A stage of a tokenizer, as `tokenizer.json` would have it.
fn stage<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_str(&json.to_string()).expect("the stages in this file are valid")
}

fn build(model: BpeBuilder) -> Result<Tokenizer, Error> {
    Ok(Tokenizer::new(model.build().map_err(Error::Tokenizer)?))
}

/// The BPE of Llama 3 and SmolLM, and whether a text starts with a token unless the file says.
fn byte_level(metadata: &mut Metadata, tokens: &Tokens) -> Result<(Tokenizer, bool), Error> {
    let bytes = |splits_words: bool| {
        json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
            "use_regex": splits_words,
        })
    };
    let pre: String = metadata.required("tokenizer.ggml.pre")?;
    let (splits, is_llama_3) = match pre.as_str() {
        "gpt-2" => (json!([bytes(true)]), false),
        "smollm" => (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), false),
        "llama-bpe" | "llama3" | "llama-v3" => {
            let words = json!({
                "type": "Split", "pattern": {"Regex": LLAMA_3_WORDS}, "behavior": "Isolated",
                "invert": false,
            });
            (json!([words, bytes(false)]), true)
        }
        other => return Err(Error::unsupported_setting("tokenizer.ggml.pre", other)),
    };
    let merges: Vec<String> = metadata.required("tokenizer.ggml.merges")?;
    let pair = |merge: &String| merge.split_once(' ').map(|(a, b)| (a.into(), b.into()));
    let merges: Option<Merges> = merges.iter().map(pair).collect();
    let merges = merges.ok_or_else(|| Error::Metadata("tokenizer.ggml.merges".into()))?;

    let model = BPE::builder().vocab_and_merges(tokens.vocab(), merges);
    let mut tokenizer = build(model.ignore_merges(is_llama_3))?;
    let splits = json!({"type": "Sequence", "pretokenizers": splits});
    tokenizer.with_pre_tokenizer(Some(stage::<PreTokenizerWrapper>(splits)));
    tokenizer.with_decoder(Some(stage::<DecoderWrapper>(bytes(false))));
    Ok((tokenizer, is_llama_3))
}

/// The BPE of Llama 2 and Mistral. It merges the two neighbours that make the best-scored token.
fn sentencepiece(metadata: &mut Metadata, tokens: &Tokens) -> Result<Tokenizer, Error> {
    metadata.allow("tokenizer.ggml.remove_extra_whitespaces", &[false])?;
    let scores: Vec<f32> = metadata.required("tokenizer.ggml.scores")?;
    if scores.len() != tokens.names.len() {
        return Err(Error::Metadata("tokenizer.ggml.scores".into()));
    }
    let vocab = tokens.vocab();
    let mut ranked: Vec<_> = tokens.of_types(&[NORMAL]).collect();
    ranked.sort_by(|a, b| scores[b.0].total_cmp(&scores[a.0]));
    let merges = ranked
        .into_iter()
        .flat_map(|(_, name)| name.char_indices().skip(1).map(|(at, _)| name.split_at(at)))
        .filter(|&(a, b)| vocab.contains_key(a) && vocab.contains_key(b))
        .map(|(a, b)| (a.into(), b.into()))
        .collect();
    let mut model = BPE::builder().vocab_and_merges(vocab, merges).byte_fallback(true);
    if let Some((_, unknown)) = tokens.of_types(&[UNKNOWN]).next() {
        model = model.unk_token(unknown.into()).fuse_unk(true);
    }

    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", "▁")];
    let mut decoders =
        vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if metadata.optional("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
        normalizers.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let mut tokenizer = build(model)?;
    let normalizers = json!({"type": "Sequence", "normalizers": normalizers});
    tokenizer.with_normalizer(Some(stage::<NormalizerWrapper>(normalizers)));
    let decoders = json!({"type": "Sequence", "decoders": decoders});
    tokenizer.with_decoder(Some(stage::<DecoderWrapper>(decoders)));
    Ok(tokenizer)
}
