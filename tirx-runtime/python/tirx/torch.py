"""Registers kernels with `torch.library`, for `torch.compile` and autograd."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tirx import Kernel, LaunchError

__all__ = ["custom_op"]

Allocate = Callable[..., torch.Tensor | Sequence[torch.Tensor]]

GRADIENT = "grad_"
FLOATS = ("f8e4m3", "f8e5m2", "f8e8m0", "f16", "bf16", "f32", "f64")
INTEGERS = tuple(s + bits for s in "iu" for bits in ("8", "16", "32", "64", "size"))
SCALARS = {"bool": "bool"} | dict.fromkeys(FLOATS, "float")
SCALARS |= dict.fromkeys(INTEGERS, "SymInt")

_numbers = itertools.count()


@dataclass(frozen=True)
class _Parameter:
    name: str
    type: str
    """Its type in a schema, without an alias."""
    is_written: bool

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("Tensor")

    def declaration(self, position: int) -> str:
        alias = f"Tensor(a{position}!)" if self.is_written else "Tensor"
        return f"{self.type.replace('Tensor', alias)} {self.name}"


def _parameters(kernel: Kernel, fixed: Mapping[str, object]) -> list[_Parameter]:
    parameters = []
    for name, rust in kernel.parameters:
        if name in fixed:
            continue
        held = rust.removeprefix("Option<").removesuffix(">")
        optional = "?" if rust.startswith("Option<") else ""
        if held.startswith("&"):
            is_list = held.removeprefix("&mut ").removeprefix("&").startswith("[&")
            schema = "Tensor[]" if is_list else "Tensor"
        elif held in SCALARS or held in kernel.generics:
            schema = SCALARS.get(held, "Scalar")
        else:
            message = f"an operator cannot take `{name}: {rust}`; fix it by a keyword"
            raise LaunchError(f"{message} of `custom_op`, or pass its fields")
        parameters.append(_Parameter(name, schema + optional, held.startswith("&mut")))
    return parameters


def _keywords(kernel: Kernel, values: Mapping[str, object]) -> dict[str, object]:
    names = [*kernel.generics, *(name for name, _ in kernel.parameters)]
    return {name: values[name] for name in names if name in values}


def _register(
    kernel: Kernel,
    function: Callable[..., object],
    parameters: list[_Parameter],
    results: str,
) -> CustomOpDef:
    declarations = (it.declaration(at) for at, it in enumerate(parameters))
    operator: CustomOpDef = torch.library.custom_op(
        f"tirx::{kernel.name}_{next(_numbers)}",
        function,
        mutates_args=[it.name for it in parameters if it.is_written],
        schema=f"({', '.join(declarations)}) -> {results}",
    )
    return operator


def _in_place(kernel: Kernel, fixed: Mapping[str, object]) -> CustomOpDef:
    parameters = _parameters(kernel, fixed)
    names, keywords = [it.name for it in parameters], _keywords(kernel, fixed)

    def launch(*args: object) -> None:
        kernel(**dict(zip(names, args, strict=True)), **keywords)

    return _register(kernel, launch, parameters, "()")


def _contiguous(value: object) -> object:
    if isinstance(value, list):
        return [_contiguous(member) for member in value]
    return value.contiguous() if isinstance(value, torch.Tensor) else value


def _functional(
    kernel: Kernel, allocate: Allocate | None, fixed: Mapping[str, object]
) -> CustomOpDef:
    parameters = _parameters(kernel, fixed)
    inputs = [it for it in parameters if not it.is_written]
    outputs = [it for it in parameters if it.is_written]
    if not outputs or any(it.type != "Tensor" for it in outputs):
        raise LaunchError(f"the results of `{kernel.name}` must be plain `&mut` slices")
    keywords = _keywords(kernel, fixed)

    def new_outputs(*args: object) -> torch.Tensor | tuple[torch.Tensor, ...]:
        tensors = [it for it in args if isinstance(it, torch.Tensor)]
        if allocate:
            made = allocate(*map(_contiguous, args))
        elif tensors:
            made = [tensors[0].new_zeros(tensors[0].shape) for _ in outputs]
        else:
            raise LaunchError(
                f"no tensor gives `{kernel.name}` a shape; pass `outputs`"
            )
        made = (made,) if isinstance(made, torch.Tensor) else tuple(made)
        if len(made) != len(outputs):
            raise LaunchError(f"`outputs` must return {len(outputs)} tensors")
        return made[0] if len(made) == 1 else made

    def launch(*args: object) -> object:
        args = tuple(map(_contiguous, args))
        results = new_outputs(*args)
        written = results if isinstance(results, tuple) else (results,)
        names = (it.name for it in inputs + outputs)
        values = (*args, *written)
        kernel(**dict(zip(names, values, strict=True)), **keywords)
        return results

    results = (
        "Tensor" if len(outputs) == 1 else f"({', '.join(['Tensor'] * len(outputs))})"
    )
    operator = _register(kernel, launch, inputs, results)
    operator.register_fake(new_outputs)
    return operator


def _differentiate(
    operator: CustomOpDef, kernel: Kernel, backward: Kernel, fixed: Mapping[str, object]
) -> None:
    parameters = _parameters(kernel, fixed)
    inputs = [it.name for it in parameters if not it.is_written]
    outputs = [it.name for it in parameters if it.is_written]
    readable = [*inputs, *outputs, *(GRADIENT + name for name in outputs)]
    writable = [
        GRADIENT + it.name for it in parameters if it.name in inputs and it.is_tensor
    ]
    wanted = _parameters(backward, fixed)
    for it in wanted:
        if it.name not in (known := writable if it.is_written else readable):
            raise LaunchError(
                f"`{backward.name}` takes `{it.name}`, which is none of {known}"
            )
    launch_backward = _in_place(backward, fixed)
    written = [it.name for it in wanted if it.is_written]
    needed = {
        it.name.removeprefix(GRADIENT) if it.is_written else it.name for it in wanted
    }

    def save(ctx: Any, inputs_given: Sequence[object], output: object) -> None:
        results = output if isinstance(output, tuple) else (output,)
        values = zip([*inputs, *outputs], [*inputs_given, *results], strict=True)
        # Autograd notices a change only to what it has saved, so lists are taken apart.
        leaves, ctx.tree = tree_flatten(
            {key: it for key, it in values if key in needed}
        )
        ctx.scalars = [None if torch.is_tensor(it) else it for it in leaves]
        ctx.save_for_backward(*(it if torch.is_tensor(it) else None for it in leaves))

    def zeros_like(value: Any) -> object:
        if isinstance(value, list):
            return [zeros_like(member) for member in value]
        return None if value is None else value.new_zeros(value.shape)

    def gradients(ctx: Any, *given: torch.Tensor) -> tuple[object, ...]:
        if torch.is_grad_enabled():
            raise LaunchError(f"`{kernel.name}` has no second derivative")
        for name, needs in zip(inputs, ctx.needs_input_grad, strict=True):
            if any(tree_leaves(needs)) and GRADIENT + name not in written:
                problem = f"`{backward.name}` does not write `{GRADIENT}{name}`"
                raise LaunchError(f"{problem}; add that, or detach `{name}`")
        saved = zip(ctx.saved_tensors, ctx.scalars, strict=True)
        leaves = [scalar if tensor is None else tensor for tensor, scalar in saved]
        values = tree_unflatten(leaves, ctx.tree)
        values |= {GRADIENT + name: it for name, it in zip(outputs, given, strict=True)}
        values |= {
            name: zeros_like(values[name.removeprefix(GRADIENT)]) for name in written
        }
        launch_backward(*(_contiguous(values[it.name]) for it in wanted))
        return tuple(values.get(GRADIENT + name) for name in inputs)

    operator.register_autograd(
        gradients, setup_context=lambda ctx, inputs, output: save(ctx, inputs, output)
    )


def custom_op(
    kernel: Kernel,
    *,
    outputs: Allocate | None = None,
    backward: Kernel | None = None,
    **fixed: object,
) -> CustomOpDef:
    """A PyTorch operator that launches `kernel`.

    By default it has the kernel's parameters, and updates the `&mut` ones in place.

    With `outputs` or `backward`, it takes only the other parameters, and returns the
    `&mut` ones as new tensors. `outputs` makes those from the operator's arguments.
    Without it they are zeros like the first tensor.

    `backward` makes it differentiable. That kernel takes any of this one's parameters
    by name, reads `grad_y` for an output `y`, and writes `grad_x` for an input `x`,
    which starts as zeros.

    Other keywords fix generic parameters, or any parameter such as a struct.
    """
    known = _keywords(kernel, fixed) | (_keywords(backward, fixed) if backward else {})
    if unknown := sorted(fixed.keys() - known.keys()):
        raise LaunchError(f"`{kernel.name}` has no parameter `{unknown[0]}`")
    if not outputs and not backward:
        return _in_place(kernel, fixed)
    operator = _functional(kernel, outputs, fixed)
    if backward:
        _differentiate(operator, kernel, backward, fixed)
    return operator
