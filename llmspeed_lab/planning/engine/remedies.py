"""The arguments with which an engine that is too large would fit."""

import bisect
from collections.abc import Iterator
from typing import Any

from llmspeed_lab.planning.engine.footprint import MOST_TOKENS, Setup, Sizer

_ROUND_CONTEXT = 256  # which also leaves a little for whatever else starts to use the card
_SMALLER_WEIGHTS = ("Q8_0", "Q6_K", "Q4_K")


def largest(setting: str, sizer: Sizer, setup: Setup, room: int) -> int:
    """The largest n_ctx or batch that fits, or 0 if not even 1 does."""

    def total(value: Any) -> int:
        return sizer.needs(setup._replace(**{setting: value}), 0).total

    most = MOST_TOKENS if setting == "n_ctx" else setup.batch
    return bisect.bisect_right(range(1, most + 1), room, key=total)


def remedies(sizer: Sizer, setup: Setup, room: int) -> Iterator[dict[str, Any]]:
    """For a setup that does not fit. Each is enough by itself."""

    def with_context(changes: dict[str, Any]) -> dict[str, Any] | None:
        longest = largest("n_ctx", sizer, setup._replace(**changes), room)
        if longest >= setup.n_ctx:
            return changes
        rounded = longest // _ROUND_CONTEXT * _ROUND_CONTEXT or longest
        return changes | {"n_ctx": rounded} if longest else None

    found = [with_context({})]
    if setup.kv_type != "fp8":
        found.append(with_context({"kv_type": "fp8"}))
    if not sizer.matrices.types and setup.weights not in ("Q4_0", "Q4_K"):
        options = [with_context({"weights": kind}) for kind in _SMALLER_WEIGHTS]
        found.append(next((each for each in options if each and "n_ctx" not in each), options[-1]))
    if batch := largest("batch", sizer, setup, room):
        found.append({"batch": batch})
    return filter(None, found)


def as_arguments(changes: dict[str, Any]) -> str:
    spelled = {name: f'"{x}"' if isinstance(x, str) else x for name, x in changes.items()}
    return ", ".join(f"{name}={value}" for name, value in spelled.items())
