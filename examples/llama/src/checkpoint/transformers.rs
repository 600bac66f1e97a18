//! A model as transformers saves it: JSON files, and safetensors in one file or in shards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{NormalizerWrapper, Tokenizer};

use super::hyperparameters::{self, field};
use super::repository::{Repository, read_json};
use super::{Checkpoint, map};
use crate::chat::Template;
use crate::error::{Error, Unsupported};
use crate::tensors::{Encoding, Part, Role, Stored, assign_roles};
use crate::vocabulary::Vocabulary;

pub fn open(repository: &Repository) -> Result<Checkpoint, Error> {
    // The small files come first, so that an unsupported model fails before its weights download.
    let json = read_json(&repository.get("config.json")?)?;
    let mut config = hyperparameters::parse(&json)?;
    let generation = repository.json_or_default("generation_config.json")?;
    config.end_tokens = hyperparameters::end_tokens(&generation)?.unwrap_or(config.end_tokens);
    let vocabulary = vocabulary(repository)?;

    let mut by_name = BTreeMap::new();
    for shard in shards(repository)? {
        list_tensors(&shard, &mut by_name)?;
    }
    // Old checkpoints have these, and transformers computes them afresh too.
    by_name.retain(|name, _| !name.ends_with("rotary_emb.inv_freq"));
    let is_tied = field::<Option<bool>>(&json, "tie_word_embeddings")? == Some(true);
    let tensors = assign_roles(&config, by_name, name_of, is_tied)?;
    Ok(Checkpoint { config, vocabulary, tensors })
}

fn name_of(role: Role) -> String {
    let (layer, part) = match role {
        Role::Embedding => return "model.embed_tokens.weight".into(),
        Role::FinalNorm => return "model.norm.weight".into(),
        Role::Head => return "lm_head.weight".into(),
        Role::Layer(layer, part) => (layer, part),
    };
    let part = match part {
        Part::AttentionNorm => "input_layernorm",
        Part::Query => "self_attn.q_proj",
        Part::Key => "self_attn.k_proj",
        Part::Value => "self_attn.v_proj",
        Part::AttentionOut => "self_attn.o_proj",
        Part::MlpNorm => "post_attention_layernorm",
        Part::Gate => "mlp.gate_proj",
        Part::Up => "mlp.up_proj",
        Part::Down => "mlp.down_proj",
    };
    format!("model.layers.{layer}.{part}.weight")
}

fn shards(repository: &Repository) -> Result<Vec<PathBuf>, Error> {
    // In the order of transformers, whose cache knows nothing of a file that it has not asked for.
    if let Some(whole) = repository.find("model.safetensors")? {
        return Ok(vec![whole]);
    }
    let Some(index) = repository.find("model.safetensors.index.json")? else {
        return Ok(vec![repository.get("model.safetensors")?]);
    };
    let places: BTreeMap<String, String> = field(&read_json(&index)?, "weight_map")?;
    let files: BTreeSet<String> = places.into_values().collect();
    // A path could lead out of the model's folder, or out of the hub's cache.
    if files.iter().any(|file| Path::new(file).file_name() != Some(file.as_ref())) {
        return Err(Error::Metadata("weight_map".into()));
    }
    files.iter().map(|file| repository.get(file)).collect()
}

fn list_tensors(path: &Path, by_name: &mut BTreeMap<String, Stored>) -> Result<(), Error> {
    let file = map(path)?;
    // This also checks that the tensors end where the file does.
    let (header, metadata) = SafeTensors::read_metadata(&file).map_err(Error::parsing(path))?;
    let data = size_of::<u64>() + header;
    for (name, info) in metadata.tensors() {
        let encoding = match info.dtype {
            Dtype::F32 => Encoding::F32,
            Dtype::F16 => Encoding::F16,
            Dtype::BF16 => Encoding::Bf16,
            other => return Err(Unsupported::Format { name, format: other.to_string() }.into()),
        };
        let place = Some((file.clone(), data + info.data_offsets.0..data + info.data_offsets.1));
        by_name.insert(name, Stored { encoding, shape: info.shape.clone(), place });
    }
    Ok(())
}

fn vocabulary(repository: &Repository) -> Result<Vocabulary, Error> {
    let mut tokenizer: Tokenizer = read_json(&repository.get("tokenizer.json")?)?;
    // A file can keep these from training, and they would change a prompt in silence.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::Tokenizer)?;

    let settings: Value = repository.json_or_default("tokenizer_config.json")?;
    update_sentencepiece(&mut tokenizer, &settings);
    let source = match (repository.find("chat_template.jinja")?, &settings["chat_template"]) {
        (Some(path), _) => Some(std::fs::read_to_string(&path).map_err(Error::reading(&path))?),
        (None, Value::Array(named)) => {
            let default = named.iter().find(|it| it["name"] == "default");
            default.map(|it| field(it, "template")).transpose()?
        }
        (None, _) => field(&settings, "chat_template")?,
    };
    let token = |key: &str| {
        let name = settings[key].as_str().or(settings[key]["content"].as_str());
        name.unwrap_or_default().to_owned()
    };
    let (bos_token, eos_token) = (token("bos_token"), token("eos_token"));
    let template = source.map(|source| Template { source, bos_token, eos_token });
    Ok(Vocabulary { tokenizer, template })
}

/// Older files put a space before the text and after every special token. Transformers goes by the
/// settings instead.
fn update_sentencepiece(tokenizer: &mut Tokenizer, settings: &Value) {
    let class = settings["tokenizer_class"].as_str().unwrap_or_default();
    if !class.starts_with("LlamaTokenizer") || tokenizer.get_pre_tokenizer().is_some() {
        return;
    }
    let scheme = match (settings["add_prefix_space"].as_bool(), settings["legacy"].as_bool()) {
        (Some(false), _) => PrependScheme::Never,
        (_, Some(true)) => PrependScheme::Always,
        _ => PrependScheme::First,
    };
    tokenizer.with_normalizer(None::<NormalizerWrapper>);
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
}
