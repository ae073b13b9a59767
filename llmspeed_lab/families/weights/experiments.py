"""The product with a whole prompt, which is no stage: it unpacks, and calls the lab's GEMM."""

import torch

from llmspeed_lab.errors import KernelError
from llmspeed_lab.families.weights.case import DENSE, QuantizedCase, llama_layers
from llmspeed_lab.families.weights.ops import quantized_linear
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.timing import give_memory_back, race

PROMPT_TOKENS = 2048


def quantized_prompt_speedup(device: torch.device) -> dict[str, float]:
    """`quantized_linear`, its unpacking included, against cuBLAS on weights kept in 16 bits."""
    dtype = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return {str(case): _speedup(case, device) for case in llama_layers(PROMPT_TOKENS, dtype)}


def _speedup(case: QuantizedCase, device: torch.device) -> float:
    inputs = case.make_inputs(device)
    expected = case.expected(*inputs)

    def check(output: torch.Tensor) -> None:
        if not judge(output, expected):
            raise KernelError(f"quantized_linear is wrong on {case}, so its time means nothing")

    field = {"ours": case.bind(quantized_linear), DENSE: case.peers(inputs)[DENSE]}
    timings = race(field, inputs, checks={"ours": check})
    give_memory_back()
    return timings[DENSE].ms / timings["ours"].ms
