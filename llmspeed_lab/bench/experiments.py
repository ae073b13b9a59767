"""Measurements that are not races: the GPU's ceilings, and the lab's overheads.

Each takes the GPU and returns named numbers. The unit is the last word of its own name or theirs.
"""

import re
import sys
import tempfile
from collections.abc import Callable

import torch
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.bench.prefill import llama_prefill_ms
from llmspeed_lab.core.case import Inputs, random_normal
from llmspeed_lab.core.family import Experiment
from llmspeed_lab.core.registry import families
from llmspeed_lab.errors import KernelError
from llmspeed_lab.families.attention import (
    flash_attention,
)
from llmspeed_lab.families.gemm import gemm, tensor_core_gemm
from llmspeed_lab.measure.children import run_child
from llmspeed_lab.measure.tf32 import true_fp32
from llmspeed_lab.measure.timing import benchmark, eager_microseconds

Numbers = dict[str, float]

# Run in a new process, where nothing has been loaded yet.
_FIRST_CALLS = """
import time, torch, llmspeed_lab as lab
q = torch.randn(2, 8, 2048, 64, dtype=torch.float16, device="{device}")
for _ in range(8):
    torch.cuda.synchronize(q.device)
    start = time.perf_counter()
    lab.flash_attention(q, q, q)
    torch.cuda.synchronize(q.device)
    print("call took", (time.perf_counter() - start) * 1e3, "ms")
"""


def ceilings(device: torch.device) -> Numbers:
    """The roofs of the roofline, as this GPU reaches them: a 256 MiB copy, and cuBLAS at 4096."""
    source = torch.randn(2**26, device=device)
    numbers = {"memory TB/s": 2 * source.nbytes / benchmark(torch.clone, source).ms / 1e9}
    for unit, dtype in {"CUDA cores": torch.float32, "tensor cores": torch.float16}.items():
        with true_fp32():
            timing = benchmark(torch.mm, *_normal(2, (4096, 4096), dtype, device))
        numbers[f"{unit} TFLOP/s"] = 2 * 4096**3 / timing.ms / 1e9
    return numbers


def first_calls_ms(device: torch.device) -> Numbers:
    """The first eight calls of `flash_attention` in a new process, with its build cached."""
    q, k, v = _normal(3, (2, 8, 2048, 64), torch.float16, device)
    flash_attention(q, k, v)
    times = _time_first_calls(device, {})
    return {f"call {number}": ms for number, ms in enumerate(times, start=1)}


def cold_build_s(device: torch.device) -> Numbers:
    """The first call again, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        return {"first call": _time_first_calls(device, {"LLMSPEED_LAB_CACHE": cache})[0] / 1e3}


def eager_call_us(device: torch.device) -> Numbers:
    """Plain calls from Python on FP16 inputs so small that only the overhead counts."""
    products: dict[str, Callable[..., object]]
    attentions: dict[str, Callable[..., object]]
    products = {"gemm": gemm, "tensor_core_gemm": tensor_core_gemm, "torch.mm": torch.mm}
    attentions = {"flash_attention": flash_attention, "SDPA": scaled_dot_product_attention}
    return {
        **eager_microseconds(products, _normal(2, (16, 16), torch.float16, device)),
        **eager_microseconds(attentions, _normal(3, (1, 1, 16, 64), torch.float16, device)),
    }


def all_experiments() -> dict[str, Experiment]:
    """These, and the families' own."""
    general = (ceilings, first_calls_ms, cold_build_s, eager_call_us, llama_prefill_ms)
    of_families = (each for family in families() for each in family.experiments)
    return {experiment.__name__: experiment for experiment in (*general, *of_families)}


def _normal(count: int, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Inputs:
    return random_normal([shape] * count, dtype, device, seed=0, scale=1)


def _time_first_calls(device: torch.device, settings: dict[str, str]) -> list[float]:
    program = _FIRST_CALLS.format(device=device)
    status, output = run_child([sys.executable, "-P", "-c", program], settings)
    if status:
        raise KernelError(f"the timing process failed: {output.strip()[-300:]}")
    return [float(ms) for ms in re.findall(r"^call took (\S+) ms$", output, re.MULTILINE)]
