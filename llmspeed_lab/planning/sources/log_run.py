"""How a log's model was started. Where the log states a size, it overrules the planner's rules."""

from dataclasses import replace

from llmspeed_lab.planning.cache_types import BLOCK_BYTES, as_kv_type, objection
from llmspeed_lab.planning.footprint import MIB, cache_bytes, compute_bytes, state_bytes
from llmspeed_lab.planning.model import Settings, Shape
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.log_load import Load, value_of

CACHE_SUMMARY = r"llama_kv_cache\w*: size ="
_TYPES = r"type_k = '(\w+)', type_v = '(\w+)'|(?:K|c\^KV) \((\w+)\):(?:[^(]{0,40}V \((\w+)\))?"
_OFF = ("0", "false", "disabled", "off")
_LAST_DIGIT = 0.011 * MIB


def settings_of(load: Load, shape: Shape) -> Settings:
    numbers = Fields({name: value_of(text) for name, text in load.printed.items()}, "the log")
    n_ctx, slots = numbers.optional("n_ctx"), numbers.optional("n_seq_max") or 1
    # Under `auto` it is on wherever the backend has it, and a later entry says which.
    flash = [load.printed.get("flash_attn", ""), *load.find(r"Flash Attention.{0,40}set to (\w+)")]
    settings = Settings(
        n_ctx=n_ctx,
        batch=slots,
        kv_type=logged_kv_type(load) or Settings.kv_type,
        flash_attention=not flash[-1].startswith(_OFF),
        gpu_layers=_gpu_layers(load, len(shape.layers)),
        pooled=slots > 1,
        cache_per_sequence=load.printed.get("kv_unified", "").startswith(_OFF),
        step_tokens=numbers.optional("n_ubatch") or Settings.step_tokens,
        logged_tokens=n_ctx,
        state_scale=1 + numbers.optional("n_rs_seq"),  # copies to roll a rejected draft back to
    )
    return _with_buffers(load, shape, _with_caches(load, shape, settings)) if n_ctx else settings


def logged_kv_type(load: Load) -> str | None:
    found = load.find(_TYPES)
    return as_kv_type("/".join(filter(None, found[0]))) if found else None


def _gpu_layers(load: Load, layers: int) -> int:
    """A run with none was on a CPU, and the question is still what would fit on a GPU."""
    found = load.find(r"offloaded ([1-9]\d{0,8})/(\d{1,9}) layers to GPU")
    offloaded, possible = map(int, found[-1]) if found else (layers, layers)
    has_output = offloaded >= possible or load.find("offloading output layer")
    return max(0, min(layers, layers - possible + offloaded if has_output else offloaded))


def _with_caches(load: Load, shape: Shape, settings: Settings) -> Settings:
    """The layers that see everything have one cache, and those with a window another."""
    stated, first = load.sizes("KV self size =")[-1:] or load.sizes(CACHE_SUMMARY), 0
    if not stated and len(load.on_gpus("(?:model )?")) <= 1:  # the one GPU's part is still known
        stated = load.on_gpus("KV ") + ([] if load.find("compute buffer") else load.refused())
        first = len(shape.layers) - settings.gpu_layers

    def scales(kv_type: str) -> dict[bool, float]:
        ours = {False: 0, True: 0}
        sizes = cache_bytes(shape, replace(settings, kv_type=kv_type))
        for layer, size in zip(shape.layers[first:], sizes[first:], strict=True):
            ours[bool(layer.window)] += size
        caches = [slides for slides, size in ours.items() if size]
        pairs = zip(caches, [sum(stated)] if len(caches) == 1 else stated, strict=False)
        return {slides: _scale(size, ours[slides]) for slides, size in pairs}

    if stated and not logged_kv_type(load):  # then the size may tell it
        pairs = [f"{keys}/{values}" for keys in BLOCK_BYTES for values in (keys, "f16", "q4_0")]
        possible = (each for each in pairs if not objection(shape, each, settings.flash_attention))
        exact = (each for each in possible if set(scales(each).values()) == {1})
        settings = replace(settings, kv_type=as_kv_type(next(exact, settings.kv_type)))
    found = scales(settings.kv_type)
    return replace(settings, cache_scales=(found.get(False, 1), found.get(True, 1)))


def _with_buffers(load: Load, shape: Shape, settings: Settings) -> Settings:
    state = sum(load.sizes(r"llama_memory_recurrent: size ="))
    # Each of several GPUs has a compute buffer, where one GPU would have the largest.
    compute = load.on_gpus("compute ") or (load.find("allocate compute buffers") and load.refused())
    ours = compute_bytes(shape, settings)
    expected = any(cache_bytes(shape, settings)[len(shape.layers) - settings.gpu_layers :])
    on_host = load.find(r"(?:CPU|_Host) KV buffer") and not load.on_gpus("KV ")
    return replace(
        settings,
        state_scale=settings.state_scale * _scale(state, sum(state_bytes(shape, settings))),
        compute_scale=_scale(max(compute, default=0), ours),
        cache_on_host=bool(expected and on_host and load.on_gpus("(?:model )?")),
    )


def _scale(stated: int, ours: int) -> float:
    return stated / ours if stated and ours and abs(stated - ours) > _LAST_DIGIT else 1
