"""cuda/token/70_embed.cu."""

import torch

from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.engine.kernels.part import Part, address
from llmspeed_lab.jit.structs import INT, POINTER, Struct

EMBED = Part(
    "token/embed",
    70,
    "look rows up",
    ON_TENSOR_CORES,
    params=Struct("EmbedParams", table=POINTER, tokens=POINTER, out=POINTER, count=INT, width=INT),
)


def embed(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    out = table.new_empty(len(ids), table.shape[1])
    used = (table, ids, out)
    EMBED.kernel_like(table).launch(EMBED.params.pack(*map(address, used), *out.shape), used)
    return out
