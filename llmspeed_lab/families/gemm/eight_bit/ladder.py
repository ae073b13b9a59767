"""The 8-bit stages, and the rule by which they pick their tiles."""

from collections.abc import Sequence

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.eight_bit.fp8 import Fp8Problem, Fp8Stage
from llmspeed_lab.families.gemm.eight_bit.grouped import GroupedProblem, GroupedStage
from llmspeed_lab.families.gemm.eight_bit.int8 import Int8Problem, Int8Stage
from llmspeed_lab.families.gemm.eight_bit.operands import E4M3
from llmspeed_lab.families.gemm.eight_bit.tiles import Tile, count_blocks, step_cycles
from llmspeed_lab.jit.target import HOPPER, OLDEST_ARCH, Target
from llmspeed_lab.multiples import ceil_div

_INT8_TILES = (Tile(128, 256, 4, 2), Tile(128, 128, 6), Tile(64, 128, 8), Tile(64, 64, 8))
_FP8_TILES = (
    *(Tile(128, 256, 4, 2), Tile(128, 256, 4)),
    *(Tile(128, 128, 5), Tile(64, 128, 8), Tile(64, 64, 8)),
)
_MMA_TILES = (Tile(128, 128, 4), Tile(64, 64, 4))

_AT_ONCE = {"trickle": 0}
_TRICKLING = {"trickle": 1, "stages": 3}  # the results wait where a fourth slot would be
_LEAST_K_TO_TRICKLE = 2048
_LEAST_TILES_TO_PAIR = 8  # of a group: with an odd number, one is done twice

_TUNABLES = {
    "block_m": (64, 128),
    "block_n": (64, 128, 256),
    "stages": tuple(range(2, 9)),
    "multicast": (1, 2),
    "band": (1, 2, 4, 8, 16),
}


def _quickest(
    tiles: Sequence[Tile], m: int, n: int, groups: int, target: Target, *, scaled: bool = False
) -> Tuning:
    """For `groups` outputs of m × n. The costs are those of the same bytes in gemm/persistent."""

    def cycles_per_step(tile: Tile) -> float:
        blocks = groups * count_blocks(tile, m, n)
        # A consumer that scales its sums spends as long on that as on waiting for them.
        one_consumer = 4 * tile.block_n if scaled else 0
        step = max(step_cycles(tile, blocks, target), one_consumer)
        return ceil_div(blocks, target.multiprocessors) * step

    block_m, block_n, stages, multicast, *_ = (
        tiles[0] if target.emulated else min(tiles, key=cycles_per_step)
    )
    return dict(block_m=block_m, block_n=block_n, stages=stages, multicast=multicast, band=8)


def _tune_int8(problem: Int8Problem, target: Target) -> Tuning:
    if target.is_hopper if problem.wgmma is None else problem.wgmma:
        return _quickest(_INT8_TILES, problem.m, problem.n, 1, target) | {"wgmma": 1}
    tuning = _quickest(_MMA_TILES, problem.m, problem.n, 1, target) | {"wgmma": 0}
    # On sm_75 a copy passes through registers, and none is ever in flight.
    return tuning if target.arch >= 80 else tuning | {"block_n": 64, "stages": 2}


def _sending(tuning: Tuning, m: int, n: int, groups: int, target: Target) -> Tuning:
    """Results trickle out where there are further tiles to spread them over."""
    tile = Tile(tuning["block_m"], tuning["block_n"], tuning["stages"])
    has_further_tiles = groups * count_blocks(tile, m, n) > 2 * target.multiprocessors
    return _TRICKLING if tile.block_n == 256 and has_further_tiles else _AT_ONCE


def _tune_fp8(problem: Fp8Problem, target: Target) -> Tuning:
    tuning = _quickest(_FP8_TILES, problem.m, problem.n, 1, target, scaled=True)
    if problem.out_dtype.itemsize > 2 or problem.k < _LEAST_K_TO_TRICKLE:
        return tuning | _AT_ONCE
    return tuning | _sending(tuning, problem.m, problem.n, 1, target)


def _tune_grouped(problem: GroupedProblem, target: Target) -> Tuning:
    """The host may not know the groups' sizes, so it takes them to be even."""
    groups = max(problem.groups, 1)
    if problem.along_k:
        tuning = _quickest(_FP8_TILES, problem.m, problem.n, groups, target, scaled=True)
        return tuning | _sending(tuning, problem.m, problem.n, groups, target)
    groups = min(groups, problem.m or 1)
    rows = ceil_div(problem.m, groups)
    tiles = [tile for tile in _FP8_TILES if tile.multicast == 1]
    tuning = _quickest(tiles, rows, problem.n, groups, target, scaled=True)
    widest = tiles[0]
    pairs_up = (
        tuning["block_n"] == widest.block_n
        and rows > widest.block_m
        and count_blocks(widest, rows, problem.n) >= _LEAST_TILES_TO_PAIR
    )
    # The weights come from DRAM, so a fourth slot gains more than results that trickle out.
    return tuning | _AT_ONCE | {"multicast": 2 if pairs_up else 1}


INT8 = Int8Stage(
    "gemm/int8",
    30,
    "integers: twice the rate, and exact",
    {torch.int8: OLDEST_ARCH},
    tunables=_TUNABLES | {"wgmma": (0, 1)},
    tuning_rule=_tune_int8,
)
FP8 = Fp8Stage(
    "gemm/fp8",
    31,
    "a scale per block, and sums moved to FP32",
    {E4M3: HOPPER},
    tunables=_TUNABLES | {"trickle": (0, 1)},
    tuning_rule=_tune_fp8,
    hopper_only=True,
)
GROUPED = GroupedStage(
    "gemm/grouped",
    32,
    "all the experts in one launch",
    {E4M3: HOPPER},
    tunables=_TUNABLES | {"trickle": (0, 1)},
    tuning_rule=_tune_grouped,
    hopper_only=True,
)
