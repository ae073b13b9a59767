"""token/fused: five kernels a layer. The small ops ride along on the streams of weights.

With one sequence, a linear layer is a matrix times a vector. Its kernel normalises its own input
and applies SwiGLU or the residual to its own result. With more sequences it is a GEMM again, and
the step is token/graph's.
"""

from typing import ClassVar

import torch

from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides
from llmspeed_lab.engine.forward import attend_to_cache
from llmspeed_lab.engine.kernels.attend import ATTEND, attend
from llmspeed_lab.engine.kernels.embed import embed
from llmspeed_lab.engine.kernels.project import PROJECT, Epilogue, project, project_onto
from llmspeed_lab.engine.rungs.graph import GRAPH, Graph
from llmspeed_lab.engine.state import Batch, LayerCache
from llmspeed_lab.engine.weights import Layer, Weights

# Beyond this many keys, attention is a stream too, and attention/decode spreads it over the GPU.
SHORT_CACHE = 1024


class Fused(Graph):
    overlap: ClassVar[int] = 0

    def logits(self, weights: Weights, batch: Batch, overrides: Overrides) -> torch.Tensor:
        if batch.size > 1:
            return super().logits(weights, batch, overrides)
        config, eps = weights.config, weights.config.eps
        tuning = (("overlap", self.overlap), *overrides)

        x, residual = embed(weights, batch.tokens.ids), None
        for layer, cache in zip(weights.layers, batch.cache, strict=True):
            qkv = project(x, layer.attention_norm, eps, layer.qkv, Epilogue.STORE, tuning)
            if _is_short_and_plain(layer, cache, batch.reach):
                heads = attend(qkv, config, layer, cache, batch, tuning)
            else:
                heads = attend_to_cache(config, batch, qkv, layer, cache)
            residual = project_onto(x, residual, heads, layer.out, tuning)
            hidden = project(x, layer.mlp_norm, eps, layer.gate_up, Epilogue.SWIGLU, tuning)
            residual = project_onto(x, residual, hidden, layer.down, tuning)
        return project(x, weights.norm, eps, weights.head, Epilogue.LOGITS, tuning, batch.logits)


def _is_short_and_plain(layer: Layer, cache: LayerCache, reach: int) -> bool:
    """`attend` reads neither FP8 nor only a window."""
    is_plain = isinstance(cache.keys, torch.Tensor) and layer.window_within(reach) is None
    return reach <= SHORT_CACHE and is_plain


FUSED = Fused(
    "token/fused",
    72,
    "a GEMV, with the small ops fused into it",
    ON_TENSOR_CORES,
    parts=(GRAPH, PROJECT, ATTEND),
)
