//! Llama as a sequence of calls of the library.

use tirx_kernels::decode::{self, paged_attention};
use tirx_kernels::transformer::{
    Angles, CacheSlots, Sampling, add_rms_norm, rms_norm, rope_and_append, sample, swiglu,
};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::prelude::*;

use crate::activation::Activation;
use crate::cache::{Cache, Inputs};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::Error;
use crate::progress_bar;
use crate::tensors::{Part, Role, Tensors};
use crate::weights::{Fused, Matrix, Uploader};

pub type Launched = Result<(), tirx_runtime::Error>;

/// A model's weights on a device.
pub struct Model<T: Activation> {
    pub(crate) dev: Device,
    pub(crate) config: Config,
    embedding: Matrix<T>,
    layers: Vec<Layer<T>>,
    final_norm: Buffer<T>,
    head: Option<Matrix<T>>,
    inverse_frequencies: Buffer<f32>,
}

struct Layer<T: Activation> {
    attention_norm: Buffer<T>,
    qkv: Fused<T>,
    attention_out: Matrix<T>,
    mlp_norm: Buffer<T>,
    gate_up: Fused<T>,
    down: Matrix<T>,
}

/// The memory that passes work in.
pub struct Workspace<T: Activation> {
    pub inputs: Inputs,
    cache: Cache<T>,
    residual: Buffer<T>,
    /// The input of the attention, of the MLP or of the head.
    normed: Buffer<T>,
    /// What the attention or the MLP adds to the residual stream.
    delta: Buffer<T>,
    qkv: Buffer<T>,
    attended: Buffer<T>,
    gate_up: Buffer<T>,
    hidden: Buffer<T>,
    /// A row for each sequence.
    pub logits: Buffer<T>,
    pub chosen: Buffer<u32>,
}

impl<T: Activation> Model<T> {
    pub fn load(dev: &Device, checkpoint: &Checkpoint) -> Result<Self, Error> {
        Self::upload(dev, &checkpoint.config, &checkpoint.tensors)
    }

    pub(crate) fn upload(dev: &Device, config: &Config, tensors: &Tensors) -> Result<Self, Error> {
        let uploader = Uploader { dev, progress: progress_bar("loading".into()) };
        uploader.progress.set_length(tensors.values().map(|it| it.bytes().len() as u64).sum());
        let layer = |at| -> Result<Layer<T>, Error> {
            let part = |part| &tensors[&Role::Layer(at, part)];
            Ok(Layer {
                attention_norm: uploader.floats(&[part(Part::AttentionNorm)])?,
                qkv: uploader.fused(&[Part::Query, Part::Key, Part::Value].map(part))?,
                attention_out: uploader.matrix(&[part(Part::AttentionOut)])?,
                mlp_norm: uploader.floats(&[part(Part::MlpNorm)])?,
                gate_up: uploader.fused(&[Part::Gate, Part::Up].map(part))?,
                down: uploader.matrix(&[part(Part::Down)])?,
            })
        };
        Ok(Model {
            dev: dev.clone(),
            config: config.clone(),
            embedding: uploader.matrix(&[&tensors[&Role::Embedding]])?,
            layers: (0..config.layers).map(layer).collect::<Result<_, _>>()?,
            final_norm: uploader.floats(&[&tensors[&Role::FinalNorm]])?,
            head: tensors.get(&Role::Head).map(|head| uploader.matrix(&[head])).transpose()?,
            inverse_frequencies: dev.upload(&config.inverse_frequencies())?,
        })
    }

    /// For passes of up to `rows` rows, from sequences of up to these lengths.
    pub(crate) fn workspace(&self, rows: usize, lengths: &[usize]) -> Result<Workspace<T>, Error> {
        let Model { dev, config, .. } = self;
        let matrix = |columns: usize| dev.zeros(rows * columns);
        Ok(Workspace {
            cache: Cache::new(dev, config, lengths)?,
            inputs: Inputs::new(dev, rows, lengths)?,
            residual: matrix(config.width)?,
            normed: matrix(config.width)?,
            delta: matrix(config.width)?,
            qkv: matrix(config.qkv_heads() * config.head_size)?,
            attended: matrix(config.heads * config.head_size)?,
            gate_up: matrix(2 * config.hidden)?,
            hidden: matrix(config.hidden)?,
            logits: dev.zeros(lengths.len() * config.vocabulary)?,
            chosen: dev.zeros(lengths.len())?,
        })
    }

    /// Takes in a row for each sequence, and computes the logits of the token after it.
    pub(crate) fn score(&self, work: &mut Workspace<T>) -> Launched {
        self.forward(work)?;
        let (Model { dev, config, .. }, rows) = (self, work.inputs.rows());
        let normed = Tensor::new(&work.normed, [rows, config.width])?;
        let logits = TensorMut::new(&mut work.logits, [rows, config.vocabulary])?;
        self.head.as_ref().unwrap_or(&self.embedding).multiply(dev, normed, logits)
    }

