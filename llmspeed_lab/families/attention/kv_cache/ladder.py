"""The stage that quantises a KV cache."""

import torch

from llmspeed_lab.families.attention.kv_cache.call import CacheStage
from llmspeed_lab.jit.target import OLDEST_ARCH

FP8 = CacheStage(
    "kv_cache/fp8",
    41,
    "a byte per value, and a scale per token",
    {torch.float16: OLDEST_ARCH, torch.bfloat16: OLDEST_ARCH},
    tunables={"rows": (1, 2, 4, 8)},
    tuning_rule=lambda problem, target: {"rows": 4},
)
