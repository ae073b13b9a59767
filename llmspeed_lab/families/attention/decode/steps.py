"""Lessons 42 and 43 take their ideas in steps. A step races calls that differ in one idea."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.case import Expected
from llmspeed_lab.errors import KernelError
from llmspeed_lab.families.attention.decode.case import DecodeCase, expected_decode
from llmspeed_lab.families.attention.decode.ladder import DECODE, PAGED
from llmspeed_lab.families.attention.decode.paged_case import CONTIGUOUS, PagedCase
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.timing import benchmark, eager_microseconds, race


class Call(NamedTuple):
    """Both take a case's inputs."""

    run: Callable[..., torch.Tensor]
    expected: Callable[..., Expected]


class Step(NamedTuple):
    case: DecodeCase
    calls: Mapping[str, Call]  # by label; the first lacks the idea


def _decode(window: int | None = None, **tunables: Any) -> Call:
    """From the 16-bit cache, with which every case's inputs begin."""
    return Call(
        lambda *inputs: DECODE(*inputs[:3], window=window, **tunables),
        lambda *inputs: expected_decode(*inputs[:3], window=window),
    )


def _as_posed(case: DecodeCase, fn: Callable[..., torch.Tensor]) -> Call:
    return Call(case.bind(fn), case.expected)


def _gather_first(
    q: torch.Tensor, *pools: torch.Tensor, kv_lens: torch.Tensor, block_table: torch.Tensor
) -> torch.Tensor:
    """PyTorch's indexing moves one element at a time, so it is given elements of 16 bytes."""
    by_head = (pool.view(torch.complex128).transpose(0, 1)[:, block_table] for pool in pools)
    k, v = (each.flatten(2, 3).transpose(0, 1).view(q.dtype) for each in by_head)
    return DECODE(q, k, v, kv_lens)


_BATCH, _ONE = DecodeCase(16, 4096, dtype="fp16"), DecodeCase(1, 32768, dtype="fp16")
_WIDE = DecodeCase(64, 8192, dtype="fp16", heads=64, kv_heads=1)
_FP8, _PAGED = DecodeCase(16, 4096, dtype="fp16", fp8=True), PagedCase(16, 4096, dtype="fp16")
_LARGE = DecodeCase(32, 4096, dtype="fp16")  # even its window is larger than L2
_SHORT = DecodeCase(1, 1024, dtype="fp16")
_PIPELINE = dict(query_heads=64, warps=4, step=32, buffers=3, resident=2)

DECODE_STEPS = {
    "group": Step(
        _BATCH,
        {
            "a block per query head": _decode(query_heads=1),
            "a block per KV head": _decode(query_heads=8),
        },
    ),
    "split": Step(_ONE, {f"splits={splits}": _decode(splits=splits) for splits in (1, 4, 16)}),
    "loads": Step(
        _BATCH,
        {
            f"{warps} warps × {step} keys": _decode(warps=warps, step=step, splits=1)
            for warps, step in ((2, 16), (4, 16), (8, 32))
        },
    ),
    "wide": Step(
        _WIDE,
        {
            "8 heads in a warp": _decode(query_heads=8),
            "16 heads in a warp": _decode(query_heads=16, warps=4, resident=2),
            "64 heads in 4 warps": _decode(**_PIPELINE),
        },
    ),
    "fp8": Step(_FP8, {"16-bit cache": _decode(), "FP8 cache": _as_posed(_FP8, DECODE)}),
    "window": Step(_LARGE, {"no window": _decode(), "window=1024": _decode(window=1024)}),
}
PAGED_STEPS = {
    "table": Step(
        _PAGED,
        {
            "gather, then decode": _as_posed(_PAGED, _gather_first),
            CONTIGUOUS: _decode(),
            PAGED.name: _as_posed(_PAGED, PAGED),
        },
    )
}
STEP_CASES = {name: step.case for name, step in (DECODE_STEPS | PAGED_STEPS).items()}
STEP_CASES["graph"] = _SHORT


def decode_steps_us(device: torch.device) -> dict[str, float]:
    """By "step: label"."""
    inputs = _SHORT.make_inputs(device)
    return _race(DECODE_STEPS, device) | {
        **eager_microseconds({"graph: called from Python": DECODE}, inputs),
        "graph: replayed from a graph": 1e3 * benchmark(DECODE, *inputs).ms,
    }


def paged_steps_us(device: torch.device) -> dict[str, float]:
    return _race(PAGED_STEPS, device)


def _race(steps: Mapping[str, Step], device: torch.device) -> dict[str, float]:
    times: dict[str, float] = {}
    for name, (case, calls) in steps.items():
        inputs = case.make_inputs(device)
        runs = {label: call.run for label, call in calls.items()}
        checks = {label: functools.partial(_check, label, calls[label], inputs) for label in calls}
        timings = race(runs, inputs, checks=checks)
        times |= {f"{name}: {label}": 1e3 * each.ms for label, each in timings.items()}
    return times


def _check(label: str, call: Call, inputs: Any, output: torch.Tensor) -> None:
    if not judge(output, call.expected(*inputs)):
        raise KernelError(f"decoding with {label} is wrong, so its time means nothing")
