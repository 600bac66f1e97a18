"""Matrix multiplication."""

import math
from typing import Any

import torch
from torch import Tensor

from tirx.ops._dispatch import as_matrix, autocast, indices, launch, require


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, for batches of which either may have one matrix."""
    batches = a.shape[0] if b.shape[0] == 1 else b.shape[0]
    dtype = torch.int32 if a.dtype == torch.int8 else a.dtype
    c = a.new_empty(batches, a.shape[1], b.shape[2], dtype=dtype)
    launch("matmul", a, b, bias, c, torch.backends.cuda.matmul.allow_tf32)
    return c


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        return _product(a, b, bias)

    @staticmethod
    def backward(ctx: Any, dc: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _multiply(dc, b.mT, None) if needs[0] else None,
            _multiply(a.mT, dc, None) if needs[1] else None,
            dc.sum((0, 1)) if needs[2] else None,
        )


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    a, b, bias = autocast(a), autocast(b), None if bias is None else autocast(bias)
    c: Tensor = _Matmul.apply(a, b, bias)  # type: ignore[no-untyped-call]
    return c


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`torch.matmul`, for floats of 16 to 64 bits, and for `int8` into `int32`.

    `float32` uses the tensor cores if `torch.backends.cuda.matmul.allow_tf32` is set.
    """
    require(min(input.dim(), other.dim()) > 0, "`matmul` takes no scalars")
    if other.dim() == 1:
        return matmul(input, other.unsqueeze(-1)).squeeze(-1)
    if other.dim() == 2:
        return linear(input, other.mT)
    if input.dim() == 1:
        return matmul(input.unsqueeze(0), other).squeeze(-2)
    batch = torch.broadcast_shapes(input.shape[:-2], other.shape[:-2])  # type: ignore[no-untyped-call]
    a, b = (
        it.expand(*batch, -1, -1).reshape(math.prod(batch), *it.shape[-2:])
        for it in (input, other)
    )
    return _multiply(a, b, None).view(*batch, a.shape[1], b.shape[2])


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, with the bias added in the kernel's epilogue."""
    require(input.dim() > 0 and weight.dim() == 2, "`weight` must be a matrix")
    rows = input.reshape(1, math.prod(input.shape[:-1]), input.shape[-1])
    bias = None if bias is None else bias.contiguous()
    result = _multiply(rows, weight.mT.unsqueeze(0), bias)
    return result.view(*input.shape[:-1], weight.shape[0])


def grouped_mm(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """`a[offsets[g] : offsets[g + 1]] @ b[g]` for each `g`. It is not differentiable.

    `a` is `[m, k]` and `b` is `[groups, k, n]`, with an `n` that is a multiple of 8.
    Rows of no group are zeros.
    """
    c = a.new_zeros(a.shape[0], b.shape[-1])
    launch("grouped_mm", a, b, indices(offsets), c)
    return c


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    out_dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """The product of `float8_e4m3fn` matrices with scales. It is not differentiable.

    A scale is one number, or has one for each row of `a` or column of `b`. Or it is
    `[m, k / 128]` for `a`, or `[k / 128, n / 128]` for `b`.
    """
    c = a.new_empty(a.shape[0], b.shape[-1], dtype=out_dtype)
    scales = (it.reshape(1, 1) if it.numel() == 1 else it for it in (scale_a, scale_b))
    launch("scaled_mm", a, b, *scales, c)
    return c


def _padded_bytes(blocks: Tensor) -> Tensor:
    flat = blocks.reshape(-1)
    missing = -flat.shape[0] % 16
    return torch.nn.functional.pad(flat, (0, missing)) if missing else flat


def gguf_linear(input: Tensor, blocks: Tensor, format: str) -> Tensor:
    """`linear` with weights in a GGUF format such as `"Q4_K"`. It is not differentiable.

    `blocks` is `[out_features, bytes of a row]` of `uint8`, as the `gguf` package gives
    it. It is copied unless its size is a multiple of 16 bytes.
    """
    require(blocks.dim() == 2, "`blocks` must have a row of bytes for each output")
    x = as_matrix(input).contiguous()
    y = x.new_empty(x.shape[0], blocks.shape[0])
    launch("gguf_linear", x, _padded_bytes(blocks), y, format, blocks.shape[1])
    return y.view(*input.shape[:-1], blocks.shape[0])


def gguf_dequantise(
    blocks: Tensor, format: str, in_features: int, dtype: torch.dtype = torch.float16
) -> Tensor:
    """The `[out_features, in_features]` weights that `gguf_linear` finds in `blocks`."""
    require(blocks.dim() == 2, "`blocks` must have a row of bytes for each output")
    weights = blocks.new_empty(blocks.shape[0], in_features, dtype=dtype)
    launch("gguf_dequantise", _padded_bytes(blocks), weights, format, blocks.shape[1])
    return weights
