"""The GEMM stages, and the rule by which each picks its tiles."""

from collections.abc import Sequence

import torch

from llmspeed_lab.core.stage import ON_CUDA_CORES, ON_HOPPER, ON_TENSOR_CORES, Overrides, Tuning
from llmspeed_lab.families.gemm import hopper_rules
from llmspeed_lab.families.gemm.call import GemmStage
from llmspeed_lab.families.gemm.hopper_tiles import MOST_STREAM_K_STAGES
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import MOST_PARTS, StreamKStage
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div


def _largest_that_fills(tiles: Sequence[Tuning], problem: GemmProblem, target: Target) -> Tuning:
    """Larger tiles reuse more, but only pay if there are enough for nearly every multiprocessor."""
    for tile in tiles:
        blocks = ceil_div(problem.m, tile["block_m"]) * ceil_div(problem.n, tile["block_n"])
        if blocks >= 0.9 * target.multiprocessors:
            return tile
    return tiles[-1]


def _waves(problem: GemmProblem, block_m: int, block_n: int, target: Target) -> int:
    tiles = ceil_div(problem.m, block_m) * ceil_div(problem.n, block_n)
    return ceil_div(tiles, target.multiprocessors)


def _tune_register(problem: GemmProblem, target: Target) -> Tuning:
    """The widest tile takes shallow steps, so that its prefetch needs few registers."""
    tiles = [
        dict(block_m=128, block_n=256, block_k=8, thread_m=8, thread_n=16),
        dict(block_m=64, block_n=128, block_k=16, thread_m=8, thread_n=8),
        dict(block_m=32, block_n=64, block_k=32, thread_m=4, thread_n=4),
    ]
    return _largest_that_fills(tiles, problem, target)


class _RegisterStage(GemmStage):
    def tuning(self, problem: GemmProblem, target: Target, overrides: Overrides = ()) -> Tuning:
        """With other sizes than the rule's, a step of 8 may not have a vector for each thread."""
        tuning = self.tuning_rule(problem, target)
        deeper = {"block_k": max(tuning["block_k"], 16)} if overrides else {}
        return tuning | deeper | dict(overrides)


def _tune_wmma(problem: GemmProblem, target: Target) -> Tuning:
    tiles = [dict(block_m=128, block_n=128), dict(block_m=64, block_n=64)]
    would_spill = problem.dtype == torch.bfloat16 and target.arch != 90
    depth = 32 if would_spill else 64
    return _largest_that_fills(tiles, problem, target) | dict(block_k=depth, padding=8)


