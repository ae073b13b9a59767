"""The rule by which gemm/persistent picks its tiles."""

import math
from typing import NamedTuple

from llmspeed_lab.jit.target import Target
from llmspeed_lab.ladders.gemm.problem import GemmProblem
from llmspeed_lab.ladders.stage import Tuning
from llmspeed_lab.multiples import ceil_div, round_up

_BLOCK_K = 64
_SWITCHES = dict(band=8, persistent=1, tma_store=1, early_launch=1)

# In clock cycles, fitted to an H100's times for products of many shapes.
_MULTIPLY_ADDS_PER_CYCLE = 2048  # by one multiprocessor
_MULTICAST_ROW_CYCLES = 0.7  # to receive a row of 128 bytes that is shared; any other takes one
_UNHIDDEN_LOADING = 0.2  # the share of the loads' time that is lost even under long products
_IDLE_GAIN = 0.15  # of what idle multiprocessors lose, the others win back by a higher clock
_MULTICAST_CYCLES = 1500  # once, for a cluster to start and to end
_ADDING_UP_CYCLES = 47  # times the root of the number of partial sums in a split tile


class Tile(NamedTuple):
    block_m: int
    block_n: int
    stages: int  # mostly as many as fit
    multicast: int = 1
    split_k: int = 1
    swap: int = 0


TILES = (
    Tile(128, 256, 4, multicast=2),
    Tile(128, 256, 4),
    Tile(192, 192, 4, multicast=2),
    Tile(192, 192, 4),
    Tile(128, 224, 4, multicast=2),
    Tile(128, 192, 5),
    Tile(128, 160, 5),
    Tile(128, 144, 5),
    Tile(128, 128, 6),
    Tile(128, 128, 6, split_k=2),
    Tile(128, 96, 6),
    Tile(64, 128, 8, multicast=2),
    Tile(64, 128, 8),
    Tile(64, 96, 8),
    Tile(64, 64, 12, multicast=2),
    Tile(64, 64, 12),
    Tile(64, 64, 12, split_k=2),
    Tile(64, 64, 6, split_k=4),
)
# With the usual squares, these reach every choice on an H100.
SAMPLE_SIZES = (
    *((3072, 3072, 3072), (1536, 1536, 1536), (1000, 1000, 1000), (16, 4096, 4096)),
    *((16, 6144, 4096), (16, 1024, 4096), (32, 4096, 4096), (32, 6144, 4096)),
    *((32, 1024, 4096), (128, 4096, 4096), (128, 6144, 4096), (256, 5120, 2048)),
    *((128, 1024, 16384), (256, 256, 16384), (512, 4096, 1024), (256, 14336, 4096)),
    *((768, 6144, 16384), (768, 6144, 1024), (1024, 1024, 8192), (1024, 2560, 2560)),
)


def tune_persistent(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        tile = TILES[0]
    elif problem.m <= 32 and problem.a_k_major:
        tile = _swapped_tile(problem, target)
    else:
        tile = min(TILES, key=lambda tile: _cycles(tile, problem, target))
    return tile._asdict() | _SWITCHES


def step_cycles(
    tile: Tile, blocks: int, target: Target, problem: GemmProblem | None = None
) -> float:
    """Large tiles load less for what they multiply. With no `problem`, the layouts are the best."""
    b_rows, detours = tile.block_n, 0.0
    if problem:
        if not problem.b_k_major:
            b_rows = round_up(b_rows, _BLOCK_K)  # it comes in whole panels
        a_pitch = problem.k if problem.a_k_major else problem.m
        b_pitch = problem.k if problem.b_k_major else math.gcd(problem.n, tile.block_n)
        detours = tile.block_m * _detour(a_pitch) + b_rows / tile.multicast * _detour(b_pitch)
    received = tile.block_m + b_rows * (_MULTICAST_ROW_CYCLES if tile.multicast > 1 else 1)
    sharing_a_path = 2 if 2 * blocks > target.multiprocessors else 1  # they load in pairs
    loading = sharing_a_path * received + detours
    multiplying = tile.block_m * tile.block_n * _BLOCK_K / _MULTIPLY_ADDS_PER_CYCLE
    return max(multiplying, loading) + _UNHIDDEN_LOADING * loading


def count_blocks(tile: Tile, m: int, n: int) -> int:
    clusters = ceil_div(m, tile.block_m * tile.multicast) * ceil_div(n, tile.block_n)
    return clusters * tile.multicast * tile.split_k


def _cycles(tile: Tile, problem: GemmProblem, target: Target) -> float:
    """Small tiles are slower, but they leave less of the GPU idle in the last round."""
    blocks = count_blocks(tile, problem.m, problem.n)
    step = step_cycles(tile, blocks, target, problem)
    steps = ceil_div(problem.k or 1, _BLOCK_K * tile.split_k)
    meeting = _MULTICAST_CYCLES * (tile.multicast > 1)
    partial_sums = tile.split_k * tile.block_m * tile.block_n * (tile.split_k > 1)
    adding_up = _ADDING_UP_CYCLES * math.sqrt(partial_sums)
    rounds: float = ceil_div(blocks, target.multiprocessors)
    if rounds > 1:
        rounds -= _IDLE_GAIN * (rounds - blocks / target.multiprocessors)
    return meeting + rounds * (steps * step + adding_up)


def _detour(pitch: int) -> int:
    """The further cycles for a row that starts off a sector of 32 bytes, or off a line of 128."""
    return 2 if pitch % 16 else 1 if pitch % 64 else 0


def _swapped_tile(problem: GemmProblem, target: Target) -> Tile:
    """Such a product only streams b, which takes loads in flight on most multiprocessors."""
    tiles, steps = ceil_div(problem.n, 64), ceil_div(problem.k, _BLOCK_K)
    if 4 * tiles <= target.multiprocessors and steps >= 64:
        parts = 4
    elif steps < 8 or tiles <= target.multiprocessors < 2 * tiles:  # a split would be uneven
        parts = 1
    else:
        parts = 2
    width, stages = (16, 10) if problem.m <= 16 else (32, 8)  # two blocks to a multiprocessor
    return Tile(64, width, stages, split_k=parts, swap=1)
