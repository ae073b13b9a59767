"""Generation on the lab's kernels: weights, the ladder of decoders, and the loop."""

from llmspeed_lab.engine.engine import Engine

__all__ = ["Engine"]
