"""Quantised weights: GGUF's blocks of 4 to 8 bits, and linear layers on them."""

from llmspeed_lab.families.weights.blocks import BLOCKS, LINEAR_END, LinearEnd
from llmspeed_lab.families.weights.call import LinearProblem
from llmspeed_lab.families.weights.case import DENSE, QuantizedCase, expected_linear
from llmspeed_lab.families.weights.family import FAMILY
from llmspeed_lab.families.weights.mma import MMA
from llmspeed_lab.families.weights.ops import (
    multiply_into,
    quantized_linear,
    quantized_workspace_bytes,
    unpacked_bytes,
)
from llmspeed_lab.families.weights.storage import (
    CONVERT,
    FITTED_TYPES,
    TYPES,
    QuantizedWeight,
    Take,
    checked_type,
    dequantize_rows,
    quantize_into,
    quantize_weight,
    repack_into,
)
from llmspeed_lab.families.weights.wgmma import WGMMA

FAMILIES = (FAMILY,)

__all__ = ["FAMILIES", "QuantizedWeight", "quantize_weight", "quantized_linear"]
# For the engine.
__all__ += [
    "BLOCKS",
    "CONVERT",
    "FITTED_TYPES",
    "LINEAR_END",
    "MMA",
    "TYPES",
    "WGMMA",
    "LinearEnd",
    "LinearProblem",
    "Take",
    "checked_type",
    "dequantize_rows",
    "multiply_into",
    "quantize_into",
    "quantized_workspace_bytes",
    "repack_into",
    "unpacked_bytes",
]
# For the lessons on this subject, and for nothing else.
__all__ += ["DENSE", "QuantizedCase", "expected_linear"]
