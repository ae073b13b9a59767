"""The product with a whole prompt, which is no stage: it unpacks, and calls the lab's GEMM."""

import torch

from llmspeed_lab.families.weights.case import DENSE, llama_layers
from llmspeed_lab.families.weights.ops import quantized_linear
from llmspeed_lab.measure.checked_race import speedup_on

PROMPT_TOKENS = 2048


def quantized_prompt_speedup(device: torch.device) -> dict[str, float]:
    """`quantized_linear`, its unpacking included, against cuBLAS on weights kept in 16 bits."""
    dtype = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return {
        str(case): speedup_on(case, "quantized_linear", case.bind(quantized_linear), DENSE, device)
        for case in llama_layers(PROMPT_TOKENS, dtype)
    }
