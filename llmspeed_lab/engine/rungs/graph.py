"""token/graph: the same launches, recorded once as a CUDA graph and replayed for every token.

That works because nothing on the host changes from one step to the next. The token, its position
and the cache's length are in the GPU's memory, where the step's last kernels move them on.
"""

import torch

from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.engine.replay import Work, recorded
from llmspeed_lab.engine.rungs.eager import EAGER, Eager


class Graph(Eager):
    def repeatable(self, step: Work, device: torch.device) -> Work:
        return recorded(step, device)


GRAPH = Graph("token/graph", 71, "record the launches once", ON_TENSOR_CORES, parts=(EAGER,))
