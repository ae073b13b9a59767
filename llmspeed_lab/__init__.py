"""Hand-written CUDA kernels for LLMs, from naive to tensor cores, on a GPU or the CPU emulator."""

import importlib
import sys
from types import ModuleType
from typing import Any

from llmspeed_lab import profiler
from llmspeed_lab.core.registry import stage, stages
from llmspeed_lab.emulator.tracing import trace
from llmspeed_lab.engine import Engine
from llmspeed_lab.errors import BuildError, InputError, KernelError, LabError
from llmspeed_lab.families.attention import (
    Fp8Cache,
    decode_attention,
    dequantize_kv_fp8,
    estimate_attention_memory,
    flash_attention,
    max_batch_size,
    naive_attention,
    packed_attention,
    quantize_kv_fp8,
    tiled_attention,
)
from llmspeed_lab.families.gemm import (
    fp8_gemm,
    gemm,
    k_grouped_fp8_gemm,
    m_grouped_fp8_gemm,
    quantize_fp8,
    tensor_core_gemm,
    tensor_core_gemm_int8,
)
from llmspeed_lab.families.rows import rms_norm, sample, softmax, swiglu
from llmspeed_lab.families.weights import QuantizedWeight, quantize_weight, quantized_linear
from llmspeed_lab.jit.occupancy import check_launch
from llmspeed_lab.measure.accuracy import compare
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.measure.op import Op
from llmspeed_lab.measure.timing import benchmark
from llmspeed_lab.models.linear import swap_linear_layers
from llmspeed_lab.models.registration import register_with_transformers
from llmspeed_lab.models.sample import load_sample_model
from llmspeed_lab.own.compiling import compile_kernel
from llmspeed_lab.planning.plan import plan_memory

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "Engine",
    "Fp8Cache",
    "InputError",
    "KernelError",
    "LabError",
    "Op",
    "QuantizedWeight",
    "benchmark",
    "check_launch",
    "compare",
    "compile_kernel",
    "decode_attention",
    "dequantize_kv_fp8",
    "estimate_attention_memory",
    "flash_attention",
    "fp8_gemm",
    "gemm",
    "k_grouped_fp8_gemm",
    "load_sample_model",
    "m_grouped_fp8_gemm",
    "max_batch_size",
    "naive_attention",
    "packed_attention",
    "peak_memory",
    "plan_memory",
    "profiler",
    "quantize_fp8",
    "quantize_kv_fp8",
    "quantize_weight",
    "quantized_linear",
    "register_with_transformers",
    "rms_norm",
    "sample",
    "softmax",
    "stage",
    "stages",
    "swap_linear_layers",
    "swiglu",
    "tensor_core_gemm",
    "tensor_core_gemm_int8",
    "tiled_attention",
    "trace",
]


def __getattr__(name: str) -> ModuleType:
    """`lab.widgets` brings Jupyter and matplotlib with it, so it is imported on first use."""
    if name == "widgets":
        return importlib.import_module("llmspeed_lab.widgets")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """Stands in for a lesson's first cell: adds the magics, and `lab` if that name is free."""
    _add_magics(shell)
    shell.user_ns.setdefault("lab", sys.modules[__name__])  # a hint says to call lab.widgets


def _add_magics(shell: Any) -> None:
    shell.register_magics(importlib.import_module("llmspeed_lab.magics").CudaMagics)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _add_magics(_shell)
