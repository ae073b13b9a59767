"""Where a panel's speeds come from: this machine's GPU, or else the recorded results."""

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from llmspeed_lab.bench.contest import describe_machine, measure_case, usable_gpu
from llmspeed_lab.bench.experiments import all_experiments
from llmspeed_lab.bench.results import Measurement, Results, not_yet, recorded
from llmspeed_lab.bench.whole_calls import profile_step
from llmspeed_lab.core.case import Case, WholeCallCase
from llmspeed_lab.jit.target import OLDEST_ARCH, Target, default_device
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timeline import Timeline
from llmspeed_lab.measure.timing import give_memory_back
from llmspeed_lab.progress import progress

Field = dict[Contender, Measurement]

# A live panel leaves out what would take longer per call: a race makes a dozen calls.
PATIENCE_MS = 400


class Untimed(enum.Enum):
    """Why a contender has no time."""

    NOT_RECORDED_YET = "is not recorded yet, and timing it takes a GPU"
    NEEDS_A_GPU = "has no recorded time, and timing it takes a GPU"
    DID_NOT_FIT = "takes too long, or too much memory"


class Speeds(ABC):
    gpu: Target
    is_live: bool
    why_untimed: str  # what a panel says in place of a chart with no times

    @abstractmethod
    def measure(self, case: Case, contenders: Sequence[Contender]) -> Field:
        """Those of the contenders that have a time on this case."""

    @abstractmethod
    def experiment(self, name: str) -> dict[str, float]:
        """The outcome of one of `all_experiments`."""

    @abstractmethod
    def timeline(self, contender: Contender, dtype: str) -> Timeline | None:
        """One step of a stage that is a loop."""

    @abstractmethod
    def provenance(self, contenders: Sequence[Contender] = ()) -> str:
        """One sentence on where the figures come from."""

    @abstractmethod
    def reason(self, contender: Contender) -> Untimed:
        """Why `measure` would leave this one out."""


class RecordedSpeeds(Speeds):
    is_live = False
    why_untimed = "There is no recorded time to show, and timing takes a GPU."

    def __init__(self, results: Results, reason: str = "") -> None:
        self._results, self._reason = results, reason
        machine = results.machine
        self.gpu = Target(torch.device("cuda"), machine.arch, machine.multiprocessors)

    def measure(self, case: Case, contenders: Sequence[Contender]) -> Field:
        found = {c: self._results.find(c, case) for c in contenders if c.stage}
        return {contender: each for contender, each in found.items() if each}

    def experiment(self, name: str) -> dict[str, float]:
        return self._results.experiments.get(name, {})

    def timeline(self, contender: Contender, dtype: str) -> Timeline | None:
        return self._results.timelines.get(contender.label)

    def provenance(self, contenders: Sequence[Contender] = ()) -> str:
        because = f", because {self._reason}" if self._reason else ""
        text = f"Recorded on an {self._results.machine}{because}."
        stale = dict.fromkeys(c.name for c in contenders if is_stale(self._results, c))
        new = {c.name: c for c in contenders if self.reason(c) is Untimed.NOT_RECORDED_YET}
        text += f" STALE: {', '.join(stale)} changed since." if stale else ""
        return text + not_yet(", ".join(new))

    def reason(self, contender: Contender) -> Untimed:
        is_shipped = contender.stage and not contender.stage.edit
        is_new = is_shipped and not self._results.has(contender.name)
        return Untimed.NOT_RECORDED_YET if is_new else Untimed.NEEDS_A_GPU


@contextmanager
def _giving_memory_back() -> Iterator[None]:
    """PyTorch would keep a race's gigabytes for later, and other open notebooks would lack them."""
    try:
        yield
    finally:
        give_memory_back()


