#!/usr/bin/env python3
"""Compiles kernels with Triton and nvcc, and checks the simulator against NumPy on each.

It needs the packages of .ci/foreign.txt and a C++ compiler, but no GPU.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cuda_cases
import triton_attention
import triton_blackwell
import triton_elementwise
import triton_matmul
import triton_reductions
from case import Compiled, write
from compilers import CompileError

SUITES = [
    cuda_cases,
    triton_attention,
    triton_matmul,
    triton_blackwell,
    triton_reductions,
    triton_elementwise,
]
CASES = {}
for suite in SUITES:
    for case in suite.cases():
        if CASES.setdefault(case.name, case) is not case:
            raise ValueError(f"two cases are named {case.name}")


def own_code(compiled: Compiled) -> str:
    """The text of the case's entry, since a CUDA file holds several."""
    _, found, rest = compiled.ptx.partition(f".entry {compiled.entry}(")
    if not found:
        raise CompileError(f"the PTX has no entry {compiled.entry}")
    return rest.partition(".entry ")[0]


def check(name: str, tirx: Path, out: Path) -> str | None:
    """Writes the case's folder and runs it. Returns what is wrong, if anything."""
    case = CASES[name]
    try:
        compiled = case.kernel.compile(case)
        code = own_code(compiled)
    except CompileError as error:
        return str(error)
    folder = out / name
    write(compiled, folder)
    if missing := [it for it in case.uses if not re.search(it, code)]:
        return f"the compiler did not emit {', '.join(missing)}"
    commands = {"check": "kernel.ptx", "run": "launch.json", "time": "launch.json"}
    for verb, file in commands.items():
        done = subprocess.run(
            [tirx, verb, folder / file],
            env={**os.environ, "TIRX_DEVICE": "sim"},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            output = (done.stdout + done.stderr).strip()
            return (
                f"`tirx {verb} {folder / file}` exited with {done.returncode}\n{output}"
            )
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tirx", type=Path, help="the tirx command")
    parser.add_argument("out", type=Path, help="gets a folder for each case")
    parser.add_argument("--only", default="", help="a regex that picks cases by name")
    options = parser.parse_args()
    if not options.tirx.is_file():
        parser.error(f"{options.tirx} does not exist; run `cargo build -p tirx-cli`")
    names = [name for name in CASES if re.search(options.only, name)]
    if not names:
        parser.error(f"no case matches `{options.only}`")

    job = partial(check, tirx=options.tirx.resolve(), out=options.out)
    passed = 0
    # Forked workers inherit the cases, which cannot be pickled.
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), fork) as pool:
        for name, problem in zip(names, pool.map(job, names), strict=True):
            print(f"{name}: {f'FAILED: {problem}' if problem else 'ok'}", flush=True)
            passed += problem is None
    print(f"{passed} of {len(names)} kernels agree with NumPy")
    sys.exit(passed < len(names))


if __name__ == "__main__":
    main()
