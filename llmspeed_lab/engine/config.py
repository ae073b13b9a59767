"""The architectures that the engine runs, as one set of sizes."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from llmspeed_lab.checks import amount, brief, whole
from llmspeed_lab.core.layout import MAX_SIZE
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.matrices import KERNEL_HEAD_DIMS, Sizes

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_MOST_WIDTH = 65536  # a block of the fused kernels holds a row in its registers
_MOST_VOCABULARY = 2**20

# The values at which a setting changes nothing. It may also be absent, or None.
_HARMLESS = {
    "hidden_act": ("silu", "swish"),
    "quantization_config": (),
    "dual_chunk_attention_config": (),
    "partial_rotary_factor": (1,),
    "is_causal": (True,),
    "use_bidirectional_attention": (False,),
    "rope_interleaved": (False,),
}
_ROPE_FIELDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclass(frozen=True)
class RopeScaling:
    """Rotations slower than `low` turns in the trained context are slowed by `factor`, those
    faster than `high` turns are kept, and those between are blended. By default all are slowed.
    """

    factor: float = 1
    low: float = math.inf
    high: float = math.inf
    trained_context: float = 1

    def applied_to(self, frequencies: torch.Tensor) -> torch.Tensor:
        if self.low == math.inf:
            return frequencies / self.factor
        turns = self.trained_context * frequencies / (2 * math.pi)
        kept = ((turns - self.low) / (self.high - self.low)).clamp(0, 1).nan_to_num(1)
        return frequencies * (kept + (1 - kept) / self.factor)


@dataclass(frozen=True)
class ModelConfig(Sizes):
    eps: float = 1e-5
    rope_theta: float = 10000.0
    rope_scaling: RopeScaling = RopeScaling()
    tied: bool = False  # the embedding serves as the head too
    biased: frozenset[str] = frozenset()  # of "qkv", "out" and "mlp"
    head_norms: bool = False  # on q and k
    window: int | None = None  # the keys that a token sees, its own included, if not all
    unwindowed_layers: frozenset[int] = frozenset()  # which see all keys none the less
    window_is_unclear: bool = False  # the model names one, but not the layers that have it
    rope_divisors: tuple[float, ...] = ()  # of the frequencies: how GGUF stores Llama 3's scaling

    @property
    def layer_parameters(self) -> int:
        """In the matrices of one layer."""
        attention = 2 * (self.heads + self.kv_heads) * self.padded_head_dim
        return self.hidden * (attention + 3 * self.padded_intermediate)

    @property
    def bytes_per_token(self) -> int:
        """A step must read every linear layer's 16-bit weights, the head's included."""
        return 2 * (self.layers * self.layer_parameters + self.vocabulary * self.hidden)

    @property
    def weights_bytes(self) -> int:
        return self.bytes_per_token + 2 * self.vocabulary * self.hidden * (not self.tied)

    def window_of(self, layer: int) -> int | None:
        return None if layer in self.unwindowed_layers else self.window

    def frequencies(self) -> torch.Tensor:
        """The angle by which each pair of a head turns from one position to the next."""
        pairs = torch.arange(0, self.head_dim, 2, dtype=torch.float64, device="cpu")
        scaled = self.rope_scaling.applied_to(self.rope_theta ** (-pairs / self.head_dim))
        return scaled / pairs.new_tensor(self.rope_divisors or 1)


def check_model_type(model_type: Any) -> None:
    if model_type not in MODEL_TYPES:
        raise InputError(
            f"the model's type is {brief(model_type)}, but the engine runs only "
            f"{', '.join(MODEL_TYPES)}"
        )


def check_sizes(sizes: Sizes) -> None:
    """They are named as in a config.json."""
    for name, value, most, factor in (
        ("vocab_size", sizes.vocabulary, _MOST_VOCABULARY, 1),
        ("hidden_size", sizes.hidden, _MOST_WIDTH, 8),
        ("intermediate_size", sizes.intermediate, _MOST_WIDTH, 1),
        ("num_hidden_layers", sizes.layers, _MOST_WIDTH, 1),
        ("num_key_value_heads", sizes.kv_heads, _MOST_WIDTH, 1),
        ("num_attention_heads", sizes.heads, _MOST_WIDTH, sizes.kv_heads),
        ("head_dim", sizes.head_dim, KERNEL_HEAD_DIMS[-1], 2),
    ):
        if whole(name, value, 1, most) % factor:
            raise InputError(f"{name} is {value}, but the engine needs a multiple of {factor}")


def from_transformers(config: Any) -> ModelConfig:
    """Of a `PretrainedConfig`, which has filled in its architecture's defaults."""
    kind = config.model_type
    check_model_type(kind)
    for name, harmless in _HARMLESS.items():
        if (value := getattr(config, name, None)) is not None and value not in harmless:
            refuse(name, value)

    heads = whole("num_attention_heads", config.num_attention_heads, 1, _MOST_WIDTH)
    sizes = Sizes(
        config.vocab_size,
        config.hidden_size,
        config.intermediate_size,
        config.num_hidden_layers,
        heads,
        config.num_key_value_heads,
        getattr(config, "head_dim", None) or config.hidden_size // heads,
    )
    check_sizes(sizes)

    biased = {"qkv"} if kind == "qwen2" else set()
    if kind in ("llama", "qwen3") and config.attention_bias:
        biased |= {"qkv", "out"}
    if kind == "llama" and config.mlp_bias:
        biased.add("mlp")
    window, unwindowed_layers = _windows_of(config)
    theta, scaling = _rope_of(dict(config.rope_parameters))
    return ModelConfig(
        **vars(sizes),
        eps=amount("rms_norm_eps", config.rms_norm_eps, 0, 1),
        rope_theta=theta,
        rope_scaling=scaling,
        tied=bool(config.tie_word_embeddings),
        biased=frozenset(biased),
        head_norms=kind == "qwen3",
        window=window,
        unwindowed_layers=unwindowed_layers,
        # In transformers a Llama's attention ignores a window, but its cache keeps to it.
        window_is_unclear=kind == "llama",
    )


def _windows_of(config: Any) -> tuple[int | None, frozenset[int]]:
    """Mistral slides in every layer, and Qwen in those that `layer_types` names."""
    window = getattr(config, "sliding_window", None)
    types = getattr(config, "layer_types", None) or ()
    if unknown := set(types) - {"full_attention", "sliding_attention"}:
        refuse("layer_types", min(unknown))
    full = frozenset(layer for layer, name in enumerate(types) if name == "full_attention")
    if config.model_type == "mistral":
        full = frozenset()
    if window is None or len(full) == config.num_hidden_layers:
        return None, frozenset()
    return whole("sliding_window", window, 1, MAX_SIZE), full


def _rope_of(fields: dict[str, Any]) -> tuple[float, RopeScaling]:
    fields.pop("type", None)  # the older name, which transformers has copied
    kind, theta = fields.pop("rope_type", "default"), fields.pop("rope_theta")
    if kind not in _ROPE_FIELDS:
        refuse("rope_type", kind)
    numbers = [amount(name, fields.pop(name, None), 0, 10**9) for name in _ROPE_FIELDS[kind]]
    fields.pop("original_max_position_embeddings", None)
    for name, value in fields.items():
        if value not in _HARMLESS.get(name, ()):
            refuse(f"RoPE's {name}", value)
    return amount("rope_theta", theta, 1, 10**15), RopeScaling(*numbers)


def refuse(name: str, value: Any) -> NoReturn:
    raise InputError(f"the model's {name} is {brief(value)}, which the engine does not implement")
