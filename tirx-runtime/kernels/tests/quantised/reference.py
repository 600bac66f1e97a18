"""Writes blocks.safetensors: random blocks of each format, and the `gguf` package's values for them.

Run it with a Python that has gguf, numpy and safetensors.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from safetensors.numpy import save_file

# Where each format keeps its `f16` factors, which random bits would often make huge or NaN.
FACTORS = {
    "Q4_0": [0],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "MXFP4": [],
}

rng = np.random.default_rng(0)
tensors = {}
for name, offsets in FACTORS.items():
    kind = GGMLQuantizationType[name]
    weights, size = GGML_QUANT_SIZES[kind]
    count = 31 if weights == 32 else 11
    blocks = rng.integers(0, 256, (count, size), dtype=np.uint8)
    for offset in offsets:
        factors = rng.uniform(0.002, 0.02, (count, 1)) * rng.choice([-1, 1], (count, 1))
        blocks[:, offset : offset + 2] = factors.astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = rng.integers(120, 128, count)
    tensors[f"{name}.blocks"] = blocks
    tensors[f"{name}.weights"] = dequantize(blocks, kind).astype(np.float32)
save_file(tensors, Path(__file__).with_name("blocks.safetensors"))
