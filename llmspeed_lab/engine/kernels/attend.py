"""cuda/token/72_attend.cu."""

import torch

from llmspeed_lab.core.part import Part, address
from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.kernels.rope import (
    EACH_HEAD_DIM,
    LAYER_CACHE,
    ROTATION,
    cache_fields,
    rotation_fields,
)
from llmspeed_lab.engine.state import Batch, LayerCache
from llmspeed_lab.engine.weights import Layer
from llmspeed_lab.jit.structs import FLOAT, INT, POINTER, Struct

ATTEND = Part(
    "token/attend",
    72,
    "one token's attention over a short cache",
    ON_TENSOR_CORES,
    tuning_rule=lambda problem, target: {"threads": 512, "keys": 4, "overlap": 2},
    params=Struct(
        "AttendParams",
        qkv=POINTER,
        position=POINTER,
        out=POINTER,
        rotation=ROTATION,
        cache=LAYER_CACHE,
        heads=INT,
        kv_heads=INT,
        scale=FLOAT,
    ),
    samples=EACH_HEAD_DIM,
)


def attend(
    qkv: torch.Tensor,
    config: ModelConfig,
    layer: Layer,
    cache: LayerCache,
    batch: Batch,
    overrides: Overrides,
) -> torch.Tensor:
    """For one sequence with a 16-bit cache, which gets the new key and value."""
    out = qkv.new_empty(1, config.heads * config.padded_head_dim)
    own = (qkv, batch.tokens.positions, out)
    params = ATTEND.params.pack(
        *map(address, own),
        *rotation_fields(config, layer, batch.rope),
        *cache_fields(cache),
        *(config.heads, config.kv_heads, config.head_dim**-0.5),
    )
    kernel = ATTEND.kernel_on(qkv.device, qkv.dtype, overrides, HEAD_DIM=config.padded_head_dim)
    kernel.launch(params, (*own, batch.rope, layer.q_norm, layer.k_norm, *cache))
    return out
