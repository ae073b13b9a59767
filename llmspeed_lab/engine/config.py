"""The architectures that the engine runs, as one set of sizes."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from llmspeed_lab.checks import amount, brief, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.multiples import round_up

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
KERNEL_HEAD_DIMS = (64, 128, 256)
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
class ModelConfig:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    eps: float = 1e-5
    rope_theta: float = 10000.0
    rope_scaling: RopeScaling = RopeScaling()
    tied: bool = False  # the embedding serves as the head too
    biased: frozenset[str] = frozenset()  # of "qkv", "out" and "mlp"
    head_norms: bool = False  # on q and k
    window: int | None = None  # how far back attention looks, if not all the way

    @property
    def padded_head_dim(self) -> int:
        """Zeros fill a head up to a width that the kernels take."""
        return next(width for width in KERNEL_HEAD_DIMS if width >= self.head_dim)

    @property
    def padded_intermediate(self) -> int:
        return round_up(self.intermediate, 8)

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

    def frequencies(self) -> torch.Tensor:
        """The angle by which each pair of a head turns from one position to the next."""
        pairs = torch.arange(0, self.head_dim, 2, dtype=torch.float64, device="cpu")
        return self.rope_scaling.applied_to(self.rope_theta ** (-pairs / self.head_dim))


def check_model_type(model_type: Any) -> None:
    if model_type not in MODEL_TYPES:
        raise InputError(
            f"the model's type is {brief(model_type)}, but the engine runs only "
            f"{', '.join(MODEL_TYPES)}"
        )


def from_transformers(config: Any) -> ModelConfig:
    """Of a `PretrainedConfig`, which has filled in its architecture's defaults."""
    kind = config.model_type
    check_model_type(kind)
    for name, harmless in _HARMLESS.items():
        if (value := getattr(config, name, None)) is not None and value not in harmless:
            _refuse(name, value)

    def size(name: str, most: int = _MOST_WIDTH) -> int:
        return whole(name, getattr(config, name), 1, most)

    hidden, heads, kv_heads = map(
        size, ("hidden_size", "num_attention_heads", "num_key_value_heads")
    )
    head_dim = whole("head_dim", getattr(config, "head_dim", None) or hidden // heads, 2, 256)
    for name, value, factor in (
        ("hidden_size", hidden, 8),
        ("head_dim", head_dim, 2),
        ("num_attention_heads", heads, kv_heads),
    ):
        if value % factor:
            raise InputError(f"{name} is {value}, but the engine needs a multiple of {factor}")

    biased = {"qkv"} if kind == "qwen2" else set()
    if kind in ("llama", "qwen3") and config.attention_bias:
        biased |= {"qkv", "out"}
    if kind == "llama" and config.mlp_bias:
        biased.add("mlp")
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return ModelConfig(
        size("vocab_size", _MOST_VOCABULARY),
        hidden,
        size("intermediate_size"),
        size("num_hidden_layers"),
        heads,
        kv_heads,
        head_dim,
        amount("rms_norm_eps", config.rms_norm_eps, 0, 1),
        *_rope_of(dict(config.rope_parameters)),
        tied=bool(config.tie_word_embeddings),
        biased=frozenset(biased),
        head_norms=kind == "qwen3",
        window=getattr(config, "sliding_window", None) if slides else None,
    )


def _rope_of(fields: dict[str, Any]) -> tuple[float, RopeScaling]:
    fields.pop("type", None)  # the older name, which transformers has copied
    kind, theta = fields.pop("rope_type", "default"), fields.pop("rope_theta")
    if kind not in _ROPE_FIELDS:
        _refuse("rope_type", kind)
    numbers = [amount(name, fields.pop(name, None), 0, 10**9) for name in _ROPE_FIELDS[kind]]
    fields.pop("original_max_position_embeddings", None)
    for name, value in fields.items():
        if value not in _HARMLESS.get(name, ()):
            _refuse(f"RoPE's {name}", value)
    return amount("rope_theta", theta, 1, 10**15), RopeScaling(*numbers)


def _refuse(name: str, value: Any) -> NoReturn:
    raise InputError(f"the model's {name} is {brief(value)}, which the engine does not implement")
