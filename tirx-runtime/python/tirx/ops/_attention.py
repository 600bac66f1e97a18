"""Attention, and decoding from a paged cache."""

import math
from typing import Any

import torch
from torch import Tensor

from tirx.ops._dispatch import autocast, first_order, indices, launch, require
from tirx.ops._matmul import matmul

# The scale, whether it is causal, the window to the left and right, and the soft cap.
Options = tuple[float | None, bool, int | None, int | None, float | None]


def _aligned(x: Tensor) -> Tensor:
    """`[batch, tokens, heads, head_size]`, copied unless the kernels take its strides."""
    batch, *inner, last = x.stride()
    suits = last == 1 and all(it > 0 and it % 8 == 0 for it in inner)
    suits = suits and any(batch % it == 0 for it in inner)
    return x if suits else x.clone(memory_format=torch.contiguous_format)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        q_offsets: Tensor | None,
        kv_offsets: Tensor | None,
        options: Options,
    ) -> Tensor:
        q, k, v = _aligned(q), _aligned(k), _aligned(v)
        # Tokens outside all sequences are not written.
        out = q.new_empty(q.shape) if q_offsets is None else q.new_zeros(q.shape)
        lse = q.new_empty(q.shape[0], q.shape[2], q.shape[1], dtype=torch.float32)
        launch("attention_forward", q, k, v, q_offsets, kv_offsets, out, lse, *options)
        ctx.save_for_backward(q, k, v, q_offsets, kv_offsets, out, lse)
        ctx.options = options
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        is_packed = saved[3] is not None
        gradients = [
            (it.new_zeros if is_packed else it.new_empty)(it.shape) for it in saved[:3]
        ]
        launch("attention_backward", *saved, _aligned(dout), *gradients, *ctx.options)
        return (*gradients, None, None, None)


def _attend(
    tensors: list[Tensor], offsets: list[Tensor | None], options: Options
) -> Tensor:
    """Attention on `[batch, tokens, heads, head_size]`, with any head size up to 256."""
    size, value_size = tensors[0].shape[-1], tensors[2].shape[-1]
    require(size == tensors[1].shape[-1], "queries and keys differ in their head size")
    padded = -(-max(size, value_size) // 8) * 8
    if padded != size or padded != value_size:
        pad = torch.nn.functional.pad
        tensors = [pad(it, (0, padded - it.shape[-1])) for it in tensors]
        options = (size**-0.5 if options[0] is None else options[0], *options[1:])
    out: Tensor = _Attention.apply(*tensors, *offsets, options)  # type: ignore[no-untyped-call]
    return out[..., :value_size]


def _by_matmuls(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    """The same for `float32` and `float64`, with all the scores in memory."""
    scale, causal, left, right, soft_cap = options
    q, k, v = (it.transpose(1, 2) for it in (q, k, v))
    k, v = (it.repeat_interleave(q.shape[1] // max(it.shape[1], 1), 1) for it in (k, v))
    scores = matmul(q, k.mT) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if soft_cap is not None:
        scores = soft_cap * torch.tanh(scores / soft_cap)
    queries, keys = (torch.arange(-it.shape[2], 0, device=q.device) for it in (q, k))
    ahead = keys - queries[:, None]
    hidden = ahead > (0 if causal else math.inf if right is None else right)
    hidden |= -ahead > (math.inf if left is None else left)
    least = torch.finfo(scores.dtype).min
    weights = scores.masked_fill(hidden, least).softmax(-1).masked_fill(hidden, 0)
    return matmul(weights, v).transpose(1, 2)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    soft_cap: float | None = None,
) -> Tensor:
    """PyTorch's function of this name, on `[..., heads, tokens, head_size]`.

    It takes no mask and no dropout. `soft_cap` replaces each score `s` by
    `soft_cap * tanh(s / soft_cap)`. FlashAttention needs `float16` or `bfloat16`: other
    floats go through `matmul`, with all their scores in memory.
    """
    require(attn_mask is None and dropout_p == 0, "there is no `attn_mask` or dropout")
    require(query.dim() == key.dim() == value.dim() >= 2, "the tensors differ in rank")
    tensors = [autocast(it) for it in (query, key, value)]
    batch = torch.broadcast_shapes(*(it.shape[:-3] for it in tensors))  # type: ignore[no-untyped-call]
    q, k, v = (
        it.expand(*batch, *it.shape[-3:])
        .reshape(math.prod(batch), math.prod(it.shape[-3:-2]), *it.shape[-2:])
        .transpose(1, 2)
        for it in tensors
    )
    heads, kv_heads = q.shape[2], k.shape[2]
    are_shared = kv_heads == 1 or (
        enable_gqa and kv_heads > 0 and heads % kv_heads == 0
    )
    require(
        heads == kv_heads or are_shared, "pass `enable_gqa` to share the keys' heads"
    )
    # PyTorch aligns a causal mask to the top left, and the kernels to the bottom right.
    if is_causal:
        k, v = k[:, : q.shape[1]], v[:, : q.shape[1]]
    extra = q.shape[1] - k.shape[1]
    right = extra if is_causal and extra > 0 else None
    options = (scale, is_causal and right is None, None, right, soft_cap)
    if q.dtype in (torch.float16, torch.bfloat16):
        out = _attend([q, k, v], [None, None], options)
    else:
        out = _by_matmuls(q, k, v, options)
    return out.transpose(1, 2).reshape(*batch, *query.shape[-3:-1], value.shape[-1])


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: tuple[int | None, int | None] = (None, None),
    soft_cap: float | None = None,
) -> Tensor:
    """Attention within packed sequences of `[tokens, heads, head_size]`, of 16 bits.

    As in FlashAttention, the offsets are cumulative, masks are aligned to the bottom
    right, and `window` has the keys that a query sees before and after its position.
    There `None` or -1 sets no limit.
    """
    require(q.dim() == k.dim() == v.dim() == 3, "the tensors must have 3 dimensions")
    offsets: list[Tensor | None] = [indices(cu_seqlens_q), indices(cu_seqlens_k)]
    left, right = (None if it is None or it < 0 else it for it in window)
    options = (scale, causal, left, right, soft_cap)
    return _attend([q[None], k[None], v[None]], offsets, options)[0]


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
) -> Tensor:
    """One query for each row of `[rows, heads, head_size]`. It is not differentiable.

    The caches are `[pages, page_size, kv_heads, head_size]`. Row `i` attends to the
    first `lengths[i]` keys in `pages[i]`, or to the last `window` of those.
    """
    out, table = q.new_empty(q.shape), (indices(pages), indices(lengths))
    options = (scale, window, soft_cap)
    launch("paged_attention", q.contiguous(), k_cache, v_cache, *table, out, *options)
    return out


def latent_attention(
    q: Tensor, cache: Tensor, pages: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    """MLA's decoding, from `[rows, heads, 576]` to 512. It is not differentiable.

    `cache` is `[pages, page_size, 576]`, and is read as by `paged_attention`.
    """
    out, table = q.new_empty(*q.shape[:-1], 512), (indices(pages), indices(lengths))
    launch("latent_attention", q.contiguous(), cache, *table, out, scale)
    return out


def append_to_cache(
    k: Tensor, v: Tensor, slots: Tensor, k_cache: Tensor, v_cache: Tensor
) -> None:
    """Copies each token's key and value to `page * page_size + place`; -1 skips one."""
    k, v = k.contiguous(), v.contiguous()
    launch("append_to_cache", k, v, indices(slots), k_cache, v_cache)
