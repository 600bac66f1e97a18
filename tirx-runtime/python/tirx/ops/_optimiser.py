"""AdamW, with one launch for many parameters."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from tirx import _native
from tirx.ops._dispatch import require

MOMENTS = ("exp_avg", "exp_avg_sq")


class AdamW(torch.optim.Optimizer):
    """`torch.optim.AdamW` for contiguous parameters, with moments in `float32`.

    Its step cannot be captured in a CUDA graph.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a state. PyTorch would round its moments to the parameters' dtypes."""
        super().load_state_dict(state_dict)
        for saved, group in zip(
            state_dict["param_groups"], self.param_groups, strict=True
        ):
            for number, parameter in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(number, {}).items():
                    if name in MOMENTS:
                        moment = parameter.new_empty(value.shape, dtype=torch.float32)
                        self.state[parameter][name] = moment.copy_(value)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Updates each parameter that has a gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for option in ("amsgrad", "maximize"):
                require(not group.get(option), f"`AdamW` does not have `{option}`")
            launches: defaultdict[
                tuple[int, torch.dtype, torch.device], list[list[Tensor]]
            ] = defaultdict(list)
            updated = [it for it in group["params"] if it.grad is not None]
            require(
                all(it.is_contiguous() for it in updated),
                "a parameter is not contiguous",
            )
            for parameter in updated:
                state = self.state[parameter]
                if not state:
                    state |= {
                        it: torch.zeros_like(parameter, dtype=torch.float32)
                        for it in MOMENTS
                    }
                state["step"] = int(state.get("step", 0)) + 1
                tensors = (parameter, parameter.grad, *(state[it] for it in MOMENTS))
                vectors = [it.detach().contiguous().view(-1) for it in tensors]
                launches[state["step"], parameter.dtype, parameter.device].append(
                    vectors
                )
            settings = (
                group["lr"],
                tuple(group["betas"]),
                group["eps"],
                group["weight_decay"],
            )
            for (step, _, _), parameters in launches.items():
                _native.ops.adamw(parameters, *settings, step)
            torch.autograd.graph.increment_version(updated)
        return loss
