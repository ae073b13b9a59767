"""Generation on the lab's kernels: weights, the ladder of decoders, and the loop."""

from llmspeed_lab.core.registry import register
from llmspeed_lab.engine.engine import Engine
from llmspeed_lab.engine.judging.family import FAMILY
from llmspeed_lab.families.rows import Sampling

register(FAMILY)

__all__ = ["Engine", "Sampling"]
