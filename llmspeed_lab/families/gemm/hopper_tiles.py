"""The rule by which gemm/persistent picks its tiles."""

import math
from typing import NamedTuple

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

BLOCK_K = 64
FEW_TOKENS = 32
_SWITCHES = dict(band=8, persistent=1, tma_store=1, early_launch=1)

# In clock cycles, fitted to an H100's times for products of many shapes.
_MULTIPLY_ADDS_PER_CYCLE = 2048  # by one multiprocessor
_MULTICAST_ROW_CYCLES = 0.7  # to receive a row of 128 bytes that is shared; any other takes one
_SHORT_DETOUR = 1  # more for a row that starts off a line of 128 bytes
_LONG_DETOUR = 2  # or off a sector of 32
_UNHIDDEN_LOADING = 0.2  # the share of the loads' time that is lost even under long products
_IDLE_GAIN = 0.15  # of what idle multiprocessors lose, the others win back by a higher clock
_MULTICAST_CYCLES = 1500  # once, for a cluster to start and to end
_FEW_ROWS = 256  # with more, so many low tiles read each tile of b that multicast saves no time
_SPLIT_LOADING = 1.4  # loads are slower where neighbouring blocks read different parts of k
_ADDING_UP_CYCLES = 25  # times the root of the number of partial sums in a split tile
_SHARE_FOR_LARGE_CLUSTERS = 0.91  # of the multiprocessors: clusters above two leave some unused


class Tile(NamedTuple):
    block_m: int
    block_n: int
    stages: int  # mostly as many as fit
    multicast: int = 1
    split_k: int = 1
    swap: int = 0

    @property
    def cluster_size(self) -> int:
        return self.multicast * self.split_k


TILES = (
    Tile(128, 256, 4, multicast=2),
    Tile(128, 256, 4),
    Tile(192, 192, 4, multicast=2),
    Tile(192, 192, 4),
    Tile(192, 96, 5),
    Tile(128, 224, 4, multicast=2),
    Tile(128, 192, 5),
    Tile(128, 160, 5),
    Tile(128, 144, 5),
    Tile(128, 144, 6, split_k=3, swap=1),  # for a few rows more than 128
    Tile(128, 128, 6),
    Tile(128, 96, 6),
    Tile(64, 192, 6, split_k=8),
    Tile(64, 128, 8, multicast=2),
    Tile(64, 128, 8),
    Tile(64, 96, 8),
    Tile(64, 80, 8),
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
    *((140, 4096, 14336), (176, 11008, 4096), (320, 576, 14336), (768, 768, 8192)),
)


def tune_persistent(problem: GemmProblem, target: Target) -> Tuning:
    return (TILES[0] if target.emulated else tile_for(problem, target))._asdict() | _SWITCHES


def tile_for(problem: GemmProblem, target: Target) -> Tile:
    is_short_and_wide = problem.k <= 1024 and problem.n >= 3072  # which fills the GPU as it is
    if problem.m <= FEW_TOKENS and problem.a_k_major and not is_short_and_wide:
        return _swapped_tile(problem, target)
    suitable = (tile for tile in TILES if not tile.swap or _may_swap(tile, problem))
    return min(suitable, key=lambda tile: cycles(tile, problem, target))


def step_cycles(
    tile: Tile, blocks: int, target: Target, problem: GemmProblem | None = None
) -> float:
    """Large tiles load less for what they multiply. With no `problem`, the layouts are the best."""
    b_rows, detours, gains_by_sharing = tile.block_n, 0.0, tile.multicast > 1
    if problem:
        if not problem.b_k_major:
            b_rows = round_up(b_rows, BLOCK_K)  # it comes in whole panels
        a_detour = _detour(problem.k if problem.a_k_major else problem.m)
        b_detour = _detour(problem.k if problem.b_k_major else problem.n)
        if b_rows != tile.block_n:  # then its panels start off a line
            b_detour = _LONG_DETOUR
        detours = tile.block_m * a_detour + b_rows / tile.multicast * b_detour
        gains_by_sharing &= tile.block_m > 64 or problem.m <= _FEW_ROWS
    received = tile.block_m + b_rows * (_MULTICAST_ROW_CYCLES if gains_by_sharing else 1)
    if tile.split_k > 1:
        received *= _SPLIT_LOADING
    sharing_a_path = 2 if 2 * blocks > target.multiprocessors else 1  # they load in pairs
    loading = sharing_a_path * received + detours
    multiplying = tile.block_m * tile.block_n * BLOCK_K / _MULTIPLY_ADDS_PER_CYCLE
    return max(multiplying, loading) + _UNHIDDEN_LOADING * loading


def count_blocks(tile: Tile, m: int, n: int) -> int:
    rows, cols = (n, m) if tile.swap else (m, n)
    clusters = ceil_div(rows, tile.block_m * tile.multicast) * ceil_div(cols, tile.block_n)
    return clusters * tile.cluster_size


def _may_swap(tile: Tile, problem: GemmProblem) -> bool:
    return problem.m <= tile.block_n and problem.a_k_major and problem.b_k_major


def cycles(tile: Tile, problem: GemmProblem, target: Target) -> float:
    """Small tiles are slower, but they leave less of the GPU idle in the last round."""
    blocks = count_blocks(tile, problem.m, problem.n)
    step = step_cycles(tile, blocks, target, problem)
    steps = ceil_div(problem.k or 1, BLOCK_K * tile.split_k)
    meeting = _MULTICAST_CYCLES * (tile.multicast > 1)
    partial_sums = tile.split_k * tile.block_m * tile.block_n * (tile.split_k > 1)
    adding_up = _ADDING_UP_CYCLES * math.sqrt(partial_sums)
    at_once = target.multiprocessors * (_SHARE_FOR_LARGE_CLUSTERS if tile.cluster_size > 2 else 1)
    rounds: float = math.ceil(blocks / at_once)
    if rounds > 1:
        rounds -= _IDLE_GAIN * (rounds - blocks / at_once)
    return meeting + rounds * (steps * step + adding_up)


def _detour(pitch: int) -> int:
    return _LONG_DETOUR if pitch % 16 else _SHORT_DETOUR if pitch % 64 else 0


def _swapped_tile(problem: GemmProblem, target: Target) -> Tile:
    """Such a product only streams b, which takes loads in flight on most multiprocessors."""
    tiles, steps = ceil_div(problem.n, 64), ceil_div(problem.k, BLOCK_K)
    if 4 * tiles <= target.multiprocessors and steps >= 64:
        parts = 4
    elif steps < 8 or tiles <= target.multiprocessors < 2 * tiles:  # a split would be uneven
        parts = 1
    else:
        parts = 2
    width, stages = (16, 10) if problem.m <= 16 else (32, 8)  # two blocks to a multiprocessor
    return Tile(64, width, stages, split_k=parts, swap=1)
