"""A config's fields as the metadata that converting it to GGUF would write."""

import re
from typing import Any

from llmspeed_lab.planning.sources.architectures import Recurrence
from llmspeed_lab.planning.sources.config import Config, Kind
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.metadata import HEADS, KEY_WIDTH, KV_HEADS, VALUE_WIDTH, WINDOW

_CONTEXT = ("max_position_embeddings", "n_positions", "max_context_length", "seq_length")
_HEADS = ("num_attention_heads", "n_head", "num_query_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_head_kv")
_PATTERN = f"{WINDOW}_pattern"
_SPELLINGS = {HEADS: _HEADS[0], KV_HEADS: _KV_HEADS[0], _PATTERN: "layer_types"}


def metadata_of(config: Config) -> Fields:
    fields, kinds, recurrence = config.fields, config.kinds(), config.architecture.recurrence
    values: dict[str, Any] = {
        "block_count": config.depth,
        "embedding_length": config.hidden,
        "vocab_size": fields.count("vocab_size"),
        "context_length": fields.optional(*_CONTEXT),
    }
    if recurrence is not Recurrence.ONLY:
        values |= _latent(config) if config.architecture.latent else _heads(config, kinds)
        values |= _windows(config, kinds)
    if recurrence is not Recurrence.NONE:
        values |= _recurrence(config, kinds)
    return Fields(values, fields.origin, fields.prefix, _SPELLINGS)


def _heads(config: Config, kinds: list[Kind] | None) -> dict[str, Any]:
    fields = config.fields
    heads = fields.per_layer(config.depth, *_HEADS)
    if fields.get("multi_query") and not fields.get("new_decoder_architecture"):
        kv_heads = [1] * config.depth
    elif config.type.ungrouped and not fields.name_of(*_KV_HEADS):
        kv_heads = list(heads)
    else:
        kv_heads = fields.per_layer(config.depth, *_KV_HEADS)
    read_width = fields.count if config.type.own_head_dim else fields.optional
    widths = [read_width("head_dim", "attention_head_dim")] * config.depth
    for index, (width, count) in _unusual_heads(config).items():
        widths[index], kv_heads[index] = width or widths[index], count or kv_heads[index]
    if kinds:
        attending = (kind in ("full", "sliding") for kind in kinds)
        kv_heads = [count * attends for count, attends in zip(kv_heads, attending, strict=True)]
    return {
        HEADS: heads,
        KV_HEADS: kv_heads,
        KEY_WIDTH: widths,
        VALUE_WIDTH: fields.optional("v_head_dim") or widths,
        "attention.shared_kv_layers": fields.optional("num_kv_shared_layers"),
    }


def _unusual_heads(config: Config) -> dict[int, tuple[int, int]]:
    """By layer, the width and number of KV heads that differ, as in Gemma 4's that see it all."""
    fields, overrides, found = config.fields, config.fields.nested("per_layer_config"), {}
    if config.type.architecture == "gemma4" and not overrides.values:
        count = fields.optional("num_global_key_value_heads") * bool(fields.get("attention_k_eq_v"))
        kinds, width = fields.listed(config.depth, "layer_types"), fields.count("global_head_dim")
        return {n: (width, count) for n, kind in enumerate(kinds) if kind == "full_attention"}
    for name in overrides.values:
        own, is_layer = overrides.nested(name), re.fullmatch(r"\d{1,9}", str(name))
        if not is_layer or int(name) >= config.depth or set(own.values) - {"head_dim", *_KV_HEADS}:
            raise overrides.wrong(name, "be a layer's head_dim and num_key_value_heads")
        found[int(name)] = own.optional("head_dim"), own.optional(*_KV_HEADS)
    return found


def _latent(config: Config) -> dict[str, Any]:
    fields = config.fields
    rope_width = fields.count("qk_rope_head_dim")
    return {
        HEADS: fields.count(*_HEADS),
        "attention.kv_lora_rank": fields.count("kv_lora_rank"),
        "attention.q_lora_rank": fields.optional("q_lora_rank"),
        "rope.dimension_count": rope_width,
        f"{KEY_WIDTH}_mla": fields.count("qk_nope_head_dim") + rope_width,
        f"{VALUE_WIDTH}_mla": fields.count("v_head_dim"),
    }


def _windows(config: Config, kinds: list[Kind] | None) -> dict[str, Any]:
    fields, names = config.fields, ("sliding_window", "attention_chunk_size")
    if fields.get("use_sliding_window") is False or (kinds and "sliding" not in kinds):
        return {WINDOW: 0}
    if kinds:
        return {WINDOW: fields.count(*names), _PATTERN: [each == "sliding" for each in kinds]}
    if config.type.windowed and not fields.name_of(*names):
        raise fields.missing(names[0])
    return {
        WINDOW: fields.optional(*names) if fields.name_of(*names) else None,
        _PATTERN: fields.optional("sliding_window_pattern") or None,
    }


def _recurrence(config: Config, kinds: list[Kind] | None) -> dict[str, Any]:
    fields, recurrence = config.fields, config.architecture.recurrence
    if config.type.architecture.startswith("lfm2"):
        return {"shortconv.l_cache": fields.count("conv_L_cache")}
    if recurrence is Recurrence.BETWEEN_INTERVALS:
        stated = fields.optional("full_attention_interval")  # unless the layers are listed
        return {
            "full_attention_interval": 1 if kinds else stated,
            "ssm.conv_kernel": fields.count("linear_conv_kernel_dim"),
            "ssm.state_size": fields.count("linear_key_head_dim"),
            "ssm.group_count": fields.count("linear_num_key_heads"),
            "ssm.inner_size": fields.count("linear_num_value_heads")
            * fields.count("linear_value_head_dim"),
        }
    if recurrence is Recurrence.WITHOUT_KV_HEADS_OR_MLP:
        inner = fields.count("mamba_num_heads") * fields.count("mamba_head_dim")
    else:
        stated = fields.optional("mamba_d_ssm")
        inner = stated or fields.count("mamba_expand", "expand") * config.hidden
    return {
        "feed_forward_length": [int(kind in ("mlp", "experts")) for kind in kinds or ()],
        "ssm.conv_kernel": fields.count("mamba_d_conv", "conv_kernel"),
        "ssm.state_size": fields.count("mamba_d_state", "ssm_state_size", "state_size"),
        "ssm.group_count": fields.optional("mamba_n_groups", "n_groups"),
        "ssm.inner_size": inner,
    }
