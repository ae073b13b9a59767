"""`plan_memory`: a model, settings and a card in, and a verdict out."""

import torch

from llmspeed_lab.checks import amount, brief
from llmspeed_lab.errors import InputError
from llmspeed_lab.gpus import gpu_named
from llmspeed_lab.planning.engine.plan import LAB, plan_engine
from llmspeed_lab.planning.footprint import GIB, footprint
from llmspeed_lab.planning.model import Model, Settings
from llmspeed_lab.planning.remedies import largest, remedies
from llmspeed_lab.planning.report import LLAMA_CPP, MemoryPlan
from llmspeed_lab.planning.settings import settle
from llmspeed_lab.planning.sources.recognise import Source, read_model

MIN_GPU_GIB, MAX_GPU_GIB = 0.01, 10**6


def plan_memory(
    model: Source,
    n_ctx: int | None = None,
    gpu_gib: float | None = None,
    *,
    kv_type: str | None = None,
    batch: int | None = None,
    flash_attention: bool | None = None,
    gpu_layers: int | None = None,
    weights: str | None = None,
    gpu: str | None = None,
    engine: str = LLAMA_CPP,
) -> MemoryPlan:
    """Whether a model fits on a GPU in llama.cpp or in `lab.Engine`, and if not, what would help.

    A log supplies each setting that is left out here.

    Args:
        model: A preset such as "llama-3.1-8b:q6_k", a Hugging Face name, a config.json (its path,
            folder, text or dict), a GGUF file, or a llama.cpp log (its path or text).
        n_ctx: Tokens in each sequence. By default, as many as the model was trained for.
        gpu_gib: The card's memory. By default this machine's card, if it has one.
        kv_type: The cache's type: "f16" by default, "q8_0", "q4_0", the lab's "fp8", and others.
        batch: Sequences that are kept at once. By default 1.
        flash_attention: On by default. Without it, the scores take room too.
        gpu_layers: How many layers are on the GPU, with their caches. By default all.
        weights: A type to quantise them to, such as "q4_k_m".
        gpu: A card's name, such as "RTX 4090", in place of its memory.
        engine: "llama.cpp", or "lab" for `lab.Engine`, whose n_ctx, batch, kv_type and weights
            these then are.
    """
    if engine not in (LLAMA_CPP, LAB):
        raise InputError(f"engine is {brief(engine)}, but must be '{LLAMA_CPP}' or '{LAB}'")
    capacity = capacity_of(gpu_gib, gpu)
    if engine == LAB:
        found = read_model(model)
        settings = settle(found, n_ctx, None, batch, flash_attention, gpu_layers)
        return plan_engine(found, settings, kv_type or "f16", weights, capacity)
    found = read_model(model, weights)
    settings = settle(found, n_ctx, kv_type, batch, flash_attention, gpu_layers)
    return make_plan(found, settings, capacity)


def capacity_of(gpu_gib: float | None, gpu: str | None) -> int | None:
    if gpu is not None:
        if gpu_gib is not None:
            raise InputError("gpu and gpu_gib both give the card's memory: leave one out")
        gpu_gib = gpu_named(gpu).memory_gib
    if gpu_gib is not None:
        return round(amount("gpu_gib", gpu_gib, MIN_GPU_GIB, MAX_GPU_GIB) * GIB)
    if torch.cuda.is_available():
        return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)
    return None


def make_plan(model: Model, settings: Settings, capacity: int | None) -> MemoryPlan:
    needs = footprint(model, settings)
    too_large = capacity is not None and needs.total_bytes > capacity
    notes, trained = list(model.shape.notes), model.shape.trained_context
    if trained and settings.tokens > trained * settings.batch:
        notes.append(f"The model was trained for only {trained:,} tokens.")
    return MemoryPlan(
        **vars(needs),
        model=model.name,
        n_ctx=settings.n_ctx,
        batch=settings.batch,
        shared_context=settings.pooled,
        kv_type=settings.kv_type,
        flash_attention=settings.flash_attention,
        gpu_layers=settings.gpu_layers,
        layers=len(model.shape.layers),
        trained_context=trained,
        weights_estimated=model.weights.estimated,
        weights_basis=model.weights.basis,
        gpu_bytes=capacity,
        fits=None if capacity is None else not too_large,
        max_context=None if capacity is None else largest("n_ctx", model, settings, capacity),
        remedies=tuple(remedies(model, settings, capacity or 0)) if too_large else (),
        notes=tuple(notes),
    )
