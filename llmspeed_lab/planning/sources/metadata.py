"""From GGUF's metadata to what each layer remembers, by llama.cpp's rules.

A log and a config are first put into the same terms, so the rules stand here alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from llmspeed_lab.planning.model import Layer, Shape
from llmspeed_lab.planning.sources.architectures import ARCHITECTURES, Architecture, Recurrence
from llmspeed_lab.planning.sources.fields import MAX_LAYERS, Fields

HEADS, KV_HEADS = "attention.head_count", "attention.head_count_kv"
KEY_WIDTH, VALUE_WIDTH = "attention.key_length", "attention.value_length"
WINDOW, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
_USUAL_INTERVAL = 4  # between layers with attention, if the file leaves it out


def shape_of(metadata: Fields, name: Any) -> Shape:
    if not isinstance(name, str) or name not in ARCHITECTURES:
        general = Fields({"architecture": name}, metadata.origin)
        raise general.wrong("architecture", "be one whose cache the planner can size")
    architecture = ARCHITECTURES[name]
    stored = metadata.count("block_count", most=MAX_LAYERS)
    # Layers that predict further tokens come last, and are not run.
    running = stored - metadata.optional("nextn_predict_layers")
    if running < 1:
        raise metadata.wrong("nextn_predict_layers", f"be under the {stored} layers")
    if architecture.recurrence is Recurrence.ONLY:
        layers = [Layer()] * stored
    else:
        layers = _attention(metadata, architecture, stored)
    layers = _with_states(metadata, architecture.recurrence, layers)
    if not any(layer.kv_heads or layer.state_numbers for layer in layers):
        raise metadata.wrong(KV_HEADS, "be above 0 in some layer")
    return Shape(
        layers=tuple(layers[:running]),
        hidden=metadata.count("embedding_length"),
        vocabulary=metadata.count("vocab_size"),
        trained_context=metadata.optional("context_length") or None,
        notes=tuple(_notes(metadata, architecture)),
    )


def _attention(metadata: Fields, architecture: Architecture, count: int) -> list[Layer]:
    all_heads = metadata.per_layer(count, HEADS)
    all_kv_heads = metadata.per_layer(count, KV_HEADS) if metadata.name_of(KV_HEADS) else all_heads
    if not any(all_heads):
        raise metadata.wrong(HEADS, "be above 0 in some layer")
    usual_width = metadata.count("embedding_length") // max(all_heads)
    widths = {name: metadata.per_layer(count, name, usual=0) for name in (KEY_WIDTH, VALUE_WIDTH)}
    cached = architecture.cached_layers or count - metadata.optional("attention.shared_kv_layers")
    windows = _windows(metadata, architecture, count)

    def layer(index: int) -> Layer:
        heads, window = all_heads[index], windows[index]
        if not all_kv_heads[index]:
            return Layer(blank=architecture.recurrence is Recurrence.NONE)
        if _is_latent(metadata, architecture):  # the values are read out of the keys
            rank = metadata.count("attention.kv_lora_rank")
            return Layer(heads, 1, rank + metadata.count("rope.dimension_count"), 0)
        key_width, value_width = (
            (window and metadata.optional(f"{name}_swa")) or widths[name][index] or usual_width
            for name in widths
        )
        kv_heads = all_kv_heads[index] if index < cached else 0
        return Layer(heads, kv_heads, key_width, value_width, window)

    return [layer(index) for index in range(count)]


def _is_latent(metadata: Fields, architecture: Architecture) -> bool:
    return architecture.latent and metadata.optional(f"{KEY_WIDTH}_mla") > 0


def _windows(metadata: Fields, architecture: Architecture, count: int) -> list[int | None]:
    length = metadata.optional(WINDOW) if metadata.name_of(WINDOW) else architecture.usual_window
    if architecture.period is None or not length:
        return [None] * count
    if not architecture.period or isinstance(metadata.get(_PATTERN), list):
        return [length if slides else None for slides in metadata.listed(count, _PATTERN)]
    period = metadata.optional(_PATTERN) or architecture.period
    return [length if (index + 1) % period else None for index in range(count)]


def _with_states(metadata: Fields, recurrence: Recurrence, layers: list[Layer]) -> list[Layer]:
    if recurrence is Recurrence.NONE:
        return layers
    recurrent = Layer(state_numbers=_state_numbers(metadata))
    match recurrence:
        case Recurrence.BESIDE_ATTENTION:
            return [replace(layer, state_numbers=recurrent.state_numbers) for layer in layers]
        case Recurrence.BETWEEN_INTERVALS:
            interval = metadata.optional("full_attention_interval") or _USUAL_INTERVAL
            chosen = [n % interval > 0 or not each.kv_heads for n, each in enumerate(layers, 1)]
        case Recurrence.WITHOUT_KV_HEADS_OR_MLP:
            widths = metadata.per_layer(len(layers), "feed_forward_length")
            chosen = [not (each.kv_heads or mlp) for each, mlp in zip(layers, widths, strict=True)]
        case _:
            chosen = [not layer.kv_heads for layer in layers]
    return [recurrent if keeps else layer for layer, keeps in zip(layers, chosen, strict=True)]


def _state_numbers(metadata: Fields) -> int:
    """The last few inputs of a convolution, and for a state-space layer its state too."""
    if length := metadata.optional("shortconv.l_cache"):
        return (length - 1) * metadata.count("embedding_length")
    inner, state = metadata.count("ssm.inner_size"), metadata.count("ssm.state_size")
    convolved = inner + 2 * metadata.optional("ssm.group_count") * state
    return (metadata.count("ssm.conv_kernel") - 1) * convolved + inner * state


def _notes(metadata: Fields, architecture: Architecture) -> Iterator[str]:
    if architecture.period is None and (window := metadata.optional(WINDOW)):
        yield (
            f"The model has a sliding window of {window:,} tokens, but for this architecture "
            "llama.cpp keeps the whole context."
        )
    if architecture.latent and not _is_latent(metadata, architecture):
        yield (
            "This GGUF file was made before llama.cpp had latent attention, so it stores every "
            "head. A newer conversion needs far less."
        )
