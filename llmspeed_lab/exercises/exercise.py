"""An exercise, and how an answer to it is judged."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.exercises.answer import Answer
from llmspeed_lab.exercises.attempt import Attempt
from llmspeed_lab.exercises.building import build_answer
from llmspeed_lab.exercises.verdict import NotYet, Verdict
from llmspeed_lab.exercises.workspace import workspace
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.own.files import tidy

SECONDS_PER_ANSWER = 60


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

    def grade(
        self, answer: str, seed: int | None = None, seconds: float = SECONDS_PER_ANSWER
    ) -> Verdict:
        """Always on the emulator, and with new random inputs unless `seed` is given.

        A fault of the machine or of the trials is no verdict on the answer, and is raised.
        """
        untouched = self.is_starter(answer)
        if seed is None:  # the starter's verdict is part of a saved lesson, and should not change
            seed = 0 if untouched else random.SystemRandom().getrandbits(32)
        built = attempt = None
        try:
            with self.build(answer, seconds) as built:
                attempt = Attempt(built, seed)
                return Verdict(True, self.trials(attempt), printed=built.printed)
        except NotYet as error:
            where = f"On {attempt.trial}: " if attempt and attempt.trial else ""
            return Verdict(False, f"{where}{error}", untouched, built.printed if built else "")

    @contextmanager
    def build(self, answer: str, seconds: float = SECONDS_PER_ANSWER) -> Iterator[Answer]:
        """`seconds` are for the build and all the calls together."""
        runtime = load_emulator()
        with workspace(seconds) as space:
            yield Answer(build_answer(answer, self.launcher, runtime, space), runtime, space)

    def _read(self, part: str) -> str:
        return Path(self.trials.__code__.co_filename).with_name(f"{part}.cu").read_text("utf-8")
