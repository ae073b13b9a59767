"""What the record holds of attention, besides its races."""

import itertools
from collections.abc import Callable, Sequence

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.attention.kv_cache.ops import dequantize_kv_fp8, quantize_kv_fp8
from llmspeed_lab.families.attention.ops import flash_attention
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.measure.timing import benchmark

SHAPES = (
    (2, 8, 4096, 64, "fp16", False),
    (2, 8, 3000, 128, "bf16", True),
    (2, 8, 1024, 256, "bf16", False),
)
_SCALES = (1, 3)  # 3 makes a few keys dominate


def attention_error_ratio(device: torch.device) -> dict[str, float]:
    """The largest errors against float64, over those of SDPA's default backend."""
    return _ratios([AttentionCase(*shape) for shape in SHAPES], flash_attention, device)


def gradient_error_ratio(device: torch.device) -> dict[str, float]:
    """Of the three gradients, the one with the worst ratio."""
    return _ratios([BackwardCase(*shape) for shape in SHAPES], BACKWARD, device, results=3)


def flash_workspace_bytes(device: torch.device) -> dict[str, float]:
    """What `flash_attention` allocates beyond its output at B=1, H=8, N=16384, D=64."""
    case = AttentionCase(1, 8, 16384, 64)
    inputs = case.make_inputs(device)
    return {
        name: peak_memory(flash_attention, *inputs, return_lse=lse) - case.output_bytes
        for name, lse in {"plain": False, "with return_lse": True}.items()
    }


def fp8_cache_tb_per_s(device: torch.device) -> dict[str, float]:
    """Bytes read plus written, for 1 GiB of BF16 with D=128."""
    case = CacheCase(64, 8, 8192)
    (x,) = case.make_inputs(device)
    cache = quantize_kv_fp8(x)
    times = {
        "quantize": benchmark(quantize_kv_fp8, x),
        "dequantize": benchmark(
            lambda *parts: dequantize_kv_fp8(Fp8Cache(*parts)), cache.values, cache.factors
        ),
    }
    return {name: (x.nbytes + cache.nbytes) / each.ms / 1e9 for name, each in times.items()}


def _ratios(
    cases: Sequence[Case], fn: Callable[..., object], device: torch.device, results: int = 1
) -> dict[str, float]:
    """A case joins several results along the heads."""
    ratios = {}
    for case, scale in itertools.product(cases, _SCALES):
        inputs = case.make_inputs(device, scale=scale)
        exact = case.expected(*inputs).exact
        ours, theirs = (
            torch.stack((call(*inputs) - exact).abs().chunk(results, 1)).flatten(1).amax(1)
            for call in (case.bind(fn), case.pytorch)
        )
        ratios[f"{case}, inputs × {scale}"] = (ours / theirs).max().item()
    return ratios
