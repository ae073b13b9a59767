"""An exercise, and how an answer to it is judged."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from llmspeed_lab.exercises.answer import Answer
from llmspeed_lab.exercises.attempt import Attempt
from llmspeed_lab.exercises.building import build_answer
from llmspeed_lab.exercises.verdict import NotYet, Verdict
from llmspeed_lab.exercises.workspace import workspace
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.own.files import tidy

SECONDS_PER_ANSWER = 60


class Level(NamedTuple):
    """An answer gets to a level by passing all those before it."""

    name: str
    trials: Callable[[Attempt], str | None]  # raises NotYet, or says what the answer has achieved
    hint: str | Sequence[str] = ()  # each step gives away more than the one before

    @property
    def hints(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.hint] if isinstance(self.hint, str) else self.hint))

    def praise_for(self, attempt: Attempt) -> str:
        return self.trials(attempt) or "Right in every trial."


@dataclass(frozen=True)
class Exercise:
    name: str
    launcher: str  # the extern "C" function that the trials call
    levels: tuple[Level, ...]  # most have just one
    starter: str = field(repr=False)
    solution: str = field(repr=False)  # empty in a handout
    statement: str = field(repr=False)  # Markdown; empty if a lesson sets the task
    # The digests of starters that readers have been given, and may still have in their notebooks.
    released_starters: frozenset[str] = field(repr=False)

    @property
    def has_levels(self) -> bool:
        return len(self.levels) > 1

    @property
    def starter_digest(self) -> str:
        return _digest(self.starter)

    def is_starter(self, answer: str) -> bool:
        return _digest(answer) in {self.starter_digest, *self.released_starters}

    def trials(self, attempt: Attempt) -> list[str]:
        """Those of every level, for an answer that is already built."""
        return [level.praise_for(attempt) for level in self.levels]

    def grade(
        self, answer: str, seed: int | None = None, seconds: float = SECONDS_PER_ANSWER
    ) -> Verdict:
        """Always on the emulator, and with new random inputs unless `seed` is given.

        `seconds` are for each level. A fault of the machine or of the trials is no verdict on the
        answer, and is raised.
        """
        untouched = self.is_starter(answer)
        if seed is None:  # the starter's verdict is part of a saved lesson, and should not change
            seed = 0 if untouched else random.SystemRandom().getrandbits(32)
        built = attempt = None
        praise: tuple[str, ...] = ()
        try:
            with self.build(answer, seconds * len(self.levels)) as built:
                attempt = Attempt(built, seed)
                for level in self.levels:
                    attempt.trial = ""
                    earned = level.praise_for(attempt)
                    if level is self.levels[-1]:  # whatever the trials have overlooked
                        attempt.require_no_race()
                    praise += (earned,)
                return Verdict(True, " ".join(praise), printed=built.printed, praise=praise)
        except NotYet as error:
            where = f"On {attempt.trial}: " if attempt and attempt.trial else ""
            printed = built.printed if built else ""
            return Verdict(False, f"{where}{error}", untouched, printed, praise)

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
