"""`trace`: what a call asks of global and shared memory, counted on the emulator."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

import torch

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.requests import Request
from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.errors import InputError


@dataclass(frozen=True)
class Counts:
    """Memory traffic of the source as written: nvcc may merge or drop some of these accesses.

    A request is one warp's access. Global memory serves it in 32-byte sectors, shared memory in
    wavefronts; a bank conflict is a wavefront beyond the fewest possible. Bytes are those that
    the threads ask for, before any cache.
    """

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_load_bytes: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_store_bytes: int = 0
    shared_load_wavefronts: int = 0
    shared_store_wavefronts: int = 0
    bank_conflicts: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(Counts)))


@dataclass(frozen=True)
class Trace(Counts):
    """The counts of a whole call. `lines` has them by (file, line), and `result` its result.

    `launches` has them in order, with a name, for each call of a stage's or a reader's launcher.
    """

    lines: Mapping[Place, Counts] = field(default_factory=dict, repr=False)
    launches: Sequence[tuple[str, Counts]] = field(default=(), repr=False, compare=False)
    result: Any = field(default=None, repr=False, compare=False)


class BlockSize(NamedTuple):
    threads: int
    static_shared_bytes: int  # of the declarations that it reached
    dynamic_shared_bytes: int


@dataclass
class Observation:
    """What the emulator has seen since a trace began."""

    launches: list[list[tuple[Place, Counts]]] = field(default_factory=list)  # site by site
    names: list[str] = field(default_factory=list)  # of the source that made each of those
    blocks: set[BlockSize] = field(default_factory=set)  # of all those
    requests: list[Request] | None = None  # kept only if this starts as a list
    events: list[Event] | None = None  # likewise
    counted: bool = True  # or else the accesses are only checked

    @property
    def logged(self) -> bool:
        return self.requests is not None or self.events is not None


current_observation: ContextVar[Observation | None] = ContextVar("observation", default=None)


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call `fn` on CPU tensors, and count the memory traffic of the kernels that it launches.

    Every access is checked as well: a bad address or a race raises `KernelError`.
    """
    observation = Observation()
    result = _observe(observation, fn, args, kwargs)
    each = (sum((counts for _, counts in launch), Counts()) for launch in observation.launches)
    launches = list(zip(observation.names, each, strict=True))
    return replace(trace_of(observation.launches, result), launches=launches)


def trace_of(launches: list[list[tuple[Place, Counts]]], result: Any = None) -> Trace:
    lines: dict[Place, Counts] = {}
    for launch in launches:
        for place, counts in launch:
            if counts != Counts():  # or it was only checked
                lines[place] = lines.get(place, Counts()) + counts
    total = sum(lines.values(), Counts())
    return Trace(**asdict(total), lines=dict(sorted(lines.items())), result=result)


def run_checked(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `fn` returns, after the checks of `trace`, and without the time that counting takes."""
    return _observe(Observation(counted=False), fn, args, kwargs)


def log_requests(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Request]:
    """Like `trace`, but returns the requests themselves: the first 2^18 of each launcher's call."""
    requests: list[Request] = []
    _observe(Observation(requests=requests), fn, args, kwargs)
    return requests


def log_events(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Event]:
    """Like `log_requests`, for what the warps start and wait for."""
    events: list[Event] = []
    _observe(Observation(events=events), fn, args, kwargs)
    return events


def _observe(
    observation: Observation,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Tensor) and value.device.type != "cpu":
            raise InputError(
                f"trace runs on the emulator and needs CPU tensors, but got one on {value.device}: "
                "pass tensor.cpu()"
            )
    token = current_observation.set(observation)
    try:
        result = fn(*args, **kwargs)
    finally:
        current_observation.reset(token)
    if not observation.launches:
        raise InputError("fn launched none of the lab's kernels, so there is nothing to trace")
    return result
