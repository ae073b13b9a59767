"""Matrix products: in floating point, in INT8 and in FP8."""

from llmspeed_lab.families.gemm.case import CUBLAS, GemmCase, expected_gemm
from llmspeed_lab.families.gemm.eight_bit import accumulator
from llmspeed_lab.families.gemm.eight_bit.case import GroupedCase, expected_fp8
from llmspeed_lab.families.gemm.eight_bit.families import FP8, GROUPED, INT8
from llmspeed_lab.families.gemm.eight_bit.operands import E4M3, STEP_K
from llmspeed_lab.families.gemm.eight_bit.ops import (
    fp8_gemm,
    k_grouped_fp8_gemm,
    m_grouped_fp8_gemm,
    quantize_fp8,
    tensor_core_gemm_int8,
)
from llmspeed_lab.families.gemm.family import GEMM
from llmspeed_lab.families.gemm.ops import gemm, linear_workspace_bytes, tensor_core_gemm
from llmspeed_lab.families.gemm.steps import (
    MMA_STEPS,
    PERSISTENT_STEPS,
    REGISTER_STEPS,
    STREAM_K_STEPS,
    THIN_STEPS,
    Steps,
)
from llmspeed_lab.families.gemm.stream_k import Schedule
from llmspeed_lab.families.gemm.suites import LLAMA_LAYERS, NEAR_A_TILE, square

FAMILIES = (GEMM, INT8, FP8, GROUPED)

__all__ = [
    "FAMILIES",
    "fp8_gemm",
    "gemm",
    "k_grouped_fp8_gemm",
    "m_grouped_fp8_gemm",
    "quantize_fp8",
    "tensor_core_gemm",
    "tensor_core_gemm_int8",
]
# For the engine's planner.
__all__ += ["linear_workspace_bytes"]
# For the lessons on this subject, and for nothing else.
__all__ += [
    "CUBLAS",
    "E4M3",
    "LLAMA_LAYERS",
    "MMA_STEPS",
    "NEAR_A_TILE",
    "PERSISTENT_STEPS",
    "REGISTER_STEPS",
    "STEP_K",
    "STREAM_K_STEPS",
    "THIN_STEPS",
    "GemmCase",
    "GroupedCase",
    "Schedule",
    "Steps",
    "accumulator",
    "expected_fp8",
    "expected_gemm",
    "square",
]
