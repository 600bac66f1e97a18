"""What the native module asks of libraries where DLPack alone does not serve."""

import sys
from typing import Any

# The dtypes of ml_dtypes, which NumPy does not export, by the kernels' names for them.
EXTRA_DTYPES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
}


def _is_instance(tensor: object, library: str, name: str) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(library), name, ()))


def current_stream(tensor: object, gpu: int) -> int:
    """The current stream of the tensor's library, or 0 if it has no such thing."""
    if _is_instance(tensor, "torch", "Tensor"):
        return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream)
    if _is_instance(tensor, "cupy", "ndarray"):
        with sys.modules["cupy"].cuda.Device(gpu):
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return 0


def exportable(tensor: Any) -> tuple[Any, str | None] | None:
    """A view of a tensor that `__dlpack__` has rejected, and its dtype if that differs."""
    if _is_instance(tensor, "torch", "Tensor"):
        return tensor.detach(), None
    dtype = getattr(tensor, "dtype", None)
    if dtype is None or not hasattr(tensor, "view"):
        return None
    if name := EXTRA_DTYPES.get(str(dtype)):
        return tensor.view(f"uint{8 * dtype.itemsize}"), name
    if getattr(dtype, "names", None) and tensor.flags.c_contiguous:
        return tensor.reshape(-1).view("uint8"), None
    return None
