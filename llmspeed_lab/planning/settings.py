"""How a model is to be run: the caller's choices first, then a log's, then the defaults."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from llmspeed_lab.errors import InputError
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.planning.cache_types import BLOCK, as_kv_type, unfit_width
from llmspeed_lab.planning.checks import brief, whole
from llmspeed_lab.planning.model import Model, Run

MAX_CONTEXT = 10**9
MAX_BATCH = 10**6
STEP_TOKENS = 512  # llama.cpp reads a prompt in steps of this many: its n_ubatch

Value = TypeVar("Value")


@dataclass(frozen=True, repr=False)
class Default(Generic[Value]):
    """An argument that was left out. It stands for `value`, unless a log says otherwise."""

    value: Value

    def __repr__(self) -> str:
        return repr(self.value)


KV_TYPE, BATCH, FLASH_ATTENTION = Default("f16"), Default(1), Default(True)


@dataclass(frozen=True)
class Settings:
    n_ctx: int
    batch: int
    kv_type: str
    flash_attention: bool
    gpu_layers: int
    pooled: bool  # n_ctx is for all the sequences together, as in a log, and not for each
    cache_per_sequence: bool  # rather than one cache that they share
    step_tokens: int

    @property
    def tokens(self) -> int:
        return self.n_ctx if self.pooled else self.n_ctx * self.batch


def settle(
    model: Model,
    n_ctx: int | None = None,
    kv_type: str | Default[str] = KV_TYPE,
    batch: int | Default[int] = BATCH,
    flash_attention: bool | Default[bool] = FLASH_ATTENTION,
    gpu_layers: int | None = None,
) -> Settings:
    run, layers = model.run or Run(), len(model.shape.layers)
    pooled = isinstance(batch, Default) and (run.slots or 1) > 1
    if n_ctx is None:
        n_ctx = _context_of(model, run, pooled)
    gpu_layers = _chosen(Default(layers) if gpu_layers is None else gpu_layers, run.gpu_layers)
    return Settings(
        n_ctx=whole("n_ctx", n_ctx, 1, MAX_CONTEXT),
        batch=whole("batch", _chosen(batch, run.slots), 1, MAX_BATCH),
        kv_type=_checked_kv_type(model, _chosen(kv_type, run.kv_type)),
        flash_attention=_checked_switch(_chosen(flash_attention, run.flash_attention)),
        # llama.cpp's users write 99 or 999 for "all".
        gpu_layers=min(whole("gpu_layers", gpu_layers, 0, 2**31 - 1), layers),
        pooled=pooled,
        cache_per_sequence=run.cache_per_slot,
        step_tokens=run.step_tokens or STEP_TOKENS,
    )


def _chosen(argument: Any, logged: Any) -> Any:
    if not isinstance(argument, Default):
        return argument
    return argument.value if logged is None else logged


def _context_of(model: Model, run: Run, pooled: bool) -> int:
    if run.n_ctx:
        return run.n_ctx if pooled else ceil_div(run.n_ctx, run.slots or 1)
    if model.shape.trained_context:
        return model.shape.trained_context
    raise InputError(f"{model.name} does not state a context length: give n_ctx (--ctx)")


def _checked_kv_type(model: Model, value: Any) -> str:
    kv_type = as_kv_type(value)
    if width := unfit_width(model.shape, kv_type):
        raise InputError(
            f"kv_type is {kv_type}, which stores blocks of {BLOCK} numbers, but the heads of "
            f"{model.name} are {width} wide: use f16"
        )
    return kv_type


def _checked_switch(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"flash_attention is {brief(value)}, but must be True or False")
    return bool(value)
