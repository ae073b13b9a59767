"""The token ladder. Every rung gives the same tokens, but for rounding."""

from llmspeed_lab.engine.rungs.eager import EAGER
from llmspeed_lab.engine.rungs.fused import FUSED
from llmspeed_lab.engine.rungs.graph import GRAPH
from llmspeed_lab.engine.rungs.overlapped import OVERLAPPED

__all__ = ["EAGER", "FUSED", "GRAPH", "LADDER", "OVERLAPPED"]

LADDER = (EAGER, GRAPH, FUSED, OVERLAPPED)
