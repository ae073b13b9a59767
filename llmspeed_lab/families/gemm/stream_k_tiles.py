"""The rule by which gemm/stream_k picks its tile and its schedule, and when it is the faster."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.hopper_tiles import (
    FEW_TOKENS,
    Tile,
    count_blocks,
    cycles,
    step_cycles,
    tile_for,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import schedule_of
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

# In clock cycles, fitted like those of hopper_tiles.py.
_START = 2700  # more than gemm/persistent's
_EPILOGUE_PER_OUTPUT = 0.28  # for each tile of a block
_FIX_UP = 2700
_FIX_UP_PER_OUTPUT = 0.175  # for each partial tile that a block stores or loads
_OUT_OF_STEP = 0.1  # of the streamed steps' time
_IDLE_GAIN = 0.2  # of what idle multiprocessors lose, the others win back by a higher clock
_BYTES_PER_CYCLE = 1650  # from DRAM
_OVERLAP = 4  # the norm by which that time joins the rest
_L2_BYTES = 20e6  # that all multiprocessors can share
_LARGEST_TEAM = 4
_MARGIN = 0.985  # a near tie goes to gemm/persistent

TILES = (
    Tile(128, 256, 4, multicast=2),
    Tile(128, 128, 6, multicast=2),
    Tile(128, 240, 4, multicast=2, swap=1),
    Tile(128, 208, 5, multicast=2, swap=1),
    Tile(128, 176, 5, multicast=2, swap=1),
    Tile(128, 160, 5, multicast=2, swap=1),
    Tile(128, 144, 6, multicast=2, swap=1),
    Tile(192, 176, 4, swap=1),
    Tile(192, 160, 4, swap=1),
    Tile(192, 144, 4, swap=1),
    Tile(64, 96, 8, multicast=2, swap=1),
    Tile(64, 80, 8, multicast=2, swap=1),
)
# With the usual squares, these reach every tile on an H100.
SAMPLE_SIZES = (
    *((992, 4096, 4096), (224, 4096, 4096), (896, 4096, 4096), (736, 4096, 4096)),
    *((672, 4096, 4096), (608, 4096, 4096), (288, 4096, 4096), (1056, 4096, 4096)),
    *((608, 6144, 4096), (864, 4096, 4096), (96, 4096, 4096), (64, 4096, 4096)),
)


def tune_stream_k(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        return _tuning(TILES[0], problem, 2 * problem.may_allocate)
    return min(_choices(problem, target), key=lambda choice: choice[0])[1]


def prefers_stream_k(problem: GemmProblem, target: Target) -> bool:
    if target.emulated or problem.m <= FEW_TOKENS or not problem.n:
        return False
    tile = tile_for(problem, target)
    waves = ceil_div(count_blocks(tile, problem.m, problem.n), target.multiprocessors)
    whole = _with_memory(cycles(tile, problem, target) + _epilogues(tile, waves), problem)
    return any(streamed < _MARGIN * whole for streamed, _ in _choices(problem, target))


def _choices(problem: GemmProblem, target: Target) -> Iterator[tuple[float, Tuning]]:
    """Each with its cycles. Only 16-bit results can be transposed on their way to TMA."""
    may_swap = problem.a_k_major and problem.out_dtype != torch.float32 and problem.n % 8 == 0
    for tile in (tile for tile in TILES if may_swap or not tile.swap):
        for waves in range(3 if problem.may_allocate else 1):
            tuning = _tuning(tile, problem, waves)
            yield _cycles(tile, tuning, problem, target), tuning


def _tuning(tile: Tile, problem: GemmProblem, waves: int) -> Tuning:
    down = _token_tiles(tile, problem)
    tuning = {name: value for name, value in tile._asdict().items() if name != "split_k"}
    return tuning | dict(streamed_waves=waves, parts=4, team=down if down <= _LARGEST_TEAM else 1)


def _token_tiles(tile: Tile, problem: GemmProblem) -> int:
    return ceil_div(problem.m or 1, tile.block_n if tile.swap else tile.block_m * tile.multicast)


def _cycles(tile: Tile, tuning: Tuning, problem: GemmProblem, target: Target) -> float:
    schedule = schedule_of(problem.m, problem.n, problem.k, tuning, target.multiprocessors)
    workers, tiles, steps, whole_tiles, shares, team = schedule
    as_multiplied = _transposed(problem) if tile.swap else problem
    step = step_cycles(tile, workers * team * tile.multicast, target, as_multiplied)
    share = ceil_div(schedule.streamed_steps, shares)
    busiest = ceil_div(whole_tiles, workers) * steps + share
    even = tiles * team * tile.multicast * steps / target.multiprocessors
    total = _START + (busiest - _IDLE_GAIN * (busiest - even)) * step
    total += _epilogues(tile, ceil_div(tiles, workers))
    if streamed := tiles - whole_tiles:
        cuts_evenly = shares % streamed == 0
        partials = ceil_div(shares, streamed) + (not cuts_evenly)
        total += _FIX_UP + partials * _FIX_UP_PER_OUTPUT * tile.block_m * tile.block_n
        # Blocks at different places of k share nothing in L2, unless it holds the operands whole.
        if not cuts_evenly and team < _token_tiles(tile, problem) and _bytes(problem) > _L2_BYTES:
            total += _OUT_OF_STEP * share * step
    return _with_memory(total, problem)


def _transposed(p: GemmProblem) -> GemmProblem:
    return replace(p, m=p.n, n=p.m, a_k_major=p.b_k_major, b_k_major=p.a_k_major)


def _epilogues(tile: Tile, waves: int) -> float:
    return waves * _EPILOGUE_PER_OUTPUT * tile.block_m * tile.block_n


def _bytes(problem: GemmProblem) -> int:
    return 2 * ((problem.m + problem.n) * problem.k + problem.m * problem.n)


def _with_memory(others: float, problem: GemmProblem) -> float:
    memory = _bytes(problem) / _BYTES_PER_CYCLE
    return float((others**_OVERLAP + memory**_OVERLAP) ** (1 / _OVERLAP))
