//! A model's tensors as its files store them, whichever format those have.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;
use tirx_kernels::quantised::Format;
use tirx_runtime::prelude::{bf16, f16};

use crate::config::Config;
use crate::error::{Error, Unsupported};

/// What a tensor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Embedding,
    Layer(usize, Part),
    FinalNorm,
    /// A model without it is tied: it scores tokens with its embedding.
    Head,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    AttentionNorm,
    Query,
    Key,
    Value,
    AttentionOut,
    MlpNorm,
    Gate,
    Up,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    F32,
    F16,
    Bf16,
    Blocks(Format),
}

impl Encoding {
    /// The bytes of this many weights, which are whole blocks.
    pub fn bytes(self, weights: usize) -> usize {
        match self {
            Encoding::F32 => 4 * weights,
            Encoding::F16 | Encoding::Bf16 => 2 * weights,
            Encoding::Blocks(format) => weights / format.block_weights() * format.block_bytes(),
        }
    }

    pub(crate) fn format(self) -> Option<Format> {
        if let Encoding::Blocks(format) = self { Some(format) } else { None }
    }

    /// # Panics
    /// On blocks, which only kernels decode.
    pub(crate) fn decode<T>(self, bytes: &[u8], convert: impl Fn(f32) -> T) -> Vec<T> {
        let (words, halves) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        match self {
            Encoding::F32 => words.map(|&it| convert(f32::from_le_bytes(it))).collect(),
            Encoding::F16 => halves.map(|&it| convert(f16::from_le_bytes(it).to_f32())).collect(),
            Encoding::Bf16 => halves.map(|&it| convert(bf16::from_le_bytes(it).to_f32())).collect(),
            Encoding::Blocks(format) => panic!("{format:?} is not a float type"),
        }
    }
}

pub struct Stored {
    pub encoding: Encoding,
    /// A matrix has a row for each output feature.
    pub shape: Vec<usize>,
    /// A tensor that is in no file is all zeros.
    pub place: Option<(Arc<Mmap>, Range<usize>)>,
}

impl Stored {
    pub fn bytes(&self) -> &[u8] {
        self.place.as_ref().map_or(&[], |(file, range)| &file[range.clone()])
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

pub type Tensors = HashMap<Role, Stored>;

/// The role and the shape of each tensor of a model that is not tied.
pub fn shapes(config: &Config) -> impl Iterator<Item = (Role, Vec<usize>)> {
    let Config { width, hidden, vocabulary, .. } = *config;
    let (queries, keys) = (config.heads * config.head_size, config.kv_heads * config.head_size);
    let layer = move |at| {
        [
            (Part::AttentionNorm, vec![width]),
            (Part::Query, vec![queries, width]),
            (Part::Key, vec![keys, width]),
            (Part::Value, vec![keys, width]),
            (Part::AttentionOut, vec![width, queries]),
            (Part::MlpNorm, vec![width]),
            (Part::Gate, vec![hidden, width]),
            (Part::Up, vec![hidden, width]),
            (Part::Down, vec![width, hidden]),
        ]
        .map(|(part, shape)| (Role::Layer(at, part), shape))
    };
    let ends = [
        (Role::Embedding, vec![vocabulary, width]),
        (Role::FinalNorm, vec![width]),
        (Role::Head, vec![vocabulary, width]),
    ];
    ends.into_iter().chain((0..config.layers).flat_map(layer))
}

/// Gives each role its tensor. One that is left over, such as a bias, is an error.
pub fn assign_roles(
    config: &Config,
    mut by_name: BTreeMap<String, Stored>,
    name_of: fn(Role) -> String,
    may_be_tied: bool,
) -> Result<Tensors, Error> {
    let mut tensors = Tensors::new();
    for (role, expected) in shapes(config) {
        let name = name_of(role);
        let tensor = match by_name.remove(&name) {
            Some(tensor) => tensor,
            None if role == Role::Head && may_be_tied => continue,
            None => return Err(Error::MissingTensor(name)),
        };
        if tensor.shape != expected {
            return Err(Error::Shape { name, found: tensor.shape, expected });
        }
        if let (Encoding::Blocks(format), [_]) = (tensor.encoding, &expected[..]) {
            return Err(Unsupported::Format { name, format: format!("{format:?}") }.into());
        }
        tensors.insert(role, tensor);
    }
    match by_name.into_keys().next() {
        Some(name) => Err(Unsupported::Tensor(name).into()),
        None => Ok(tensors),
    }
}