    /// Chooses each sequence's token from its logits.
    pub(crate) fn choose(&self, work: &mut Workspace<T>, sampling: Sampling) -> Launched {
        let rows = work.inputs.rows();
        let logits = Tensor::new(&work.logits, [rows, self.config.vocabulary])?;
        let chosen = TensorMut::new(&mut work.chosen, [rows])?;
        sample(&self.dev, logits, work.inputs.positions()?, chosen, sampling)
    }

    /// Takes the rows of `work.inputs` through all layers, and appends them to the cache.
    pub(crate) fn forward(&self, work: &mut Workspace<T>) -> Launched {
        let Model { dev, config, .. } = self;
        let shape = [work.inputs.rows(), config.width];
        let mut residual = TensorMut::new(&mut work.residual, shape)?;
        self.embedding.look_up(dev, work.inputs.tokens()?, residual.reborrow())?;
        let weight = Tensor::new(&self.layers[0].attention_norm, [config.width])?;
        let normed = TensorMut::new(&mut work.normed, shape)?;
        rms_norm(dev, residual.as_tensor(), weight, normed, config.epsilon)?;
        for (at, layer) in self.layers.iter().enumerate() {
            self.attention(at, work)?;
            self.add_and_norm(&layer.mlp_norm, work)?;
            self.mlp(layer, work)?;
            let next = self.layers.get(at + 1);
            self.add_and_norm(next.map_or(&self.final_norm, |it| &it.attention_norm), work)?;
        }
        Ok(())
    }

    fn add_and_norm(&self, weight: &Buffer<T>, work: &mut Workspace<T>) -> Launched {
        let shape = [work.inputs.rows(), self.config.width];
        add_rms_norm(
            &self.dev,
            Tensor::new(&work.delta, shape)?,
            TensorMut::new(&mut work.residual, shape)?,
            Tensor::new(weight, [self.config.width])?,
            TensorMut::new(&mut work.normed, shape)?,
            self.config.epsilon,
        )
    }

    fn attention(&self, at: usize, work: &mut Workspace<T>) -> Launched {
        let (Model { dev, config, .. }, layer) = (self, &self.layers[at]);
        let Config { width, heads, head_size, .. } = *config;
        let Workspace { inputs, cache, .. } = work;
        let rows = inputs.rows();

        let mut qkv = TensorMut::new(&mut work.qkv, [rows, config.qkv_heads() * head_size])?;
        layer.qkv.multiply(dev, Tensor::new(&work.normed, [rows, width])?, qkv.reborrow())?;
        let mut qkv = qkv.reshape([rows, config.qkv_heads(), head_size])?;
        let [keys, values] = &mut cache.layers[at];
        let mut keys = TensorMut::new(keys, cache.shape)?;
        let mut values = TensorMut::new(values, cache.shape)?;
        let to =
            CacheSlots { slots: inputs.slots()?, keys: keys.reborrow(), values: values.reborrow() };
        let frequencies = Tensor::new(&self.inverse_frequencies, [head_size / 2])?;
        let angles = Angles::InverseFrequencies(frequencies);
        rope_and_append(dev, qkv.reborrow(), inputs.positions()?, angles, config.rope.pairing, to)?;

        let q = qkv.as_tensor().narrow(1, 0..heads)?;
        let out = TensorMut::new(&mut work.attended, [rows, heads, head_size])?;
        let options = decode::Options { window: config.window, ..Default::default() };
        let table = inputs.table()?;
        paged_attention(dev, q, keys.as_tensor(), values.as_tensor(), table, out, options)?;
        let attended = Tensor::new(&work.attended, [rows, heads * head_size])?;
        layer.attention_out.multiply(dev, attended, TensorMut::new(&mut work.delta, [rows, width])?)
    }

    fn mlp(&self, layer: &Layer<T>, work: &mut Workspace<T>) -> Launched {
        let (dev, rows) = (&self.dev, work.inputs.rows());
        let Config { width, hidden, .. } = self.config;
        let mut both = TensorMut::new(&mut work.gate_up, [rows, 2 * hidden])?;
        layer.gate_up.multiply(dev, Tensor::new(&work.normed, [rows, width])?, both.reborrow())?;
        let gate = both.as_tensor().narrow(1, 0..hidden)?;
        let up = both.as_tensor().narrow(1, hidden..2 * hidden)?;
        let mut gated = TensorMut::new(&mut work.hidden, [rows, hidden])?;
        swiglu(dev, gate, up, gated.reborrow())?;
        layer.down.multiply(dev, gated.as_tensor(), TensorMut::new(&mut work.delta, [rows, width])?)
    }
}
