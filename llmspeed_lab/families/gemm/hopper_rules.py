"""The rules by which the last two stages pick a tile and a schedule, and which is the faster."""

import functools
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.hopper_costs import (
    count_token_tiles,
    is_small,
    persistent_cycles,
    stream_k_cycles,
)
from llmspeed_lab.families.gemm.hopper_tiles import (
    BLOCK_K,
    STREAM_K_TILES,
    THIN_TILES,
    WHOLE_TILES,
    Tile,
    count_stages,
    resident_clusters,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import MOST_PARTS, schedule_of
from llmspeed_lab.jit.target import Target

FEW_TOKENS = 32
_SWITCHES = dict(persistent=1, tma_store=1, overlap=1, early_launch=1)
_LARGEST_TEAM = 4
_MANY_WAVES = 10

# With the usual squares, these reach most forms of tile on an H100, in one width each.
PERSISTENT_SAMPLES = (
    *((16, 1024, 1024), (16, 2048, 1024), (16, 2048, 4096), (16, 14336, 1024)),
    *((48, 2048, 1024), (64, 1024, 1024), (96, 1024, 4096), (320, 6144, 1024)),
)
STREAM_K_SAMPLES = (
    *((16, 1024, 1024), (96, 1024, 1024), (96, 4096, 1024), (256, 4096, 1024)),
    *((160, 14336, 1024), (256, 6144, 1024), (320, 6144, 1024), (512, 4096, 1024)),
)


class Choice(NamedTuple):
    cycles: float
    tuning: Tuning


def tune_persistent(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        return persistent_tuning(WHOLE_TILES[0], problem, target)
    return _best_persistent(problem, target).tuning


def tune_stream_k(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        return stream_k_tuning(STREAM_K_TILES[0], problem, target, 2 * problem.may_allocate)
    return _best_stream_k(problem, target).tuning


def prefers_stream_k(problem: GemmProblem, target: Target) -> bool:
    if target.emulated or problem.m <= FEW_TOKENS or not problem.n or is_small(problem):
        return False
    if _is_power_bound(problem, target):
        return False
    return _best_stream_k(problem, target).cycles < _best_persistent(problem, target).cycles


def persistent_tuning(tile: Tile, problem: GemmProblem, target: Target) -> Tuning:
    """A band of the widest tiles is 2,048 rows high, so that a wave is about square."""
    stages = count_stages(tile, problem, target)
    tuning = {name: value for name, value in tile._asdict().items() if name != "multicast_a"}
    band = 16 // tile.multicast if tile.block_n == 256 else 8
    return tuning | dict(stages=stages, band=band) | _SWITCHES


def stream_k_tuning(
    tile: Tile, problem: GemmProblem, target: Target, waves: int, parts: int = 4
) -> Tuning:
    stages = count_stages(tile, problem, target)
    tuning = {name: value for name, value in tile._asdict().items() if name != "split_k"}
    down = count_token_tiles(tile, problem)
    team = down if down <= _LARGEST_TEAM else 1
    return tuning | dict(stages=stages, streamed_waves=waves, parts=parts, team=team)


@functools.lru_cache(maxsize=16)  # a plan asks several times
def _best_persistent(problem: GemmProblem, target: Target) -> Choice:
    tiles = [*WHOLE_TILES, *(tile for tile in THIN_TILES if _suits_thin(tile, problem, target))]
    if _is_power_bound(problem, target):
        tiles = [tile for tile in tiles if tile.block_n == 256]
    cycles, tile = min((persistent_cycles(tile, problem, target), tile) for tile in tiles)
    return Choice(cycles, persistent_tuning(tile, problem, target))


def _is_power_bound(problem: GemmProblem, target: Target) -> bool:
    """Then the widest tile, which takes the least energy, gains more than a full last wave."""
    waves = problem.m * problem.n / (target.multiprocessors * 128 * 256)
    return waves >= _MANY_WAVES and min(problem.m, problem.n) >= 2048  # its edges waste little


def _suits_thin(tile: Tile, problem: GemmProblem, target: Target) -> bool:
    holds_all_tokens = problem.a_k_major and problem.m <= tile.block_n
    has_steps = problem.k >= 2 * BLOCK_K * (tile.split_k - 1)
    blocks = tile.count_clusters(problem.m, problem.n) * tile.split_k
    needs_parts = tile.split_k == 1 or blocks <= 3 * target.multiprocessors
    return (holds_all_tokens or not tile.swap) and has_steps and needs_parts


@functools.lru_cache(maxsize=16)
def _best_stream_k(problem: GemmProblem, target: Target) -> Choice:
    return min(_stream_k_choices(problem, target), key=attrgetter("cycles"))


def _stream_k_choices(problem: GemmProblem, target: Target) -> Iterator[Choice]:
    """Only 16-bit results can be transposed on their way to TMA."""
    may_swap = problem.a_k_major and problem.out_dtype != torch.float32 and problem.n % 8 == 0
    for tile in (tile for tile in STREAM_K_TILES if may_swap or not tile.swap):
        whole = stream_k_tuning(tile, problem, target, waves=0)
        for cuts in ({}, *_cuts(tile, whole["team"], problem, target)):
            tuning = whole | cuts
            schedule = schedule_of(problem.m, problem.n, problem.k, tuning, target.multiprocessors)
            yield Choice(stream_k_cycles(tile, schedule, problem, target), tuning)


def _cuts(tile: Tile, team: int, problem: GemmProblem, target: Target) -> Iterator[Tuning]:
    """The last two waves in equal shares, or each tile of the last one in equal parts."""
    if not problem.may_allocate:
        return
    yield dict(streamed_waves=2)
    workers = max(resident_clusters(tile.cluster_size, target.multiprocessors) // team, 1)
    left_over = tile.count_clusters(problem.m, problem.n) // team % workers
    if 0 < 2 * left_over <= workers:
        yield dict(streamed_waves=1, parts=min(workers // left_over, MOST_PARTS))
