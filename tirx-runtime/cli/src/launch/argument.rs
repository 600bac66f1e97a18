//! The arguments in a launch file: which parameters they fit, and the bytes that they pass.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use tirx_ptx::{Type, Variable};
use tirx_runtime::{DType, Device, Error, raw};

const POINTER_BYTES: usize = 8;
const TENSOR_MAP_BYTES: usize = 128;

/// An object with one key, which is a scalar type, `bytes`, `buffer`, `zeros` or `tensor_map`.
pub enum Argument {
    /// Its type, and its bits, which are sign-extended.
    Integer(DType, u64),
    Float(DType, f64),
    Bytes(Bytes),
    Pointer(Memory),
    TensorMap(Memory, TensorMap),
}

/// What a pointer or a tensor map refers to.
pub enum Memory {
    /// The tensor of this name.
    Buffer(String),
    /// A new buffer of so many bytes.
    Zeros(usize),
}

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Argument, D::Error> {
        deserializer.deserialize_map(ArgumentVisitor)
    }
}

struct ArgumentVisitor;

impl<'de> de::Visitor<'de> for ArgumentVisitor {
    type Value = Argument;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let types = DType::NAMES.iter().filter(|(dtype, _)| dtype.bits() >= 8);
        let types: String = types.map(|(_, name)| format!("`{name}`, ")).collect();
        write!(f, "an object with one key: {types}`bytes`, `buffer`, `zeros` or `tensor_map`")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Argument, A::Error> {
        use de::{Error, Unexpected};
        let key: String = map.next_key()?.ok_or_else(|| Error::invalid_length(0, &self))?;
        let argument = match (&*key, DType::from_name(&key).filter(|dtype| dtype.bits() >= 8)) {
            ("bytes", _) => Argument::Bytes(map.next_value()?),
            ("buffer", _) => Argument::Pointer(Memory::Buffer(map.next_value()?)),
            ("zeros", _) => Argument::Pointer(Memory::Zeros(map.next_value()?)),
            ("tensor_map", _) => {
                let mut tensor_map: TensorMap = map.next_value()?;
                let memory = match (tensor_map.buffer.take(), tensor_map.zeros) {
                    (Some(name), None) => Memory::Buffer(name),
                    (None, Some(bytes)) => Memory::Zeros(bytes),
                    _ => {
                        return Err(Error::custom(
                            "a `tensor_map` needs either `buffer` or `zeros`",
                        ));
                    }
                };
                Argument::TensorMap(memory, tensor_map)
            }
            (_, None) => return Err(Error::invalid_value(Unexpected::Str(&key), &self)),
            (_, Some(dtype)) if dtype.is_float() => Argument::Float(dtype, map.next_value()?),
            (_, Some(dtype)) if dtype.is_int() => {
                let number: serde_json::Number = map.next_value()?;
                let value = number.as_i128().filter(|&value| dtype.wrap(value) == value);
                let misfit = || Error::custom(format!("invalid value: {number}, expected {dtype}"));
                Argument::Integer(dtype, value.ok_or_else(misfit)? as u64)
            }
            (_, Some(dtype)) => Argument::Integer(dtype, map.next_value::<bool>()?.into()),
        };
        match map.next_key::<de::IgnoredAny>()? {
            None => Ok(argument),
            Some(_) => Err(Error::invalid_length(2, &self)),
        }
    }
}

/// Raw bytes, in the order of their addresses.
#[derive(Deserialize)]
#[serde(try_from = "WrittenBytes")]
pub struct Bytes(Vec<u8>);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`bytes` takes a list of numbers from 0 to 255, or a hexadecimal string"
)]
enum WrittenBytes {
    List(Vec<u8>),
    Hex(String),
}

impl TryFrom<WrittenBytes> for Bytes {
    type Error = &'static str;

    fn try_from(written: WrittenBytes) -> Result<Bytes, Self::Error> {
        let text = match written {
            WrittenBytes::List(bytes) => return Ok(Bytes(bytes)),
            WrittenBytes::Hex(text) => text,
        };
        let digits = text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16));
        let digits = digits.collect::<Option<Vec<u32>>>().filter(|digits| digits.len() % 2 == 0);
        let digits =
            digits.ok_or("a string of `bytes` needs two hexadecimal digits for each byte")?;
        Ok(Bytes(digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect()))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorMap {
    buffer: Option<String>,
    zeros: Option<usize>,
    dtype: DType,
    dims: Vec<u64>,
    strides_bytes: Vec<u64>,
    #[serde(rename = "box")]
    box_dims: Vec<u32>,
    swizzle: Swizzle,
    oob_fill: Fill,
}

