"""The kernels between a model's matmuls. They take float32, float16 and bfloat16, any leading
dimensions and strides, and rows of up to 2^20. They compute in FP32, and have no gradients.
"""

from typing import Any

import torch
from torch import Tensor

from llmspeed_lab.core.dispatch import check_tensors, define, needs_dispatcher
from llmspeed_lab.families.rows.stages.rms_norm import EPS, RMS_NORM, checked_eps
from llmspeed_lab.families.rows.stages.sample import SAMPLE, Sampling, draw_seed
from llmspeed_lab.families.rows.stages.softmax import SOFTMAX
from llmspeed_lab.families.rows.stages.swiglu import SWIGLU


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension. A row of -inf gives zeros."""
    if not needs_dispatcher(None, x, None, None):
        return SOFTMAX(x)
    check_tensors({"x": x}, {}, gradients=False)
    result: Tensor = _SOFTMAX(x)
    return result


def rms_norm(x: Tensor, weight: Tensor, eps: float = EPS, *, residual: Tensor | None = None) -> Any:
    """`x / sqrt(mean(x²) + eps) * weight` over the last dimension.

    Args:
        weight: One for each column, in x's dtype or float32.
        residual: Like x. The result is then `(rms_norm(x + residual), x + residual)`.
    """
    if not needs_dispatcher(None, x, weight, residual):
        return RMS_NORM(x, weight, eps, residual=residual)
    check_tensors({"x": x, "weight": weight}, {"residual": residual}, gradients=False)
    if residual is None:
        return _RMS_NORM(x, weight, checked_eps(eps))
    return tuple(_ADD_RMS_NORM(x, weight, checked_eps(eps), residual))


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`. Both have one shape and dtype, and may be the halves of one tensor."""
    if not needs_dispatcher(None, gate, up, None):
        return SWIGLU(gate, up)
    check_tensors({"gate": gate, "up": up}, {}, gradients=False)
    result: Tensor = _SWIGLU(gate, up)
    return result


def sample(
    logits: Tensor,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """A token for each row of logits [B, V], as int64 [B]. The filters apply in this order.

    Tokens that tie at the edge of a filter are all kept. NaN counts as -inf, which is never drawn,
    and a row with nothing else gives token 0.

    Args:
        temperature: Divides the logits. 0 takes the first maximum.
        top_k: Keep a token if fewer than so many are likelier. 0 keeps all.
        top_p: Of those, keep the likeliest, and any whose likelier ones weigh less than this.
        generator: On the logits' device. By default PyTorch's own, as `torch.manual_seed` sets it.
    """
    if not needs_dispatcher(None, logits, None, None):
        return SAMPLE(logits, temperature, top_k, top_p, generator=generator)
    check_tensors({"logits": logits}, {}, gradients=False)
    sampling = Sampling(temperature, top_k, top_p).checked()
    seed = draw_seed(logits.device, generator) if sampling.temperature else None
    result: Tensor = _SAMPLE(logits, seed, *sampling)
    return result


def _like_first(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


_SOFTMAX = define("softmax(Tensor x) -> Tensor", lambda x: SOFTMAX(x), _like_first)
_RMS_NORM = define(
    "rms_norm(Tensor x, Tensor weight, float eps) -> Tensor",
    lambda x, weight, eps: RMS_NORM(x, weight, eps),
    _like_first,
)
_ADD_RMS_NORM = define(
    "add_rms_norm(Tensor x, Tensor weight, float eps, Tensor residual) -> (Tensor, Tensor)",
    lambda x, weight, eps, residual: RMS_NORM(x, weight, eps, residual=residual),
    lambda x, *rest: (_like_first(x), _like_first(x)),
)
_SWIGLU = define(
    "swiglu(Tensor gate, Tensor up) -> Tensor", lambda gate, up: SWIGLU(gate, up), _like_first
)
_SAMPLE = define(
    "sample(Tensor logits, Tensor? seed, float temperature, int top_k, float top_p) -> Tensor",
    lambda logits, seed, *sampling: SAMPLE(logits, *sampling, seed=seed),
    lambda logits, *rest: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
)
