"""Writes fixture.safetensors: f32 inputs, and what PyTorch and transformers make of them in f64."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.llama import modeling_llama as llama

EPSILON = 2.0**-10
tensors: dict[str, torch.Tensor] = {}


def given(name: str, *shape: int) -> torch.Tensor:
    tensors[name] = torch.randn(shape).double()
    return tensors[name].clone().requires_grad_()


def record(
    name: str, function: Callable[..., torch.Tensor], **shapes: tuple[int, ...]
) -> None:
    inputs = {key: given(f"{name}.{key}", *shape) for key, shape in shapes.items()}
    y = function(**inputs)
    y.backward(given(f"{name}.dy", *y.shape))
    tensors[f"{name}.y"] = y.detach()
    for key, value in inputs.items():
        assert value.grad is not None
        tensors[f"{name}.d{key}"] = value.grad


def rotated(x: torch.Tensor, is_interleaved: bool) -> torch.Tensor:
    angles = torch.tensor([0.0, 7.0, 1000.0]).double()[:, None] * 0.5 ** torch.arange(8)
    if is_interleaved:
        return gptj.apply_rotary_pos_emb(
            x[None], angles.sin()[None], angles.cos()[None]
        )[0]
    angles = torch.cat([angles, angles], dim=-1)
    return llama.apply_rotary_pos_emb(x, x, angles.cos(), angles.sin())[0]


def record_adamw() -> None:
    weights = given("adamw.weights", 50)
    optimiser = torch.optim.AdamW([weights], lr=0.05, weight_decay=0.1)
    for gradient in given("adamw.gradients", 3, 50).detach():
        weights.grad = gradient
        optimiser.step()
    tensors["adamw.updated"] = weights.detach()


def record_sampling() -> None:
    # Halves tie often, as 16-bit logits do.
    logits = (4 * torch.randn(1, 300)).round().double() / 2
    tensors["sampling.logits"] = logits
    for top_k, top_p in [(20, 1.0), (300, 0.9), (40, 0.75)]:
        scores = logits
        filters = TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)
        for warper in TemperatureLogitsWarper(2.0), *filters:
            scores = warper(None, scores)
        # Top-p's sort is not stable, so only the number of ties that it keeps is defined.
        tensors[f"sampling.top_{top_k}"] = scores.softmax(dim=-1).sort().values


torch.manual_seed(0)
row, rows = (40,), (5, 40)
record(
    "rms_norm",
    lambda x, weight: F.rms_norm(x, row, weight, EPSILON),
    x=rows,
    weight=row,
)
record(
    "layer_norm",
    lambda x, weight, bias: F.layer_norm(x, row, weight, bias, EPSILON),
    x=rows,
    weight=row,
    bias=row,
)
record("swiglu", lambda gate, up: F.silu(gate) * up, gate=rows, up=rows)
labels = torch.tensor([3, -100, 39, 0, 17])
record("cross_entropy", lambda x: F.cross_entropy(x, labels, reduction="none"), x=rows)
record("half_split", lambda x: rotated(x, False), x=(3, 2, 16))
record("interleaved", lambda x: rotated(x, True), x=(3, 2, 16))
record_adamw()
record_sampling()
save_file(tensors, Path(__file__).with_suffix(".safetensors"))
