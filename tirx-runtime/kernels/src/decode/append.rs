//! Writes new tokens into a paged cache.

use tirx_runtime::{Error, SliceArg, SliceArgMut, prelude::*};

use super::plan::outer;
use crate::call::Call;
use crate::{Real, Tensor, TensorMut};

/// Copies each token's key and value to its slot, which is `page * page_size + place`.
///
/// `k` and `v` are `[tokens, kv_heads, head_size]`, `slots` is `[tokens]`, and the caches are
/// `[pages, page_size, kv_heads, head_size]`. The last dimension of each of the four is contiguous,
/// and aligned to 16 bytes. A token whose slot is outside the cache, such as `u32::MAX`, is skipped.
/// No two tokens may have the same slot inside it.
pub fn append<T: Real>(
    dev: &Device,
    k: Tensor<T, 3>,
    v: Tensor<T, 3>,
    slots: Tensor<u32, 1>,
    k_cache: TensorMut<T, 4>,
    v_cache: TensorMut<T, 4>,
) -> Result<(), Error> {
    let call = Call("append");
    call.require_shape("v", v.shape(), k.shape())?;
    let ([_, heads, size], [pages, page_size, ..]) = (k.shape(), k_cache.shape());
    call.require_shape("k_cache", k_cache.shape(), [pages, page_size, heads, size])?;
    call.require_shape("v_cache", v_cache.shape(), k_cache.shape())?;
    call.require_aligned(dev, "k", k)?;
    call.require_aligned(dev, "v", v)?;
    call.require_aligned(dev, "k_cache", k_cache.as_tensor())?;
    call.require_aligned(dev, "v_cache", v_cache.as_tensor())?;
    launch(call, dev, slots, (k, k_cache), Some((v, v_cache)))
}

/// [`append`] for the keys or the values alone, as where one buffer interleaves the two caches.
pub fn append_one<T: Real>(
    dev: &Device,
    new: Tensor<T, 3>,
    slots: Tensor<u32, 1>,
    cache: TensorMut<T, 4>,
) -> Result<(), Error> {
    let call = Call("append_one");
    let ([_, heads, size], [pages, page_size, ..]) = (new.shape(), cache.shape());
    call.require_shape("cache", cache.shape(), [pages, page_size, heads, size])?;
    call.require_aligned(dev, "new", new)?;
    call.require_aligned(dev, "cache", cache.as_tensor())?;
    launch(call, dev, slots, (new, cache), None)
}

/// [`append`] for the one cache of [`latent_attention`](super::latent_attention).
///
/// `keys` is `[tokens, width]`, and `cache` is `[pages, page_size, width]`.
pub fn append_latent<T: Real>(
    dev: &Device,
    keys: Tensor<T, 2>,
    slots: Tensor<u32, 1>,
    cache: TensorMut<T, 3>,
) -> Result<(), Error> {
    let call = Call("append_latent");
    let ([tokens, width], [pages, page_size, _]) = (keys.shape(), cache.shape());
    call.require_shape("cache", cache.shape(), [pages, page_size, width])?;
    call.require_aligned(dev, "keys", keys)?;
    call.require_aligned(dev, "cache", cache.as_tensor())?;
    let pair = (keys.reshape([tokens, 1, width])?, cache.reshape([pages, page_size, 1, width])?);
    launch(call, dev, slots, pair, None)
}

/// New tokens, and the cache that takes them.
type Pair<'a, 'b, T> = (Tensor<'a, T, 3>, TensorMut<'b, T, 4>);

fn launch<T: Real>(
    call: Call,
    dev: &Device,
    slots: Tensor<u32, 1>,
    (k, k_cache): Pair<T>,
    mut values: Option<Pair<T>>,
) -> Result<(), Error> {
    call.require_shape("slots", slots.shape(), [k.shape()[0]])?;
    call.require_contiguous("slots", slots)?;
    if k.is_empty() || k_cache.is_empty() {
        return Ok(());
    }
    let strides = |new: &Tensor<T, 3>, cache: &TensorMut<T, 4>| Strides {
        new: outer(new.strides()),
        cache: outer(cache.strides()),
    };
    let k_strides = strides(&k, &k_cache);
    let v_strides = values.as_ref().map_or(k_strides, |(v, cache)| strides(v, cache));
    let (v, v_cache) = values
        .as_mut()
        .map(|(v, cache)| (&*v as &dyn SliceArg<T>, cache as &mut dyn SliceArgMut<T>))
        .unzip();
    decode_append(dev, k_cache.shape(), k_strides, v_strides, slots, k, v, k_cache, v_cache)
}

#[device]
#[derive(Clone, Copy)]
pub struct Strides {
    pub new: [usize; 2],
    pub cache: [usize; 3],
}

#[kernel(
    grid = [slots.len(), shape[2].div_ceil(HEADS), shape[3].div_ceil(COLUMNS)],
    uses(Strides),
    with(T = [f16, bf16, f32]),
    targets = [sm_80, sm_90],
    dependent_launch,
    aligned_only,
)]
pub fn decode_append<T: Float>(
    shape: [usize; 4],
    k_strides: Strides,
    v_strides: Strides,
    slots: &[u32],
    k: &[T],
    v: Option<&[T]>,
    k_cache: &mut [T],
    v_cache: Option<&mut [T]>,
) {
    const HEADS: usize = 8;
    const COLUMNS: usize = 128;
    let (token, head, column) = (block_idx().x, block_idx().y * HEADS, block_idx().z * COLUMNS);
    let slot = slots[token] as usize;
    let copy = |new: &[T], cache: &mut [T], strides: Strides| {
        let ([a, b], [c, d, e]) = (strides.new, strides.cache);
        let new = global_view(new, [slots.len(), shape[2], shape[3]], strides = [a, b, 1]);
        let tile = load_global(new, [token, head, column], [HEADS, COLUMNS]);
        let at = [slot / shape[1], slot % shape[1], head, column];
        store_global(global_view(cache, shape, strides = [c, d, e, 1]), tile, at);
    };
    copy(k, k_cache, k_strides);
    if let (Some(v), Some(v_cache)) = (v, v_cache) {
        copy(v, v_cache, v_strides);
    }
}
