"""Launches that are written down, and not made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Deferred(NamedTuple):
    kernel: Any  # a Kernel, whose module imports this one
    params: bytes
    used: tuple[object, ...]  # this keeps the tensors alive


class _WithoutTensors(list[Deferred]):
    def append(self, launch: Deferred) -> None:
        super().append(launch._replace(used=()))


deferred: ContextVar[list[Deferred] | None] = ContextVar("deferred", default=None)


@contextmanager
def deferring(*, keep_tensors: bool = True) -> Iterator[list[Deferred]]:
    """Launches that do not keep their tensors cannot be made later, but hold no memory."""
    launches: list[Deferred] = [] if keep_tensors else _WithoutTensors()
    token = deferred.set(launches)
    try:
        yield launches
    finally:
        deferred.reset(token)
