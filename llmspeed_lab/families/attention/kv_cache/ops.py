"""A KV cache in FP8."""

import torch

from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.call import dequantize, quantize
from llmspeed_lab.families.attention.kv_cache.ladder import FP8


def quantize_kv_fp8(x: torch.Tensor, symmetric: bool = False) -> Fp8Cache:
    """Keys or values in e4m3, with a scale and a shift per token and head.

    A row that holds NaN or an infinity comes back as NaN throughout.

    Args:
        x: [B, H, N, D], with D 64, 128 or 256; float16 or bfloat16; any strides.
        symmetric: Keep a scale alone. Otherwise the shift is the row's mean.
    """
    stored = quantize(FP8, x, symmetric)
    return Fp8Cache(stored.values, stored.factors)


def dequantize_kv_fp8(cache: Fp8Cache, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """What the cache holds, as float16 or bfloat16. `decode_attention` needs no such copy."""
    if not isinstance(cache, Fp8Cache):
        raise InputError(f"cache is a {type(cache).__name__}, but must be an Fp8Cache")
    return dequantize(FP8, cache, dtype)
