"""Well-known models, as the fields of their configs that a plan needs."""

from typing import Any

PRESET_QUANTISATION = "q4_k_m"  # the type that most people download

_COLUMNS = """
    model_type num_hidden_layers hidden_size intermediate_size num_attention_heads
    num_key_value_heads head_dim vocab_size max_position_embeddings
"""


def _config(*row: Any, **more: Any) -> dict[str, Any]:
    return dict(zip(_COLUMNS.split(), row, strict=True), **more)


# fmt: off
PRESETS = {
    "llama-2-7b":     _config("llama",       32, 4096, 11008,  32,  32, 128,  32000,   4096),
    "llama-3.1-8b":   _config("llama",       32, 4096, 14336,  32,   8, 128, 128256, 131072),
    "llama-3.2-3b":   _config("llama",       28, 3072,  8192,  24,   8, 128, 128256, 131072,
                              tie_word_embeddings=True),
    "llama-3.3-70b":  _config("llama",       80, 8192, 28672,  64,   8, 128, 128256, 131072),
    "mistral-7b":     _config("mistral",     32, 4096, 14336,  32,   8, 128,  32768,  32768),
    "qwen2.5-7b":     _config("qwen2",       28, 3584, 18944,  28,   4, 128, 152064,  32768),
    "qwen3-4b":       _config("qwen3",       36, 2560,  9728,  32,   8, 128, 151936,  40960,
                              tie_word_embeddings=True),
    "qwen3-8b":       _config("qwen3",       36, 4096, 12288,  32,   8, 128, 151936,  40960),
    "qwen3-32b":      _config("qwen3",       64, 5120, 25600,  64,   8, 128, 151936,  40960),
    "qwen3-30b-a3b":  _config("qwen3_moe",   48, 2048,  6144,  32,   4, 128, 151936,  40960,
                              num_experts=128, moe_intermediate_size=768),
    "qwen3-next-80b": _config("qwen3_next",  48, 2048,  5120,  16,   2, 256, 151936, 262144,
                              num_experts=512, moe_intermediate_size=512,
                              shared_expert_intermediate_size=512, full_attention_interval=4,
                              linear_conv_kernel_dim=4, linear_key_head_dim=128,
                              linear_num_key_heads=16, linear_value_head_dim=128,
                              linear_num_value_heads=32),
    "gemma-3-4b":     _config("gemma3",      34, 2560, 10240,   8,   4, 256, 262208, 131072,
                              sliding_window=1024),
    "gemma-3-12b":    _config("gemma3",      48, 3840, 15360,  16,   8, 256, 262208, 131072,
                              sliding_window=1024),
    "gemma-3-27b":    _config("gemma3",      62, 5376, 21504,  32,  16, 128, 262208, 131072,
                              sliding_window=1024),
    "gpt-oss-20b":    _config("gpt_oss",     24, 2880,  2880,  64,   8,  64, 201088, 131072,
                              num_local_experts=32, sliding_window=128),
    "deepseek-v3":    _config("deepseek_v3", 61, 7168, 18432, 128, 128, 192, 129280, 163840,
                              n_routed_experts=256, n_shared_experts=1, moe_intermediate_size=2048,
                              first_k_dense_replace=3, q_lora_rank=1536, kv_lora_rank=512,
                              qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128),
}
# fmt: on
