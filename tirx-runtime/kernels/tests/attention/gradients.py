"""Writes gradients.safetensors: attention and its gradients by PyTorch's autograd, in float64."""

from pathlib import Path

import torch
from safetensors.torch import save_file

HEADS, KV_HEADS, SIZE, SCALE = 4, 2, 8, 1.25

# The queries, the keys, the window before and after a query's position, and the soft cap.
CASES: dict[str, tuple[int, int, int, int, float | None]] = {
    "causal": (50, 35, 1000, 0, None),
    "window": (30, 70, 20, 3, None),
    "capped": (40, 40, 1000, 1000, 1.5),
}


def differentiate(
    q_len: int, kv_len: int, left: int, right: int, cap: float | None
) -> dict[str, torch.Tensor]:
    def uniform(tokens: int, heads: int) -> torch.Tensor:
        return (2 * torch.rand(tokens, heads, SIZE) - 1).half()

    inputs = {
        "q": uniform(q_len, HEADS),
        "k": uniform(kv_len, KV_HEADS),
        "v": uniform(kv_len, KV_HEADS),
        "dout": uniform(q_len, HEADS),
    }
    q, k, v = (inputs[name].double().requires_grad_() for name in "qkv")
    keys, values = (x.repeat_interleave(HEADS // KV_HEADS, dim=1) for x in (k, v))
    ahead = torch.arange(kv_len) - torch.arange(kv_len - q_len, kv_len)[:, None]
    seen = (-left <= ahead) & (ahead <= right)
    scores = SCALE * torch.einsum("ihd,jhd->hij", q, keys)
    if cap is not None:
        scores = cap * torch.tanh(scores / cap)
    # A row that sees no key keeps its scores, so that its softmax is finite, and then counts as 0.
    weights = scores.masked_fill(~seen & seen.any(1, keepdim=True), -torch.inf).softmax(-1) * seen
    out = torch.einsum("hij,jhd->ihd", weights, values)
    dq, dk, dv = torch.autograd.grad(out, (q, k, v), inputs["dout"].double())
    lse = scores.masked_fill(~seen, -torch.inf).logsumexp(-1)
    results = {"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv}
    return inputs | {name: x.detach().float().contiguous() for name, x in results.items()}


def main() -> None:
    torch.manual_seed(0)
    tensors = {
        f"{case}.{name}": tensor
        for case, arguments in CASES.items()
        for name, tensor in differentiate(*arguments).items()
    }
    save_file(tensors, Path(__file__).with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
