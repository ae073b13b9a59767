"""The reference, tolerance, FLOPs and bytes of attention's gradients."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.case import Expected, Inputs, random_normal, summation_error
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.core.stage import CudaStage, Tuning
from llmspeed_lab.families.attention.backward.units import Units
from llmspeed_lab.families.attention.forward.call import run_attention
from llmspeed_lab.families.attention.forward.case import (
    AttentionCase,
    joined,
)
from llmspeed_lab.families.attention.forward.ladder import (
    FLASH,
    FLASH_HOPPER,
    FLASH_MMA,
    FLASH_STAGES,
)
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.reference import (
    Mask,
    capped,
    sink_error,
)

_SCORES_AT_ONCE = 2**24  # a dozen such matrices are alive together, in float64
# Up to D = 128, the forward stage that goes with each of the backward's kernels.
_FORWARD_STAGES = {Units.CUDA_CORES: FLASH, Units.MMA: FLASH_MMA, Units.WGMMA: FLASH_HOPPER}


def expected_gradients(
    grad_out: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    grad_lse: torch.Tensor | None = None,
    **options: Any,
) -> tuple[Expected, ...]:
    """Those of q, k, v and any sinks in float64, a slice of the queries at a time."""
    batch, heads, q_len, head_dim = q.shape
    kv_heads, kv_len = k.shape[1:3]
    group = heads // max(kv_heads, 1)
    scale = head_dim**-0.5 if scale is None else scale
    kind = torch.finfo(q.dtype)

    mask = Mask(is_causal, **options)
    softcap, sinks = mask.softcap, mask.sinks
    grad_out, q, k, v = (x.detach().double() for x in (grad_out, q, k, v))
    k, v = (mask.for_each_head(x, group) for x in (k, v))
    dq, dk, dv = (x.new_zeros(2, *x.shape) for x in (q, k, v))  # each exact value and its slack
    dsinks = q.new_zeros(2, heads)

    def product(factors: torch.Tensor, errors: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """factors @ rows and its slack, for factors that are off by `errors` and then rounded."""
        exact = factors @ rows
        in_fp32 = (
            errors + summation_error(max(kv_len, group * q_len)) * factors.abs()
        ) @ rows.abs()
        # The roundings may be independent, or all alike. A tiny factor is rounded more coarsely.
        sizes = factors.abs() + kind.tiny * (factors != 0)
        rounding = kind.eps * (2 * (sizes.square() @ rows.square()).sqrt() + exact.abs())
        return torch.stack([exact, in_fp32 + rounding])

    all_k, all_v = k, v
    longest_key = k.norm(dim=-1).amax(2)[..., None, None] if k.numel() else 0
    for rows, keys in mask.slices(q, k, _SCORES_AT_ONCE):
        k, v = all_k[:, :, keys], all_v[:, :, keys]
        scaled_q, dout = q[:, :, rows] * scale, grad_out[:, :, rows]
        scores = capped(scaled_q @ k.mT, softcap)
        slopes = None if softcap is None else 1 - (scores / softcap).square()
        weights = mask.softmax(scores, all_k, rows, keys)
        out = weights @ v
        delta = (out * dout).sum(-1, keepdim=True)
        if grad_lse is not None:
            delta -= grad_lse[:, :, rows, None]
        grad_weights = dout @ v.mT
        centred = grad_weights - delta

        # An absolute error in a score or in lse is a relative error in a weight.
        largest_score = scaled_q.norm(dim=-1, keepdim=True) * longest_key
        weight_error = summation_error(head_dim) * largest_score + summation_error(kv_len)
        weight_error += sink_error(sinks)
        # delta comes from the forward's result, which was rounded, as its weights were.
        out_rounding = kind.eps * ((weights.square() @ v.square()).sqrt() + out.abs() + kind.tiny)
        delta_error = 2 * (out_rounding * dout).norm(dim=-1, keepdim=True)
        delta_error += weight_error * (weights * grad_weights.abs()).sum(-1, keepdim=True)
        dot_error = summation_error(head_dim) * (dout.abs() @ v.abs().mT)
        delta_error += (weights * dot_error).sum(-1, keepdim=True)
        centred_error = delta_error + dot_error
        grads, errors = weights * centred, weights * (weight_error * centred.abs() + centred_error)
        if slopes is not None and softcap:
            # The slope of tanh changes by less than its argument does.
            slope_error = summation_error(head_dim) * largest_score / softcap
            grads, errors = grads * slopes, errors + grads.abs() * slope_error.clamp(max=1)
        if sinks is not None:  # a score like the others, whose dP is zero
            of_keys = scores.logsumexp(-1, keepdim=True)
            of_sink = (sinks.detach().view(-1, 1, 1) - of_keys).sigmoid().nan_to_num()
            sum_error = weight_error + summation_error(batch * q_len)
            terms = [-delta, sum_error * delta.abs() + delta_error]
            dsinks += (of_sink * torch.stack(terms)).sum((1, 3, 4))

        dq[:, :, :, rows] = product(grads, errors, k * scale)
        dk[:, :, :, keys] += product(grads.mT, errors.mT, scaled_q)
        dv[:, :, :, keys] += product(weights.mT, (weights * weight_error).mT, dout)

    dk, dv = (x.unflatten(2, (kv_heads, group)).sum(3) for x in (dk, dv))
    return tuple(Expected(*each) for each in (dq, dk, dv, dsinks)[: 3 if sinks is None else 4])


def _gradients_through(attend: Peer, *inputs: torch.Tensor) -> torch.Tensor:
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    with torch.enable_grad():
        out = attend(*leaves)
    return torch.cat(torch.autograd.grad(out, leaves, inputs[3]), 1)


@dataclass(frozen=True)
class BackwardCase(AttentionCase):
    """Forward and backward, since PyTorch offers no backward alone.

    The inputs are q, k, v and the result's gradient. The result is the gradients of q, k and v,
    joined along the heads.
    """

    @property
    def flops(self) -> int:
        """Two products forward, and five backward."""
        return super().flops * 7 // 2

    @property
    def input_bytes(self) -> int:
        return self.output_bytes + self._bytes_of(self.heads)

    @property
    def output_bytes(self) -> int:
        return self._bytes_of(self.heads + 2 * self.kv_heads)

    @property
    def kept_bytes(self) -> int:
        """The forward's result, and its log-sum-exp."""
        return self._bytes_of(self.heads) + 4 * self.batch * self.heads * self.length

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        q, k, v = super().make_inputs(device, seed=seed, scale=scale)
        return q, k, v, *random_normal([tuple(q.shape)], q.dtype, device, ~seed % 2**32, 1)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        gradients_of = self.bind_unjoined(fn)
        return lambda *inputs, **tunables: torch.cat(gradients_of(*inputs, **tunables), 1)

    def bind_unjoined(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def forward_and_backward(*inputs: torch.Tensor, **tunables: Any) -> Any:
            q, k, v, grad_out = inputs
            keywords = self.keywords(q.device)
            options = AttentionOptions(**keywords)
            out, lse = run_attention(FLASH_STAGES, q, k, v, options, return_lse=True)
            return fn(grad_out, q, k, v, out, lse, **keywords, **tunables)

        return forward_and_backward

    def stages_before(self, tuning: Tuning) -> tuple[CudaStage[Any], ...]:
        return (_FORWARD_STAGES[Units(tuning["units"])],)

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        return _gradients_through(super().pytorch, *inputs)

    def _flex(self, device: torch.device) -> Peer:
        return functools.partial(_gradients_through, super()._flex(device))

    def expected(self, *inputs: torch.Tensor) -> Expected:
        documents = self.each_document(*inputs)
        parts = [expected_gradients(dout, q, k, v, **self.mask) for q, k, v, dout in documents]
        return joined([joined(gradients, 1) for gradients in parts], 2)

    def describe_slack(self) -> str:
        return (
            f"the effect of rounding the probabilities and the scores' gradients to {self.dtype}, "
            "plus that of the errors in the forward's result and in FP32's scores."
        )
