"""Every stage, in teaching order. Tests, benchmarks and panels find the stages here."""

from typing import Any

from llmspeed_lab.core.stage import CudaStage, Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.backward import ladder as backward
from llmspeed_lab.families.attention.decode import ladder as decode
from llmspeed_lab.families.attention.forward import ladder as attention
from llmspeed_lab.families.attention.kv_cache import ladder as kv_cache
from llmspeed_lab.families.gemm import ladder as gemm
from llmspeed_lab.families.gemm.eight_bit import ladder as eight_bit
from llmspeed_lab.jit.target import HOPPER

_STAGES: tuple[Stage[Any], ...] = (
    *gemm.LADDER,
    *attention.LADDER,
    *backward.LADDER,
    *eight_bit.LADDER,
    *kv_cache.LADDER,
    *decode.LADDER,
)


def stages() -> list[Stage[Any]]:
    """Every stage, in teaching order."""
    return list(_STAGES)


def stage(name: str) -> Stage[Any]:
    """The stage with this name, such as "gemm/tiled"."""
    for each in _STAGES:
        if each.name == name:
            return each
    names = ", ".join(each.name for each in _STAGES)
    raise InputError(f"there is no stage {name!r}; the stages are {names}")


def cuda_stages(arch: int = HOPPER) -> list[CudaStage[Any]]:
    """Those that are one CUDA source, and that a GPU of this architecture runs."""
    sources = (each for each in stages() if isinstance(each, CudaStage))
    return [each for each in sources if arch == HOPPER or not each.hopper_only]


def cuda_stage(stage_or_name: Stage[Any] | str) -> CudaStage[Any]:
    """For what takes one CUDA source: a copy to edit, a compiler's report or a profile."""
    found = stage_or_name if isinstance(stage_or_name, Stage) else stage(stage_or_name)
    if not isinstance(found, CudaStage):
        raise InputError(
            f"{found.name} is Python over several kernels, in {found.source.name}, but this "
            "takes a stage that is one CUDA source"
        )
    return found


def ladder_of(family: str) -> list[Stage[Any]]:
    return [each for each in _STAGES if each.family == family]


def stage_before(later: Stage[Any]) -> Stage[Any] | None:
    """What it sets out to improve on. For a reader's copy, that is the original."""
    if later.edit:
        return later.original
    ladder = ladder_of(later.family)
    position = ladder.index(later)
    return ladder[position - 1] if position else None
