"""A contender's memory traffic: traced at small sizes, and extended to large ones."""

import functools
from collections.abc import Callable
from dataclasses import replace

import torch

from llmspeed_lab.core.case import Case, WholeCallCase
from llmspeed_lab.emulator.tracing import Counts, trace
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.measure.blind_spots import BlindSpots, blind_spots
from llmspeed_lab.measure.contender import Contender

SECTOR_BYTES = 32


def traced(contender: Contender, case: Case) -> Counts:
    """A stage's trace is kept until its source changes."""
    if contender.stage is None:
        return _trace(contender, case)
    return _trace_of_stage(contender, case, contender.source_digest)


def traced_step(
    contender: Contender, case: WholeCallCase, last_kernel: str
) -> list[tuple[str, Counts]]:
    """The launches of a whole call's last step. A stage's are kept until its source changes."""
    trace_step = _kept_step if contender.stage else _kept_step.__wrapped__
    return trace_step(contender, case, last_kernel, contender.source_digest)


def unseen_in(contender: Contender, case: Case) -> BlindSpots:
    return blind_spots(contender.unjoined(case), *case.make_inputs("cpu"))


def global_sectors(counts: Counts) -> int:
    return counts.global_load_sectors + counts.global_store_sectors


def sector_bytes(counts: Counts) -> int:
    return global_sectors(counts) * SECTOR_BYTES


def shared_wavefronts(counts: Counts) -> int:
    return counts.shared_load_wavefronts + counts.shared_store_wavefronts


def extrapolate(
    counter: Callable[[Counts], int], contender: Contender, case: Case, gpu: Target
) -> float:
    """What a stage would count on a case too large to trace, with the tiles of that GPU.

    Over whole tiles, a count is exactly one term that grows with the FLOPs and one that grows with
    the output. Two small traces give both.
    """
    stage, emulator = contender.stage, target_for(torch.device("cpu"))
    assert stage is not None
    tuning = stage.tuning(case.problem, gpu, contender.overrides)
    if emulator.arch < gpu.arch and not stage.hopper_only:
        tuning = stage.tuning_like(tuning, case.problem, emulator)
    tuned = Contender.of(stage, tuning)
    tile = max([64, *(size for name, size in tuning.items() if name.startswith(stage.tile_sides))])
    small, large = case.sample(tile, 1), case.sample(tile, 2)

    # Per byte of output, the count is a straight line in the FLOPs.
    x0, x1, x = (each.flops / each.output_bytes for each in (small, large, case))
    y0, y1 = (counter(traced(tuned, each)) / each.output_bytes for each in (small, large))
    if x0 == x1:  # as for an elementwise op
        return y1 * case.output_bytes
    return (y0 + (y1 - y0) * (x - x0) / (x1 - x0)) * case.output_bytes


def _trace(contender: Contender, case: Case) -> Counts:
    return replace(trace(contender.bound_to(case), *case.make_inputs("cpu")), result=None)


@functools.lru_cache(maxsize=512)
def _trace_of_stage(contender: Contender, case: Case, source_digest: str) -> Counts:
    return _trace(contender, case)


@functools.lru_cache(maxsize=64)
def _kept_step(
    contender: Contender, case: WholeCallCase, last_kernel: str, source_digest: str
) -> list[tuple[str, Counts]]:
    launches = list(trace(case.whole_call(contender.tuned, case.make_inputs("cpu"))).launches)
    ends = [place for place, (name, _) in enumerate(launches) if name.endswith(last_kernel)]
    return launches[ends[-2] + 1 :]
