//! What transformers' `config.json` says.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tirx_kernels::transformer::Pairing;

use crate::config::{Config, Rope, Scaling};
use crate::error::{Error, Unsupported};

/// The value at `key`, which only an `Option` may lack.
pub fn field<T: DeserializeOwned>(json: &Value, key: &str) -> Result<T, Error> {
    T::deserialize(&json[key]).map_err(|_| Error::Metadata(key.into()))
}

fn field_or<T: DeserializeOwned>(json: &Value, key: &str, default: T) -> Result<T, Error> {
    Ok(field::<Option<T>>(json, key)?.unwrap_or(default))
}

/// The defaults are those of transformers.
pub fn parse(json: &Value) -> Result<Config, Error> {
    let window = match field::<String>(json, "model_type")?.as_str() {
        "llama" => require(json, "sliding_window", Value::Null).map(|()| None)?,
        "mistral" if json.get("sliding_window").is_none() => Some(4096),
        "mistral" => field(json, "sliding_window")?,
        other => return Err(Unsupported::Architecture(other.into()).into()),
    };
    for (key, supported) in [
        ("hidden_act", json!("silu")),
        ("attention_bias", json!(false)),
        ("mlp_bias", json!(false)),
        ("rope_interleaved", json!(false)),
        ("partial_rotary_factor", json!(1.0)),
        ("layer_types", Value::Null),
        ("quantization_config", Value::Null),
    ] {
        require(json, key, supported)?;
    }
    let width: usize = field(json, "hidden_size")?;
    let heads = field(json, "num_attention_heads")?;
    let config = Config {
        layers: field(json, "num_hidden_layers")?,
        width,
        hidden: field(json, "intermediate_size")?,
        heads,
        kv_heads: field_or(json, "num_key_value_heads", heads)?,
        head_size: field_or(json, "head_dim", width.checked_div(heads).unwrap_or_default())?,
        vocabulary: field(json, "vocab_size")?,
        context: field(json, "max_position_embeddings")?,
        window,
        epsilon: field_or(json, "rms_norm_eps", 1e-6)?,
        rope: rope(json)?,
        end_tokens: end_tokens(json)?.unwrap_or_default(),
    };
    config.check()?;
    Ok(config)
}

/// The one or several that `config.json` or `generation_config.json` names.
pub fn end_tokens(json: &Value) -> Result<Option<Vec<u32>>, Error> {
    field(json, "eos_token_id").map(|id| Some(vec![id])).or_else(|_| field(json, "eos_token_id"))
}

/// Rejects any value at `key` but the `supported` one, since it would mean other arithmetic.
fn require(json: &Value, key: &str, supported: Value) -> Result<(), Error> {
    let found = &json[key];
    let is_same_number = found.is_number() && found.as_f64() == supported.as_f64();
    match found.is_null() || *found == supported || is_same_number {
        true => Ok(()),
        false => Err(Error::unsupported_setting(key, found)),
    }
}

fn rope(json: &Value) -> Result<Rope, Error> {
    // Transformers 5 writes the second, which has the base too.
    let key = if json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = &json[key];
    require(rope, "partial_rotary_factor", json!(1.0))?;
    let kind: String = field_or(rope, "rope_type", field_or(rope, "type", "default".into())?)?;
    let scaling = match kind.as_str() {
        "default" => Scaling::Linear(1.0),
        "linear" => Scaling::Linear(field(rope, "factor")?),
        "llama3" => Scaling::Llama3 {
            factor: field(rope, "factor")?,
            low: field(rope, "low_freq_factor")?,
            high: field(rope, "high_freq_factor")?,
            original_context: field(rope, "original_max_position_embeddings")?,
        },
        _ => return Err(Error::unsupported_setting(key, rope)),
    };
    let base = field_or(rope, "rope_theta", field_or(json, "rope_theta", 10_000.0)?)?;
    Ok(Rope { base, scaling, pairing: Pairing::HalfSplit })
}
