"""Launches that are written down, and not made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Deferred(NamedTuple):
    kernel: Any  # a Kernel, whose module imports this one
    params: bytes
    used: tuple[object, ...]  # this keeps the tensors alive


deferred: ContextVar[list[Deferred] | None] = ContextVar("deferred", default=None)


@contextmanager
def deferring() -> Iterator[list[Deferred]]:
    launches: list[Deferred] = []
    token = deferred.set(launches)
    try:
        yield launches
    finally:
        deferred.reset(token)
