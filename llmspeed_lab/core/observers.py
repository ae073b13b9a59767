"""Lets a profiler see each launch of a stage. With nobody watching, a call pays one look-up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch


class Work(NamedTuple):
    flops: int  # two per multiply-add that the result needs
    least_bytes: int  # what it needs of the inputs read once, and the outputs written once


@dataclass(frozen=True)
class Launch(ABC):
    """What a stage is about to do."""

    device: torch.device
    tensor_cores: bool
    eight_bits: ClassVar[bool] = False

    @abstractmethod
    def work(self) -> Work:
        """May wait for the GPU, so an observer should leave it until later."""


Observer = Callable[[Launch], None]

observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


def announce(launch: Launch) -> None:
    for observer in observers.get():
        observer(launch)
