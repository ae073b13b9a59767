"""The model that a llama.cpp log describes."""

import re
from collections.abc import Iterator
from dataclasses import replace

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Model, Parameters, Settings, Shape, Weights, spread
from llmspeed_lab.planning.report import mebibytes
from llmspeed_lab.planning.settings import MAX_CONTEXT
from llmspeed_lab.planning.sources import parameters
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.log_load import ANY_GPU, WRITER, Load, loads_in
from llmspeed_lab.planning.sources.log_metadata import metadata_in
from llmspeed_lab.planning.sources.log_run import CACHE_SUMMARY, logged_kv_type, settings_of
from llmspeed_lab.planning.sources.metadata import shape_of

ARCH = re.compile(r"arch {1,40}=|general\.architecture")
_OLLAMA = re.compile(r"source=\w{1,30}\.go:\d")
_OLLAMAS_ENGINE = re.compile(r"num_tensors=[1-9]")


def is_log(text: str) -> bool:
    return bool(WRITER.search(text) or _OLLAMA.search(text))


def read(text: str) -> Model:
    loads = loads_in(text)
    main = [each for each in loads if each.is_main_model]
    if _OLLAMA.search(text) and (not main or _OLLAMAS_ENGINE.search(ARCH.split(text)[-1])):
        raise InputError(
            "the log lacks the model's sizes, which ollama's own engine does not print: give the "
            "GGUF file, whose path follows FROM in `ollama show --modelfile NAME`"
        )
    if not (main := main or [each for each in loads if each.architecture]):
        raise InputError(
            "the log has no arch line, which the plan needs: give it from its beginning, and "
            "start a recent llama.cpp with --verbose"
        )
    load = main[-1]
    later = loads[len(loads) - loads[::-1].index(load) :]
    metadata = metadata_in(load)
    shape = _with_windows_as_kept(load, shape_of(metadata, load.architecture))
    settings = replace(settings_of(load, shape), companion_bytes=_companions(load, later))
    notes = [*shape.notes, *_notes(load, later, settings)]
    if len({(each.architecture, each.name) for each in main}) > 1:
        notes.append("The log loads several models. This plan is for the last.")
    name = label(load.name) if load.name not in ("", "n/a") else "The log's model"
    weights, count = _weights(load, metadata, shape, settings.gpu_layers)
    return Model(name, replace(shape, notes=tuple(notes)), weights, count, settings)


def _with_windows_as_kept(load: Load, shape: Shape) -> Shape:
    """--swa-full lengthens the windows' cache to the context, and old builds have no such cache."""
    lengthened = load.find("using full-size SWA cache")
    one_cache = len(load.find(CACHE_SUMMARY)) == 1 and not load.find("non-SWA")
    whole = lengthened or one_cache or load.find("llama_kv_cache_init:|KV self size")
    if not whole or not any(layer.window for layer in shape.layers):
        return shape
    window = MAX_CONTEXT if lengthened else None
    layers = tuple(replace(each, window=each.window and window) for each in shape.layers)
    note = "As in the log, the layers with a sliding window keep the whole context."
    return replace(shape, layers=layers, notes=(*shape.notes, note))


def _companions(load: Load, later: list[Load]) -> int:
    """What the log puts on the GPU beside the model."""
    device = ANY_GPU if load.find("offloaded [1-9]") else r"CPU\w*"  # a CPU's run is moved whole
    total = sum(load.sizes(f"{device} LoRA buffer size ="))
    for each in (load, *later):
        if each.find("CLIP using (?:CUDA|ROCm|Vulkan|SYCL)"):
            total += sum(each.sizes("load_hparams: model size:")[-1:])
        if each.draft and each is not load:
            total += sum(each.sizes(f"{device} (?:model |KV |RS )?buffer size =") + each.refused())
            total += max(each.sizes(f"{device} compute buffer size ="), default=0)
    return total


def _notes(load: Load, later: list[Load], settings: Settings) -> Iterator[str]:
    if load.find("V cache[^:]{0,30}requires [Ff]lash"):
        yield "The log's run was refused: it asked for quantised values without flash attention."
    if not settings.n_ctx:
        yield "The log ends before it states a context. The default is the model's longest."
    elif not logged_kv_type(load):
        yield f"The log does not state the cache's type, which is taken to be {settings.kv_type}."
    if scale := next((each for each in settings.cache_scales if abs(each - 1) > 0.001), None):
        yield f"The log's KV cache is {scale:.3g} times what the rules give. The plan follows it."
    if settings.cache_on_host:
        yield "As in the log, the KV cache is on the host."
    if size := settings.companion_bytes:
        yield f"Working memory has {mebibytes(size)} for the log's draft, encoder or adapter."
    if any(not (each.architecture or each.draft) for each in later):
        yield "The log makes several contexts. This plan is for the first."


def _weights(
    load: Load, metadata: Fields, shape: Shape, gpu_layers: int
) -> tuple[Weights, Parameters | None]:
    sizes = load.sizes("(?:file|model) size =") or load.sizes("mem required =")
    if not sizes:
        raise Fields({}, metadata.origin).missing("model size or file size")
    total, layers = sizes[0], len(shape.layers)
    count = _parameter_count(load, total)
    tied = not _has_own_output(metadata, shape, count)
    table = round(total * min(shape.table / count, 0.5)) if count else 0
    in_layers = round(count) - shape.table * (1 if tied else 2)
    counted = Parameters(in_layers, shape.table, tied) if in_layers > 0 else None
    if not (on_gpus := sum(load.on_gpus("(?:model )?"))):
        body = spread(total - table * (1 if tied else 2), layers)
        return Weights(body, table, table, "from the log's model size"), counted
    output, rest = min(table, on_gpus), max(table, total - on_gpus)
    on_host = spread(rest - table, layers - gpu_layers)
    body = on_host + spread(on_gpus - output, gpu_layers)
    return Weights(body, output, rest - sum(on_host), "as in the log"), counted


def _parameter_count(load: Load, total_bytes: int) -> float:
    if bits := load.find(r"\( ([1-9]\d?)[.,](\d\d) BPW"):
        return 8 * total_bytes / float(".".join(bits[0]))
    # The first builds to read GGUF called it the model's size.
    for whole, part, unit in load.find(r"model (?:params|size) = (\d{1,4})[.,](\d+) ([KMBT])\b"):
        return float(f"{whole}.{part}") * 1000.0 ** ("KMBT".index(unit) + 1)
    return 0


def _has_own_output(metadata: Fields, shape: Shape, count: float) -> bool:
    """Whether there are weights enough for two tables. In doubt, the whole file is on the GPU."""
    if metadata.optional("expert_count") or not metadata.name_of("feed_forward_length"):
        return False
    widths = metadata.per_layer(metadata.count("block_count"), "feed_forward_length")
    mixing = sum(sum(parameters.mixing(metadata, shape, each).values()) for each in shape.layers)
    left_over = count - mixing - 3 * shape.hidden * sum(widths)
    return 1.5 * shape.table < left_over < 2.5 * shape.table
