"""Lessons 13 to 18 take their ideas in steps. A step races kernels that differ in one idea."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import torch

from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.families.gemm.call import GemmStage
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.ladder import (
    MMA,
    PERSISTENT,
    REGISTER,
    STREAM_K,
    TILED,
    WGMMA,
    WMMA,
)
from llmspeed_lab.families.gemm.suites import square
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import HOPPER, OLDEST_ARCH, Target, target_for
from llmspeed_lab.measure.checked_race import microseconds_on
from llmspeed_lab.measure.contender import Contender

_AMPERE = 80

# These two are on no ladder: they take only the layouts that the lessons give them.
REGISTER_PROBE = GemmStage(
    "gemm/register_steps",
    13,
    "gemm/register's ideas, one at a time",
    {torch.float32: OLDEST_ARCH},
    tunables={"step": (1, 2, 3, 4, 5), "blocks_per_sm": (1, 2)},
    tuning_rule=lambda problem, target: {"blocks_per_sm": 1},
)
MMA_PROBE = GemmStage(
    "gemm/mma_steps",
    15,
    "gemm/mma's ideas, one at a time",
    ON_TENSOR_CORES,
    tunables={"swizzle": (0, 1), "stages": (1, 2, 3), "warps_n": (2, 4), "band": (1, 8)},
    tensor_cores=True,
    built_per_layout=True,
    needs_vector_rows=True,
)


class Step(NamedTuple):
    case: GemmCase
    kernels: Mapping[str, Contender]  # by label; the first lacks the idea


class Steps(NamedTuple):
    """A lesson's steps, by name. They are timed together, as one experiment."""

    experiment: str
    stage: GemmStage  # to which they lead
    oldest_arch: int  # that has all that they use
    steps: Mapping[str, Step]

    def run_on(self, gpu: Target) -> bool:
        return gpu.arch >= self.oldest_arch and self.stage.runs_on(gpu, torch.float16)

    def microseconds(self, device: torch.device) -> dict[str, float]:
        """By "step: label". Empty on a GPU that lacks their instructions."""
        if not self.run_on(target := target_for(device)):
            return {}
        build_all(
            kernel
            for case, kernels in self.steps.values()
            for each in kernels.values()
            if each.stage
            for kernel in each.stage.kernels(case.problem, target, each.overrides)
        )
        return {
            f"{name}: {label}": microseconds
            for name, step in self.steps.items()
            for label, microseconds in _race(step, device).items()
        }


def _race(step: Step, device: torch.device) -> dict[str, float]:
    calls = {label: each.bound_to(step.case) for label, each in step.kernels.items()}
    return microseconds_on(step.case, calls, device)


def _register_probe(step: int, blocks_per_sm: int = 2) -> Contender:
    return Contender.of(REGISTER_PROBE, {"step": step, "blocks_per_sm": blocks_per_sm})


def _register(thread_n: int) -> Contender:
    tiles = dict(block_m=128, block_n=16 * thread_n, block_k=16, thread_m=8, thread_n=thread_n)
    return Contender.of(REGISTER, tiles)


_FP32, _FP16 = square(4096, "fp32"), square(4096, "fp16")
# With 128 tiles of 128×128, each of an H100's SMs has one block, and no other to hide its latency.
_ONE_BLOCK_EACH = (1024, 2048, 4096)
_WIDE_B = GemmCase(4096, 16384, 4096)  # far larger than L2

_THREAD_TILES = {"8×8 thread tiles": _register_probe(1)}
_VECTORS = {"vectorized loads": _register_probe(2)}
_WARP_TILES = {"warp tiles": _register_probe(3)}
_PREFETCH = {"prefetching": _register_probe(4, blocks_per_sm=1)}

REGISTER_STEPS = Steps(
    "register_steps_us",
    REGISTER,
    OLDEST_ARCH,
    {
        "thread_tile": Step(_FP32, {"gemm/tiled": Contender.of(TILED)} | _THREAD_TILES),
        "vectors": Step(_FP32, _THREAD_TILES | _VECTORS),
        "warp_tile": Step(_FP32, _VECTORS | _WARP_TILES),
        "prefetch": Step(
            GemmCase(*_ONE_BLOCK_EACH, "fp32"),
            {"warp tiles": _register_probe(3, blocks_per_sm=1)} | _PREFETCH,
        ),
        "read_ahead": Step(
            GemmCase(*_ONE_BLOCK_EACH, "fp32"),
            _PREFETCH | {"reading ahead": _register_probe(5, blocks_per_sm=1)},
        ),
        "wide_thread_tile": Step(_FP32, {f"gemm/register, 8×{n}": _register(n) for n in (8, 16)}),
    },
)


def _mma_probe(swizzle: int = 1, stages: int = 3, warps_n: int = 2, band: int = 8) -> Contender:
    return Contender.of(MMA_PROBE, dict(swizzle=swizzle, stages=stages, warps_n=warps_n, band=band))


_MMA_TILE = dict(block_m=128, block_n=128, block_k=64)
_UNPADDED = {"gemm/wmma, unpadded": Contender.of(WMMA, _MMA_TILE | dict(padding=0))}
_UNSWIZZLED = {"ldmatrix and mma.sync": _mma_probe(swizzle=0, stages=1, warps_n=4, band=1)}
_SWIZZLED = _mma_probe(stages=1, warps_n=4, band=1)
_FINISHED = Contender.of(MMA, _MMA_TILE | dict(warps_m=2, warps_n=2, stages=3, swizzle=1))

