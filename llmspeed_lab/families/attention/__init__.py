"""Attention: forward, backward, and one query at a time from a KV cache."""

from llmspeed_lab.families.attention.backward.case import expected_gradients
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.cache_families import DECODING, KV_CACHE, PAGING
from llmspeed_lab.families.attention.decode.call import run_decode
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.decode.ladder import DECODE, PAGED
from llmspeed_lab.families.attention.decode.steps import STEP_CASES
from llmspeed_lab.families.attention.experiments import PASSES, TRAINING
from llmspeed_lab.families.attention.families import ATTENTION, GRADIENTS
from llmspeed_lab.families.attention.flex import FLEX
from llmspeed_lab.families.attention.footprint import (
    decode_workspace_bytes,
    estimate_attention_memory,
    max_batch_size,
)
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.reference import expected_attention
from llmspeed_lab.families.attention.forward.suites import (
    SMALL_ATTENTION,
    USUAL_HEAD_DIMS,
    small_attention,
)
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.case import expected_round_trip
from llmspeed_lab.families.attention.kv_cache.ops import dequantize_kv_fp8, quantize_kv_fp8
from llmspeed_lab.families.attention.ops import (
    decode_attention,
    flash_attention,
    naive_attention,
    packed_attention,
    tiled_attention,
)
from llmspeed_lab.families.attention.peers import SDPA_CUDNN, SDPA_LINES

FAMILIES = (ATTENTION, GRADIENTS, KV_CACHE, DECODING, PAGING)

__all__ = [
    "FAMILIES",
    "Fp8Cache",
    "decode_attention",
    "dequantize_kv_fp8",
    "estimate_attention_memory",
    "flash_attention",
    "max_batch_size",
    "naive_attention",
    "packed_attention",
    "quantize_kv_fp8",
    "tiled_attention",
]
# For the engine's planner.
__all__ += ["decode_workspace_bytes"]
# For the lessons on this subject, and for nothing else.
__all__ += [
    "BACKWARD",
    "DECODE",
    "FLEX",
    "PAGED",
    "PASSES",
    "SDPA_CUDNN",
    "SDPA_LINES",
    "SMALL_ATTENTION",
    "STEP_CASES",
    "TRAINING",
    "USUAL_HEAD_DIMS",
    "AttentionCase",
    "AttentionOptions",
    "DecodeCase",
    "expected_attention",
    "expected_gradients",
    "expected_round_trip",
    "run_decode",
    "small_attention",
]
