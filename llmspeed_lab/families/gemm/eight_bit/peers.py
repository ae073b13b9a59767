"""The kernels that the 8-bit stages are measured against."""

import torch

from llmspeed_lab.core.case import Inputs
from llmspeed_lab.core.peers import Peer, those_that_run
from llmspeed_lab.families.gemm.eight_bit.ladder import FP8
from llmspeed_lab.families.gemm.eight_bit.operands import STEP_K
from llmspeed_lab.families.gemm.eight_bit.ops import fp8_gemm

INT_MM, SCALED_MM = "torch._int_mm", "torch._scaled_mm"
SCALED_GROUPED_MM = "torch._scaled_grouped_mm"
DENSE_FP8 = FP8.name  # on one product of as many FLOPs


def int8_peers(inputs: Inputs) -> dict[str, Peer]:
    return those_that_run({INT_MM: torch._int_mm}, inputs)


def fp8_peers(inputs: Inputs) -> dict[str, Peer]:
    return those_that_run({SCALED_MM: _scaled_mm}, inputs)


def m_grouped_peers(inputs: Inputs) -> dict[str, Peer]:
    # PyTorch's takes only a scale per row, which is less work. Those are made outside its time.
    a, _, b, _, sizes = inputs
    of_rows, of_columns = (torch.rand(each.shape[:-1], device=a.device) for each in (a, b))
    ends = sizes.cumsum(0, dtype=torch.int32)
    peers: dict[str, Peer] = {
        SCALED_GROUPED_MM: lambda a, _, b, *rest: torch._scaled_grouped_mm(
            a, b.mT, of_rows, of_columns, offs=ends, out_dtype=torch.bfloat16
        ),
        DENSE_FP8: lambda a, of_a, b, of_b, _: fp8_gemm(a, of_a, b[0], of_b[0]),
    }
    return those_that_run(peers, inputs)


def k_grouped_peers(inputs: Inputs) -> dict[str, Peer]:
    return those_that_run(
        {DENSE_FP8: lambda a, of_a, b, of_b, _: fp8_gemm(a, of_a, b, of_b[::STEP_K])}, inputs
    )


def _scaled_mm(*inputs: torch.Tensor) -> torch.Tensor:
    a, a_scales, b, b_scales = inputs
    return torch._scaled_mm(a, b.t(), a_scales, b_scales.t(), out_dtype=torch.bfloat16)
