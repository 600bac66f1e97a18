"""Measures the package beside Triton and Rust. docs/python.md has the command."""

import argparse
import ctypes
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BATCH = 100


def output(*command: str | Path) -> list[str]:
    """The words that a command prints, with an empty cache for Triton."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"TRITON_CACHE_DIR": cache}
        return subprocess.check_output(command, env=env, text=True).split()


def first_ptx_seconds(python: str, script: str) -> float:
    runs = [output(python, HERE / script) for _ in range(5)]
    if any(has_wgmma != "True" for _, has_wgmma in runs):
        sys.exit(f"error: {script} has not compiled for Hopper's tensor cores")
    return statistics.median(float(seconds) for seconds, _ in runs)


def launch_microseconds(
    launch: Callable[[], object], wait: Callable[[], None]
) -> float:
    """The median over batches that are too short to fill the driver's queue."""
    times = []
    for _ in range(51):
        start = time.perf_counter()
        for _ in range(BATCH):
            launch()
        times.append((time.perf_counter() - start) / BATCH * 1e6)
        wait()
    return statistics.median(times)


def driver_arrays() -> list[Any]:
    """Two of the tests' CUDA arrays, with an exchange table in C."""
    sys.path.append(str(HERE.parent / "tests"))
    cuda = importlib.import_module("cuda")
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "exchange.so")
        output("cc", "-O2", "-shared", "-fPIC", HERE / "exchange.c", "-o", built)
        library = ctypes.CDLL(str(built))
    objects, tensors, table = (
        (ctypes.c_void_p * 2).in_dll(library, it)
        for it in ("objects", "tensors", "table")
    )
    cuda.Tensor.__dlpack_c_exchange_api__ = cuda.capsule(
        ctypes.addressof(table), cuda.EXCHANGE
    )
    cuda.use_gpu(0)
    arrays = [cuda.Tensor(cuda.np.zeros(4, "float32")) for _ in range(2)]
    for at, array in enumerate(arrays):
        objects[at], tensors[at] = id(array), ctypes.addressof(array.managed)
    return arrays


def main() -> None:
    import tirx

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton", default=sys.executable, help="a Python with Triton")
    parser.add_argument("--rust", type=Path, help="the built example `launch`")
    parser.add_argument("--gpu", action="store_true", help="use PyTorch's CUDA tensors")
    options = parser.parse_args()

    ours = first_ptx_seconds(sys.executable, "first_tirx.py")
    theirs = first_ptx_seconds(options.triton, "with_triton.py")
    print(f"From import to a matmul's PTX: {ours:.3f} s, and {theirs:.3f} s for Triton")

    saxpy = tirx.load(HERE / "kernels.rs").saxpy
    if options.gpu:
        x, y = importlib.import_module("torch").zeros(2, 4, device="cuda")
    else:
        x, y = driver_arrays()
    cost = launch_microseconds(lambda: saxpy(2.0, x, y), tirx.synchronize)
    print(f"A launch on the host: {cost:.2f} us")
    if options.rust:
        print(f"The same from Rust: {float(output(options.rust)[0]):.2f} us")
    if options.gpu:
        (theirs_cost,) = output(options.triton, HERE / "with_triton.py", "launch")
        print(f"The same with Triton: {float(theirs_cost):.2f} us")


if __name__ == "__main__":
    main()
