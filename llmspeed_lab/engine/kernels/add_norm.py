"""cuda/token/70_add_norm.cu."""

import torch

from llmspeed_lab.core.part import Part, address
from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.jit.structs import FLOAT, INT, POINTER, Struct
from llmspeed_lab.multiples import ceil_div

_COLS_PER_VECTOR = 4 * 512  # with one in each thread of the largest block

ADD_NORM = Part(
    "token/add_norm",
    70,
    "add to the residual stream, and normalise",
    ON_TENSOR_CORES,
    params=Struct(
        "AddNormParams",
        **dict.fromkeys(("x", "residual", "sum", "gain"), POINTER),
        tokens=INT,
        width=INT,
        eps=FLOAT,
    ),
    samples=[{"VECTORS": count} for count in (2, 1, 4)],
)


def add_norm(
    x: torch.Tensor, residual: torch.Tensor | None, gain: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """`rms_norm(x + residual)` in x's place, and that sum in float32, in the residual's."""
    total = torch.empty_like(x, dtype=torch.float32) if residual is None else residual
    used = (x, residual, total, gain)
    kernel = ADD_NORM.kernel_on(x.device, x.dtype, VECTORS=ceil_div(x.shape[1], _COLS_PER_VECTOR))
    kernel.launch(ADD_NORM.params.pack(*map(address, used), *x.shape, eps), used)
    return x, total
