"""transformers' own model around the engine's weights: the reference, and the peers."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.utils.parametrize import register_parametrization

from llmspeed_lab.engine.config import ModelConfig, RopeScaling
from llmspeed_lab.engine.weights import EMBEDDING, HEAD, Linear, Matrix, Weights
from llmspeed_lab.families.weights import QuantizedWeight, dequantize_rows
from llmspeed_lab.measure.tf32 import true_fp32
from llmspeed_lab.models.registration import import_transformers

_LONGEST = 2**17


class _QuantizedRows(NamedTuple):
    weight: QuantizedWeight
    rows: range

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        return dequantize_rows(self.weight, self.rows, torch.float32).to(dtype)


def twin_of(weights: Weights) -> Any:
    """Its parameters are views, so it takes no memory. The shape must need no padding."""
    model = _without_weights(weights)
    model.load_state_dict(_tensors_of(weights), assign=True)
    return model.requires_grad_(False)


def logits_in(dtype: torch.dtype, weights: Weights, ids: torch.Tensor, last: int) -> torch.Tensor:
    """[sequences, last, vocabulary], computed in `dtype`. One weight at a time is widened."""
    model, sources = _without_weights(weights), _tensors_of(weights)
    for path, _ in list(model.named_parameters(remove_duplicate=False)):
        module, _, name = path.rpartition(".")
        widened = _Widened(sources[path], dtype)
        register_parametrization(model.get_submodule(module), name, widened, unsafe=True)
    with true_fp32(), torch.no_grad():
        logits: torch.Tensor = model(ids, use_cache=False, logits_to_keep=last).logits
    return logits


def stock_generation(weights: Weights, prompts: torch.Tensor, count: int) -> Callable[[], Any]:
    return _greedy(twin_of(weights), prompts, count)


def compiled_generation(weights: Weights, prompts: torch.Tensor, count: int) -> Callable[[], Any]:
    """Given a static cache, transformers compiles its step, and replays it as a CUDA graph."""
    torch.compiler.reset()  # after another model's, it would compile for any shape, and run slower
    model = twin_of(weights)
    cache = import_transformers().StaticCache(model.config, max_cache_len=prompts.shape[1] + count)
    generate = _greedy(model, prompts, count)

    def call() -> Any:
        cache.reset()
        # Later releases rename the keyword, to one that the earlier do not know.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return generate(past_key_values=cache)

    return call


def _greedy(model: Any, prompts: torch.Tensor, count: int) -> Callable[..., Any]:
    mask = torch.ones_like(prompts)
    return functools.partial(
        model.generate, prompts, attention_mask=mask, max_new_tokens=count, do_sample=False
    )


class _Widened(torch.nn.Module):
    def __init__(self, source: torch.Tensor | _QuantizedRows, dtype: torch.dtype) -> None:
        super().__init__()
        self._source, self._dtype = source, dtype

    def forward(self, placeholder: torch.Tensor) -> torch.Tensor:
        return self._source.to(self._dtype)


def _without_weights(weights: Weights) -> Any:
    transformers, config = import_transformers(), _config_for(weights.config)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=weights.norm.dtype, attn_implementation="sdpa"
        )
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(weights.norm.device)
    return model.eval()


def _config_for(config: ModelConfig) -> Any:
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": config.rope_theta}
    if (scaling := config.rope_scaling) != RopeScaling():
        rope |= {
            "rope_type": "llama3",
            "factor": float(scaling.factor),
            "low_freq_factor": float(scaling.low),
            "high_freq_factor": float(scaling.high),
            "original_max_position_embeddings": int(scaling.trained_context),
        }
    return import_transformers().AutoConfig.for_model(
        "qwen3" if config.head_norms else "qwen2" if config.biased else "llama",
        vocab_size=config.vocabulary,
        hidden_size=config.hidden,
        intermediate_size=config.intermediate,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        num_key_value_heads=config.kv_heads,
        head_dim=config.head_dim,
        rms_norm_eps=config.eps,
        rope_parameters=rope,
        max_position_embeddings=_LONGEST,
        tie_word_embeddings=config.tied,
        eos_token_id=None,
    )


def _tensors_of(weights: Weights) -> dict[str, Any]:
    c = weights.config
    queries, keys = c.heads * c.head_dim, c.kv_heads * c.head_dim
    head = _rows_of(weights.head.parts[0], range(c.vocabulary))
    tensors = {EMBEDDING: weights.embedding, "model.norm.weight": weights.norm, HEAD: head}
    for index, layer in enumerate(weights.layers):
        own = {
            "input_layernorm.weight": layer.attention_norm,
            **_apart(layer.qkv, "self_attn", q=queries, k=keys, v=keys),
            "self_attn.q_norm.weight": layer.q_norm,
            "self_attn.k_norm.weight": layer.k_norm,
            **_apart(layer.out, "self_attn", o=c.hidden),
            "post_attention_layernorm.weight": layer.mlp_norm,
            **_apart(layer.gate_up, "mlp", gate=c.intermediate, up=c.intermediate),
            **_apart(layer.down, "mlp", down=c.hidden),
        }
        tensors |= {f"model.layers.{index}.{name}": x for name, x in own.items() if x is not None}
    return tensors


def _apart(linear: Linear, block: str, **outputs: int) -> dict[str, Any]:
    (weight,) = linear.parts
    ends = itertools.pairwise(itertools.accumulate(outputs.values(), initial=0))
    return {
        f"{block}.{name}_proj.{kind}": _rows_of(stacked, range(*own))
        for name, own in zip(outputs, ends, strict=True)
        for kind, stacked in (("weight", weight), ("bias", linear.bias))
        if stacked is not None
    }


def _rows_of(matrix: Matrix, rows: range) -> torch.Tensor | _QuantizedRows:
    if isinstance(matrix, QuantizedWeight):
        return _QuantizedRows(matrix, rows)
    return matrix[rows.start : rows.stop]
