"""The arithmetic: how many bytes a model takes under given settings, by llama.cpp's rules."""

from dataclasses import dataclass

from llmspeed_lab.multiples import ceil_div, round_up
from llmspeed_lab.planning.cache_types import is_quantised, key_and_value_types, row_bytes
from llmspeed_lab.planning.model import Layer, Model, Shape
from llmspeed_lab.planning.settings import Settings

MIB, GIB = 2**20, 2**30
CELL_MULTIPLE = 256  # llama.cpp rounds a window's cells, and the context, up to this
RUNTIME_ALLOWANCE = 512 * MIB  # for CUDA's own context, kernels and scratch space
_FP32, _FP16 = 4, 2


@dataclass(frozen=True)
class Footprint:
    """Bytes on the GPU, and those left on the host."""

    weights: int
    kv_cache: int
    state: int
    working: int
    host: int

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.state + self.working


def footprint(model: Model, settings: Settings) -> Footprint:
    shape, weights = model.shape, model.weights
    first = len(shape.layers) - settings.gpu_layers  # the GPU gets the last layers
    caches = cache_bytes(shape, settings)
    states = [layer.state_numbers * _FP32 * settings.batch for layer in shape.layers]
    output = weights.output if settings.gpu_layers else 0
    left_behind = sum(weights.layers[:first]) + sum(caches[:first]) + sum(states[:first])
    buffers = compute_bytes(shape, settings) + _widened_cache(shape, settings)
    return Footprint(
        weights=sum(weights.layers[first:]) + output,
        kv_cache=sum(caches[first:]),
        state=sum(states[first:]),
        working=buffers + RUNTIME_ALLOWANCE,
        host=weights.embeddings + weights.output - output + left_behind,
    )


def cache_bytes(shape: Shape, settings: Settings) -> list[int]:
    """For each layer: its cells, times a row of keys and a row of values."""
    key_type, value_type = key_and_value_types(settings.kv_type)
    widest_values = max(layer.kv_heads * layer.value_width for layer in shape.layers)

    def cell_bytes(layer: Layer) -> int:
        values = layer.kv_heads * layer.value_width
        if (values or layer.blank) and not settings.flash_attention:
            values = widest_values  # V is then transposed, in rows of one size
        return row_bytes(layer.kv_heads * layer.key_width, key_type) + row_bytes(values, value_type)

    return [cells(layer, settings) * cell_bytes(layer) for layer in shape.layers]


def cells(layer: Layer, settings: Settings) -> int:
    """How many tokens a layer has room for. A window needs a step's worth beyond its own length."""
    if layer.window is None:
        return settings.tokens
    caches = settings.batch if settings.cache_per_sequence else 1
    in_view = layer.window * settings.batch // caches + settings.step_tokens
    return min(settings.tokens, caches * round_up(in_view, CELL_MULTIPLE))


def compute_bytes(shape: Shape, settings: Settings) -> int:
    """llama.cpp's compute buffer, which the layers and then the logits of a step use in turn."""
    keys = max(cells(layer, settings) if layer.kv_heads else 0 for layer in shape.layers)
    if settings.cache_per_sequence:
        keys = ceil_div(keys, settings.batch)
    # For a query and a key: a mask in two precisions, or else a mask and each head's score.
    heads = max(layer.heads for layer in shape.layers)
    pair = _FP32 + (_FP16 if settings.flash_attention else heads * _FP32)
    attention = keys * pair + 4 * shape.hidden * _FP32
    logits = (shape.vocabulary + shape.hidden) * _FP32
    return settings.step_tokens * max(attention, logits)


def _widened_cache(shape: Shape, settings: Settings) -> int:
    """To read a prompt, the CUDA backend widens a quantised cache to FP16, a layer at a time."""
    keys, values = map(is_quantised, key_and_value_types(settings.kv_type))
    return _FP16 * max(
        cells(each, settings) * each.kv_heads * (keys * each.key_width + values * each.value_width)
        for each in shape.layers
    )
