"""token/eager: the forward pass, launched op by op from Python for every token.

A kernel on one token takes a few microseconds, and Python takes longer than that to launch the
next. So the GPU mostly waits for the host.
"""

import functools

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides
from llmspeed_lab.engine import forward
from llmspeed_lab.engine.kernels.add_norm import ADD_NORM
from llmspeed_lab.engine.kernels.advance import ADVANCE
from llmspeed_lab.engine.kernels.embed import EMBED
from llmspeed_lab.engine.kernels.rope import ROPE
from llmspeed_lab.engine.replay import Work
from llmspeed_lab.engine.rung import Rung
from llmspeed_lab.engine.state import Batch
from llmspeed_lab.engine.weights import Weights

_OPS = ("rows/swiglu", "rows/sample", "attention/decode")


class Eager(Rung):
    def logits(self, weights: Weights, batch: Batch, overrides: Overrides) -> torch.Tensor:
        attention = functools.partial(forward.attend_to_cache, weights.config, batch)
        x = forward.hidden_states(weights, batch.cache, batch.tokens, attention)
        return forward.linear(x, weights.head, batch.logits)

    def repeatable(self, step: Work, device: torch.device) -> Work:
        return step


EAGER = Eager(
    "token/eager",
    70,
    "the forward pass, one launch an op",
    ON_TENSOR_CORES,
    parts=(EMBED, ADD_NORM, ROPE, ADVANCE, *map(stage, _OPS)),
    modules=(forward,),
    relies_on=(stage("gemm/persistent"),),
)
