//! Other layouts give the bits of contiguous tensors.

use tirx_kernels::attention::{Gradients, Options, Saved, backward, forward};
use tirx_kernels::{Tensor, TensorMut};
use tirx_runtime::{Error, prelude::*};

use crate::layer::{Layer, UNTOUCHED};
use crate::support::devices;

const SHAPE: [usize; 4] = [2, 130, 2, 8];
const LEN: usize = 1 << 14;

/// Contiguous `values` as they lie with these strides.
fn spread(values: &[f16], [entry, token, head, _]: [usize; 4]) -> Vec<f16> {
    let ([_, tokens, heads, size], mut memory) = (SHAPE, vec![f16::from_f32(UNTOUCHED); LEN]);
    for (at, row) in values.chunks(size).enumerate() {
        let start = at / heads / tokens * entry + at / heads % tokens * token + at % heads * head;
        memory[start..][..size].copy_from_slice(row);
    }
    memory
}

#[test]
fn heads_first_tokens_first_and_padded_layouts_match() -> Result<(), Error> {
    let layer =
        Layer::<f16>::new([2, 130, 130], [2, 2, 8], Options { causal: true, ..Options::default() });
    let (heads_first, tokens_first, padded) =
        ([2080, 8, 1040, 1], [16, 32, 8, 1], [48 * 140, 48, 16, 1]);
    for dev in devices().iter().take(2) {
        let expected = layer.run(dev)?;
        let upload = |values: &[f16], strides| dev.upload(&spread(values, strides));
        let (q, k) = (upload(&layer.q, heads_first)?, upload(&layer.k, tokens_first)?);
        let (v, dout) = (upload(&layer.v, padded)?, upload(&layer.dout, padded)?);
        let [mut out, mut dq, mut dk, mut dv] = [(); 4].map(|()| upload(&[], padded).unwrap());
        let mut lse = dev.zeros(2 * 2 * 130)?;
        let (q, k) =
            (Tensor::strided(&q, SHAPE, heads_first)?, Tensor::strided(&k, SHAPE, tokens_first)?);
        let (v, dout) =
            (Tensor::strided(&v, SHAPE, padded)?, Tensor::strided(&dout, SHAPE, padded)?);
        let mut result = TensorMut::strided(&mut out, SHAPE, tokens_first)?;
        let mut lse = TensorMut::new(&mut lse, layer.lse_shape())?;
        forward(dev, q, k, v, result.reborrow(), Some(lse.reborrow()), layer.options)?;
        let gradients = Gradients {
            dq: TensorMut::strided(&mut dq, SHAPE, padded)?,
            dk: TensorMut::strided(&mut dk, SHAPE, heads_first)?,
            dv: TensorMut::strided(&mut dv, SHAPE, tokens_first)?,
        };
        let saved = Saved { q, k, v, out: result.as_tensor(), lse: lse.as_tensor() };
        backward(dev, saved, dout, gradients, layer.options)?;
        assert!(out.to_vec()? == spread(&expected.out, tokens_first));
        assert!(dq.to_vec()? == spread(&expected.dq, padded));
        assert!(dk.to_vec()? == spread(&expected.dk, heads_first));
        assert!(dv.to_vec()? == spread(&expected.dv, tokens_first));
    }
    Ok(())
}

#[test]
fn a_batch_may_share_its_keys_and_needs_no_lse() -> Result<(), Error> {
    let mut layer = Layer::<f16>::new([2, 1, 9], [1, 1, 8], Options::default());
    layer.k.copy_within(..72, 72);
    layer.v = layer.k.clone();
    for dev in devices().iter().take(2) {
        let (q, keys, mut out) =
            (dev.upload(&layer.q)?, dev.upload(&layer.k[..72])?, dev.zeros(16)?);
        let (q, keys) = (
            Tensor::new(&q, layer.q_shape)?,
            Tensor::strided(&keys, layer.kv_shape, [0, 8, 8, 1])?,
        );
        forward(dev, q, keys, keys, TensorMut::new(&mut out, layer.q_shape)?, None, layer.options)?;
        assert_eq!(out.to_vec()?, layer.run(dev)?.out);
    }
    Ok(())
}
