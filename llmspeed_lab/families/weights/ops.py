"""A linear layer with quantised weights."""

import torch
from torch import Tensor

from llmspeed_lab.core.dispatch import check_tensors, define, lowered, needs_dispatcher
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.families.gemm import tensor_core_gemm
from llmspeed_lab.families.weights.blocks import BLOCKS
from llmspeed_lab.families.weights.call import LinearProblem, LinearStage, check_weight, operands
from llmspeed_lab.families.weights.mma import MMA
from llmspeed_lab.families.weights.storage import QuantizedWeight, dequantize_rows
from llmspeed_lab.families.weights.wgmma import WGMMA
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import ceil_div, round_up

FEW_TOKENS = 2  # up to here CUDA cores keep up with the memory
MANY_TOKENS = 256  # beyond, unpacking once is cheaper than once for every 64 tokens
MOST_UNPACKED_BYTES = 2**27


def quantized_linear(x: Tensor, w: QuantizedWeight) -> Tensor:
    """`x @ w.T` in x's dtype, for float16 or bfloat16 x [..., K]. It has no gradient."""
    if needs_dispatcher(None, x, None, None):
        check_tensors({"x": x}, {}, gradients=False)
        check_weight(w)
        result: Tensor = _QUANTIZED_LINEAR(x, w.planes, w.type, *w.shape)
        return result
    return _linear(x, w)


def multiply_into(out: Tensor, x: Tensor, w: QuantizedWeight, bias: Tensor | None = None) -> None:
    """On checked operands, by the fastest way. `out` may be float32."""
    problem = LinearProblem(len(x), len(w), x.shape[1], x.dtype, w.type, out.dtype)
    if stage := _stage_for(problem, _best_on(x.device, x.dtype)):
        stage.multiply(x, w, out, bias)
    else:
        _unpack_and_multiply(out, x, w, bias)


def quantized_workspace_bytes(problem: LinearProblem, target: Target) -> int:
    """What `multiply_into` allocates if it leaves the weights packed."""
    stage = _stage_for(problem, _best_on_tensor_cores(target, problem.dtype))
    return stage.workspace_bytes(problem, target) if stage else 0


def unpacked_bytes(m: int, n: int, k: int) -> int:
    """And the most that it holds of them in 16 bits, if it does not."""
    return 2 * min(_slab_height(n, k), n) * k if m > MANY_TOKENS else 0


def _stage_for(problem: LinearProblem, on_tensor_cores: LinearStage | None) -> LinearStage | None:
    if not on_tensor_cores or (problem.m <= FEW_TOKENS and problem.out_dtype == problem.dtype):
        return BLOCKS
    return on_tensor_cores if problem.m <= MANY_TOKENS or not problem.n * problem.k else None


def _linear(x: Tensor, w: QuantizedWeight) -> Tensor:
    rows, out = operands(x, w)
    multiply_into(out, rows, w)
    return out.view(*x.shape[:-1], len(w))


def _unpack_and_multiply(out: Tensor, x: Tensor, w: QuantizedWeight, bias: Tensor | None) -> None:
    """A slab of rows at a time, which is freed again."""
    height = _slab_height(*w.shape)
    for first in range(0, len(w), height):
        own = slice(first, first + height)
        slab = dequantize_rows(w, range(len(w))[own], x.dtype)
        beta, c = (0.0, None) if bias is None else (1.0, bias[own].to(out.dtype))
        tensor_core_gemm(x, slab.t(), 1.0, beta, c=c, out=out[:, own])
        del slab


def _slab_height(n: int, k: int) -> int:
    return round_up(ceil_div(n, ceil_div(2 * n * k, MOST_UNPACKED_BYTES)), 256)


def _best_on_tensor_cores(target: Target, dtype: torch.dtype) -> LinearStage | None:
    return next((stage for stage in (WGMMA, MMA) if stage.suits(target, dtype)), None)


@cached_plan
def _best_on(device: torch.device, dtype: torch.dtype) -> LinearStage | None:
    return _best_on_tensor_cores(target_for(device), dtype)


_QUANTIZED_LINEAR = define(
    "quantized_linear(Tensor x, Tensor planes, str type, int n, int k) -> Tensor",
    lambda x, planes, kind, *shape: _linear(x, QuantizedWeight.of_planes(planes, kind, shape)),
    lambda x, planes, kind, n, k: x.new_empty(*x.shape[:-1], n),
    cast=lambda dtype, x, *rest: (lowered(x, dtype), *rest),
)
