"""A race by the wall clock, for a case whose calls no CUDA graph could hold."""

import statistics
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from llmspeed_lab.bench.results import Measurement, significant
from llmspeed_lab.core.case import WholeCall, WholeCallCase
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.core.registry import family
from llmspeed_lab.errors import KernelError
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.memory import peak_on
from llmspeed_lab.measure.timeline import Timeline, timeline_of
from llmspeed_lab.measure.wall_clock import read_bytes_per_ms, wall_clock_ms


class WholeCallRace:
    """Those who enter are warmed up at once, and then take turns in `run`."""

    def __init__(self, case: WholeCallCase, device: torch.device) -> None:
        self._case, self._device, self._inputs = case, device, case.make_inputs(device)
        self._calls: dict[Any, WholeCall] = {}
        self._peaks: dict[Contender, int] = {}
        self._right: list[Any] = []  # results that have passed the check

    def enter(self, contenders: Sequence[Contender]) -> bool:
        """Whether there was memory for any."""
        for contender in contenders:
            with suppress(torch.OutOfMemoryError):
                call = self._case.whole_call(contender.tuned, self._inputs)
                self._check(contender, call())
                self._peaks[contender] = peak_on(self._device, call)
                self._calls[contender] = call
        return bool(self._peaks)

    def enter_peers(self, *, with_slow: bool) -> None:
        for name, call in self._case.whole_peers(self._inputs, with_slow=with_slow).items():
            try:
                for _ in range(2):  # a second call may find more to compile
                    call()
            except RuntimeError as error:  # it has no memory, or no compiler for this GPU
                reason = str(error).partition("\n")[0]
                warnings.warn(f"{name} is left out on {self._case}: {reason}", stacklevel=2)
            else:
                self._calls[name] = call

    def run(self, rounds: int) -> list[Measurement]:
        """Every timed result is checked, and each round measures the limit afresh."""
        samples: dict[Any, list[float]] = {key: [] for key in (LIMIT, *self._calls)}
        for _ in range(rounds):
            samples[LIMIT].append(self._case.least_bytes / read_bytes_per_ms(self._device))
            for key, call in self._calls.items():
                ms, result = wall_clock_ms(call, self._device)
                samples[key].append(ms)
                if key in self._peaks:
                    self._check(key, result)
        medians = {key: significant(statistics.median(times)) for key, times in samples.items()}
        return [
            Measurement(
                stage=contender.name,
                tunables=dict(contender.overrides),
                case=self._case,
                ms=medians[contender],
                peer_ms={key: ms for key, ms in medians.items() if key not in self._peaks},
                peak_bytes=peak,
                source_digest=contender.source_digest,
                rounds=rounds,
            )
            for contender, peak in self._peaks.items()
        ]

    def _check(self, contender: Contender, result: Any) -> None:
        if result in self._right:
            return
        if (ratio := self._case.worst_ratio(self._inputs, result)) > 1:
            raise KernelError(
                f"{contender.label} is wrong on {self._case}, so its time means nothing: a token "
                f"is behind the likeliest by {ratio:.3g} times what rounding allows"
            )
        self._right.append(result)


def profile_step(contender: Contender, device: torch.device, dtype: str | None = None) -> Timeline:
    """Of a stage whose family has `steps`."""
    assert contender.stage
    steps = family(contender.stage.family).steps
    assert steps
    case: Any = steps.case
    case = replace(case, dtype=dtype or case.dtype)
    call = case.whole_call(contender.tuned, case.make_inputs(device))
    call()
    return timeline_of(call, steps.last_kernel)
