"""An exercise, and how an answer to it is judged."""

import io
import math
import random
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.tracing import Trace, log_events, trace
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.ladders.case import Expected
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.own.files import tidy
from llmspeed_lab.own.module import Launcher, Module

SOURCES = Path(__file__).with_name("cuda")


class NotYet(LabError):
    """The answer runs, but is wrong or misses the lesson's point."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str
    untouched: bool = False  # the answer is still the starter
    printed: str = ""  # by its printf, in the last trial


class Attempt:
    """What an exercise's trials work with. Each run is traced, and so fully checked."""

    def __init__(self, launcher: Launcher, seed: int) -> None:
        self.random = random.Random(seed)
        self.trial = ""
        self.printed = ""
        self._launcher = launcher
        self._generator = torch.Generator().manual_seed(seed)
        self._outputs: list[torch.Tensor] = []

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator).to(dtype)

    def output(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Full of NaN, so that an element that is never written shows."""
        self._outputs.append(torch.full(shape, torch.nan, dtype=dtype))
        return self._outputs[-1]

    def run(self, trial: str, *args: Any) -> Trace:
        """Call the launcher. `trial` describes the input, as in "a 33x70 matrix"."""
        self.trial = trial
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        outputs = [x for x in tensors if any(x is output for output in self._outputs)]
        inputs = [(x, x.clone()) for x in tensors if not any(x is output for output in outputs)]
        try:
            with redirect_stdout(printed := io.StringIO()):
                traced = trace(self._launcher, *args)
        finally:
            self.printed = printed.getvalue()
        intact = all(torch.equal(_bytes_of(now), _bytes_of(before)) for now, before in inputs)
        self.require(intact, "an input was overwritten")
        written = sum(int((~x.isnan()).sum()) * x.element_size() for x in outputs)
        self.require(traced.global_store_bytes >= written, "a kernel has to write the result")
        return traced

    def events_of(self, *args: Any) -> list[Event]:
        """Repeat the last `run`, to see what its warps start and wait for."""
        with redirect_stdout(io.StringIO()):
            return log_events(self._launcher, *args)

    def expect(self, result: torch.Tensor, expected: Expected, name: str = "out") -> None:
        comparison = judge(result, expected)
        if not comparison:
            wrong = (comparison.ratios > 1).nonzero()
            first = tuple(wrong[0].tolist())
            found = float(result[first])
            hint = " (never written?)" if math.isnan(found) else ""
            raise NotYet(
                f"{len(wrong):,} of {result.numel():,} values are wrong. The first is "
                f"{name}{list(first)}: {found:.5g}{hint}, and should be {expected.exact[first]:.5g}"
            )

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise NotYet(complaint)


@dataclass(frozen=True)
class Exercise:
    stage: str
    launcher: str  # the extern "C" function that the trials call
    hint: str
    trials: Callable[[Attempt], str]  # raises NotYet, or says what the answer has achieved

    @property
    def starter(self) -> str:
        return self._read("starter")

    @property
    def solution(self) -> str:
        return self._read("solution")

    def is_starter(self, answer: str) -> bool:
        return tidy(answer).split() == self.starter.split()

    def grade(self, answer: str, seed: int | None = None) -> Verdict:
        """Always on the emulator, and with new random inputs unless `seed` is given."""
        untouched = self.is_starter(answer)
        if seed is None:  # the starter's verdict is part of a saved lesson, and should not change
            seed = 0 if untouched else random.SystemRandom().getrandbits(32)
        attempt = None
        try:
            attempt = Attempt(self._compile(answer), seed)
            return Verdict(True, self.trials(attempt), printed=attempt.printed)
        except LabError as error:
            where = f"On {attempt.trial}: " if attempt and attempt.trial else ""
            return Verdict(False, f"{where}{error}", untouched, attempt.printed if attempt else "")

    def _compile(self, answer: str) -> Launcher:
        module = Module(answer, checked=True, target=STANDARD_EMULATOR)
        if self.launcher not in dir(module):
            raise InputError(f'the answer needs the starter\'s extern "C" function {self.launcher}')
        return module.__getattr__(self.launcher)

    def _read(self, part: str) -> str:
        return (SOURCES / f"{self.stage.replace('/', '_')}_{part}.cu").read_text(encoding="utf-8")


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().view(torch.uint8)
