"""Calls the native operations, which write their outputs in place."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

from tirx import LaunchError, _native

SCHEMA_TYPES = {"bool": "bool", "&str": "str", "f32": "float"}
SCHEMA_TYPES |= dict.fromkeys(("usize", "u64", "i64"), "SymInt")


def _option(name: str, rust: str) -> str:
    held = rust.replace(" ", "").removeprefix("Option<").removesuffix(">")
    return f"{SCHEMA_TYPES[held]}{'?' if rust.startswith('Option') else ''} {name}"


def _at_aligned_address(x: object) -> object:
    if isinstance(x, Tensor) and x.data_ptr() % 16 != 0:
        return x.clone(memory_format=torch.contiguous_format)
    return x


def _register(
    name: str, inputs: list[str], outputs: list[str], options: list[tuple[str, str]]
) -> CustomOpDef:
    parameters = [f"Tensor? {it}" for it in inputs]
    parameters += [f"Tensor(a{at}!)? {it}" for at, it in enumerate(outputs)]
    parameters += [_option(*option) for option in options]
    native = getattr(_native.ops, name)

    def run(*args: object) -> None:
        # A traced graph does not know addresses, so only here can they be aligned.
        if name.startswith("attention_"):
            args = (
                *map(_at_aligned_address, args[: len(inputs)]),
                *args[len(inputs) :],
            )
        native(*args)

    operator: CustomOpDef = torch.library.custom_op(
        f"tirx::{name}",
        run,
        mutates_args=outputs,
        schema=f"({', '.join(parameters)}) -> ()",
    )
    return operator


OPERATORS = {signature[0]: _register(*signature) for signature in _native.op_signatures}


def launch(name: str, *args: object) -> None:
    """Runs an operation, as an operator that `torch.compile` can record."""
    with torch.no_grad():
        OPERATORS[name](*args)


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise LaunchError(problem)


Backward = Callable[[Any, Tensor], tuple[Tensor | None, ...]]


def first_order(backward: Backward) -> Backward:
    """Rejects `create_graph`, under which the second derivative would be left out."""

    @functools.wraps(backward)
    def checked(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        require(not torch.is_grad_enabled(), "this operation has no second derivative")
        return backward(ctx, gradient)

    return checked


def autocast(x: Tensor) -> Tensor:
    """`x` as `torch.autocast` would pass it to a matmul."""
    is_eligible = x.is_floating_point() and x.dtype != torch.float64
    if is_eligible and torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def with_contiguous_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def as_matrix(x: Tensor, dims: int = 1) -> Tensor:
    """`x` with its last `dims` dimensions as contiguous rows."""
    require(x.dim() >= dims, f"a tensor has fewer than {dims} dimensions")
    split = x.dim() - dims
    rows, columns = math.prod(x.shape[:split]), math.prod(x.shape[split:])
    return with_contiguous_rows(x.reshape(rows, columns))


def indices(x: Tensor) -> Tensor:
    """Any integer tensor as the kernels' indices of 32 bits."""
    require(not x.is_floating_point(), "indices must be integers")
    return x.to(torch.int32).contiguous()
