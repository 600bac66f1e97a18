"""Calls the native operations, which write their outputs in place."""

import math

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

from tirx import LaunchError, _native

SCHEMA_TYPES = {"bool": "bool", "&str": "str", "f32": "float"}
SCHEMA_TYPES |= dict.fromkeys(("usize", "u64", "i64"), "SymInt")


def _option(name: str, rust: str) -> str:
    held = rust.replace(" ", "").removeprefix("Option<").removesuffix(">")
    return f"{SCHEMA_TYPES[held]}{'?' if rust.startswith('Option') else ''} {name}"


def _register(
    name: str, inputs: list[str], outputs: list[str], options: list[tuple[str, str]]
) -> CustomOpDef:
    parameters = [f"Tensor? {it}" for it in inputs]
    parameters += [f"Tensor(a{at}!)? {it}" for at, it in enumerate(outputs)]
    parameters += [_option(*option) for option in options]
    native = getattr(_native.ops, name)
    operator: CustomOpDef = torch.library.custom_op(
        f"tirx::{name}",
        lambda *args: native(*args),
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
