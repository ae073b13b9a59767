"""The host's side of gemm/stream_k: its schedule, and the workspace for it."""

import math
import secrets
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.stage import Overrides, Tuning
from llmspeed_lab.families.gemm.call import GEMM_PARAMS, GemmStage, Launcher
from llmspeed_lab.families.gemm.hopper_tiles import BLOCK_K, Tile, resident_clusters
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

MOST_PARTS = 8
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


def schedule_of(m: int, n: int, k: int, tuning: Tuning, multiprocessors: int) -> Schedule:
    """`streamed_waves` counts the last one, which is not full. No tile has far over `parts`."""
    tile = _tile_of(tuning)
    tiles, steps = tile.count_clusters(m, n), ceil_div(k, BLOCK_K)
    clusters = resident_clusters(tile.cluster_size, multiprocessors)
    fewest = ceil_div(tiles, ceil_div(tiles, clusters))  # that need no further wave
    uncut = Schedule(fewest, tiles, steps, tiles, 1, 1)

    team = math.gcd(min(tuning["team"], clusters), tiles)
    most, tiles = clusters // team, tiles // team
    whole = max(ceil_div(tiles, most) - tuning["streamed_waves"], 0) * most
    streamed = tiles - whole
    if tiles % most == 0 or not 0 < streamed * steps <= _MOST_STREAMED_STEPS:
        return uncut
    shares = min(most, streamed * min(tuning["parts"], steps))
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
    )
    arguments = ("streamed_waves", "parts", "team")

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

        def launch_with_workspace(fields: tuple[float, ...], used: tuple[Any, ...]) -> None:
            workspace = used[0].new_empty(partials + flags, dtype=torch.uint8)
            start = workspace.data_ptr()
            kernel.launch(
                pack(*fields, start, start + partials, _READY, *schedule), (*used, workspace)
            )

        if flags:
            return launch_with_workspace
        return lambda fields, used: kernel.launch(pack(*fields, 0, 0, 0, *schedule), used)


def _tile_of(tuning: Tuning) -> Tile:
    return Tile(*(tuning.get(name, 1) for name in Tile._fields))


def _schedule(problem: GemmProblem, target: Target, tuning: Tuning) -> Schedule:
    multiprocessors = _EMULATED_MULTIPROCESSORS if target.emulated else target.multiprocessors
    return schedule_of(problem.m, problem.n, problem.k, tuning, multiprocessors)


def _workspace(schedule: Schedule, tuning: Tuning) -> tuple[int, int]:
    """The bytes of the partial sums and of the flags, which have a place for each consumer warp."""
    blocks = (
        schedule.workers
        * schedule.team
        * _tile_of(tuning).cluster_size
        * bool(schedule.streamed_steps)
    )
    warps = blocks * tuning["block_m"] // 16
    return 4 * warps * 16 * tuning["block_n"], 8 * warps
