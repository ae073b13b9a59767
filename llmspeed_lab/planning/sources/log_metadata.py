"""A log's entries as the metadata of its GGUF file."""

from typing import Any

from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.log_load import Load, value_of
from llmspeed_lab.planning.sources.metadata import HEADS, KEY_WIDTH, KV_HEADS, VALUE_WIDTH, WINDOW

_PATTERN = f"{WINDOW}_pattern"
_PRINTED_AS = {
    "block_count": "n_layer",
    "context_length": "n_ctx_train",
    "embedding_length": "n_embd",
    "feed_forward_length": "n_ff",
    "vocab_size": "n_vocab",
    "expert_count": "n_expert",
    HEADS: "n_head",
    KV_HEADS: "n_head_kv",
    KEY_WIDTH: "n_embd_head_k",
    VALUE_WIDTH: "n_embd_head_v",
    f"{KEY_WIDTH}_swa": "n_embd_head_k_swa",
    f"{VALUE_WIDTH}_swa": "n_embd_head_v_swa",
    f"{KEY_WIDTH}_mla": "n_embd_head_k_mla",
    f"{VALUE_WIDTH}_mla": "n_embd_head_v_mla",
    WINDOW: "n_swa",
    "attention.kv_lora_rank": "n_lora_kv",
    "attention.q_lora_rank": "n_lora_q",
    "rope.dimension_count": "n_rot",
    "ssm.conv_kernel": "ssm_d_conv",
    "ssm.inner_size": "ssm_d_inner",
    "ssm.state_size": "ssm_d_state",
    "ssm.group_count": "ssm_n_group",
}


def metadata_in(load: Load) -> Fields:
    """What the model was given comes before the file's values, which options may override."""
    prefix = f"{load.architecture}."
    dumped = {name.removeprefix(prefix): text for name, text in load.dumped.items()}
    printed = {key: load.printed[name] for key, name in _PRINTED_AS.items() if name in load.printed}
    texts = {"vocab_size": dumped.get("tokenizer.ggml.tokens"), **dumped, **printed}
    # Builds differ on whether n_layer counts the layers that predict further tokens.
    texts["block_count"] = dumped.get("block_count") or texts.get("block_count")
    values = {key: value_of(text) for key, text in texts.items() if text}
    if isinstance(values.get(_PATTERN, ""), str):  # absent, or a list that was cut short
        values[_PATTERN] = _sliding_layers(load, values)
    if load.find(r"mla_attn = [1-9]|c\^KV"):  # a fork's latent cache, even for an early file
        for width in (KEY_WIDTH, VALUE_WIDTH):
            values[f"{width}_mla"] = values.get(f"{width}_mla") or values.get(width)
    metadata = Fields(values, "the log", prefix, _PRINTED_AS)
    # A file may leave these to a default, but from a log they are missing only if it was cut.
    prints_widths = load.find("print_info:") and "block_count" not in dumped
    for key in (KV_HEADS, KEY_WIDTH) if prints_widths else (KV_HEADS,):
        if key not in values:
            raise metadata.missing(key)
    return metadata


def _sliding_layers(load: Load, values: dict[str, Any]) -> list[bool] | None:
    """A verbose log says it of each layer. Otherwise the width of their keys may tell."""
    if stated := load.find(r"assigned to device \S{1,40} is_swa = ([01])"):
        return [each == "1" for each in stated[:-1]]  # the last is the output layer
    rows, heads = value_of(load.printed.get("n_embd_k_gqa", "")), values.get(KV_HEADS)
    width = values.get(f"{KEY_WIDTH}_swa")
    if not isinstance(rows, list) or not isinstance(width, int) or width == values.get(KEY_WIDTH):
        return None
    counts = heads if isinstance(heads, list) else [heads] * len(rows)
    return [count == row / (width or 1) for row, count in zip(rows, counts, strict=False)]
