"""Layers of any shape, and the traps of timing, each shown on a matmul."""

import functools
import statistics
import time
from collections.abc import Callable

import torch

from llmspeed_lab.families.gemm.case import CUBLAS, GemmCase
from llmspeed_lab.families.gemm.ops import gemm, tensor_core_gemm
from llmspeed_lab.families.gemm.suites import TOKEN_RANGES, drawn_layers
from llmspeed_lab.measure.checked_race import speedup_on
from llmspeed_lab.measure.timing import benchmark, elapsed_ms, race


def drawn_layers_speedup(device: torch.device) -> dict[str, float]:
    """`tensor_core_gemm`, with the stage and the tile that it picks, by "tokens: case"."""
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return {}
    linear = functools.partial(tensor_core_gemm, out_dtype=torch.bfloat16)
    return {
        f"{least:,} to {most:,}: {case}": speedup_on(case, "the op", linear, CUBLAS, device)
        for least, most in TOKEN_RANGES
        for case in drawn_layers(least, most)
    }


def asynchrony_ms(device: torch.device) -> dict[str, float]:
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


def warm_cache_tb_per_s(device: torch.device) -> dict[str, float]:
    """A 16-row `x @ w.t()` whose weight fills a third of L2: the rate at which it seems to read."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    case = GemmCase(16, cache_bytes // 3 // (1024 * 2) // 128 * 128, 1024, linear=True)
    inputs = case.make_inputs(device)
    return {
        name: case.least_bytes / race({name: case.pytorch}, inputs, cold=cold)[name].ms / 1e9
        for name, cold in {"same inputs": False, "rotating inputs": True}.items()
    }


def zeros_tflops(device: torch.device) -> dict[str, float]:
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
