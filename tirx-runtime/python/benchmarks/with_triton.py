# mypy: ignore-errors
"""Triton's side: prints the seconds from `import` to a matmul's PTX, or with `launch`,
the microseconds of a launch on the host."""

import sys
import time

start = time.perf_counter()
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend


@triton.jit
def matmul(a, b, c, m, n, k):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    acc = tl.zeros((128, 128), tl.float32)
    for at in range(0, k, 64):
        across, down = at + tl.arange(0, 64)[None, :], at + tl.arange(0, 64)[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), 0.0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * n + columns, acc.to(tl.float16), (rows < m) & (columns < n))


@triton.jit
def saxpy(a, x, y, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, a * tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def stop_at_ptx(_backend, ptx, *_):
    """Takes the place of ptxas, whose work the driver does for tirx."""
    print(time.perf_counter() - start, "wgmma" in ptx)
    sys.exit()


if sys.argv[1:] == ["launch"]:
    import torch
    from measure import launch_microseconds

    x, y = torch.zeros(2, 4, device="cuda")
    print(launch_microseconds(lambda: saxpy[1,](2.0, x, y, 4), torch.cuda.synchronize))
else:
    CUDABackend.make_cubin = stop_at_ptx
    signature = dict.fromkeys("abc", "*fp16") | dict.fromkeys("mnk", "i32")
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(6)}
    source = triton.compiler.ASTSource(matmul, signature, attrs=aligned)
    options = {"num_warps": 8, "num_stages": 3}
    triton.compile(source, GPUTarget("cuda", 90, 32), options)
