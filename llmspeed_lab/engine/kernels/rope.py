"""cuda/token/70_rope.cu, and the structs of rope.cuh."""

import torch

from llmspeed_lab.core.part import Part, address
from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.state import LayerCache, Tokens
from llmspeed_lab.engine.weights import Layer
from llmspeed_lab.jit.structs import FLOAT, INT, POINTER, Struct
from llmspeed_lab.planning.engine.matrices import KERNEL_HEAD_DIMS

ROTATION = Struct(
    "Rotation", table=POINTER, q_gain=POINTER, k_gain=POINTER, eps=FLOAT, norm_width=INT
)
LAYER_CACHE = Struct("LayerCache", keys=POINTER, values=POINTER, n_ctx=INT)
EACH_HEAD_DIM = [{"HEAD_DIM": width} for width in (128, *KERNEL_HEAD_DIMS)]

ROPE = Part(
    "token/rope",
    70,
    "rotate, and fill the cache",
    ON_TENSOR_CORES,
    params=Struct(
        "RopeParams",
        qkv=POINTER,
        sequences=POINTER,
        positions=POINTER,
        rotation=ROTATION,
        cache=LAYER_CACHE,
        tokens=INT,
        heads=INT,
        kv_heads=INT,
    ),
    samples=EACH_HEAD_DIM,
)


def rope_and_cache(
    qkv: torch.Tensor,
    config: ModelConfig,
    layer: Layer,
    cache: LayerCache,
    table: torch.Tensor,
    tokens: Tokens,
) -> tuple[torch.Tensor, ...]:
    """q, k and v as [tokens, heads, head_dim]. An FP8 cache is left to the caller to fill."""
    inputs = (qkv, tokens.sequences, tokens.positions)
    params = ROPE.params.pack(
        *map(address, inputs),
        *rotation_fields(config, layer, table),
        *cache_fields(cache),
        *(len(qkv), config.heads, config.kv_heads),
    )
    kernel = ROPE.kernel_on(qkv.device, qkv.dtype, HEAD_DIM=config.padded_head_dim)
    kernel.launch(params, (*inputs, table, layer.q_norm, layer.k_norm, *cache))
    heads = qkv.view(len(qkv), -1, config.padded_head_dim)
    return heads.split_with_sizes((config.heads, config.kv_heads, config.kv_heads), 1)


def rotation_fields(config: ModelConfig, layer: Layer, table: torch.Tensor) -> tuple[float, ...]:
    return *map(address, (table, layer.q_norm, layer.k_norm)), config.eps, config.head_dim


def cache_fields(cache: LayerCache) -> tuple[int, ...]:
    keys, values = cache
    if not (isinstance(keys, torch.Tensor) and isinstance(values, torch.Tensor)):
        return 0, 0, 0
    return keys.data_ptr(), values.data_ptr(), keys.stride(1) // keys.stride(2)
