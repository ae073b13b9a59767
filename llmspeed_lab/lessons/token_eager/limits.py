"""What a token reads in each of the planner's models, and so its limit on each card."""

import functools
from typing import NamedTuple

from llmspeed_lab.planning.plan import plan_memory
from llmspeed_lab.planning.sources.presets import PRESETS
from llmspeed_lab.planning.sources.recognise import read_model

EXPERTS_PER_TOKEN = {"qwen3-30b-a3b": 8, "qwen3-next-80b": 10, "gpt-oss-20b": 4, "deepseek-v3": 8}
_EXPERT_COUNTS = {"num_experts", "num_local_experts", "n_routed_experts"}


class Reads(NamedTuple):
    weights: int
    cache: int  # with the state of recurrent layers
    resident: int  # all that has to be on the card

    def limit(self, bandwidth_gb: float) -> float:
        """In tokens per second."""
        return 1e9 * bandwidth_gb / (self.weights + self.cache)


@functools.cache
def reads_of(preset: str, weights: str, context: int) -> Reads:
    """A mixture of experts reads as much as a model that had only the token's own experts."""
    counts = PRESETS[preset].keys() & _EXPERT_COUNTS
    active = PRESETS[preset] | {name: EXPERTS_PER_TOKEN[preset] for name in counts}
    read, plan = read_model(active, weights).weights, plan_memory(preset, context, weights=weights)
    cache = plan.kv_cache_bytes + plan.state_bytes
    return Reads(sum(read.layers) + read.output, cache, plan.total_bytes)
