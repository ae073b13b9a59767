"""Matrix multiplication."""

import torch

from llmspeed_lab.core.dispatch import needs_dispatcher
from llmspeed_lab.families.gemm.call import run_gemm
from llmspeed_lab.families.gemm.ladder import REGISTER, fastest_on_tensor_cores
from llmspeed_lab.families.gemm.library import GEMM, TENSOR_CORE_GEMM, dispatch_gemm
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.target import Target


def gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    alpha: float = 1.0,
    beta: float = 0.0,
    trans_a: bool = False,
    trans_b: bool = False,
    *,
    c: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """`alpha * a @ b + beta * c` on CUDA cores, summed in FP32 and returned in the inputs' dtype.

    Unless `out` is given, a, b and c get gradients.

    Args:
        a: [M, K], or [K, M] with `trans_a`; float32, float16 or bfloat16; any strides.
        b: [K, N], or [N, K] with `trans_b`.
        c: Has the result's dtype and broadcasts to [M, N]. Needed if `beta` is not 0, and never
            read if it is. It may be `out` itself.
        out: Where to put the result. It may not overlap `a` or `b`.
    """
    if needs_dispatcher(out, a, b, c):
        return dispatch_gemm(GEMM, a, b, alpha, beta, trans_a, trans_b, c, out, None)
    return run_gemm(REGISTER, a, b, alpha, beta, trans_a, trans_b, c, out, None)


def tensor_core_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    alpha: float = 1.0,
    beta: float = 0.0,
    *,
    c: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """`alpha * a @ b + beta * c` on tensor cores, for float16 or bfloat16 inputs, summed in FP32.

    The result has `out_dtype`, or else `out`'s dtype, or else float32. Transposed views such as
    `w.t()` are read in place. The other arguments are those of `gemm`. On its way back to a
    and b, the result's gradient is rounded to their dtype.
    """
    if needs_dispatcher(out, a, b, c):
        return dispatch_gemm(TENSOR_CORE_GEMM, a, b, alpha, beta, False, False, c, out, out_dtype)
    return run_gemm(fastest_on_tensor_cores, a, b, alpha, beta, False, False, c, out, out_dtype)


def linear_workspace_bytes(
    m: int, n: int, k: int, dtype: torch.dtype, out_dtype: torch.dtype, target: Target
) -> int:
    """What `tensor_core_gemm(x, w.t(), out=out)` allocates, for aligned x [m, k] and w [n, k]."""
    problem = GemmProblem(m, n, k, dtype, out_dtype, b_k_major=True, may_allocate=False)
    return fastest_on_tensor_cores(problem, False, target).workspace_bytes(problem, target)
