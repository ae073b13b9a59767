"""What lesson 32's pictures are drawn from: the kernel's tasks, and the steps of one block."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.families.gemm import STEP_K, GroupedCase
from llmspeed_lab.lessons.drawing.hopper_traces import EMULATED_MULTIPROCESSORS
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.replay import Model, replay
from llmspeed_lab.lessons.drawing.timeline import Span, covering
from llmspeed_lab.multiples import ceil_div

Sizes = tuple[int, ...]

TILE, SLOTS = 64, 4  # as in probes.cu
SIDE = 2 * TILE  # of the small products, wherever the groups do not decide it
MODEL = replace(Model(), multiply_adds_per_cycle=2 * Model().multiply_adds_per_cycle)  # for FP8


class Task(NamedTuple):
    """WorkTile in gemm/tile_scheduler.cuh."""

    a_row: int
    b_row: int
    first_step: int
    steps: int
    row: int
    col: int
    end_row: int


@functools.cache
def tasks_of(sizes: Sizes, *, along_k: bool) -> list[Task]:
    """What the kernel's own `work_for` says of each tile."""
    m, k = (SIDE, sum(sizes)) if along_k else (sum(sizes), SIDE)
    most_tiles = len(sizes) * ceil_div(m, TILE) * SIDE // TILE
    fields = torch.full((most_tiles, len(Task._fields)), -1, dtype=torch.int32)
    on_device = torch.tensor(sizes, dtype=torch.int32)
    probes_beside(__file__).list_tasks(along_k, on_device, len(sizes), m, SIDE, k, fields)
    return [Task(*task) for task in fields.tolist() if task[0] >= 0]


class Step(NamedTuple):
    """One turn of a block's ring."""

    group: int
    column: int  # of a and of b, where its boxes begin
    flight: Span


@functools.cache
def steps_of_first_block(sizes: Sizes) -> list[Step]:
    """Its tasks say where each step's boxes lie, and its events when they are on their way."""
    inputs = GroupedCase(sizes, SIDE, SIDE, along_k=True).make_inputs("cpu")
    tuning = dict(block_m=TILE, block_n=TILE, stages=SLOTS, multicast=1)
    events = log_events(stage("gemm/grouped"), *inputs, **tuning)
    flights = defaultdict(list)
    for timed in replay(_with_one_producer([e for e in events if e.block == 0]), MODEL):
        if timed.event.kind == "load":
            flights[timed.event.barrier, timed.event.turn].append(timed.work)
    places = [
        (task.row // SIDE, step * STEP_K)
        for task in tasks_of(sizes, along_k=True)[::EMULATED_MULTIPROCESSORS]
        for step in range(task.first_step, task.first_step + task.steps)
    ]
    turns = zip(places, flights.values(), strict=True)
    return [Step(*place, covering(boxes)) for place, boxes in turns]


def _with_one_producer(events: Sequence[Event]) -> list[Event]:
    """The kernel has a producer for each slot. Only a single one could rewrite a map in order."""
    producers = {event.warp for event in events if event.kind == "load"}
    turns: dict[tuple[int, int], list[Event]] = {}  # each is the wait for a slot, and its loads
    latest_wait = {}
    for event in (each for each in events if each.warp in producers):
        merged = event._replace(warp=min(producers))
        if event.kind == "wait":
            latest_wait[event.warp] = merged
        elif event.kind == "load":
            turns.setdefault((event.barrier, event.turn), [latest_wait[event.warp]]).append(merged)
    consumers = [event for event in events if event.warp not in producers]
    awaited = [(e.barrier, e.turn) for e in consumers if e.warp == 0 and e.kind == "wait"]
    return consumers + [event for phase in awaited for event in turns.get(phase, [])]


def rewrites_of(steps: Sequence[Step]) -> list[float]:
    """When a map would have to turn to each group: as the first load of that group starts."""
    return [next(own).flight[0] for _, own in itertools.groupby(steps, lambda step: step.group)]


def exposures_of(steps: Sequence[Step]) -> dict[int, Span]:
    """For each turn that has one, the part of its flight during which the map is another's."""
    ends = [*rewrites_of(steps)[1:], math.inf]
    spans = ((ends[step.group], step.flight[1]) for step in steps)
    return {turn: (start, end) for turn, (start, end) in enumerate(spans) if start < end}
