"""What lesson 24's pictures are drawn from: runs of the kernel and its headers on the emulator."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.lessons.drawing.hopper_traces import WARPGROUP_WARPS
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.replay import Model, Timed, replay
from llmspeed_lab.lessons.drawing.timeline import Span
from llmspeed_lab.multiples import ceil_div

BLOCK_Q, BLOCK_KV, CONSUMERS, WARP_ROWS = 128, 128, 2, 16
STEPS = 6  # of the tile in the timeline
WORKERS = 132

# Warps that want a unit at the same time share it, because each asks for a little at a time.
# Copies were lesson 17's subject, and would only add gaps that the picture does not explain.
MODEL = Model(multiply_queue=128, copied_bytes_per_cycle=math.inf, copy_latency=0)
_EXPONENTIALS_AT_A_TIME = 128
MAXIMA_CYCLES = 128  # before a step's first exponential


class Step(NamedTuple):
    """When a consumer's first warp has each of its units at work, in pieces."""

    scores: list[Span]
    maxima: list[Span]
    exponentials: list[Span]
    values: list[Span]


class QueryTile(NamedTuple):
    head: int
    place: int  # in the sequence

    @property
    def causal_steps(self) -> int:
        return ceil_div((self.place + 1) * BLOCK_Q, BLOCK_KV)


# A consumer commits its products in the order S0, S1 V0, S2 V1, ..., and the last V on its own.
SCORES_GROUPS = [0, *range(1, 2 * STEPS - 1, 2)]
VALUES_GROUPS = [*range(2, 2 * STEPS - 1, 2), 2 * STEPS - 1]


@functools.cache
def events_of_tile(head_dim: int, overlap: bool, take_turns: bool) -> tuple[Event, ...]:
    q, k = (torch.zeros(1, 1, rows, head_dim).half() for rows in (BLOCK_Q, STEPS * BLOCK_KV))
    tuning = dict(block_q=BLOCK_Q, block_kv=BLOCK_KV, overlap=overlap, take_turns=take_turns)
    return tuple(log_events(stage("attention/flash_hopper"), q, k, k, **tuning))


def steps_in_time(head_dim: int, overlap: bool, take_turns: bool) -> list[list[Step]]:
    """For each consumer, its steps. The other three tensor cores do the same as the first."""
    events = events_of_tile(head_dim, overlap, take_turns)
    warps = sorted({event.warp for event in events})
    programs = (_with_softmax(event for event in events if event.warp == warp) for warp in warps)
    timeline = replay([event for program in programs for event in program], MODEL)
    return [
        [_step_of(timeline, consumer * WARPGROUP_WARPS, step) for step in range(STEPS)]
        for consumer in range(CONSUMERS)
    ]


def _with_softmax(program: Iterable[Event]) -> Iterator[Event]:
    """A softmax comes after the wait for its scores, and after the releases that follow that."""
    step, awaited = 0, -1
    for event in program:
        has_scores = step < STEPS and SCORES_GROUPS[step] <= awaited
        repeats_wait = event.kind == "multiply wait" and event.turn == awaited
        if has_scores and event.kind != "arrive" and not repeats_wait:
            maxima = Event("arithmetic", event.block, event.warp, -1, step, MAXIMA_CYCLES)
            piece = maxima._replace(kind="exponentials", amount=_EXPONENTIALS_AT_A_TIME)
            yield from [maxima, *[piece] * (WARP_ROWS * BLOCK_KV // piece.amount)]
            step += 1
        if event.kind == "multiply wait":
            awaited = event.turn
        yield event


def _step_of(timeline: list[Timed], warp: int, step: int) -> Step:
    def of(kind: str, turn: int) -> list[Timed]:
        wanted = kind, warp, turn
        return [t for t in timeline if (t.event.kind, t.event.warp, t.event.turn) == wanted]

    return Step(
        scores=[timed.work for timed in of("multiply", SCORES_GROUPS[step])],
        maxima=[timed.held for timed in of("arithmetic", step)],
        exponentials=[timed.work for timed in of("exponentials", step)],
        values=[timed.work for timed in of("multiply", VALUES_GROUPS[step])],
    )


def lazy_shifts(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For [steps, WARP_ROWS, BLOCK_KV] scores: each row's shifts, and which steps rescale."""
    steps = len(scores)
    shifts, moved = torch.empty(steps, WARP_ROWS), torch.empty(steps, dtype=torch.int32)
    probes_beside(__file__).follow_shifts(scores, steps, shifts, moved)
    return shifts, moved.bool()


def dealt_by_scheduler(heads: int, tiles_per_head: int) -> list[list[QueryTile]]:
    """Each worker's tiles under a causal mask, in the order in which it takes them."""
    rounds = ceil_div(heads * tiles_per_head, WORKERS)
    taken = torch.full((WORKERS, rounds, 2), -1, dtype=torch.int32)
    probes_beside(__file__).deal_causal_tiles(heads, tiles_per_head, WORKERS, rounds, taken)
    return [[QueryTile(head, place) for head, place in own if head >= 0] for own in taken.tolist()]


def dealt_plainly(heads: int, tiles_per_head: int) -> list[list[QueryTile]]:
    tiles = [QueryTile(head, place) for head in range(heads) for place in range(tiles_per_head)]
    return [tiles[worker::WORKERS] for worker in range(WORKERS)]
