"""A GGUF file's metadata as the engine's config."""

from collections.abc import Collection

from llmspeed_lab.checks import amount
from llmspeed_lab.engine.config import ModelConfig, RopeScaling, check_sizes, refuse
from llmspeed_lab.planning.engine.matrices import HEAD
from llmspeed_lab.planning.sources.engine_sizes import sizes_in
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.metadata import HEADS, KEY_WIDTH, KV_HEADS, VALUE_WIDTH, WINDOW

_EPS, _THETA, _SCALING = "attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.scaling.type"
_FACTORS = ("rope.scaling.factor", "rope.scale_linear")
_READ = {
    *("vocab_size", "embedding_length", "feed_forward_length", "block_count"),
    *(HEADS, KV_HEADS, KEY_WIDTH, WINDOW, _EPS, _THETA, *_FACTORS),
}
_WITHOUT_EFFECT = {
    "context_length",
    "pooling_type",
    "tensor_data_layout",
    "attention.layer_norm_epsilon",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
}
_BIASES = {"qkv": "attn_q", "out": "attn_output", "mlp": "ffn_down"}


def from_gguf(metadata: Fields, tensors: Collection[str]) -> ModelConfig:
    """A key that is not known here might change the result, so it is refused unless it is 0."""
    sizes = sizes_in(metadata)
    check_sizes(sizes)
    harmless = {
        _SCALING: ("none", "linear"),
        VALUE_WIDTH: (sizes.head_dim,),
        "rope.dimension_count": (sizes.head_dim,),
        "rope.scaling.attn_factor": (1,),
        "attention.causal": (True,),
    }
    others = metadata.values.keys() - _READ - _WITHOUT_EFFECT
    for key in sorted(others, key=lambda key: (key not in harmless, key)):
        if metadata.values[key] not in harmless.get(key, (0,)):
            refuse(metadata.spelled(key), metadata.values[key])

    def number(key: str, usual: float | None, least: float, most: float) -> float:
        return amount(metadata.spelled(key), metadata.values.get(key, usual), least, most)

    scaled_by = metadata.name_of(*_FACTORS) if metadata.get(_SCALING) != "none" else None
    factor = number(scaled_by, None, 0, 10**9) if scaled_by else 0
    return ModelConfig(
        **vars(sizes),
        eps=number(_EPS, None, 0, 1),
        rope_theta=number(_THETA, 10_000, 1, 10**15),
        rope_scaling=RopeScaling(factor or 1),
        tied=HEAD not in tensors,
        biased=frozenset(kind for kind, name in _BIASES.items() if f"blk.0.{name}.bias" in tensors),
        head_norms=metadata.prefix == "qwen3.",
        window=metadata.optional(WINDOW) or None,
        # Mistral's files say "llama". Qwen's do not keep `max_window_layers`.
        window_is_unclear=metadata.prefix != "llama.",
    )
