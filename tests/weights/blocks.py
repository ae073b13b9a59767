"""Random blocks of every type, with the gguf package as the judge of what they stand for."""

import gguf
import numpy as np
import torch

import llmspeed_lab as lab

# Where in a block its FP16 scales are.
_SCALES_AT = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def random_blocks(kind, rows, cols, largest_scale=None, seed=0):
    """Random bytes, but for scales that are finite. Also their exact values."""
    generator, as_gguf = np.random.default_rng(seed), gguf.GGMLQuantizationType[kind]
    weights, size = gguf.GGML_QUANT_SIZES[as_gguf]
    blocks = generator.integers(256, size=(rows * cols // weights, size), dtype=np.uint8)
    for at in _SCALES_AT.get(kind, (0,)):
        scales = blocks.view(np.float16)[:, at // 2]
        scales[~np.isfinite(scales)] = 1
        if largest_scale:
            scales[:] = generator.uniform(-largest_scale, largest_scale, len(scales))
    exact = gguf.quants.dequantize(blocks, as_gguf).reshape(rows, cols)
    return torch.from_numpy(blocks).view(rows, -1), torch.from_numpy(exact)


def random_weight(kind, rows, cols, device):
    data, _ = random_blocks(kind, rows, cols, largest_scale=1e-3)
    return lab.QuantizedWeight(data.to(device), kind, (rows, cols))
