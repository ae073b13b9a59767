"""The rules by which the last two stages pick a tile and a schedule, and which is the faster."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.hopper_costs import (
    count_token_tiles,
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
    count_stream_k_stages,
    resident_clusters,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import MOST_PARTS, Cuts, schedule_of
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

FEW_TOKENS, _NARROWEST = 32, 16
_SWITCHES = dict(persistent=1, tma_store=1, overlap=1, early_launch=1)
_LARGEST_TEAM = 4
_MANY_WAVES = 10
_LEAST_K_TO_CUT = 2048
_MOST_STEPS_OF_MANY_TILES = 48
_LEAST_ENERGY = Tile(128, 256, multicast=2)

# With the usual squares, these reach most forms of tile on an H100, in one width each.
PERSISTENT_SAMPLES = (
    *((16, 1024, 1024), (16, 2048, 1024), (16, 4096, 1024), (16, 14336, 1024)),
    *((48, 1024, 1024), (96, 6144, 1024), (320, 6144, 1024), (512, 14336, 1024)),
)
STREAM_K_SAMPLES = (
    *((96, 1024, 1024), (96, 14336, 1024), (256, 6144, 1024)),
    *((320, 1536, 1024), (320, 6144, 1024), (320, 14336, 1024)),
)


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    cuts: Cuts = Cuts()


def tune_persistent(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        return persistent_tuning(WHOLE_TILES[0], problem, target)
    return persistent_tuning(_best_persistent(problem, target).tile, problem, target)


def tune_stream_k(problem: GemmProblem, target: Target) -> Tuning:
    if target.emulated:
        cuts = Cuts(2 * problem.may_allocate, team=_team(_LEAST_ENERGY, problem))
        return stream_k_tuning(_LEAST_ENERGY, cuts, problem)
    _, tile, cuts = _best_stream_k(problem, target)
    return stream_k_tuning(tile, cuts, problem)


def prefers_stream_k(problem: GemmProblem, target: Target) -> bool:
    if target.emulated or problem.m <= FEW_TOKENS or not problem.n:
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


def stream_k_tuning(tile: Tile, cuts: Cuts, problem: GemmProblem) -> Tuning:
    tuning = {name: value for name, value in tile._asdict().items() if name != "split_k"}
    return tuning | dict(stages=count_stream_k_stages(tile, problem)) | cuts._asdict()


@functools.lru_cache(maxsize=16)  # a plan asks several times
def _best_persistent(problem: GemmProblem, target: Target) -> Choice:
    return min(persistent_choices(problem, target))


@functools.lru_cache(maxsize=16)
def _best_stream_k(problem: GemmProblem, target: Target) -> Choice:
    return min(stream_k_choices(problem, target))


def persistent_choices(problem: GemmProblem, target: Target) -> Iterator[Choice]:
    tiles = [tile for tile in THIN_TILES if _suits_thin(tile, problem, target)]
    if problem.m > _NARROWEST or not problem.a_k_major:  # or they would be mostly rows of zeros
        tiles += WHOLE_TILES
    if _is_power_bound(problem, target):
        tiles = [tile for tile in tiles if tile.block_n == 256]
    return (Choice(persistent_cycles(tile, problem, target), tile) for tile in tiles)


def _is_power_bound(problem: GemmProblem, target: Target) -> bool:
    """Then the widest tile, which takes the least energy, gains more than a full last wave."""
    waves = problem.m * problem.n / (target.multiprocessors * 128 * 256)
    return waves >= _MANY_WAVES and min(problem.m, problem.n) >= 2048  # its edges waste little


def _suits_thin(tile: Tile, problem: GemmProblem, target: Target) -> bool:
    if tile.swap:
        most_tokens = tile.block_n * (4 if tile.block_n >= 48 else 1)
        suits_tokens = problem.a_k_major and problem.m <= most_tokens
    else:
        suits_tokens = not problem.a_k_major or problem.m > 4 * tile.block_n
    has_steps = problem.k >= 2 * BLOCK_K * (tile.split_k - 1)
    blocks = tile.count_clusters(problem.m, problem.n) * tile.split_k
    if tile.swap and problem.m > 2 * tile.block_n:
        # Over a longer k, three tiles of tokens gain nothing, and at some sizes lose a third.
        is_short = problem.k <= _MOST_STEPS_OF_MANY_TILES * BLOCK_K * tile.split_k
        suits_tokens = suits_tokens and is_short and blocks <= target.multiprocessors
    needs_parts = tile.split_k == 1 or blocks <= 3 * target.multiprocessors
    return suits_tokens and has_steps and needs_parts


def stream_k_choices(problem: GemmProblem, target: Target) -> Iterator[Choice]:
    for widest in [_LEAST_ENERGY] if _is_power_bound(problem, target) else STREAM_K_TILES:
        for tile, cuts in _narrowed(widest, problem, target):
            schedule = schedule_of(problem, tile, cuts, target.multiprocessors)
            yield Choice(stream_k_cycles(tile, schedule, problem, target), tile, cuts)


def _narrowed(widest: Tile, problem: GemmProblem, target: Target) -> set[tuple[Tile, Cuts]]:
    """The widths that fill whole waves, or a simple share of one, and those that pad the least."""
    rows, cols = (problem.n, problem.m) if widest.swap else (problem.m, problem.n)
    down = ceil_div(rows or 1, widest.block_m * widest.multicast)
    fewest = ceil_div(cols or 1, widest.block_n * widest.multicast_a)
    resident = resident_clusters(widest.cluster_size, target.multiprocessors)

    def narrowed_to(across: int) -> Tile:
        width = round_up(ceil_div(cols or 1, across * widest.multicast_a), 8)
        return widest._replace(block_n=width)

    waves = ceil_div(down * fewest, resident)
    whole = {narrowed_to(count * resident // down) for count in (waves, waves + 1)}
    found = {(tile, Cuts()) for tile in whole}
    if problem.may_allocate and problem.k >= _LEAST_K_TO_CUT:
        acrosses = {fewest, fewest + 1, *(resident // parts // down for parts in (2, 3, 4))}
        for tile in {narrowed_to(across) for across in acrosses if across >= fewest}:
            found |= {(tile, cuts) for cuts in _cuts(tile, problem, resident)}
    return found


def _cuts(tile: Tile, problem: GemmProblem, resident: int) -> Iterator[Cuts]:
    """Each tile of the last wave in equal parts, or the last two waves in equal shares.

    Shares of less than a tile are slow, for most both hand a part on and take one over.
    """
    team = _team(tile, problem)
    workers, tiles = max(resident // team, 1), tile.count_clusters(problem.m, problem.n) // team
    if 0 < 2 * (left_over := tiles % workers) <= workers:
        yield Cuts(streamed_waves=1, parts=min(workers // left_over, MOST_PARTS), team=team)
    if tiles > workers:
        yield Cuts(streamed_waves=2, team=team)


def _team(tile: Tile, problem: GemmProblem) -> int:
    token_tiles = count_token_tiles(tile, problem)
    return token_tiles if token_tiles <= _LARGEST_TEAM else 1
