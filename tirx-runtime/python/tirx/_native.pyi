import os
from types import ModuleType
from typing import final

__version__: str
ops: ModuleType
op_signatures: list[tuple[str, list[str], list[str], list[tuple[str, str]]]]

@final
class Kernel:
    """A `#[kernel]` function. Generic parameters are keywords of its calls."""

    @property
    def name(self) -> str: ...
    @property
    def doc(self) -> str | None: ...
    @property
    def parameters(self) -> list[tuple[str, str]]: ...
    @property
    def generics(self) -> list[str]: ...
    def __call__(self, *args: object, **keywords: object) -> None:
        """Queues the kernel on the tensors' stream, or runs it on the simulator."""

    def tune(self, *args: object, **keywords: object) -> Tuning:
        """Times each config, and has later calls of about this size use the fastest."""

    def time(self, *args: object, **keywords: object) -> Timing:
        """The time of one call: measured on a GPU, and estimated for CPU tensors."""

    def ptx(self, target: str | None = None, /, **keywords: object) -> str:
        """The PTX that a GPU of `target` gets for aligned arguments."""

    def report(self, target: str | None = None, /, **keywords: object) -> str:
        """What the compiler decided, with the cause and the fix of each fallback."""

@final
class Timing:
    """The time of a launch. `print` of an estimate says what bounds it."""

    @property
    def seconds(self) -> float: ...
    @property
    def is_estimate(self) -> bool: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline that Perfetto opens."""

@final
class Tuning:
    """What `tune` found. `print` shows each config's time."""

    @property
    def best(self) -> dict[str, int | bool]: ...
    @property
    def is_estimate(self) -> bool: ...

def compile(source: str, file: str) -> list[Kernel]: ...
def synchronize() -> None:
    """Waits for the GPUs, and raises `KernelFault` if a check has failed."""

def simulate(target: str) -> None:
    """Runs CPU tensors on the simulator of `target` from now on."""
