//! Attention over a paged cache of keys and values.

use tirx_runtime::{Error, prelude::*};

use super::paged_kernel::{STAGES, decode_paged, heads_in_block, keys_in_tile};
use super::plan::{PageTable, Plan, Tiling, outer, require_positive};
use crate::call::Call;
use crate::{Real, Tensor, TensorMut};

/// How [`paged_attention`] turns products into scores, and which keys it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    /// The positive factor of the scores, by default `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
    /// A row attends only to this many of its last keys.
    pub window: Option<usize>,
    /// Replaces each scaled score `s` by `cap * tanh(s / cap)`.
    pub soft_cap: Option<f32>,
}

/// `out = softmax(scale * q kᵀ) v` for each row and head, over the keys that `table` gives the row.
///
/// - `q` and `out` are `[rows, heads, head_size]`, with a head size that is a multiple of 8, up to 256.
/// - `k_cache` and `v_cache` are `[pages, page_size, kv_heads, head_size]`, with any page size.
///   Each run of `heads / kv_heads` heads shares one of theirs. Swap two dimensions to pass a cache
///   whose heads come before its keys.
///
/// The last dimension of each is contiguous, and aligned to 16 bytes. What a page holds past a row's
/// length is not read. With `f32`, all arithmetic is in `f32`, with no tensor cores.
pub fn paged_attention<T: Real>(
    dev: &Device,
    q: Tensor<T, 3>,
    k_cache: Tensor<T, 4>,
    v_cache: Tensor<T, 4>,
    table: PageTable,
    out: TensorMut<T, 3>,
    options: Options,
) -> Result<(), Error> {
    let call = Call("paged_attention");
    let ([rows, heads, head_size], [pages, page_size, kv_heads, _]) = (q.shape(), k_cache.shape());
    call.require_shape("k_cache", k_cache.shape(), [pages, page_size, kv_heads, head_size])?;
    call.require_shape("v_cache", v_cache.shape(), k_cache.shape())?;
    call.require_shape("out", out.shape(), q.shape())?;
    call.require(
        head_size.is_multiple_of(8) && head_size <= 256,
        "q",
        format_args!("in heads of {head_size}"),
        "the head size must be a multiple of 8, up to 256",
    )?;
    call.require(
        heads.is_multiple_of(kv_heads),
        "q",
        format_args!("{heads} heads"),
        format_args!("that must be a multiple of the cache's {kv_heads}"),
    )?;
    table.check(call, rows, page_size)?;
    call.require_aligned(dev, "q", q)?;
    call.require_aligned(dev, "k_cache", k_cache)?;
    call.require_aligned(dev, "v_cache", v_cache)?;
    call.require_aligned(dev, "out", out.as_tensor())?;
    require_positive(call, "options.scale", options.scale.unwrap_or(1.0))?;
    require_positive(call, "options.soft_cap", options.soft_cap.unwrap_or(1.0))?;
    match head_size {
        _ if out.is_empty() => Ok(()),
        ..=64 => launch::<T, 64>(dev, q, k_cache, v_cache, table, out, options),
        65..=128 => launch::<T, 128>(dev, q, k_cache, v_cache, table, out, options),
        _ => launch::<T, 256>(dev, q, k_cache, v_cache, table, out, options),
    }
}

fn launch<T: Real, const D: usize>(
    dev: &Device,
    q: Tensor<T, 3>,
    k: Tensor<T, 4>,
    v: Tensor<T, 4>,
    table: PageTable,
    mut out: TensorMut<T, 3>,
    options: Options,
) -> Result<(), Error> {
    let ([_, heads, head_size], [pages, page_size, kv_heads, _]) = (q.shape(), k.shape());
    let (group, keys) = (heads / kv_heads, keys_in_tile(size_of::<T>(), D));
    // Beside its stages, a block takes 1 KiB for the driver, and may keep its queries.
    let shared_bytes = (2 * STAGES * keys + 16) * D * size_of::<T>() + 1024;
    let tiling = Tiling {
        keys,
        blocks: kv_heads * group.div_ceil(heads_in_block(size_of::<T>())),
        blocks_per_sm: (dev.max_shared_bytes() as usize / shared_bytes).clamp(1, 8),
    };
    let mut plan = Plan::new(dev, table, [pages, page_size], q.shape(), options.window, tiling)?;
    decode_paged::<T, D>(
        dev,
        plan.schedule,
        plan.paging,
        kv_heads,
        group,
        head_size,
        outer(q.strides()),
        outer(k.strides()),
        outer(v.strides()),
        outer(out.strides()),
        options.scale.unwrap_or_else(|| (head_size as f32).sqrt().recip()),
        options.soft_cap,
        table.lengths,
        table.pages,
        q,
        k,
        v,
        &mut plan.parts,
        &mut plan.lse,
        out.reborrow(),
    )?;
    plan.combine(dev, table, out)
}
