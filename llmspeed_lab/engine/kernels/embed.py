"""cuda/token/70_embed.cu."""

import torch

from llmspeed_lab.core.part import Part, address
from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.engine.weights import Weights
from llmspeed_lab.families.weights import QuantizedWeight, dequantize_rows
from llmspeed_lab.jit.structs import INT, POINTER, Struct

EMBED = Part(
    "token/embed",
    70,
    "look rows up",
    ON_TENSOR_CORES,
    params=Struct("EmbedParams", table=POINTER, tokens=POINTER, out=POINTER, count=INT, width=INT),
)


def embed(weights: Weights, ids: torch.Tensor) -> torch.Tensor:
    table = weights.embedding
    if isinstance(table, QuantizedWeight):  # which is not launched early either
        return dequantize_rows(table, ids, weights.norm.dtype)
    out = table.new_empty(len(ids), table.shape[1])
    used = (table, ids, out)
    EMBED.kernel_on(table.device, table.dtype).launch(
        EMBED.params.pack(*map(address, used), *out.shape), used
    )
    return out
