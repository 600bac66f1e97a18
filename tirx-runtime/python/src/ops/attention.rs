//! Attention, and decoding from a paged cache.

use tirx_kernels::attention::{self, Gradients, Offsets, Options, Saved};
use tirx_kernels::decode::{self, PageTable};
use tirx_runtime::{Error, Refusal, prelude::*};

use super::operand::Operand;

fn offsets<'a>(q: &'a Operand, kv: &'a Operand) -> Result<Option<Offsets<'a>>, Error> {
    q.optional()?.map(|q| Ok(Offsets { q, kv: kv.get()? })).transpose()
}

operations! {
    fn attention_forward(q, k, v, q_offsets, kv_offsets => out, lse;
        scale: Option<f32>, causal: bool, window_left: Option<usize>, window_right: Option<usize>, soft_cap: Option<f32>
    ) |dev| {
        let options = Options { scale, causal, window_left, window_right, soft_cap, offsets: offsets(q_offsets, kv_offsets)? };
        with_type!(T in [f16, bf16] of q => {
            attention::forward::<T>(dev, q.get()?, k.get()?, v.get()?, out.get_mut()?, lse.optional_mut()?, options)
        })
    }

    fn attention_backward(q, k, v, q_offsets, kv_offsets, out, lse, dout => dq, dk, dv;
        scale: Option<f32>, causal: bool, window_left: Option<usize>, window_right: Option<usize>, soft_cap: Option<f32>
    ) |dev| {
        let options = Options { scale, causal, window_left, window_right, soft_cap, offsets: offsets(q_offsets, kv_offsets)? };
        with_type!(T in [f16, bf16] of q => {
            let saved = Saved::<T> { q: q.get()?, k: k.get()?, v: v.get()?, out: out.get()?, lse: lse.get()? };
            let gradients = Gradients { dq: dq.get_mut()?, dk: dk.get_mut()?, dv: dv.get_mut()? };
            attention::backward(dev, saved, dout.get()?, gradients, options)
        })
    }

    fn paged_attention(q, k_cache, v_cache, pages, lengths => out; scale: Option<f32>, window: Option<usize>, soft_cap: Option<f32>) |dev| {
        let (table, options) = (PageTable { pages: pages.get()?, lengths: lengths.get()? }, decode::Options { scale, window, soft_cap });
        with_type!(T in [f16, bf16, f32] of q => {
            decode::paged_attention::<T>(dev, q.get()?, k_cache.get()?, v_cache.get()?, table, out.get_mut()?, options)
        })
    }

    fn latent_attention(q, cache, pages, lengths => out; scale: f32) |dev| {
        let table = PageTable { pages: pages.get()?, lengths: lengths.get()? };
        with_type!(T in [f16, bf16] of q => decode::latent_attention::<T>(dev, q.get()?, cache.get()?, table, out.get_mut()?, scale))
    }

    fn append_to_cache(k, v, slots => k_cache, v_cache) |dev| {
        with_type!(T in [f16, bf16, f32] of k => {
            match decode::append::<T>(dev, k.get()?, v.get()?, slots.get()?, k_cache.get_mut()?, v_cache.get_mut()?) {
                // One launch cannot write caches that are interleaved in one tensor.
                Err(Error::Refused { refusal, .. }) if matches!(*refusal, Refusal::Overlap { .. }) => {
                    decode::append_one::<T>(dev, k.get()?, slots.get()?, k_cache.get_mut()?)?;
                    decode::append_one::<T>(dev, v.get()?, slots.get()?, v_cache.get_mut()?)
                }
                outcome => outcome,
            }
        })
    }
}
