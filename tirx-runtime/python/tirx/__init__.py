"""GPU kernels in Rust, compiled at run time, for PyTorch, CuPy, JAX and NumPy.

`compile` and `load` read kernels. CUDA tensors run on their library's current stream,
and CPU tensors on the simulator. `tirx.ops` has the kernel library for PyTorch, and
`tirx.torch` registers your own kernels with it.
"""

import importlib
import os
from collections.abc import Iterator
from types import ModuleType

from tirx import _native
from tirx._errors import CompileError, Error, KernelFault, LaunchError
from tirx._native import Kernel, Timing, Tuning, __version__, simulate, synchronize

__all__ = [
    "CompileError",
    "Error",
    "Kernel",
    "KernelFault",
    "Kernels",
    "LaunchError",
    "Timing",
    "Tuning",
    "__version__",
    "compile",
    "load",
    "simulate",
    "synchronize",
]


class Kernels:
    """The kernels of one source, as attributes and by name."""

    def __init__(self, kernels: list[Kernel]) -> None:
        for kernel in kernels:
            if vars(self).setdefault(kernel.name, kernel) is not kernel:
                raise Error(f"two kernels are called `{kernel.name}`; rename one")

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(f"there is no kernel `{name}` among {list(vars(self))}")

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = vars(self)[name]
        return kernel

    def __iter__(self) -> Iterator[Kernel]:
        return iter(vars(self).values())

    def __repr__(self) -> str:
        return f"Kernels({list(self)})"


def compile(source: str, *, file: str = "<source>") -> Kernels:
    """Reads Rust text with `#[kernel]` and `#[device]` items.

    Errors name `file`, and the files of modules are looked for beside it. Most mistakes
    raise `CompileError` here. Those that depend on the GPU, or on values that the
    kernel does not list, raise it from the first call that has them.
    """
    kernels = _native.compile(source, file)
    if not kernels:
        raise CompileError(f"{file} has no function with `#[kernel]`", file)
    return Kernels(kernels)


def load(path: str | os.PathLike[str]) -> Kernels:
    """Reads a Rust file and its modules, as `compile` does text."""
    try:
        with open(path, encoding="utf-8") as file:
            source = file.read()
    except UnicodeDecodeError as error:
        message = f"{path} is not in UTF-8, as Rust must be: {error}"
        raise CompileError(message, os.fspath(path)) from error
    return compile(source, file=os.fspath(path))


def __getattr__(name: str) -> ModuleType:
    # These import PyTorch, which takes seconds and may not be installed.
    if name in ("ops", "torch"):
        return importlib.import_module(f"tirx.{name}")
    raise AttributeError(f"module 'tirx' has no attribute '{name}'")
