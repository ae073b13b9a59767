"""The dense GEMMs as registered ops. Each one's gradients are two more of its own products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.dispatch import call, check_tensors, define, lowered
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.call import run_gemm
from llmspeed_lab.families.gemm.ladder import REGISTER, fastest_on_tensor_cores

Product = Callable[[Tensor, Tensor, float], Tensor]  # alpha * left @ right, in their dtype


def dispatch_gemm(
    op: Any,
    a: Tensor,
    b: Tensor,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
    c: Tensor | None,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    """`run_gemm`, by way of the dispatcher."""
    check_tensors({"a": a, "b": b}, {"c": c, "out": out}, gradients=out is None)
    for name, operand in (("a", a), ("b", b)):
        if operand.ndim != 2:
            raise InputError(f"{name} has shape {list(operand.shape)}, but must have 2 dimensions")
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        raise InputError(f"out_dtype is {out_dtype!r}, but must be a torch.dtype")
    operands = (a.t() if trans_a else a, b.t() if trans_b else b, c)
    factors = (as_factor("alpha", alpha), as_factor("beta", beta))
    if op is GEMM:
        return call(op, out, *operands, *factors)[0]
    if out_dtype is None:
        out_dtype = torch.float32 if out is None else out.dtype
    return call(op, out, *operands, *factors, out_dtype)[0]


def _on_cuda_cores(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    return run_gemm(REGISTER, a, b, alpha, beta, False, False, c, None, None)


def _on_tensor_cores(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, out_dtype: torch.dtype
) -> Tensor:
    return run_gemm(fastest_on_tensor_cores, a, b, alpha, beta, False, False, c, None, out_dtype)


def _fake(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype)


def _cast(
    dtype: torch.dtype,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    *out_dtype: torch.dtype,
) -> tuple[Any, ...]:
    """c has the result's dtype, which autocast decides only where the op has no `out_dtype`."""
    c = lowered(c, out_dtype[0] if out_dtype else dtype)
    return lowered(a, dtype), lowered(b, dtype), c, alpha, beta, *out_dtype


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, c, ctx.alpha, ctx.beta = inputs[:5]
    # Each operand is needed only for the other's gradient.
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.dtype, ctx.c_shape = a.dtype, None if c is None else c.shape
    ctx.by_columns = [x.stride(0) == 1 and x.stride(1) != 1 for x in (a, b)]


def _backward(product: Product, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    def laid_out(left: Tensor, right: Tensor, by_columns: bool) -> Tensor:
        """Like its operand, so that the gradient of `w.t()` reaches `w` without a copy."""
        if by_columns:
            return product(right.t(), left.t(), ctx.alpha).t()
        return product(left, right, ctx.alpha)

    a, b = ctx.saved_tensors
    wants_a, wants_b, wants_c, *others = ctx.needs_input_grad
    grad_a = grad_b = grad_c = None
    if wants_a or wants_b:
        narrow = grad.to(ctx.dtype)
        grad_a = laid_out(narrow, b.t(), ctx.by_columns[0]) if wants_a else None
        grad_b = laid_out(a.t(), narrow, ctx.by_columns[1]) if wants_b else None
    if wants_c and ctx.beta:
        grad_c = grad.sum_to_size(ctx.c_shape)
        grad_c = grad_c if ctx.beta == 1 else ctx.beta * grad_c
    elif wants_c:
        grad_c = grad.new_zeros(ctx.c_shape)
    return grad_a, grad_b, grad_c, *[None] * len(others)


def _cuda_core_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(lambda x, y, alpha: GEMM(x, y, None, alpha, 0.0), ctx, grad)


def _tensor_core_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(
        lambda x, y, alpha: TENSOR_CORE_GEMM(x, y, None, alpha, 0.0, x.dtype), ctx, grad
    )


_OPERANDS = "Tensor a, Tensor b, Tensor? c, float alpha, float beta"

GEMM = define(
    f"gemm({_OPERANDS}) -> Tensor",
    _on_cuda_cores,
    _fake,
    cast=_cast,
    save=_save,
    backward=_cuda_core_backward,
)
TENSOR_CORE_GEMM = define(
    f"tensor_core_gemm({_OPERANDS}, ScalarType out_dtype) -> Tensor",
    _on_tensor_cores,
    _fake,
    cast=_cast,
    save=_save,
    backward=_tensor_core_backward,
)
