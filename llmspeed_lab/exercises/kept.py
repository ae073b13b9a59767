"""What `%%exercise` leaves behind: the answer as a function, to trace, compare or time."""

from functools import cached_property
from typing import Any

from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.own.compiling import compile_kernel


class KeptAnswer:
    """Calls the launcher as one of a `%%cuda` cell: on the GPU or the emulator, by its tensors."""

    def __init__(self, exercise: Exercise, cuda: str, verdict: Verdict) -> None:
        self.__name__ = exercise.launcher
        self.passed, self.levels_passed = verdict.passed, len(verdict.praise)
        self._exercise, self._cuda = exercise.name, cuda

    @cached_property
    def module(self) -> Any:
        """Built when first needed, since most answers are only checked."""
        return compile_kernel(self._cuda)

    def __call__(self, *args: Any) -> Any:
        return self.module[self.__name__](*args)

    def __repr__(self) -> str:
        return f"<your {self.__name__}, for {self._exercise}>"
