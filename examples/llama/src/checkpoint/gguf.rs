//! A model in one GGUF file.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;

use gguf_rs_lib::{GGUFError, format::types::GGUFTensorType as Type, reader::GGUFFileReader};
use tirx_kernels::{quantised::Format, transformer::Pairing};

use super::metadata::Metadata;
use super::{Checkpoint, gguf_vocabulary, map};
use crate::config::{Config, Rope, Scaling};
use crate::error::{Error, Unsupported};
use crate::tensors::{Encoding, Part, Role, Stored, assign_roles};

const ROPE_DIVISORS: &str = "rope_freqs.weight";

pub fn open(path: &Path) -> Result<Checkpoint, Error> {
    let file = map(path)?;
    // This also checks that each tensor lies within the file.
    let reader = GGUFFileReader::new(Cursor::new(&file[..])).map_err(|cause| match cause {
        GGUFError::InvalidMagic { .. } => {
            Error::reading(path)("it is no GGUF file; for safetensors, name the model's folder")
        }
        GGUFError::UnsupportedVersion(version) => {
            Error::unsupported_setting("GGUF version", version)
        }
        cause => Error::parsing(path)(cause),
    })?;
    let mut metadata = Metadata(reader.metadata().data.clone());
    let architecture: String = metadata.required("general.architecture")?;
    if architecture != "llama" {
        return Err(Unsupported::Architecture(architecture).into());
    }
    metadata.allow::<usize>("split.count", &[0, 1])?;

    let mut by_name = BTreeMap::new();
    for info in reader.tensor_infos() {
        let name = info.name().to_owned();
        let Some(encoding) = encoding(info.tensor_type()) else {
            let format = info.tensor_type().to_string();
            return Err(Unsupported::Format { name, format }.into());
        };
        // GGUF lists the contiguous dimension first.
        let shape = info.shape().dims().iter().rev().map(|&extent| extent as usize).collect();
        let start = (reader.tensor_data_offset() + info.data_offset()) as usize;
        let place = Some((file.clone(), start..start + info.expected_data_size() as usize));
        by_name.insert(name, Stored { encoding, shape, place });
    }

    let mut config = config(&mut metadata, &mut by_name)?;
    let (vocabulary, end_tokens) = gguf_vocabulary::read(&mut metadata)?;
    config.end_tokens = end_tokens;
    let tensors = assign_roles(&config, by_name, name_of, true)?;
    Ok(Checkpoint { config, vocabulary, tensors })
}

fn encoding(stored: Type) -> Option<Encoding> {
    Some(match stored {
        Type::F32 => Encoding::F32,
        Type::F16 => Encoding::F16,
        Type::BF16 => Encoding::Bf16,
        Type::Q4_0 => Encoding::Blocks(Format::Q4_0),
        Type::Q5_0 => Encoding::Blocks(Format::Q5_0),
        Type::Q5_1 => Encoding::Blocks(Format::Q5_1),
        Type::Q8_0 => Encoding::Blocks(Format::Q8_0),
        Type::Q4_K => Encoding::Blocks(Format::Q4_K),
        Type::Q5_K => Encoding::Blocks(Format::Q5_K),
        Type::Q6_K => Encoding::Blocks(Format::Q6_K),
        Type::MXFP4 => Encoding::Blocks(Format::Mxfp4),
        _ => return None,
    })
}

fn name_of(role: Role) -> String {
    let (layer, part) = match role {
        Role::Embedding => return "token_embd.weight".into(),
        Role::FinalNorm => return "output_norm.weight".into(),
        Role::Head => return "output.weight".into(),
        Role::Layer(layer, part) => (layer, part),
    };
    let part = match part {
        Part::AttentionNorm => "attn_norm",
        Part::Query => "attn_q",
        Part::Key => "attn_k",
        Part::Value => "attn_v",
        Part::AttentionOut => "attn_output",
        Part::MlpNorm => "ffn_norm",
        Part::Gate => "ffn_gate",
        Part::Up => "ffn_up",
        Part::Down => "ffn_down",
    };
    format!("blk.{layer}.{part}.weight")
}

/// All but the end tokens.
fn config(
    metadata: &mut Metadata,
    tensors: &mut BTreeMap<String, Stored>,
) -> Result<Config, Error> {
    let width: usize = metadata.required("llama.embedding_length")?;
    let heads = metadata.required("llama.attention.head_count")?;
    let head_size = metadata.optional("llama.attention.key_length")?;
    let head_size = head_size.or(width.checked_div(heads)).unwrap_or_default();
    let embedding = name_of(Role::Embedding);
    let vocabulary = tensors.get(&embedding).and_then(|it| it.shape.first().copied());
    let config = Config {
        layers: metadata.required("llama.block_count")?,
        width,
        hidden: metadata.required("llama.feed_forward_length")?,
        heads,
        kv_heads: metadata.optional("llama.attention.head_count_kv")?.unwrap_or(heads),
        head_size,
        vocabulary: vocabulary.ok_or(Error::MissingTensor(embedding))?,
        context: metadata.required("llama.context_length")?,
        window: None,
        epsilon: metadata.required("llama.attention.layer_norm_rms_epsilon")?,
        rope: rope(metadata, tensors.remove(ROPE_DIVISORS), head_size / 2)?,
        end_tokens: Vec::new(),
    };
    config.check()?;
    for (key, supported) in [
        ("llama.vocab_size", config.vocabulary),
        ("llama.attention.value_length", head_size),
        ("llama.rope.dimension_count", head_size),
        ("llama.attention.sliding_window", 0),
        ("llama.expert_count", 0),
        ("llama.expert_used_count", 0),
    ] {
        metadata.allow(key, &[supported])?;
    }
    metadata.allow("llama.attention.causal", &[true])?;
    metadata.reject_unread("llama.")?;
    Ok(config)
}

fn rope(metadata: &mut Metadata, divisors: Option<Stored>, pairs: usize) -> Result<Rope, Error> {
    let old_factor = metadata.optional("llama.rope.scale_linear")?;
    let factor = metadata.optional("llama.rope.scaling.factor")?.or(old_factor);
    let factor = match metadata.optional::<String>("llama.rope.scaling.type")?.as_deref() {
        Some("none") => 1.0,
        // A factor of 0 stands for none.
        Some("linear") | None => factor.filter(|&it: &f32| it != 0.0).unwrap_or(1.0),
        Some(other) => return Err(Error::unsupported_setting("llama.rope.scaling.type", other)),
    };
    // Linear scaling does not depend on these.
    metadata.optional::<usize>("llama.rope.scaling.original_context_length")?;
    metadata.optional::<bool>("llama.rope.scaling.finetuned")?;

    let scaling = match divisors {
        None => Scaling::Linear(factor),
        Some(tensor) if tensor.shape == [pairs] && tensor.encoding.format().is_none() => {
            Scaling::Divisors(tensor.encoding.decode(tensor.bytes(), |divisor| divisor * factor))
        }
        Some(_) => return Err(Error::Metadata(ROPE_DIVISORS.into())),
    };
    let base = metadata.optional("llama.rope.freq_base")?.unwrap_or(10_000.0);
    // The rows of the queries and the keys are permuted to put each pair side by side.
    Ok(Rope { base, scaling, pairing: Pairing::Interleaved })
}
