"""cuda/token/72_project.cu."""

import enum
from typing import Any

import torch

from llmspeed_lab.core.part import Part, PartProblem
from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides, Tuning
from llmspeed_lab.engine.weights import Linear, Matrix
from llmspeed_lab.families.rows import swiglu
from llmspeed_lab.families.weights import BLOCKS, LINEAR_END, LinearEnd, QuantizedWeight
from llmspeed_lab.jit.structs import POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up


class Epilogue(enum.StrEnum):
    STORE = "STORE"
    LOGITS = "LOGITS"
    SWIGLU = "SWIGLU"
    RESIDUAL = "RESIDUAL"


def _tune(problem: PartProblem, target: Target) -> Tuning:
    """A thread holds about 8 vectors of weights, and for SwiGLU as many of each half."""
    sizes = dict(problem.sizes)
    length, halves = int(sizes["COLS"]) // 8, 2 if sizes["EPILOGUE"] == Epilogue.SWIGLU else 1
    # The emulator pays for each thread, and has no registers to run out of.
    threads, held = (32, 64) if target.emulated else (256 if length <= 2560 else 512, 8)
    vectors = ceil_div(length, threads)
    rows = 1 if vectors * 2 >= held else min(1 << (held // vectors).bit_length() - 1, 16)
    threads = round_up(ceil_div(length, vectors), 32)
    return {"threads": threads, "rows": halves * rows, "overlap": 2}


PROJECT = Part(
    "token/project",
    72,
    "a linear layer on one row",
    ON_TENSOR_CORES,
    tuning_rule=_tune,
    params=Struct("ProjectParams", weight=POINTER, x=POINTER, end=LINEAR_END),
    samples=[
        {"COLS": cols, "EPILOGUE": epilogue.value}
        for cols, epilogue in (
            (4096, Epilogue.SWIGLU),
            (896, Epilogue.STORE),
            (2048, Epilogue.LOGITS),
            (18944, Epilogue.RESIDUAL),
        )
    ],
)


def project(
    x: torch.Tensor,
    gain: torch.Tensor,
    eps: float,
    linear: Linear,
    epilogue: Epilogue,
    overrides: Overrides,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """`epilogue(linear(rms_norm(x)))`, for x [1, inputs]. LOGITS needs an `out` of float32."""
    if epilogue is Epilogue.SWIGLU and len(linear.parts) > 1:  # its halves differ in type
        return swiglu(*project(x, gain, eps, linear, Epilogue.STORE, overrides).chunk(2, 1))
    if out is None:
        out = x.new_empty(1, linear.outputs // (2 if epilogue is Epilogue.SWIGLU else 1))
    for weight, bias, own in linear.by_part(out):
        _launch(x, weight, LinearEnd(gain, bias, own), eps, epilogue, overrides)
    return out


def project_onto(
    rounded: torch.Tensor,
    residual: torch.Tensor | None,
    x: torch.Tensor,
    linear: Linear,
    overrides: Overrides,
) -> torch.Tensor:
    """`residual += linear(x)` in float32, with a copy in `rounded`, from which a new one starts."""
    total = torch.empty_like(rounded, dtype=torch.float32) if residual is None else residual
    (weight,), end = linear.parts, LinearEnd(None, linear.bias, rounded, residual, total)
    _launch(x, weight, end, 0, Epilogue.RESIDUAL, overrides)
    return total


def _launch(
    x: torch.Tensor,
    weight: Matrix,
    end: LinearEnd,
    eps: float,
    epilogue: Epilogue,
    overrides: Overrides,
) -> None:
    if isinstance(weight, QuantizedWeight):
        return BLOCKS.fused(x, weight, end, eps, epilogue.value, overrides)
    sizes: dict[str, Any] = {"COLS": x.shape[1], "EPILOGUE": epilogue.value}
    params = PROJECT.params.pack(weight.data_ptr(), x.data_ptr(), *end.fields(eps))
    PROJECT.kernel_on(x.device, x.dtype, overrides, **sizes).launch(params, (weight, x, *end))
