"""The host's side of gemm/stream_k: its schedule, and the workspace for it."""

import math
import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.stage import Overrides, Tuning
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.call import GEMM_PARAMS, GemmStage, Launcher
from llmspeed_lab.families.gemm.hopper_tiles import (
    BLOCK_K,
    WIDEST,
    Tile,
    count_stream_k_stages,
    resident_clusters,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

MOST_PARTS = 8
_LARGEST_CLUSTER = 8
_SHAPE = ("block_n", "stages", "multicast", "multicast_a")
_MOST_STREAMED_STEPS = 2**31 - 1
_EMULATED_MULTIPROCESSORS = 10  # on the one that the emulator has, no tile would ever be cut
_READY = secrets.randbits(64) - 2**63  # StreamKParams::ready


class Schedule(NamedTuple):
    """cuda/gemm/stream_k_scheduler.cuh follows it. A team's tiles count as one."""

    workers: int
    tiles: int
    steps: int  # of a tile
    whole_tiles: int
    shares: int  # into which the other tiles' steps are cut
    team: int  # the clusters in a worker

    @property
    def streamed_steps(self) -> int:
        return (self.tiles - self.whole_tiles) * self.steps


class Cuts(NamedTuple):
    streamed_waves: int = 0  # with the last one, which is not full
    parts: int = 4  # no tile has far more
    team: int = 1


def schedule_of(problem: GemmProblem, tile: Tile, cuts: Cuts, multiprocessors: int) -> Schedule:
    tiles, steps = tile.count_clusters(problem.m, problem.n), ceil_div(problem.k, BLOCK_K)
    clusters = resident_clusters(tile.cluster_size, multiprocessors)
    fewest = ceil_div(tiles, ceil_div(tiles, clusters))  # that need no further wave
    uncut = Schedule(fewest, tiles, steps, tiles, 1, 1)

    team = math.gcd(min(cuts.team, clusters), tiles)
    most, tiles = clusters // team, tiles // team
    whole = max(ceil_div(tiles, most) - cuts.streamed_waves, 0) * most
    streamed = tiles - whole
    if tiles % most == 0 or not 0 < streamed * steps <= _MOST_STREAMED_STEPS:
        return uncut
    shares = min(most, streamed * min(cuts.parts, steps))
    return Schedule(most if whole else shares, tiles, steps, whole, shares, team)


@dataclass(frozen=True, eq=False, repr=False)
class StreamKStage(GemmStage):
    params = Struct(
        "StreamKParams",
        gemm=GEMM_PARAMS,
        partials=POINTER,
        flags=POINTER,
        ready=INT64,
        schedule=Struct("StreamKSchedule", **dict.fromkeys(Schedule._fields[:-1], INT)),
        team=INT,
        **dict.fromkeys(_SHAPE, INT),
    )
    arguments = (*_SHAPE, *Cuts._fields)

    def tuning(self, problem: GemmProblem, target: Target, overrides: Overrides = ()) -> Tuning:
        """The rule's width and stages give way to a tile that has no room for them."""
        given = dict(overrides)
        tuning = self.tuning_rule(problem, target) | given
        tuning["block_n"] = given.get("block_n", min(tuning["block_n"], WIDEST[tuning["block_m"]]))
        tuning["stages"] = given.get("stages", count_stream_k_stages(Tile.of(tuning), problem))
        _check_fits(tuning, problem)
        return tuning

    def workspace_bytes(
        self, problem: GemmProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        tuning = self.tuning(problem, target, overrides)
        return sum(_workspace(_schedule(problem, target, tuning), tuning))

    def launcher(self, problem: GemmProblem, target: Target, overrides: Overrides) -> Launcher:
        kernel, pack = self.kernel(problem, target, overrides), self.params.pack
        tuning = self.tuning(problem, target, overrides)
        schedule = _schedule(problem, target, tuning)
        partials, flags = _workspace(schedule, tuning)
        arguments = (*schedule, *(tuning[name] for name in _SHAPE))

        def launch_with_workspace(fields: tuple[float, ...], used: tuple[Any, ...]) -> None:
            workspace = used[0].new_empty(partials + flags, dtype=torch.uint8)
            start = workspace.data_ptr()
            kernel.launch(
                pack(*fields, start, start + partials, _READY, *arguments), (*used, workspace)
            )

        if flags:
            return launch_with_workspace
        return lambda fields, used: kernel.launch(pack(*fields, 0, 0, 0, *arguments), used)


def _check_fits(tuning: Tuning, problem: GemmProblem) -> None:
    """No compiler sees these arguments."""
    tile = Tile.of(tuning)
    limits = (
        ("block_n", tile.block_n, WIDEST[tile.block_m], "a thread has the registers for"),
        ("stages", tuning["stages"], count_stream_k_stages(tile, problem), "shared memory holds"),
        ("multicast × multicast_a", tile.cluster_size, _LARGEST_CLUSTER, "a cluster can have"),
    )
    for name, value, most, reason in limits:
        if value > most:
            size = f"{tile.block_m}×{tile.block_n}"
            raise InputError(f"{name} is {value}, but with tiles of {size} {reason} only {most}")


def _schedule(problem: GemmProblem, target: Target, tuning: Tuning) -> Schedule:
    multiprocessors = _EMULATED_MULTIPROCESSORS if target.emulated else target.multiprocessors
    cuts = Cuts(*(tuning[name] for name in Cuts._fields))
    return schedule_of(problem, Tile.of(tuning), cuts, multiprocessors)


def _workspace(schedule: Schedule, tuning: Tuning) -> tuple[int, int]:
    """The bytes of the partial sums and of the flags, which have a place for each 16 rows."""
    blocks = (
        schedule.workers
        * schedule.team
        * Tile.of(tuning).cluster_size
        * bool(schedule.streamed_steps)
    )
    places = blocks * tuning["block_m"] // 16
    return 4 * places * 16 * tuning["block_n"], 8 * places
