"""A plan for `lab.Engine`."""

from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.footprint import Sizer, checked_setup
from llmspeed_lab.planning.engine.matrices import as_in_a_file
from llmspeed_lab.planning.engine.remedies import as_arguments, largest, remedies
from llmspeed_lab.planning.footprint import RUNTIME_ALLOWANCE
from llmspeed_lab.planning.model import Model, Settings
from llmspeed_lab.planning.remedies import Remedy
from llmspeed_lab.planning.report import MemoryPlan

LAB = "lab"


def plan_engine(
    model: Model, settings: Settings, kv_type: str, weights: str | None, capacity: int | None
) -> MemoryPlan:
    if model.matrices is None:
        raise InputError("a log does not describe a model for the lab's engine: give its GGUF file")
    if not settings.flash_attention or settings.gpu_layers < len(model.shape.layers):
        raise InputError("the lab's engine always has flash_attention, and all its gpu_layers")
    setup = checked_setup(settings.n_ctx, settings.batch, kv_type, weights)
    mixture = None if setup.weights else model.mixture
    name = model.name.removesuffix(f":{model.mixture}") if setup.weights else model.name
    sizer = Sizer(as_in_a_file(model.matrices(), mixture) if mixture else model.matrices())
    room = None if capacity is None else capacity - RUNTIME_ALLOWANCE
    needs, layers = sizer.needs(setup, room), sizer.matrices.sizes.layers
    ways_out = () if room is None or needs.total <= room else remedies(sizer, setup, room)

    notes = [f"Prompts are read {needs.chunk_tokens:,} tokens at a time."]
    if (trained := model.shape.trained_context) and setup.n_ctx > trained:
        notes.append(f"The model was trained for only {trained:,} tokens.")
    basis = f"quantised to {setup.weights} as they load" if setup.weights else "exact"
    return MemoryPlan(
        weights_bytes=needs.weights,
        kv_cache_bytes=needs.kv_cache,
        state_bytes=0,
        working_bytes=needs.working,
        total_bytes=needs.total + RUNTIME_ALLOWANCE,
        host_bytes=0,
        model=name,
        n_ctx=setup.n_ctx,
        batch=setup.batch,
        shared_context=False,
        kv_type=setup.kv_type,
        flash_attention=True,
        gpu_layers=layers,
        layers=layers,
        trained_context=trained,
        weights_estimated=bool(mixture),
        weights_basis=f"as in a {mixture} file" if mixture else basis,
        gpu_bytes=capacity,
        fits=None if room is None else needs.total <= room,
        max_context=None if room is None else largest("n_ctx", sizer, setup, room),
        remedies=tuple(Remedy(as_arguments(changes), changes) for changes in ways_out),
        notes=tuple(notes),
        engine=LAB,
        cuda_bytes=RUNTIME_ALLOWANCE,
    )
