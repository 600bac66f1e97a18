//! The inputs of an attention layer, and both passes over them.

use std::ops::Range;

use tirx_kernels::attention::{Gradients, Offsets, Options, Saved, backward, forward};
use tirx_kernels::{Half, Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::reference;
use crate::support::{assert_close, random};

/// What outputs hold before a call.
pub const UNTOUCHED: f32 = 7.0;

#[derive(Clone)]
pub struct Layer<T> {
    pub q_shape: [usize; 4],
    pub kv_shape: [usize; 4],
    /// Those of the queries and of the keys.
    pub offsets: Option<[Vec<u32>; 2]>,
    pub options: Options<'static>,
    pub q: Vec<T>,
    pub k: Vec<T>,
    pub v: Vec<T>,
    pub dout: Vec<T>,
}

#[derive(Debug, PartialEq)]
pub struct Results<T, L = f32> {
    pub out: Vec<T>,
    pub lse: Vec<L>,
    pub dq: Vec<T>,
    pub dk: Vec<T>,
    pub dv: Vec<T>,
}

impl<T: Half> Layer<T> {
    /// The scale is large, since the nearly equal scores of uniform numbers would hide mistakes.
    pub fn new(
        [batch, q_len, kv_len]: [usize; 3],
        [heads, kv_heads, size]: [usize; 3],
        options: Options<'static>,
    ) -> Self {
        let (q_shape, kv_shape) = ([batch, q_len, heads, size], [batch, kv_len, kv_heads, size]);
        let [q, dout] = [1, 2].map(|seed| random(q_shape.iter().product(), seed));
        let [k, v] = [3, 4].map(|seed| random(kv_shape.iter().product(), seed));
        let options = Options { scale: Some(4.0 / (size as f32).sqrt()), ..options };
        Layer { q_shape, kv_shape, offsets: None, options, q, k, v, dout }
    }

    /// Sequences of so many queries and keys, with tokens of NaN before and after them.
    pub fn packed(lengths: &[[u32; 2]], heads: [usize; 3], options: Options<'static>) -> Self {
        let offsets = [0, 1].map(|side| {
            let offset = |count| 3 + lengths[..count].iter().map(|it| it[side]).sum::<u32>();
            Vec::from_iter((0..=lengths.len()).map(offset))
        });
        let [q_len, kv_len] = [0, 1].map(|side| offsets[side][lengths.len()] as usize + 2);
        let mut layer = Layer::new([1, q_len, kv_len], heads, options);
        let Layer { q, k, v, dout, .. } = &mut layer;
        for (values, len) in [(q, q_len), (dout, q_len), (k, kv_len), (v, kv_len)] {
            let width = values.len() / len;
            values[..3 * width].fill(T::from_f32(f32::NAN));
            values[(len - 2) * width..].fill(T::from_f32(f32::NAN));
        }
        Layer { offsets: Some(offsets), ..layer }
    }

    /// The queries and the keys of each sequence, among those of the whole batch.
    pub fn sequences(&self) -> Vec<[Range<usize>; 2]> {
        let lengths = [self.q_shape[1], self.kv_shape[1]];
        match &self.offsets {
            Some(offsets) => (1..offsets[0].len())
                .map(|end| offsets.each_ref().map(|it| it[end - 1] as usize..it[end] as usize))
                .collect(),
            None => {
                (0..self.q_shape[0]).map(|at| lengths.map(|it| at * it..(at + 1) * it)).collect()
            }
        }
    }

    pub fn lse_shape(&self) -> [usize; 3] {
        [self.q_shape[0], self.q_shape[2], self.q_shape[1]]
    }

    /// Runs both passes as one graph, whose offsets arrive after its capture.
    pub fn run(&self, dev: &Device) -> Result<Results<T>, Error> {
        let (q_shape, kv_shape, lse_shape) = (self.q_shape, self.kv_shape, self.lse_shape());
        let [q, k, v, dout] =
            [&self.q, &self.k, &self.v, &self.dout].map(|it| dev.upload(it).unwrap());
        let untouched = |len| dev.upload(&vec![T::from_f32(UNTOUCHED); len]).unwrap();
        let [mut out, mut dq, mut dk, mut dv] = [q.len(), q.len(), k.len(), k.len()].map(untouched);
        let mut lse = dev.upload(&vec![UNTOUCHED; lse_shape.iter().product()])?;
        let offsets = self.offsets.clone().unwrap_or_default();
        let mut starts = offsets.each_ref().map(|it| dev.zeros(it.len()).unwrap());
        let graph = dev.capture(|| {
            let [q_starts, kv_starts] =
                starts.each_ref().map(|it| Tensor::new(it, [it.len()]).unwrap());
            let offsets = self.offsets.is_some().then_some(Offsets { q: q_starts, kv: kv_starts });
            let options = Options { offsets, ..self.options };
            let (q, k, v) =
                (Tensor::new(&q, q_shape)?, Tensor::new(&k, kv_shape)?, Tensor::new(&v, kv_shape)?);
            let sizes = Some(TensorMut::new(&mut lse, lse_shape)?);
            forward(dev, q, k, v, TensorMut::new(&mut out, q_shape)?, sizes, options)?;
            let saved = Saved {
                q,
                k,
                v,
                out: Tensor::new(&out, q_shape)?,
                lse: Tensor::new(&lse, lse_shape)?,
            };
            let gradients = Gradients {
                dq: TensorMut::new(&mut dq, q_shape)?,
                dk: TensorMut::new(&mut dk, kv_shape)?,
                dv: TensorMut::new(&mut dv, kv_shape)?,
            };
            backward(dev, saved, Tensor::new(&dout, q_shape)?, gradients, options)
        })?;
        for (buffer, values) in starts.iter_mut().zip(&offsets) {
            buffer.copy_from_slice(values)?;
        }
        graph.launch()?;
        Ok(Results {
            out: out.to_vec()?,
            lse: lse.to_vec()?,
            dq: dq.to_vec()?,
            dk: dk.to_vec()?,
            dv: dv.to_vec()?,
        })
    }

    /// Holds each device to attention in `f64`.
    #[track_caller]
    pub fn check(&self, devices: &[Device]) {
        let expected = reference::differentiate(self);
        for dev in devices {
            let what =
                format!("{dev}, {:?} on {:?}, {:?}", self.q_shape, self.kv_shape, self.options);
            let found = self.run(dev).expect(&what);
            assert_close(&format!("out of {what}"), &found.out, &expected.out);
            assert_close(&format!("lse of {what}"), &found.lse, &expected.lse);
            assert_close(&format!("dq of {what}"), &found.dq, &expected.dq);
            assert_close(&format!("dk of {what}"), &found.dk, &expected.dk);
            assert_close(&format!("dv of {what}"), &found.dv, &expected.dv);
        }
    }
}