class LiveSpeeds(Speeds):
    """Keeps a stage's measurement until its source changes. What lacked memory is tried again."""

    is_live = True
    why_untimed = (
        "Nothing could be timed. If the GPU's memory is full, shut down other notebooks' kernels "
        "and run this cell again."
    )

    def __init__(self, gpu: Target) -> None:
        self.gpu = gpu
        self._known: dict[tuple[Case, Contender, str], Measurement | None] = {}
        self._outcomes: dict[str, dict[str, float]] = {}
        self._timelines: dict[tuple[Contender, str, str], Timeline] = {}

    def measure(self, case: Case, contenders: Sequence[Contender]) -> Field:
        keys = {c: (case, c, c.source_digest) for c in contenders if c.takes(case, self.gpu)}
        # All race again if one is new: a ratio is only fair between those that took turns.
        if any(key not in self._known for key in keys.values()):
            too_slow = [c for c in keys if not self._is_quick_enough(c, case)]
            field = self._race(case, [c for c in keys if c not in too_slow])
            self._known |= {keys[c]: field.get(c) for c in (*too_slow, *field)}
            return field
        return {c: each for c, key in keys.items() if (each := self._known[key])}

    def experiment(self, name: str) -> dict[str, float]:
        if name not in self._outcomes:
            with progress("Measuring ..."), _giving_memory_back():
                self._outcomes[name] = all_experiments()[name](self.gpu.device)
        return self._outcomes[name]

    def timeline(self, contender: Contender, dtype: str) -> Timeline | None:
        if (key := (contender, dtype, contender.source_digest)) not in self._timelines:
            with (
                progress(f"Profiling {contender.name} ..."),
                _giving_memory_back(),
                suppress(torch.OutOfMemoryError),
            ):
                self._timelines[key] = profile_step(contender, self.gpu.device, dtype)
        return self._timelines.get(key)

    def provenance(self, contenders: Sequence[Contender] = ()) -> str:
        return f"Measured just now on this {describe_machine(self.gpu)}."

    def reason(self, contender: Contender) -> Untimed:
        return Untimed.DID_NOT_FIT

    def _race(self, case: Case, field: list[Contender]) -> Field:
        measurements = []
        with (
            progress(f"Timing {case} ..."),
            _giving_memory_back(),
            suppress(torch.OutOfMemoryError),
        ):
            measurements = measure_case(case, field, self.gpu)
        return {c: each for c in field for each in measurements if each.is_of(c)}

    def _is_quick_enough(self, contender: Contender, case: Case) -> bool:
        """Judged by its best rate so far in this dtype, if it has run at a size that tells."""
        if isinstance(case, WholeCallCase):  # a model that fits takes seconds at most
            return True
        rates = [
            _work(each.case) / each.ms
            for (_, other, _), each in self._known.items()
            if each and other == contender and each.case.dtype == case.dtype and each.ms > 1
        ]
        return not rates or _work(case) / max(rates) <= PATIENCE_MS


def _work(case: Case) -> int:
    return case.flops or case.least_bytes


def speeds_for(case: Case | None = None, contender: Contender | None = None) -> Speeds:
    """Live speeds if there is a GPU, and it can run this contender on this case."""
    gpu = usable_gpu()
    if gpu is None:
        return RecordedSpeeds(recorded(), _why_no_gpu())
    if case and contender and not contender.takes(case, gpu):
        return RecordedSpeeds(recorded(), f"this GPU cannot run {contender.name} in {case.dtype}")
    return _live_speeds(gpu)


def is_stale(results: Results, contender: Contender) -> bool:
    digests = {each.source_digest for each in results.measurements if each.is_of(contender)}
    return bool(digests - {contender.source_digest})


def _why_no_gpu() -> str:
    if not torch.cuda.is_available():
        return "this machine has no GPU to run on"
    if default_device().type == "cpu":
        return f"this machine's GPU is not an NVIDIA sm_{OLDEST_ARCH} or later"
    return "nvcc is missing or does not work: see `llmspeed-lab doctor`"


@functools.cache
def _live_speeds(gpu: Target) -> LiveSpeeds:
    return LiveSpeeds(gpu)
