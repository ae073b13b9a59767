"""An exercise, and how an answer to it is judged."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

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
    name: str
    launcher: str  # the extern "C" function that the trials call
    hints: tuple[str, ...]  # each gives away more than the one before
    trials: Callable[[Attempt], str | None]  # raises NotYet, or says what the answer has achieved
    starter: str = field(repr=False)
    solution: str = field(repr=False)
    # The digests of starters that readers have been given, and may still have in their notebooks.
    released_starters: frozenset[str] = field(repr=False)

    @property
    def starter_digest(self) -> str:
        return _digest(self.starter)

    def is_starter(self, answer: str) -> bool:
        return _digest(answer) in {self.starter_digest, *self.released_starters}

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
                praise = self.trials(attempt) or "Right in every trial."
                return Verdict(True, praise, printed=built.printed)
        except NotYet as error:
            where = f"On {attempt.trial}: " if attempt and attempt.trial else ""
            return Verdict(False, f"{where}{error}", untouched, built.printed if built else "")

    @contextmanager
    def build(self, answer: str, seconds: float = SECONDS_PER_ANSWER) -> Iterator[Answer]:
        """`seconds` are for the build and all the calls together."""
        runtime = load_emulator()
        with workspace(seconds) as space:
            yield Answer(build_answer(answer, self.launcher, runtime, space), runtime, space)


def _digest(cuda: str) -> str:
    """The same however the text is spaced."""
    words = " ".join(tidy(cuda).split())
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()
