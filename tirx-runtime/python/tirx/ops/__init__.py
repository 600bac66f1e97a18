"""The kernel library, with PyTorch's conventions.

Every function takes CUDA tensors, or CPU tensors for the simulator, and works under
`torch.compile`. Those that are not differentiable say so.
"""

from tirx.ops._attention import (
    append_to_cache,
    latent_attention,
    paged_attention,
    scaled_dot_product_attention,
    varlen_attention,
)
from tirx.ops._layers import cross_entropy, layer_norm, rms_norm, rope, swiglu
from tirx.ops._matmul import (
    gguf_dequantise,
    gguf_linear,
    grouped_mm,
    linear,
    matmul,
    scaled_mm,
)
from tirx.ops._optimiser import AdamW
from tirx.ops._selection import (
    combine_experts,
    cumsum,
    sample,
    sort,
    sort_by_expert,
    top_k_gates,
)

__all__ = [
    "AdamW",
    "append_to_cache",
    "combine_experts",
    "cross_entropy",
    "cumsum",
    "gguf_dequantise",
    "gguf_linear",
    "grouped_mm",
    "latent_attention",
    "layer_norm",
    "linear",
    "matmul",
    "paged_attention",
    "rms_norm",
    "rope",
    "sample",
    "scaled_dot_product_attention",
    "scaled_mm",
    "sort",
    "sort_by_expert",
    "swiglu",
    "top_k_gates",
    "varlen_attention",
]
