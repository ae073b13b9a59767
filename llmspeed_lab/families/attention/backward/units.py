"""Which of attention/backward's three kernels can take a problem."""

from enum import IntEnum

from llmspeed_lab.core.stage import ON_TENSOR_CORES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target


class Units(IntEnum):
    """What does the products: UNITS in cuda/attention/25_backward.cu. The last is the fastest."""

    CUDA_CORES = 0
    MMA = 1
    WGMMA = 2


# Those that each kernel is built for; a smaller one is padded.
HEAD_DIMS = {
    Units.CUDA_CORES: (64, 128, 256),
    Units.MMA: (32, 64, 96, 128, 192, 256),
    Units.WGMMA: (64, 128),
}


def choose_units(problem: AttentionProblem, target: Target, wanted: int | None = None) -> Units:
    best = Units.CUDA_CORES
    if problem.dtype in ON_TENSOR_CORES and target.arch >= ON_TENSOR_CORES[problem.dtype]:
        fits_wgmma = target.is_hopper and problem.head_dim <= max(HEAD_DIMS[Units.WGMMA])
        best = Units.WGMMA if fits_wgmma else Units.MMA
    if wanted is not None and wanted > best:
        raise InputError(
            f"units is {wanted}, but can be at most {best} for {problem.dtype} with head_dim "
            f"{problem.head_dim} on sm_{target.arch}"
        )
    return best if wanted is None else Units(wanted)


def padded_head_dim(head_dim: int, units: Units) -> int:
    return min(dim for dim in HEAD_DIMS[units] if dim >= head_dim)
