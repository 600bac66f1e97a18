"""Routing, sampling, scans and sorts. None of these is differentiable."""

import torch
from torch import Tensor

from tirx.ops._dispatch import as_matrix, indices, launch, require


def top_k_gates(
    logits: Tensor, k: int, *, renormalise: bool = True
) -> tuple[Tensor, Tensor]:
    """The softmax gates and the indices of each token's `k` likeliest experts."""
    x = as_matrix(logits)
    experts = x.new_empty(x.shape[0], k, dtype=torch.int32)
    gates = x.new_empty(x.shape[0], k, dtype=torch.float32)
    launch("top_k_gates", x, experts, gates, renormalise)
    shape = (*logits.shape[:-1], k)
    return gates.view(shape), experts.view(shape).long()


def sort_by_expert(experts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts the pairs of a token and one of `count` experts in `[tokens, k]`.

    It returns the offsets for `grouped_mm`, the token of each sorted row, and the row
    of each pair for `combine_experts`.
    """
    experts = indices(experts)
    offsets, tokens = experts.new_empty(count + 1), experts.new_empty(experts.numel())
    rows = torch.empty_like(experts)
    launch("sort_by_expert", experts, offsets, tokens, rows)
    return offsets, tokens, rows


def combine_experts(outputs: Tensor, rows: Tensor, gates: Tensor) -> Tensor:
    """`(outputs[rows] * gates[..., None]).sum(1)`, added in `float32`."""
    y = outputs.new_empty(rows.shape[0], outputs.shape[-1])
    gates = gates.float().contiguous()
    launch("combine_experts", as_matrix(outputs), indices(rows), gates, y)
    return y


def sample(
    logits: Tensor,
    counters: Tensor,
    *,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """Draws a token from each row, with the filters of transformers.

    A row's random number depends on `seed`, its index and its element of `counters`,
    for which the token's position will do. A `temperature` of 0 is greedy, and a `top_k`
    below 1 keeps all.
    """
    x = as_matrix(logits)
    tokens = x.new_empty(x.shape[0], dtype=torch.int32)
    options = (temperature, max(top_k, 0), top_p, seed % 2**63)
    launch("sample", x, indices(counters).view(-1), tokens, *options)
    return tokens.view(logits.shape[:-1]).long()


def cumsum(input: Tensor) -> Tensor:
    """The inclusive sums of a vector in its own dtype, with the same bits on every run."""
    result = input.new_empty(input.shape)
    launch("cumsum", input.contiguous(), result)
    return result


def sort(input: Tensor, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """A stable `torch.sort` of a vector of `float32` or `int32`."""
    require(input.numel() < 2**31, "`sort` takes fewer than 2**31 elements")
    keys = input.detach().clone(memory_format=torch.contiguous_format)
    order = torch.arange(input.numel(), dtype=torch.int32, device=input.device)
    launch("sort", keys, order, descending)
    return keys, order.long()
