"""A plan, and how it reads."""

from collections.abc import Iterator
from dataclasses import dataclass

from llmspeed_lab.planning.footprint import GIB, MIB, Footprint
from llmspeed_lab.planning.remedies import Remedy

LLAMA_CPP = "llama.cpp"


@dataclass(frozen=True, repr=False)
class MemoryPlan(Footprint):
    """A footprint, with its settings and the verdicts, which are None if there is no card."""

    model: str
    n_ctx: int
    batch: int
    shared_context: bool  # n_ctx and max_context are for all the sequences together
    kv_type: str
    flash_attention: bool
    gpu_layers: int
    layers: int
    trained_context: int | None
    weights_estimated: bool
    weights_basis: str
    gpu_bytes: int | None
    fits: bool | None
    max_context: int | None
    remedies: tuple[Remedy, ...]
    notes: tuple[str, ...]
    engine: str = LLAMA_CPP
    cuda_bytes: int = 0  # CUDA's own needs, which for llama.cpp are part of the working memory

    def __repr__(self) -> str:
        paragraphs = [[verdict(self), conditions(self)], _table(self), _outlook(self), self.notes]
        return "\n\n".join(filter(None, ("\n".join(lines) for lines in paragraphs)))


def parts(plan: MemoryPlan) -> list[tuple[str, int, str]]:
    """What the total is made of: each part's name, its bytes, and how well they are known."""
    weights = f"estimate: {plan.weights_basis}" if plan.weights_estimated else plan.weights_basis
    state = [("Recurrent state", plan.state_bytes, "exact")] if plan.state_bytes else []
    cuda = [("CUDA itself", plan.cuda_bytes, "allowance")] if plan.cuda_bytes else []
    return [
        ("Weights", plan.weights_bytes, weights),
        ("KV cache", plan.kv_cache_bytes, "exact"),
        *state,
        ("Working memory", plan.working_bytes, "estimate"),
        *cuda,
    ]


def verdict(plan: MemoryPlan) -> str:
    if plan.gpu_bytes is None:
        return f"{plan.model} needs {mebibytes(plan.total_bytes)} on a GPU."
    card, gap = f"{round(plan.gpu_bytes / GIB, 2):,g} GiB", abs(plan.gpu_bytes - plan.total_bytes)
    if plan.fits:
        return f"{plan.model} fits in {card}, with {mebibytes(gap)} to spare."
    return f"{plan.model} does not fit in {card}: it is {mebibytes(gap)} over."


def conditions(plan: MemoryPlan) -> str:
    if plan.engine != LLAMA_CPP:
        return f"In lab.Engine: context {plan.n_ctx:,}, batch {plan.batch:,}, {plan.kv_type} cache."
    joined = " shared by a batch of" if plan.shared_context else ", batch"
    return (
        f"Context {plan.n_ctx:,}{joined} {plan.batch:,}, {plan.kv_type} cache, flash attention "
        f"{'on' if plan.flash_attention else 'off'}, "
        f"{plan.gpu_layers} of {plan.layers} layers on the GPU."
    )


def longest(plan: MemoryPlan) -> str:
    if plan.max_context is None:
        return "There is no GPU here: for a verdict, name a card with gpu or gpu_gib (--gpu-gib)."
    if plan.max_context == 0:
        return "No context fits, however short."
    each = plan.max_context // (plan.batch if plan.shared_context else 1)
    if plan.trained_context and each >= plan.trained_context:
        return f"There is room for all the {plan.trained_context:,} tokens that it was trained for."
    return f"The longest context that fits is {plan.max_context:,} tokens."


def mebibytes(count: int) -> str:
    """Always in llama.cpp's unit, so that a plan can be held against a log."""
    return f"{count / MIB:,.{2 if 0 < count < 10 * MIB else 0}f} MiB"


def _table(plan: MemoryPlan) -> Iterator[str]:
    rows = [*parts(plan), ("Total on the GPU", plan.total_bytes, "")]
    if plan.engine == LLAMA_CPP:
        rows.append(("Left on the host", plan.host_bytes, ""))
    width = max(len(mebibytes(size)) for _, size, _ in rows)
    for name, size, basis in rows:
        yield f"  {name:<17} {mebibytes(size):>{width}}  {basis}".rstrip()


def _outlook(plan: MemoryPlan) -> Iterator[str]:
    yield longest(plan)
    if plan.remedies:
        yield "It would fit with any one of these:"
        yield from (f"  - {remedy.advice}" for remedy in plan.remedies)
