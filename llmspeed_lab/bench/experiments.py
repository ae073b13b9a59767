"""Measurements that are not races: the GPU's ceilings, the traps of timing, and overheads.

Each takes the GPU and returns named numbers. The unit is the last word of its own name or theirs.
"""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.bench.prefill import llama_prefill_ms
from llmspeed_lab.errors import KernelError
from llmspeed_lab.families.attention.error_ratios import attention_error_ratio, gradient_error_ratio
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.attention.kv_cache.ops import dequantize_kv_fp8, quantize_kv_fp8
from llmspeed_lab.families.attention.ops import flash_attention
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.accumulator import fp8_accumulator_percent
from llmspeed_lab.families.gemm.ops import gemm, tensor_core_gemm
from llmspeed_lab.measure.children import run_child
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.measure.peers import true_fp32
from llmspeed_lab.measure.timing import benchmark, eager_microseconds, elapsed_ms, race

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
    for unit, dtype in {"CUDA cores": "fp32", "tensor cores": "fp16"}.items():
        case = GemmCase(4096, 4096, 4096, dtype)
        with true_fp32():
            timing = benchmark(case.pytorch, *case.make_inputs(device))
        numbers[f"{unit} TFLOP/s"] = case.flops / timing.ms / 1e9
    return numbers


def asynchrony_ms(device: torch.device) -> Numbers:
    """One FP32 product of size 4096, by three clocks."""
    a, b = GemmCase(4096, 4096, 4096, "fp32").make_inputs(device)

    def by_host_clock(*, wait: bool) -> float:
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        gemm(a, b)
        if wait:
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) * 1e3

    clocks: dict[str, Callable[[], float]] = {
        "host clock": lambda: by_host_clock(wait=False),
        "host clock, synchronised": lambda: by_host_clock(wait=True),
        "CUDA events": lambda: elapsed_ms(lambda: gemm(a, b)),
    }
    return {name: statistics.median(clock() for _ in range(9)) for name, clock in clocks.items()}


def first_calls_ms(device: torch.device) -> Numbers:
    """The first eight calls of `flash_attention` in a new process, with its build cached."""
    q, k, v = AttentionCase(2, 8, 2048, 64).make_inputs(device)
    flash_attention(q, k, v)
    times = _time_first_calls(device, {})
    return {f"call {number}": ms for number, ms in enumerate(times, start=1)}


def cold_build_s(device: torch.device) -> Numbers:
    """The first call again, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        return {"first call": _time_first_calls(device, {"LLMSPEED_LAB_CACHE": cache})[0] / 1e3}


def warm_cache_tb_per_s(device: torch.device) -> Numbers:
    """A 16-row `x @ w.t()` whose weight fills a third of L2: the rate at which it seems to read."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    case = GemmCase(16, cache_bytes // 3 // (1024 * 2) // 128 * 128, 1024, linear=True)
    inputs = case.make_inputs(device)
    return {
        name: case.least_bytes / race({name: case.pytorch}, inputs, cold=cold)[name].ms / 1e9
        for name, cold in {"same inputs": False, "rotating inputs": True}.items()
    }


def zeros_tflops(device: torch.device) -> Numbers:
    """cuBLAS in FP16 at 4096, run for 0.3 s at a time, for the power limit to have its say."""
    case = GemmCase(4096, 4096, 4096)
    a, b = case.make_inputs(device)
    calls = round(300 / benchmark(torch.mm, a, b).ms)

    def sustained(a: torch.Tensor, b: torch.Tensor) -> float:
        out = torch.empty_like(a)
        ms = elapsed_ms(lambda: [torch.mm(a, b, out=out) for _ in range(calls)])
        return case.flops * calls / ms / 1e9

    rounds = [(sustained(a * 0, b * 0), sustained(a, b)) for _ in range(3)]
    zeros, random = map(statistics.median, zip(*rounds, strict=True))
    return {"zeros": zeros, "random normal": random}


def eager_call_us(device: torch.device) -> Numbers:
    """Plain calls from Python on FP16 inputs so small that only the overhead counts."""
    products: dict[str, Callable[..., object]]
    attentions: dict[str, Callable[..., object]]
    products = {"gemm": gemm, "tensor_core_gemm": tensor_core_gemm, "torch.mm": torch.mm}
    attentions = {"flash_attention": flash_attention, "SDPA": scaled_dot_product_attention}
    return {
        **eager_microseconds(products, GemmCase(16, 16, 16).make_inputs(device)),
        **eager_microseconds(attentions, AttentionCase(1, 1, 16, 64).make_inputs(device)),
    }


def flash_workspace_bytes(device: torch.device) -> Numbers:
    """What `flash_attention` allocates beyond its output at B=1, H=8, N=16384, D=64."""
    case = AttentionCase(1, 8, 16384, 64)
    inputs = case.make_inputs(device)
    return {
        name: peak_memory(flash_attention, *inputs, return_lse=lse) - case.output_bytes
        for name, lse in {"plain": False, "with return_lse": True}.items()
    }


def fp8_cache_tb_per_s(device: torch.device) -> Numbers:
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


EXPERIMENTS: dict[str, Callable[[torch.device], Numbers]] = {
    experiment.__name__: experiment
    for experiment in (
        ceilings,
        asynchrony_ms,
        first_calls_ms,
        cold_build_s,
        warm_cache_tb_per_s,
        zeros_tflops,
        eager_call_us,
        flash_workspace_bytes,
        attention_error_ratio,
        gradient_error_ratio,
        fp8_cache_tb_per_s,
        fp8_accumulator_percent,
        llama_prefill_ms,
    )
}


def _time_first_calls(device: torch.device, settings: dict[str, str]) -> list[float]:
    program = _FIRST_CALLS.format(device=device)
    status, output = run_child([sys.executable, "-P", "-c", program], settings)
    if status:
        raise KernelError(f"the timing process failed: {output.strip()[-300:]}")
    return [float(ms) for ms in re.findall(r"^call took (\S+) ms$", output, re.MULTILINE)]