MMA_STEPS = Steps(
    "mma_steps_us",
    MMA,
    _AMPERE,
    {
        "ldmatrix": Step(_FP16, _UNPADDED | _UNSWIZZLED),
        "swizzle": Step(_FP16, _UNSWIZZLED | {"swizzled": _SWIZZLED}),
        "cp_async": Step(
            _FP16,
            {"waiting at once": _SWIZZLED, "two buffers": _mma_probe(stages=2, warps_n=4, band=1)},
        ),
        "multistage": Step(
            GemmCase(*_ONE_BLOCK_EACH),
            {f"{n} pipeline stages": _mma_probe(stages=n, warps_n=4, band=1) for n in (2, 3)},
        ),
        "wide_warp_tile": Step(
            _FP16, {f"64×{128 // n} warp tiles": _mma_probe(warps_n=n, band=1) for n in (4, 2)}
        ),
        "block_order": Step(
            _WIDE_B, {"row by row": _mma_probe(band=1), "bands of 8": _mma_probe()}
        ),
        "fragment_prefetch": Step(_FP16, {"steps 1 to 7": _mma_probe(), "gemm/mma": _FINISHED}),
    },
)

_WIDE_TILE = dict(block_m=128, block_n=256, stages=4)
_EVERYTHING_ON = _WIDE_TILE | dict(multicast=2, split_k=1, swap=0, band=8)
_EVERYTHING_ON |= dict(persistent=1, tma_store=1, overlap=1, early_launch=1)


def _persistent(**changes: int) -> Contender:
    return Contender.of(PERSISTENT, _EVERYTHING_ON | changes)


def _switch(case: GemmCase, tunable: str, off: int, **others: int) -> Step:
    """The finished kernel, without one idea and with it."""
    values = (off, _EVERYTHING_ON[tunable])
    return Step(case, {f"{tunable}={v}": _persistent(**others, **{tunable: v}) for v in values})


def _add_to_zeros(in_place: bool, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = a.new_zeros(a.shape[0], b.shape[1])
    add = _persistent(block_n=128, multicast=1).tuned
    out: torch.Tensor = add(a, b, beta=1, c=c, out=c if in_place else torch.empty_like(c))
    return out


_ONLY_SPECIALISED = dict(multicast=1, band=1, persistent=0, tma_store=0, early_launch=0)
_SHORT_K, _LONG_K = GemmCase(8192, 8192, 1024), GemmCase(4096, 4096, 16384)
_SMALL_TILE = dict(block_m=64, block_n=128, stages=8, multicast=1)

PERSISTENT_STEPS = Steps(
    "persistent_steps_us",
    PERSISTENT,
    HOPPER,
    {
        "specialisation": Step(
            _LONG_K,
            {
                "gemm/wgmma": Contender.of(WGMMA, _WIDE_TILE),
                "producer and consumers": _persistent(**_ONLY_SPECIALISED),
            },
        ),
        "wide_block_tile": _switch(_FP16, "block_n", 128),
        "persistence": _switch(_SHORT_K, "persistent", 0),
        "tma_store": _switch(_SHORT_K, "tma_store", 0, overlap=0),
        "overlap": _switch(_SHORT_K, "overlap", 0),
        "early_launch": _switch(square(512, "fp16"), "early_launch", 0, **_SMALL_TILE),
        "tile_scheduler": _switch(GemmCase(4096, 16384, 8192), "band", 1),
        "multicast": _switch(GemmCase(256, 28672, 4096), "multicast", 1),
        "edge_tile": Step(
            GemmCase(136, 4096, 4096, linear=True),
            {
                "overhanging (in place)": Contender("", functools.partial(_add_to_zeros, True)),
                "moved back": Contender("", functools.partial(_add_to_zeros, False)),
            },
        ),
    },
)

_SWAPPED = dict(block_m=64, block_n=16, stages=10, multicast=1, swap=1)

THIN_STEPS = Steps(
    "thin_steps_us",
    PERSISTENT,
    HOPPER,
    {
        "thin": Step(
            GemmCase(16, 1024, 4096, linear=True),
            {
                "128×256": _persistent(multicast=1),
                "swap, 64×16": _persistent(**_SWAPPED),
                "and split_k=4": _persistent(**_SWAPPED, split_k=4),
            },
        )
    },
)

_TOKENS_WIDE = dict(block_m=64, block_n=136, multicast=1, multicast_a=1, swap=1, streamed_waves=0)


def _stream_k(case: GemmCase, name: str, values: tuple[int, ...], **others: int) -> Step:
    tunings = {f"{name}={value}": _TOKENS_WIDE | others | {name: value} for value in values}
    return Step(case, {label: Contender.of(STREAM_K, each) for label, each in tunings.items()})


STREAM_K_STEPS = Steps(
    "stream_k_steps_us",
    STREAM_K,
    HOPPER,
    {
        "width": _stream_k(
            GemmCase(264, 2560, 6144, linear=True), "block_n", (128, 96, 88), multicast=4
        ),
        "cluster": _stream_k(GemmCase(129, 4864, 2008, linear=True), "multicast", (1, 2, 4)),
    },
)


def register_steps_us(device: torch.device) -> dict[str, float]:
    return REGISTER_STEPS.microseconds(device)


def mma_steps_us(device: torch.device) -> dict[str, float]:
    return MMA_STEPS.microseconds(device)


def persistent_steps_us(device: torch.device) -> dict[str, float]:
    return PERSISTENT_STEPS.microseconds(device)


def thin_steps_us(device: torch.device) -> dict[str, float]:
    return THIN_STEPS.microseconds(device)


def stream_k_steps_us(device: torch.device) -> dict[str, float]:
    return STREAM_K_STEPS.microseconds(device)


EXPERIMENTS = (
    register_steps_us,
    mma_steps_us,
    persistent_steps_us,
    thin_steps_us,
    stream_k_steps_us,
)
