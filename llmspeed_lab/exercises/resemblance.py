"""Tells whether an answer is the solution's text, with its names, comments and spacing changed."""

import re

from llmspeed_lab.emulator.frontend.tokens import tokenize, word_set
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.rules import MAX_CHARACTERS

_RUN_LENGTH = 16  # tokens: about a statement, with the end of the one before
# A shorter solution has so few forms that honest answers arrive at the same one.
_FEWEST_RUNS = 400
_COPIED_SHARE = 0.7
_KEYWORDS = word_set("for while if else return int float bool auto void struct")
_LEFT_OUT = re.compile(r"const|constexpr|[{}]|#.*", re.DOTALL)  # easy to add or drop


def copied_share(exercise: Exercise, answer: str) -> float | None:
    """How much of what the solution adds to the starter the answer has, if that is suspicious."""
    own = _runs(exercise.solution) - _runs(exercise.starter)
    if len(own) < _FEWEST_RUNS:
        return None
    share = len(own & _runs(answer[:MAX_CHARACTERS])) / len(own)
    return share if share >= _COPIED_SHARE else None


def _runs(cuda: str) -> set[tuple[str, ...]]:
    shapes = [
        token.text if token.kind == "symbol" or token.text in _KEYWORDS else token.kind
        for token in tokenize(cuda)
        if not _LEFT_OUT.fullmatch(token.text)
    ]
    starts = range(len(shapes) - _RUN_LENGTH + 1)
    return {tuple(shapes[start : start + _RUN_LENGTH]) for start in starts}
