"""The arithmetic: how many bytes a model takes under given settings, by llama.cpp's rules."""

from dataclasses import dataclass, replace

from llmspeed_lab.multiples import ceil_div, round_up
from llmspeed_lab.planning.cache_types import in_blocks, key_and_value_types, row_bytes
from llmspeed_lab.planning.model import Layer, Model, Settings, Shape

MIB, GIB = 2**20, 2**30
CELL_MULTIPLE = 256  # llama.cpp rounds a window's cells, and the context, up to this
RUNTIME_ALLOWANCE = 512 * MIB  # for CUDA's own context, kernels and scratch space
_FP32, _FP16 = 4, 2


@dataclass(frozen=True)
class Footprint:
    """Bytes on the GPU, and those left on the host."""

    weights_bytes: int
    kv_cache_bytes: int
    state_bytes: int
    working_bytes: int
    total_bytes: int
    host_bytes: int


def footprint(model: Model, settings: Settings) -> Footprint:
    shape, weights = model.shape, model.weights
    first = len(shape.layers) - settings.gpu_layers  # the GPU gets the last layers
    first_cached = len(shape.layers) if settings.cache_on_host else first
    caches, states = cache_bytes(shape, settings), state_bytes(shape, settings)
    output = weights.output if settings.gpu_layers else 0
    left_behind = sum(weights.layers[:first]) + sum(caches[:first_cached] + states[:first_cached])
    kv_cache, made = sum(caches[first_cached:]), _as_made(settings)
    padding = sum(cache_bytes(shape, made)[first_cached:]) - kv_cache
    buffers = compute_bytes(shape, made) + _widened_cache(shape, made) + padding
    working = buffers + settings.companion_bytes + RUNTIME_ALLOWANCE
    on_gpu = sum(weights.layers[first:]) + output, kv_cache, sum(states[first_cached:]), working
    host = weights.embeddings + weights.output - output + left_behind
    return Footprint(*on_gpu, total_bytes=sum(on_gpu), host_bytes=host)


def _as_made(settings: Settings) -> Settings:
    """llama.cpp rounds the context up, slot by slot unless they share one cache."""
    if settings.tokens == settings.logged_tokens:
        return settings
    slots = settings.batch if settings.pooled and settings.cache_per_sequence else 1
    return replace(settings, n_ctx=round_up(settings.n_ctx, slots * CELL_MULTIPLE))


def state_bytes(shape: Shape, settings: Settings) -> list[int]:
    each = _FP32 * settings.batch * settings.state_scale
    return [round(layer.state_numbers * each) for layer in shape.layers]


def cache_bytes(shape: Shape, settings: Settings) -> list[int]:
    """For each layer: its cells, times a row of keys and a row of values."""
    key_type, value_type = key_and_value_types(settings.kv_type)
    widest = max(row_bytes(each.kv_heads, each.value_width, value_type) for each in shape.layers)

    def size(layer: Layer) -> int:
        values = row_bytes(layer.kv_heads, layer.value_width, value_type)
        if (values or layer.blank) and not settings.flash_attention:
            values = widest  # V is then transposed, in rows of one size
        cell = row_bytes(layer.kv_heads, layer.key_width, key_type) + values
        return round(cells(layer, settings) * cell * settings.cache_scales[bool(layer.window)])

    return [size(layer) for layer in shape.layers]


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
    return round(settings.step_tokens * max(attention, logits) * settings.compute_scale)


def _widened_cache(shape: Shape, settings: Settings) -> int:
    """To read a prompt, the CUDA backend widens a quantised cache to FP16, a layer at a time."""
    keys, values = map(in_blocks, key_and_value_types(settings.kv_type))
    return _FP16 * max(
        cells(each, settings) * each.kv_heads * (keys * each.key_width + values * each.value_width)
        for each in shape.layers
    )
