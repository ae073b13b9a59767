"""Attention as registered ops. flash_attention's gradients come from attention/backward."""

import functools
from typing import Any

import torch
from torch import Tensor

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.dispatch import call, check_tensors, define, lowered
from llmspeed_lab.families.attention.backward.call import Gradients, empty_gradients
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.decode.call import Cache, unpack_caches
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.flash import run_flash
from llmspeed_lab.families.attention.forward.call import AttentionStage, run_attention
from llmspeed_lab.families.attention.forward.ladder import NAIVE, TILED
from llmspeed_lab.families.attention.forward.params import as_offset
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache


def dispatch_attention(
    op: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    is_causal: bool,
    causal_offset: int,
    kv_starts: Tensor | None,
    kv_lens: Tensor | None,
    out: Tensor | None,
    return_lse: bool,
) -> Any:
    """`run_attention`, by way of the dispatcher."""
    optional = {"kv_starts": kv_starts, "kv_lens": kv_lens, "out": out}
    gradients = op is FLASH_ATTENTION and out is None
    check_tensors({"q": q, "k": k, "v": v}, optional, gradients=gradients)
    scale = None if scale is None else as_factor("scale", scale)
    mask = (True, as_offset(causal_offset)) if is_causal else (False, 0)
    results = call(op, out, q, k, v, kv_starts, kv_lens, scale, *mask)
    return tuple(results) if return_lse else results[0]


def dispatch_decode(
    q: Tensor,
    k_cache: Cache,
    v_cache: Cache,
    scale: float | None,
    kv_starts: Tensor | None,
    kv_lens: Tensor | None,
) -> Tensor:
    k, v, factors = unpack_caches(k_cache, v_cache)
    k_factors, v_factors = factors or (None, None)
    optional = dict(kv_starts=kv_starts, kv_lens=kv_lens, k_factors=k_factors, v_factors=v_factors)
    check_tensors({"q": q, "k": k, "v": v}, optional, gradients=False)
    scale = None if scale is None else as_factor("scale", scale)
    return call(DECODE_ATTENTION, None, q, k, v, kv_starts, kv_lens, scale, k_factors, v_factors)[0]


def _flash(
    q: Tensor, k: Tensor, v: Tensor, kv_starts: Tensor | None, kv_lens: Tensor | None, *rule: Any
) -> Any:
    scale, is_causal, causal_offset = rule
    return run_flash(q, k, v, (scale, is_causal, causal_offset, kv_starts, kv_lens, None, True))


def _with_scores(
    stage: AttentionStage,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kv_starts: Tensor | None,
    kv_lens: Tensor | None,
    *rule: Any,
) -> Any:
    scale, is_causal, causal_offset = rule
    masks = (is_causal, causal_offset, kv_starts, kv_lens)
    return run_attention((stage,), q, k, v, scale, *masks, None, False)


def _decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kv_starts: Tensor | None,
    kv_lens: Tensor | None,
    scale: float | None,
    k_factors: Tensor | None,
    v_factors: Tensor | None,
) -> Tensor:
    k_cache = k if k_factors is None else Fp8Cache(k, k_factors)
    v_cache = v if v_factors is None else Fp8Cache(v, v_factors)
    return DECODE(q, k_cache, v_cache, kv_lens, scale, kv_starts=kv_starts)


def _gradients(
    grad_out: Tensor, grad_lse: Tensor | None, out: Tensor, lse: Tensor, *forward: Any
) -> Gradients:
    q, k, v, kv_starts, kv_lens, scale, is_causal, causal_offset = forward
    mask = dict(causal_offset=causal_offset, kv_starts=kv_starts, kv_lens=kv_lens)
    return BACKWARD(grad_out, q, k, v, out, lse, scale, is_causal, grad_lse=grad_lse, **mask)


def _fake_out(q: Tensor, *rest: Any) -> Tensor:
    return q.new_empty(q.shape)


def _fake_out_and_lse(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


def _fake_gradients(
    grad_out: Tensor, grad_lse: Tensor | None, out: Tensor, lse: Tensor, *forward: Any
) -> Gradients:
    return empty_gradients(*forward[:3])


def _cast(dtype: torch.dtype, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Any, ...]:
    return lowered(q, dtype), lowered(k, dtype), lowered(v, dtype), *rest


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.rule = inputs[5:]
    ctx.set_materialize_grads(False)  # lse is seldom used


def _backward(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None) -> tuple[Any, ...]:
    out, *saved = ctx.saved_tensors
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    check_tensors({"grad_out": grad_out}, {"grad_lse": grad_lse}, gradients=True)
    return *FLASH_BACKWARD(grad_out, grad_lse, out, *saved, *ctx.rule), *[None] * 5


_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor? kv_starts, Tensor? kv_lens, float? scale"
_FORWARD = f"{_INPUTS}, bool is_causal, SymInt causal_offset"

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
    f"{_FORWARD}) -> (Tensor, Tensor, Tensor)",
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
    f"decode_attention({_INPUTS}, Tensor? k_factors, Tensor? v_factors) -> Tensor",
    _decode,
    _fake_out,
    cast=_cast,
)
