"""What Transformers knows of each `model_type`, and a config.json therefore may leave out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelType:
    architecture: str  # as llama.cpp calls it
    tied: bool = False  # by default, the embeddings serve as the output layer too
    own_head_dim: bool = False  # it is not the hidden size over the heads, so it must be stated
    ungrouped: bool = False  # by default, each query head has its own keys and values
    windowed: bool = False  # some layers slide, so the window must be stated
    gated: bool = True  # its MLP has three matrices, and not two
    dtype: str = "bfloat16"  # as it was published, if its config does not say
    # Nested in a multimodal config, it is saved without the fields that have these values.
    nested_defaults: Mapping[str, Any] = field(default_factory=dict)


_LLAMA = dict(
    vocab_size=32000,
    hidden_size=4096,
    intermediate_size=11008,
    num_hidden_layers=32,
    num_attention_heads=32,
)
_MISTRAL = _LLAMA | dict(intermediate_size=14336, num_key_value_heads=8)
_GEMMA_3 = dict(
    vocab_size=262208,
    num_attention_heads=8,
    num_key_value_heads=4,
    head_dim=256,
    sliding_window=4096,
    max_position_embeddings=131072,
)

# A multimodal model's language part has the same name, followed by "_text".
MODEL_TYPES = {
    "bamba": ModelType("granitehybrid"),
    "bloom": ModelType("bloom", tied=True, ungrouped=True, gated=False),
    "cohere": ModelType("command-r", tied=True, ungrouped=True),
    "cohere2": ModelType("cohere2", tied=True, ungrouped=True, windowed=True),
    "deepseek_v2": ModelType("deepseek2"),
    "deepseek_v3": ModelType("deepseek2"),
    "falcon": ModelType("falcon", tied=True, ungrouped=True, gated=False),
    "falcon_h1": ModelType("falcon-h1"),
    "falcon_mamba": ModelType("mamba", tied=True),
    "gemma": ModelType("gemma", tied=True, own_head_dim=True),
    "gemma2": ModelType("gemma2", tied=True, own_head_dim=True),
    "gemma3": ModelType(
        "gemma3", tied=True, own_head_dim=True, windowed=True, nested_defaults=_GEMMA_3
    ),
    "gemma3n": ModelType("gemma3n", tied=True, own_head_dim=True, windowed=True),
    "gemma4": ModelType("gemma4", tied=True, own_head_dim=True),
    "glm4": ModelType("glm4", own_head_dim=True),
    "glm4_moe": ModelType("glm4moe"),
    "glm4_moe_lite": ModelType("deepseek2"),
    "gpt2": ModelType("gpt2", tied=True, ungrouped=True, gated=False, dtype="float32"),
    "gpt_bigcode": ModelType("starcoder", tied=True, ungrouped=True, gated=False),
    "gpt_neox": ModelType("gptneox", ungrouped=True, gated=False),
    "gpt_oss": ModelType("gpt-oss", own_head_dim=True, windowed=True),
    "granite": ModelType("granite", ungrouped=True),
    "granitemoe": ModelType("granitemoe", ungrouped=True),
    "granitemoehybrid": ModelType("granitehybrid", ungrouped=True),
    "jamba": ModelType("jamba"),
    "kimi_k2": ModelType("deepseek2"),
    "lfm2": ModelType("lfm2", tied=True),
    "lfm2_moe": ModelType("lfm2moe", tied=True),
    "llama": ModelType("llama", ungrouped=True, nested_defaults=_LLAMA),
    "llama4": ModelType("llama4", own_head_dim=True),
    "mamba": ModelType("mamba", tied=True),
    "mamba2": ModelType("mamba2"),
    "minimax_m2": ModelType("minimax-m2", own_head_dim=True),
    "ministral3": ModelType("mistral3", own_head_dim=True),
    "mistral": ModelType("llama", nested_defaults=_MISTRAL),
    "mistral4": ModelType("mistral4"),
    "mixtral": ModelType("llama"),
    "nemotron": ModelType("nemotron", ungrouped=True, gated=False),
    "nemotron_h": ModelType("nemotron_h", own_head_dim=True, gated=False),
    "olmo": ModelType("olmo", ungrouped=True),
    "olmo2": ModelType("olmo2", ungrouped=True),
    "olmo3": ModelType("olmo2", ungrouped=True, windowed=True),
    "olmoe": ModelType("olmoe", ungrouped=True),
    "openelm": ModelType("openelm", tied=True, own_head_dim=True),
    "phi": ModelType("phi2", ungrouped=True, gated=False),
    "phi3": ModelType("phi3", ungrouped=True),
    "phimoe": ModelType("phimoe"),
    "qwen2": ModelType("qwen2"),
    "qwen2_5_vl": ModelType("qwen2vl"),
    "qwen2_moe": ModelType("qwen2moe"),
    "qwen2_vl": ModelType("qwen2vl"),
    "qwen3": ModelType("qwen3", own_head_dim=True),
    "qwen3_5": ModelType("qwen35", own_head_dim=True),
    "qwen3_5_moe": ModelType("qwen35moe", own_head_dim=True),
    "qwen3_moe": ModelType("qwen3moe"),
    "qwen3_next": ModelType("qwen3next", own_head_dim=True),
    "qwen3_vl": ModelType("qwen3vl", own_head_dim=True),
    "qwen3_vl_moe": ModelType("qwen3vlmoe", tied=True),
    "seed_oss": ModelType("seed_oss", own_head_dim=True),
    "smollm3": ModelType("smollm3", tied=True),
    "stablelm": ModelType("stablelm"),
    "starcoder2": ModelType("starcoder2", tied=True, gated=False),
}
