"""A small Llama-like transformer block, on `tirx.ops` or on eager PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tirx
import torch
from torch import Tensor
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, HEAD_SIZE, HIDDEN = 32, 64, 2, 32, 96
STEPS = 4
# Attention rounds to `float16`, in other places than PyTorch does.
TOLERANCE = 2e-3

Weights = dict[str, Tensor]


def eager_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


@dataclass(frozen=True)
class Backend:
    """What the block is made of."""

    ops: Any
    swiglu: Callable[[Tensor, Tensor], Tensor]
    optimiser: Callable[..., torch.optim.Optimizer]


TIRX = Backend(tirx.ops, tirx.ops.swiglu, tirx.ops.AdamW)
EAGER = Backend(functional, eager_swiglu, torch.optim.AdamW)


def initial_weights(device: str) -> Weights:
    """The same on every call. Those of attention and the MLP have a head or unit first."""
    generator = torch.Generator().manual_seed(0)
    shapes = {
        "embedding": (VOCABULARY, WIDTH),
        "qkv": (HEADS, 3 * HEAD_SIZE, WIDTH),
        "attention_out": (HEADS, HEAD_SIZE, WIDTH),
        "gate_up": (HIDDEN, 2, WIDTH),
        "down": (HIDDEN, 1, WIDTH),
    }
    weights = {
        name: torch.randn(shape, generator=generator) * WIDTH**-0.5
        for name, shape in shapes.items()
    }
    weights["norms"] = torch.ones(3, WIDTH)
    return {name: weight.to(device) for name, weight in weights.items()}


def unchanged(x: Tensor) -> Tensor:
    return x


def loss(
    backend: Backend,
    weights: Weights,
    tokens: Tensor,
    share: Callable[[Tensor], Tensor] = unchanged,
    gather: Callable[[Tensor], Tensor] = unchanged,
) -> Tensor:
    """The loss of predicting each next token.

    Where processes have different heads and units, `share` marks the input of those, and
    `gather` adds up their outputs.
    """
    ops, norms = backend.ops, weights["norms"]
    matrix = {name: weight.flatten(0, -2) for name, weight in weights.items()}
    x = weights["embedding"][tokens[:, :-1]]

    qkv = ops.linear(share(ops.rms_norm(x, [WIDTH], norms[0])), matrix["qkv"])
    q, k, v = qkv.half().unflatten(-1, (-1, 3, HEAD_SIZE)).permute(3, 0, 2, 1, 4)
    mixed = ops.scaled_dot_product_attention(q, k, v, is_causal=True)
    mixed = mixed.transpose(1, 2).flatten(2).float()
    x = x + gather(ops.linear(mixed, matrix["attention_out"].T))

    both = ops.linear(share(ops.rms_norm(x, [WIDTH], norms[1])), matrix["gate_up"])
    hidden = backend.swiglu(both[..., 0::2], both[..., 1::2])
    x = x + gather(ops.linear(hidden, matrix["down"].T))

    logits = ops.linear(ops.rms_norm(x, [WIDTH], norms[2]), weights["embedding"])
    result: Tensor = ops.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    return result


def train(
    backend: Backend, weights: Weights, **hooks: Callable[[Tensor], Tensor]
) -> list[float]:
    """The losses of a few steps on one batch, which counts up in steps of 1 and of 3."""
    device = weights["norms"].device
    tokens = torch.outer(torch.tensor([1, 3]), torch.arange(17)).to(device) % VOCABULARY
    optimiser = backend.optimiser(
        [it.requires_grad_() for it in weights.values()], lr=3e-3
    )
    losses = []
    for _ in range(STEPS):
        optimiser.zero_grad()
        value = loss(backend, weights, tokens, **hooks)
        torch.autograd.backward(value)
        optimiser.step()
        losses.append(value.item())
    return losses


def compare(losses: list[float], device: str) -> None:
    """Prints `losses` beside eager PyTorch's, and fails unless they match and fall."""
    expected = train(EAGER, initial_weights(device))
    for step, (ours, theirs) in enumerate(zip(losses, expected, strict=True)):
        print(f"step {step}: tirx {ours:.4f}, PyTorch {theirs:.4f}")
    torch.testing.assert_close(losses, expected, rtol=0, atol=TOLERANCE)
    if not losses[-1] < losses[0] - 100 * TOLERANCE:
        raise SystemExit("the loss has not fallen")