def _tune_mma(problem: GemmProblem, target: Target) -> Tuning:
    """A step of a small tile is soon done, so it takes more of them in flight to hide a copy."""
    roomy = target.max_shared_bytes >= 160 * 1024  # for two blocks at once
    tiles = [
        dict(block_m=128, block_n=128, block_k=64 if roomy else 32, stages=3),
        dict(block_m=64, block_n=64, block_k=64, stages=4),
        dict(block_m=32, block_n=64, block_k=64, stages=5),
    ]
    # Eight warps on a tile twice as wide load a quarter less, but their last wave may be emptier.
    wide, square = (_waves(problem, 128, width, target) for width in (256, 128))
    if roomy and 2 * wide <= 1.15 * square and not target.emulated:
        tiles.insert(0, dict(block_m=128, block_n=256, block_k=64, stages=3))
    tuning = _largest_that_fills(tiles, problem, target)
    tuning |= dict(warps_m=2, warps_n=max(tuning["block_n"] // 64, 2), swizzle=1)
    return tuning if target.arch >= 80 else tuning | dict(stages=2)  # no copy is ever in flight


def _tune_wgmma(problem: GemmProblem, target: Target) -> Tuning:
    """Two blocks fit on a multiprocessor, so that one multiplies while the other is held up."""
    tiles = [dict(block_m=128, block_n=128, stages=2), dict(block_m=64, block_n=64, stages=4)]
    return _largest_that_fills(tiles, problem, target)


NAIVE = GemmStage("gemm/naive", 10, "one thread per output", ON_CUDA_CORES)
COALESCED = GemmStage("gemm/coalesced", 11, "a warp reads neighbours", ON_CUDA_CORES)
TILED = GemmStage(
    "gemm/tiled",
    12,
    "a block shares tiles",
    ON_CUDA_CORES,
    tunables={"tile": (8, 16, 32)},
    tuning_rule=lambda problem, target: {"tile": 32},
)
REGISTER = _RegisterStage(
    "gemm/register",
    13,
    "a thread keeps many outputs in registers",
    ON_CUDA_CORES,
    tunables={
        "block_m": (32, 64, 128, 256),
        "block_n": (32, 64, 128, 256),
        "block_k": (8, 16, 32),
        "thread_m": (4, 8, 16),
        "thread_n": (4, 8, 16),
    },
    tuning_rule=_tune_register,
    built_per_layout=True,
)
WMMA = GemmStage(
    "gemm/wmma",
    14,
    "tensor cores",
    ON_TENSOR_CORES,
    tunables={
        "block_m": (64, 128),
        "block_n": (64, 128),
        "block_k": (32, 64),
        "padding": (0, 8, 16),
    },
    tuning_rule=_tune_wmma,
    tensor_cores=True,
)
MMA = GemmStage(
    "gemm/mma",
    15,
    "swizzled tiles in a pipeline",
    ON_TENSOR_CORES,
    tunables={
        "block_m": (32, 64, 128, 256),
        "block_n": (64, 128, 256),
        "block_k": (32, 64),
        "warps_m": (1, 2, 4),
        "warps_n": (1, 2, 4),
        "stages": (2, 3, 4, 5),
        "swizzle": (0, 1),
    },
    tuning_rule=_tune_mma,
    tensor_cores=True,
    built_per_layout=True,
    needs_vector_rows=True,
)
WGMMA = GemmStage(
    "gemm/wgmma",
    16,
    "TMA copies, and a warpgroup to each matmul",
    ON_HOPPER,
    tunables={"block_m": (64, 128), "block_n": (64, 128, 256), "stages": (1, 2, 3, 4)},
    tuning_rule=_tune_wgmma,
    hopper_only=True,
    tensor_cores=True,
    built_per_layout=True,
    needs_vector_rows=True,
)
PERSISTENT = GemmStage(
    "gemm/persistent",
    17,
    "warp specialisation, in a persistent kernel",
    ON_HOPPER,
    tunables={
        "block_m": (64, 128, 192),
        "block_n": tuple(range(16, 257, 16)),
        "stages": tuple(range(2, 17)),
        "multicast": (1, 2),
        "split_k": (1, 2, 3, 4, 6, 8),
        "swap": (0, 1),
        "band": (1, 2, 4, 8, 16),
        "persistent": (0, 1),
        "tma_store": (0, 1),
        "overlap": (0, 1),
        "early_launch": (0, 1),
    },
    tuning_rule=hopper_rules.tune_persistent,
    more_samples=hopper_rules.PERSISTENT_SAMPLES,
    hopper_only=True,
    tensor_cores=True,
    built_per_layout=True,
    needs_vector_rows=True,
)
STREAM_K = StreamKStage(
    "gemm/stream_k",
    18,
    "equal shares of steps, whatever the tiles",
    ON_HOPPER,
    tunables={
        "block_m": (64, 128, 192, 256),
        "block_n": tuple(range(8, 257, 8)),
        "stages": tuple(range(2, MOST_STREAM_K_STAGES + 1)),
        "multicast": (1, 2, 3, 4),
        "multicast_a": (1, 2, 3, 4),
        "swap": (0, 1),
        "streamed_waves": (0, 1, 2),
        "parts": tuple(range(2, MOST_PARTS + 1)),
        "team": tuple(range(1, 9)),
    },
    tuning_rule=hopper_rules.tune_stream_k,
    more_samples=hopper_rules.STREAM_K_SAMPLES,
    hopper_only=True,
    tensor_cores=True,
    built_per_layout=True,
    needs_vector_rows=True,
)

LADDER = (NAIVE, COALESCED, TILED, REGISTER, WMMA, MMA, WGMMA, PERSISTENT, STREAM_K)


def fastest_on_tensor_cores(problem: GemmProblem, needs_copies: bool, target: Target) -> GemmStage:
    """gemm/wmma reads any layout in place, and two of its steps take less than padded copies."""
    if not PERSISTENT.suits(target, problem.dtype):
        return MMA
    waves = ceil_div(problem.m * problem.n, 128 * 128 * target.multiprocessors)
    if needs_copies and waves * ceil_div(problem.k, 64) <= 2:
        return WMMA
    return STREAM_K if hopper_rules.prefers_stream_k(problem, target) else PERSISTENT
