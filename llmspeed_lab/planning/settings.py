"""How a model is to be run: the caller's choices first, then a log's, then the defaults."""

from dataclasses import replace
from typing import Any

import numpy as np

from llmspeed_lab.checks import brief, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.planning.cache_types import as_kv_type, objection
from llmspeed_lab.planning.model import Model, Settings

MAX_CONTEXT = 10**9
MAX_BATCH = 10**6


def settle(
    model: Model,
    n_ctx: int | None = None,
    kv_type: str | None = None,
    batch: int | None = None,
    flash_attention: bool | None = None,
    gpu_layers: int | None = None,
) -> Settings:
    usual = model.settings
    if batch is not None:
        usual = replace(usual, n_ctx=ceil_div(usual.n_ctx, usual.batch), pooled=False)
    n_ctx = _either(n_ctx, usual.n_ctx or model.shape.trained_context)
    if n_ctx is None:
        raise InputError(f"{model.name} does not state a context length: give n_ctx (--ctx)")
    flash = _either(flash_attention, usual.flash_attention)
    if not isinstance(flash, bool | np.bool_):
        raise InputError(f"flash_attention is {brief(flash)}, but must be True or False")
    kv_type = as_kv_type(_either(kv_type, usual.kv_type))
    has_run = (kv_type, flash) == (usual.kv_type, usual.flash_attention)  # a fork may allow more
    if not has_run and (reason := objection(model.shape, kv_type, bool(flash))):
        raise InputError(f"kv_type is {kv_type}, {reason}")
    gpu_layers = whole("gpu_layers", _either(gpu_layers, usual.gpu_layers), 0, 2**31)
    return replace(
        usual,
        n_ctx=whole("n_ctx", n_ctx, 1, MAX_CONTEXT),
        batch=whole("batch", _either(batch, usual.batch), 1, MAX_BATCH),
        kv_type=kv_type,
        flash_attention=bool(flash),
        gpu_layers=min(gpu_layers, len(model.shape.layers)),  # people write 99 or 999 for "all"
    )


def _either(chosen: Any, usual: Any) -> Any:
    return usual if chosen is None else chosen
