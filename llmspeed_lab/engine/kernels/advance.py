"""cuda/token/71_advance.cu."""

import torch

from llmspeed_lab.core.part import Part, address
from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.engine.state import Batch
from llmspeed_lab.jit.structs import INT, POINTER, Struct

ADVANCE = Part(
    "token/advance",
    71,
    "move each sequence on",
    ON_TENSOR_CORES,
    params=Struct(
        "AdvanceParams",
        **dict.fromkeys(("tokens", "positions", "lengths", "steps", "history"), POINTER),
        history_stride=INT,
        sequences=INT,
    ),
)


def advance(batch: Batch, history: torch.Tensor) -> None:
    used = (batch.tokens.ids, batch.tokens.positions, batch.lengths, batch.steps, history)
    params = ADVANCE.params.pack(*map(address, used), history.stride(0), batch.size)
    ADVANCE.kernel_on(batch.rope.device, batch.rope.dtype).launch(params, used)
