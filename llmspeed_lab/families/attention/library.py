"""Attention as registered ops. flash_attention's gradients come from attention/backward."""

import functools
from typing import Any

import torch
from torch import Tensor

from llmspeed_lab.core.dispatch import call, check_tensors, define, lowered
from llmspeed_lab.families.attention.backward.call import empty_gradients, run_backward
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.decode.call import Cache, run_decode, unpack_caches
from llmspeed_lab.families.attention.decode.ladder import DECODE, PAGED
from llmspeed_lab.families.attention.flash import run_flash
from llmspeed_lab.families.attention.forward.call import AttentionStage, run_attention
from llmspeed_lab.families.attention.forward.ladder import NAIVE, TILED
from llmspeed_lab.families.attention.forward.options import (
    DECODE_SCHEMA,
    SCHEMA,
    VARIANTS_SCHEMA,
    AttentionOptions,
)
from llmspeed_lab.families.attention.forward.packing import new_result
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache


def dispatch_attention(
    op: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: AttentionOptions,
    out: Tensor | None,
    return_lse: bool = False,
) -> Any:
    """`run_attention`, by way of the dispatcher."""
    gradients = op is FLASH_ATTENTION and out is None
    check_tensors({"q": q, "k": k, "v": v}, {**options.tensors(), "out": out}, gradients=gradients)
    results = call(op, out, q, k, v, *options.for_dispatcher())
    return tuple(results) if return_lse else results[0]


def dispatch_decode(
    q: Tensor, k_cache: Cache, v_cache: Cache, options: AttentionOptions, block_table: Tensor | None
) -> Tensor:
    k, v, factors = unpack_caches(k_cache, v_cache)
    k_factors, v_factors = factors or (None, None)
    optional = {**options.tensors(), "k_factors": k_factors, "v_factors": v_factors}
    check_tensors(
        {"q": q, "k": k, "v": v}, optional | {"block_table": block_table}, gradients=False
    )
    given = options.for_dispatcher()
    bounds = given.kv_starts, given.kv_lens, given.scale
    rest = k_factors, v_factors, given.window, given.softcap, given.sinks, block_table
    return call(DECODE_ATTENTION, None, q, k, v, *bounds, *rest)[0]


def _flash(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Any:
    return run_flash(q, k, v, AttentionOptions(*options), None, return_lse=True)


def _with_scores(stage: AttentionStage, q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Any:
    return run_attention((stage,), q, k, v, AttentionOptions(*options))


def _decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kv_starts: Tensor | None,
    kv_lens: Tensor | None,
    scale: float | None,
    k_factors: Tensor | None,
    v_factors: Tensor | None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    block_table: Tensor | None = None,
) -> Any:
    options = AttentionOptions(kv_starts, kv_lens, scale, False, 0, window, softcap, sinks)
    k_cache = k if k_factors is None else Fp8Cache(k, k_factors)
    v_cache = v if v_factors is None else Fp8Cache(v, v_factors)
    stage = DECODE if block_table is None else PAGED
    return run_decode(stage, q, k_cache, v_cache, options, block_table=block_table)


def _gradients(
    grad_out: Tensor, grad_lse: Tensor | None, out: Tensor, lse: Tensor, *forward: Any
) -> list[Tensor]:
    q, k, v, *rest = forward
    options = AttentionOptions(*rest)
    return list(run_backward(BACKWARD, grad_out, grad_lse, out, lse, q, k, v, options))


def _fake_out(q: Tensor, *rest: Any) -> Tensor:
    return q.new_empty(q.shape)


def _fake_out_and_lse(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    is_packed = AttentionOptions(*options).cu_seqlens_q is not None
    return new_result(q, is_packed), q.new_empty(q.shape[:3], dtype=torch.float32)


def _fake_gradients(
    grad_out: Tensor, grad_lse: Tensor | None, out: Tensor, lse: Tensor, *forward: Any
) -> list[Tensor]:
    q, k, v, *options = forward
    return list(empty_gradients(q, k, v, AttentionOptions(*options).sinks))


def _cast(dtype: torch.dtype, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Any, ...]:
    return lowered(q, dtype), lowered(k, dtype), lowered(v, dtype), *rest


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, *options = inputs
    tensors = AttentionOptions(*options).tensors()  # saved, so that a later change is noticed
    ctx.save_for_backward(*output, q, k, v, *tensors.values())
    ctx.options, ctx.tensor_names = options, tuple(tensors)
    ctx.set_materialize_grads(False)  # lse is seldom used


def _backward(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None) -> tuple[Any, ...]:
    out, lse, q, k, v, *tensors = ctx.saved_tensors
    saved = dict(zip(ctx.tensor_names, tensors, strict=True))
    options = AttentionOptions(*ctx.options)._replace(**saved)
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    check_tensors({"grad_out": grad_out}, {"grad_lse": grad_lse}, gradients=True)
    dq, dk, dv, *dsinks = FLASH_BACKWARD(grad_out, grad_lse, out, lse, q, k, v, *options)
    of_options = dict.fromkeys(options._fields) | {"sinks": dsinks[0] if dsinks else None}
    return dq, dk, dv, *of_options.values()


_QKV = "Tensor q, Tensor k, Tensor v"
_FORWARD = f"{_QKV}, {SCHEMA}"

FLASH_ATTENTION = define(
    f"flash_attention({_FORWARD}) -> (Tensor, Tensor)",
    _flash,
    _fake_out_and_lse,
    cast=_cast,
    save=_save,
    backward=_backward,
)
FLASH_BACKWARD = define(
    "flash_attention_backward(Tensor grad_out, Tensor? grad_lse, Tensor out, Tensor lse, "
    f"{_FORWARD}) -> Tensor[]",
    _gradients,
    _fake_gradients,
)
NAIVE_ATTENTION = define(
    f"naive_attention({_FORWARD}) -> Tensor",
    functools.partial(_with_scores, NAIVE),
    _fake_out,
    cast=_cast,
)
TILED_ATTENTION = define(
    f"tiled_attention({_FORWARD}) -> Tensor",
    functools.partial(_with_scores, TILED),
    _fake_out,
    cast=_cast,
)
DECODE_ATTENTION = define(
    f"decode_attention({_QKV}, {DECODE_SCHEMA}, Tensor? k_factors, Tensor? v_factors, "
    f"{VARIANTS_SCHEMA}, Tensor? block_table=None) -> Tensor",
    _decode,
    _fake_out,
    cast=_cast,
)
