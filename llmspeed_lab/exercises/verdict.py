"""What becomes of an answer."""

from dataclasses import dataclass

from llmspeed_lab.errors import LabError


class NotYet(LabError):
    """The answer is at fault. Any other exception is the grader's or the machine's."""


class Race(NotYet):
    """Two threads race. The values may be right all the same, in the emulator's order."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str
    untouched: bool = False  # the answer is still the starter
    printed: str = ""  # by its printf, in the last trial
    praise: tuple[str, ...] = ()  # for each level that it has passed
