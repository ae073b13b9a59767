"""Gives times to a run's events. Who waits for whom is the kernel's doing; how long is a model."""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.lessons.drawing.timeline import Span

TENSOR_CORES = 4  # in a multiprocessor; warp w uses number w % 4

_Warp = tuple[int, int]  # block and warp
_Phase = tuple[int, int]  # barrier and turn


@dataclass(frozen=True)
class Model:
    """In clock cycles. The first two rates are an H100's, and the rest are round guesses."""

    multiply_adds_per_cycle: float = 512  # of one tensor core
    exponentials_per_cycle: float = 4  # of the unit beside it
    multiply_queue: float = math.inf  # issuing holds a warp until its wgmma is this near its end
    multiply_latency: float = 64  # from leaving the tensor core until a wait can end
    copied_bytes_per_cycle: float = 64  # for a block, each way
    copy_latency: float = 700  # of a load
    packed_bytes_per_cycle: float = 16  # a warp readies its results for a store
    issue_cycles: float = 24  # to start a load
    wait_cycles: float = 32  # to pass a wait, even one that is over


@dataclass(frozen=True)
class Timed:
    event: Event
    held: Span  # the warp can do nothing else
    work: Span  # what it started goes on in the background


def replay(events: Sequence[Event], model: Model) -> list[Timed]:
    """Times the events of one cluster, whose blocks each have a multiprocessor to themselves.

    The emulator's own order is only one that the barriers allow. Here the warp that is earliest
    goes next, so a tensor core or a copy engine serves whoever would have asked first.

    The log has no arithmetic. A caller may add events of the kinds "exponentials", whose amount is
    their number, and "arithmetic", whose amount is in cycles.
    """
    programs: dict[_Warp, deque[Event]] = defaultdict(deque)
    for event in events:
        programs[event.block, event.warp].append(event)
    machine = _Machine(model, events)
    ready = sorted((0.0, warp) for warp in programs)
    asleep: dict[_Phase, list[tuple[float, _Warp]]] = defaultdict(list)
    timeline = []
    while ready:
        now, warp = heapq.heappop(ready)
        event = programs[warp][0]
        phase = event.barrier, event.turn
        if event.kind == "wait" and machine.outstanding[phase]:
            asleep[phase].append((now, warp))
            continue
        timeline.append(timed := machine.run(programs[warp].popleft(), now))
        if programs[warp]:
            heapq.heappush(ready, (timed.held[1], warp))
        if not machine.outstanding[phase]:
            for sleeper in asleep.pop(phase, []):
                heapq.heappush(ready, sleeper)
    if asleep:
        raise ValueError("these events wait for each other, so they are not those of one cluster")
    return timeline


class _Machine:
    """When each engine is free, and when each phase and group will have ended."""

    def __init__(self, model: Model, events: Sequence[Event]) -> None:
        self.outstanding = Counter(
            (event.barrier, event.turn) for event in events if event.kind in ("arrive", "load")
        )
        self._model = model
        self._free: dict[tuple[int, str], float] = defaultdict(float)
        self._phase_ends: dict[_Phase, float] = defaultdict(float)
        self._group_ends: dict[tuple[int, int, str], dict[int, float]] = defaultdict(dict)

    def run(self, event: Event, now: float) -> Timed:
        model, phase = self._model, (event.barrier, event.turn)
        groups = self._group_ends[event.block, event.warp, event.kind.removesuffix(" wait")]
        resumes, work = now, (now, now)
        if event.kind == "load":
            resumes = now + model.issue_cycles
            _, sent = self._queue(event, "loads", resumes, model.copied_bytes_per_cycle)
            work = resumes, sent + model.copy_latency
        elif event.kind == "multiply":
            core = f"tensor core {event.warp % TENSOR_CORES}"
            work = self._queue(event, core, now, model.multiply_adds_per_cycle)
            resumes = max(now, work[1] - model.multiply_queue)
            groups[event.turn] = work[1] + model.multiply_latency
        elif event.kind == "exponentials":
            unit = f"exponential unit {event.warp % TENSOR_CORES}"
            work = self._queue(event, unit, now, model.exponentials_per_cycle)
            resumes = work[1]
        elif event.kind == "arithmetic":
            resumes = now + event.amount
        elif event.kind == "store":
            resumes = now + event.amount / model.packed_bytes_per_cycle
            work = self._queue(event, "stores", resumes, model.copied_bytes_per_cycle)
            groups[event.turn] = work[1]
        elif event.kind == "wait":
            resumes = max(now, self._phase_ends[phase]) + model.wait_cycles
        elif event.kind in ("multiply wait", "store wait"):
            ends = (end for turn, end in groups.items() if turn <= event.turn)
            resumes = max([now, *ends]) + model.wait_cycles

        if event.kind in ("arrive", "load"):
            self.outstanding[phase] -= 1
            self._phase_ends[phase] = max(self._phase_ends[phase], work[1])
        return Timed(event, (now, resumes), work)

    def _queue(self, event: Event, engine: str, asked: float, rate: float) -> Span:
        start = max(asked, self._free[event.block, engine])
        self._free[event.block, engine] = end = start + event.amount / rate
        return start, end
