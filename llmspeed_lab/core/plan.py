"""A plan is all that a call can work out from its tensors' layouts. It is made once, and kept."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from llmspeed_lab.emulator.limits import check_work
from llmspeed_lab.jit.kernel import Kernel

Planner = TypeVar("Planner", bound=Callable[..., Any])

_cache_clears: list[Callable[[], None]] = []


@dataclass(frozen=True, slots=True)
class Plan:
    kernel: Kernel
    emulated_work: int  # in multiply-adds; 0 on a GPU

    def check_work(self) -> None:
        """On every call, because the limit is lower during a trace."""
        if self.emulated_work:
            check_work(self.emulated_work, checked=self.kernel.origin.checked)


def cached_plan(planner: Planner) -> Planner:
    """Keeps what `planner` returns until `forget_plans`."""
    cached = functools.lru_cache(maxsize=4096)(planner)
    _cache_clears.append(cached.cache_clear)
    return cast(Planner, cached)


def forget_plans() -> None:
    """A plan holds its target, and so outlives a change of LLMSPEED_LAB_ARCH."""
    for clear in _cache_clears:
        clear()
