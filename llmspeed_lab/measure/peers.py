"""The vendor's kernels, which the stages are measured against."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, GroupedCase, Int8Case
from llmspeed_lab.families.gemm.eight_bit.operands import STEP_K
from llmspeed_lab.families.gemm.eight_bit.ops import fp8_gemm

Peer = Callable[..., torch.Tensor]

CUBLAS, EAGER = "cuBLAS", "PyTorch, op by op"
INT_MM, SCALED_MM = "torch._int_mm", "torch._scaled_mm"
SCALED_GROUPED_MM = "torch._scaled_grouped_mm"
DENSE_FP8 = "gemm/fp8"  # on one product of as many FLOPs
SDPA_CUDNN, SDPA_FLASH = "SDPA cuDNN", "SDPA flash"
SDPA_EFFICIENT, SDPA_MATH = "SDPA efficient", "SDPA math"

_SDPA_BACKENDS: dict[str, tuple[SDPBackend, Callable[[], bool]]] = {
    SDPA_CUDNN: (SDPBackend.CUDNN_ATTENTION, torch.backends.cuda.cudnn_sdp_enabled),
    SDPA_FLASH: (SDPBackend.FLASH_ATTENTION, torch.backends.cuda.flash_sdp_enabled),
    SDPA_EFFICIENT: (SDPBackend.EFFICIENT_ATTENTION, torch.backends.cuda.mem_efficient_sdp_enabled),
    SDPA_MATH: (SDPBackend.MATH, torch.backends.cuda.math_sdp_enabled),
}


def peers_for(case: Case, inputs: Inputs, *, with_math: bool = False) -> dict[str, Peer]:
    """Those that can run this case here. SDPA's unfused backend joins if asked, or if alone."""
    match case:
        case GemmCase():
            return {CUBLAS: case.pytorch}
        case CacheCase():
            return {EAGER: case.pytorch}
        case Int8Case():
            return _those_that_run({INT_MM: torch._int_mm}, inputs)
        case Fp8Case():
            return _those_that_run({SCALED_MM: _scaled_mm}, inputs)
        case GroupedCase():
            return _those_that_run(_grouped_peers(case, inputs), inputs)
        case _:
            return _sdpa_peers(case, inputs, with_math)


@contextmanager
def true_fp32() -> Iterator[None]:
    """With TF32, cuBLAS would round float32 inputs to 10 bits and use the tensor cores."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def _sdpa_peers(case: Case, inputs: Inputs, with_math: bool) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    for name, (backend, is_enabled) in _SDPA_BACKENDS.items():
        wanted = with_math or name != SDPA_MATH or not peers
        if wanted and is_enabled() and _runs(peer := _restricted_to(backend, case), inputs):
            peers[name] = peer
    return peers


def _grouped_peers(case: GroupedCase, inputs: Inputs) -> dict[str, Peer]:
    if case.along_k:
        return {DENSE_FP8: lambda a, of_a, b, of_b, _: fp8_gemm(a, of_a, b, of_b[::STEP_K])}

    # PyTorch's takes only a scale per row, which is less work. Those are made outside its time.
    a, _, b, _, sizes = inputs
    of_rows, of_columns = (torch.rand(each.shape[:-1], device=a.device) for each in (a, b))
    ends = sizes.cumsum(0, dtype=torch.int32)
    return {
        SCALED_GROUPED_MM: lambda a, _, b, *rest: torch._scaled_grouped_mm(
            a, b.mT, of_rows, of_columns, offs=ends, out_dtype=torch.bfloat16
        ),
        DENSE_FP8: lambda a, of_a, b, of_b, _: fp8_gemm(a, of_a, b[0], of_b[0]),
    }


def _scaled_mm(*inputs: torch.Tensor) -> torch.Tensor:
    a, a_scales, b, b_scales = inputs
    return torch._scaled_mm(a, b.t(), a_scales, b_scales.t(), out_dtype=torch.bfloat16)


def _restricted_to(backend: SDPBackend, case: Case) -> Peer:
    def peer(*inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return case.pytorch(*inputs)

    return peer


def _those_that_run(peers: dict[str, Peer], inputs: Inputs) -> dict[str, Peer]:
    return {name: peer for name, peer in peers.items() if _runs(peer, inputs)}


def _runs(peer: Peer, inputs: Inputs) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a backend explains at length why it declines
        try:
            peer(*inputs)
        except (RuntimeError, ValueError):  # it has no kernel for this, or no room for its scores
            return False
    return True
