"""What would make a model fit."""

import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from llmspeed_lab.planning.cache_types import objection
from llmspeed_lab.planning.footprint import footprint
from llmspeed_lab.planning.model import Model, Settings
from llmspeed_lab.planning.settings import MAX_CONTEXT
from llmspeed_lab.planning.weight_types import quantised

_SMALLER_CACHES = ("q8_0", "q4_0")
_SMALLER_WEIGHTS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m")  # below these, a model suffers
_WORTHWHILE = 1.1  # times the context, for which to quantise the weights


@dataclass(frozen=True)
class Remedy:
    """`changes` are arguments of `plan_memory` with which the model fits."""

    advice: str
    changes: Mapping[str, Any]


def changed(
    model: Model, settings: Settings, weights: str | None = None, **changes: Any
) -> tuple[Model, Settings]:
    return quantised(model, weights), replace(settings, **changes)


def largest(setting: str, model: Model, settings: Settings, capacity: int) -> int:
    """The largest value of one setting with which the model fits, or 0 if not even 1 does."""

    def total(value: Any) -> int:
        return footprint(*changed(model, settings, **{setting: value})).total_bytes

    most = MAX_CONTEXT if setting == "n_ctx" else getattr(settings, setting)
    return bisect.bisect_right(range(1, most + 1), capacity, key=total)


def remedies(model: Model, settings: Settings, capacity: int) -> Iterator[Remedy]:
    """For settings that do not fit. Each remedy is enough by itself."""

    def longest(changes: dict[str, Any]) -> int:
        return largest("n_ctx", *changed(model, settings, **changes), capacity)

    longest_so_far = 0
    for changes in _economies(model, settings):
        if (n_ctx := longest(changes)) >= settings.n_ctx:
            yield _remedy(model, changes)
            break
        if n_ctx > longest_so_far:
            yield _remedy(model, changes | {"n_ctx": n_ctx})
            longest_so_far = n_ctx
    for weights in _SMALLER_WEIGHTS if model.parameters else ():
        changes = {"weights": weights}
        if (n_ctx := longest(changes)) >= settings.n_ctx:
            yield _remedy(model, changes)
            break
        if weights == _SMALLER_WEIGHTS[-1] and n_ctx > _WORTHWHILE * longest({}):
            yield _remedy(model, changes | {"n_ctx": n_ctx})
    for setting in ("gpu_layers",) if settings.pooled else ("batch", "gpu_layers"):
        if value := largest(setting, model, settings, capacity):
            yield _remedy(model, {setting: value})


def _economies(model: Model, settings: Settings) -> Iterator[dict[str, Any]]:
    """Ways to spend less on each token, from the one that costs no accuracy to the coarsest."""
    flash = {} if settings.flash_attention else {"flash_attention": True}
    yield from ({}, flash)
    for kv_type in _SMALLER_CACHES:
        if not objection(model.shape, kv_type, flash_attention=True):
            yield flash | {"kv_type": kv_type}


def _remedy(model: Model, changes: dict[str, Any]) -> Remedy:
    phrases = {
        "flash_attention": "flash attention",
        "kv_type": "a {} cache",
        "weights": "weights in {}",
        "n_ctx": "a context of {:,} tokens",
        "batch": "a batch of {:,}",
        "gpu_layers": f"{{}} of the {len(model.shape.layers)} layers on the GPU",
    }
    *first, last = (phrases[name].format(value) for name, value in changes.items())
    return Remedy(f"{', '.join(first)} and {last}" if first else last, changes)