/// Each value is its swizzle width in bytes.
#[derive(Clone, Copy, Deserialize)]
enum Swizzle {
    #[serde(rename = "none")]
    None = 0,
    #[serde(rename = "32B")]
    Bytes32 = 32,
    #[serde(rename = "64B")]
    Bytes64 = 64,
    #[serde(rename = "128B")]
    Bytes128 = 128,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fill {
    Zero,
    Nan,
}

impl Argument {
    pub fn memory(&self) -> Option<&Memory> {
        match self {
            Argument::Pointer(memory) | Argument::TensorMap(memory, _) => Some(memory),
            _ => None,
        }
    }

    /// Says why it cannot be passed as `param`, if it cannot.
    pub fn check_against(&self, param: &Variable) -> Result<(), String> {
        let (what, bytes) = match *self {
            Argument::Integer(dtype, _) | Argument::Float(dtype, _) => {
                (format!("`{dtype}`"), dtype.bytes() as usize)
            }
            Argument::Bytes(Bytes(ref bytes)) => (format!("{} bytes", bytes.len()), bytes.len()),
            Argument::Pointer(Memory::Buffer(_)) => ("`buffer`".to_owned(), POINTER_BYTES),
            Argument::Pointer(Memory::Zeros(_)) => ("`zeros`".to_owned(), POINTER_BYTES),
            Argument::TensorMap(..) => ("`tensor_map`".to_owned(), TENSOR_MAP_BYTES),
        };
        let takes_floats = matches!(param.ty, Type::F16 | Type::F16x2 | Type::F32 | Type::F64);
        let takes_any =
            matches!(param.ty, Type::B8 | Type::B16 | Type::B32 | Type::B64 | Type::B128);
        let same_kind = match *self {
            Argument::Bytes(_) => true,
            Argument::Float(DType::F32 | DType::F64, _) => takes_floats,
            // Compilers declare the narrower floats as integers.
            Argument::Float(dtype, _) => dtype == DType::F16 || !takes_floats,
            _ => !takes_floats,
        };
        if param.bytes() != Some(bytes as u64) || !(same_kind || takes_any) {
            let (name, ty, bytes) = (&param.name, param.ty.name(), param.bytes().unwrap_or(0));
            return Err(format!("is {what}, but the parameter `{name}` is {bytes} bytes of .{ty}"));
        }
        match *self {
            Argument::Float(dtype, value) if overflows(dtype, value) => {
                Err(format!("is too large for an {dtype}"))
            }
            _ => Ok(()),
        }
    }

    /// The bytes of the parameter. `address` is that of its [memory](Self::memory).
    pub fn encode(&self, device: &Device, address: u64) -> Result<Vec<u8>, Error> {
        let scalar =
            |dtype: DType, bits: u64| bits.to_le_bytes()[..dtype.bytes() as usize].to_vec();
        Ok(match *self {
            Argument::Integer(dtype, bits) => scalar(dtype, bits),
            Argument::Float(dtype, value) => scalar(dtype, dtype.encode_float(value)),
            Argument::Bytes(Bytes(ref bytes)) => bytes.clone(),
            Argument::Pointer(_) => scalar(DType::U64, address),
            Argument::TensorMap(_, ref map) => {
                let map = raw::TensorMap {
                    address,
                    dtype: map.dtype,
                    dims: &map.dims,
                    strides_bytes: &map.strides_bytes,
                    box_dims: &map.box_dims,
                    swizzle_bytes: map.swizzle as u32,
                    fill_nan: map.oob_fill == Fill::Nan,
                };
                map.encode(device)?.to_vec()
            }
        })
    }
}

/// Whether `value` rounds to more than the type's largest number.
fn overflows(dtype: DType, value: f64) -> bool {
    let round = |value| dtype.decode_float(dtype.encode_float(value));
    // The 8-bit floats saturate, so the rounding is done on half the value, which is exact.
    round(value).is_infinite() || 2.0 * round(value.abs() / 2.0) > round(f64::MAX)
}
