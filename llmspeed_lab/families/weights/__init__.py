"""Quantised weights: GGUF's blocks of 4 to 8 bits, and linear layers on them."""

from llmspeed_lab.families.weights.blocks import BLOCKS, LINEAR_END
from llmspeed_lab.families.weights.case import DENSE, QuantizedCase, expected_linear
from llmspeed_lab.families.weights.family import FAMILY
from llmspeed_lab.families.weights.mma import MMA
from llmspeed_lab.families.weights.ops import (
    MANY_TOKENS,
    MOST_UNPACKED_BYTES,
    multiply_into,
    quantized_linear,
)
from llmspeed_lab.families.weights.storage import (
    CONVERT,
    FITTED_TYPES,
    TYPES,
    QuantizedWeight,
    checked_type,
    dequantize_rows,
    quantize_weight,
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
    "MANY_TOKENS",
    "MMA",
    "MOST_UNPACKED_BYTES",
    "TYPES",
    "WGMMA",
    "checked_type",
    "dequantize_rows",
    "multiply_into",
]
# For the lessons on this subject, and for nothing else.
__all__ += ["DENSE", "QuantizedCase", "expected_linear"]
