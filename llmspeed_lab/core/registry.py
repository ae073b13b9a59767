"""Every family and its stages. Tests, benchmarks and panels find them here."""

from typing import Any

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.composed import ComposedStage
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.stage import CudaStage, Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import HOPPER

_FAMILIES: list[Family] = []


def register(new: Family) -> None:
    """A results file and the docs know things by these names, so each may be used once."""
    if not new.stages:
        raise ValueError(f"the family {new.name!r} has no stage")
    if taken := {name for other in _FAMILIES for name in _names_in(other)} & _names_in(new):
        raise ValueError(f"the family {new.name!r} repeats {', '.join(sorted(taken))}")
    _FAMILIES.append(new)
    _FAMILIES.sort(key=lambda each: each.stages[0].lesson)


def families() -> list[Family]:
    """In teaching order."""
    return list(_FAMILIES)


def family(name: str) -> Family:
    for each in _FAMILIES:
        if each.name == name:
            return each
    *others, last = (repr(each.name) for each in _FAMILIES)
    raise InputError(f"family is {name!r}, but must be {', '.join(others)} or {last}")


def family_of(case: Case) -> Family:
    (found,) = (each for each in _FAMILIES if type(each.headline) is type(case))
    return found


def stages() -> list[Stage[Any]]:
    """Every stage, in teaching order."""
    return sorted((s for each in _FAMILIES for s in each.stages), key=lambda s: s.lesson)


def stage(name: str) -> Stage[Any]:
    """The stage with this name, such as "gemm/tiled"."""
    for each in stages():
        if each.name == name:
            return each
    names = ", ".join(each.name for each in stages())
    raise InputError(f"there is no stage {name!r}; the stages are {names}")


def cuda_stages(arch: int = HOPPER) -> list[CudaStage[Any]]:
    """Those that are one CUDA source, and that a GPU of this architecture runs."""
    sources = (each for each in stages() if isinstance(each, CudaStage))
    return [each for each in sources if arch == HOPPER or not each.hopper_only]


def cuda_parts() -> list[CudaStage[Any]]:
    """The CUDA sources that ops and stages in Python are made of, and that are no stages."""
    found = stages() + [part for each in _FAMILIES for part in each.parts]
    for each in found:  # which grows
        if isinstance(each, ComposedStage):
            found += [part for part in each.parts if part not in found]
    return [each for each in found[len(stages()) :] if isinstance(each, CudaStage)]


def cuda_stage(stage_or_name: Stage[Any] | str) -> CudaStage[Any]:
    """For what takes one CUDA source: a copy to edit, a compiler's report or a profile."""
    found = stage_or_name if isinstance(stage_or_name, Stage) else stage(stage_or_name)
    if not isinstance(found, CudaStage):
        raise InputError(
            f"{found.name} is Python over several kernels, in {found.source.name}, but this "
            "takes a stage that is one CUDA source"
        )
    return found


def _names_in(each: Family) -> set[str]:
    return {
        f"the name {each.name}",
        f"the case {type(each.headline).__qualname__}",
        *(f"the stage {stage.name}" for stage in each.stages),
        *(f"the suite {name}" for name in each.suites),
        *(f"the experiment {experiment.__name__}" for experiment in each.experiments),
    }
