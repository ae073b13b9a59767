"""What the record holds of attention, besides its races."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.errors import KernelError
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.attention.kv_cache.ops import dequantize_kv_fp8, quantize_kv_fp8
from llmspeed_lab.families.attention.ops import flash_attention
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.measure.timing import benchmark, race

SHAPES = (
    (2, 8, 4096, 64, "fp16", False),
    (2, 8, 3000, 128, "bf16", True),
    (2, 8, 1024, 256, "bf16", False),
)
_SCALES = (1, 3)  # 3 makes a few keys dominate

TRAINING = [
    BackwardCase(4, 2048 // head_dim, 4096, head_dim, "bf16", causal)
    for head_dim in (64, 128)
    for causal in (False, True)
]
PASSES = {"two passes": 2, "one pass": 1}


def attention_error_ratio(device: torch.device) -> dict[str, float]:
    """The largest errors against float64, over those of SDPA's default backend."""
    return _ratios([AttentionCase(*shape) for shape in SHAPES], flash_attention, device)


def gradient_error_ratio(device: torch.device) -> dict[str, float]:
    """Of the three gradients, the one with the worst ratio."""
    return _ratios([BackwardCase(*shape) for shape in SHAPES], BACKWARD, device, results=3)


def backward_passes_ms(device: torch.device) -> dict[str, float]:
    """The backward alone, each way. Empty on a GPU that has only one of them."""
    times: dict[str, float] = {}
    for case in TRAINING if target_for(device).is_hopper else ():
        q, k, v, grad_out = case.make_inputs(device)
        out, lse = flash_attention(q, k, v, is_causal=case.causal, return_lse=True)
        inputs = (grad_out, q, k, v, out, lse)
        calls = {
            f"{case}, {name}": functools.partial(BACKWARD, is_causal=case.causal, passes=passes)
            for name, passes in PASSES.items()
        }
        two, one = (torch.cat(call(*inputs), 1).float() for call in calls.values())
        if not (one - two).norm() <= torch.finfo(q.dtype).eps * two.norm():
            raise KernelError(f"one pass and two disagree on {case}, so their times mean nothing")
        times |= {label: each.ms for label, each in race(calls, inputs).items()}
    return times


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
