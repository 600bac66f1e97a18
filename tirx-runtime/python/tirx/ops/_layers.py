"""Norms, activations and the loss."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tirx.ops._dispatch import (
    as_matrix,
    first_order,
    indices,
    launch,
    require,
    with_contiguous_rows,
)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        options: tuple[bool, float],
    ) -> Tensor:
        y = x.new_empty(x.shape)
        launch("norm", x, weight, bias, y, *options)
        ctx.save_for_backward(x, weight)
        ctx.options, ctx.has_bias = options, bias is not None
        return y

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx, dweight = x.new_empty(x.shape), weight.new_empty(weight.shape)
        dbias = weight.new_empty(weight.shape) if ctx.has_bias else None
        dy = with_contiguous_rows(dy)
        launch("norm_backward", x, weight, dy, dx, dweight, dbias, *ctx.options)
        return dx, dweight, dbias, None


def _normalise(
    input: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    options: tuple[bool, float],
) -> Tensor:
    shape = tuple(shape)
    found = [
        input.shape[-len(shape) :],
        *(it.shape for it in (weight, bias) if it is not None),
    ]
    require(
        all(it == shape for it in found), f"a tensor does not end in the shape {shape}"
    )
    weight = input.new_ones(math.prod(shape)) if weight is None else weight
    weight, bias = (
        None if it is None else it.to(input.dtype).reshape(-1).contiguous()
        for it in (weight, bias)
    )
    y: Tensor = _Norm.apply(as_matrix(input, len(shape)), weight, bias, options)  # type: ignore[no-untyped-call]
    return y.view(input.shape)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`torch.nn.functional.rms_norm`. The weight is rounded to the input's dtype."""
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _normalise(input, normalized_shape, weight, None, (False, eps))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`. The weight is rounded to the input's dtype."""
    return _normalise(input, normalized_shape, weight, bias, (True, eps))


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        y = gate.new_empty(gate.shape)
        launch("swiglu", gate, up, y)
        ctx.save_for_backward(gate, up)
        return y

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        both = dy.new_empty(dy.shape[0], 2, dy.shape[1])
        launch("swiglu_backward", *ctx.saved_tensors, with_contiguous_rows(dy), both)
        return both[:, 0], both[:, 1]


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, for tensors of one shape, such as the halves of a `chunk`."""
    require(gate.shape == up.shape, "`gate` and `up` differ in shape")
    y: Tensor = _Swiglu.apply(as_matrix(gate), as_matrix(up))  # type: ignore[no-untyped-call]
    return y.view(gate.shape)


class _Rope(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, positions: Tensor, frequencies: Tensor, interleaved: bool
    ) -> Tensor:
        y = x.clone(memory_format=torch.contiguous_format)
        launch("rope", positions, frequencies, y, interleaved, False)
        ctx.save_for_backward(positions, frequencies)
        ctx.interleaved = interleaved
        return y

    @staticmethod
    @first_order
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dx = dy.clone(memory_format=torch.contiguous_format)
        launch("rope", *ctx.saved_tensors, dx, ctx.interleaved, True)
        return dx, None, None, None


def rope(
    x: Tensor, positions: Tensor, inv_freq: Tensor, *, interleaved: bool = False
) -> Tensor:
    """Rotates `[..., heads, head_size]` by `positions`, which broadcast to `[...]`.

    Element `i` pairs with `i + len(inv_freq)` as in transformers, or with its neighbour
    if `interleaved`. Elements past the pairs stay as they are.
    """
    require(x.dim() >= 3, "`x` must have tokens, heads and a head size")
    require(not inv_freq.requires_grad, "`inv_freq` gets no gradient; detach it")
    positions = indices(positions.expand(x.shape[:-2])).view(-1)
    frequencies = inv_freq.float().contiguous()
    y: Tensor = _Rope.apply(x.flatten(0, -3), positions, frequencies, interleaved)  # type: ignore[no-untyped-call]
    return y.view(x.shape)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
        loss = logits.new_empty(logits.shape[0], dtype=torch.float32)
        statistics = loss.new_empty(logits.shape[0], 2)
        launch("cross_entropy", logits, target, loss, statistics, ignore_index)
        ctx.save_for_backward(logits, target, statistics)
        ctx.ignore_index = ignore_index
        return loss

    @staticmethod
    @first_order
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        dlogits = saved[0].new_empty(saved[0].shape)
        launch("cross_entropy_backward", *saved, dloss, dlogits, ctx.ignore_index)
        return dlogits, None, None


def cross_entropy(
    input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`torch.nn.functional.cross_entropy` with class indices.

    It has no class weights and no label smoothing.
    """
    require(
        reduction in ("none", "sum", "mean"), f"there is no reduction `{reduction}`"
    )
    logits = input.movedim(1, -1) if input.dim() > 2 else input
    require(logits.shape[:-1] == target.shape, "`target` needs a class for each row")
    labels = target.reshape(-1).contiguous()
    losses: Tensor = _CrossEntropy.apply(as_matrix(logits), labels, ignore_index)  # type: ignore[no-untyped-call]
    if reduction == "none":
        return losses.view(target.shape).to(input.dtype)
    count = (labels != ignore_index).sum() if reduction == "mean" else 1
    return (losses.sum() / count).to(input.dtype)
