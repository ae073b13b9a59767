"""weights/wgmma."""

from llmspeed_lab.core.stage import ON_HOPPER, Tuning
from llmspeed_lab.families.weights.call import LinearProblem
from llmspeed_lab.families.weights.mma import MMA
from llmspeed_lab.families.weights.split_k import SPLITS, SplitKStage, with_splits
from llmspeed_lab.families.weights.storage import TYPES
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div


class WgmmaStage(SplitKStage):
    @property
    def notebook(self) -> str:
        """The lesson on unpacking has both."""
        return MMA.notebook


def _tune(problem: LinearProblem, target: Target) -> Tuning:
    """Small blocks share a small layer out more evenly, and large ones read x half as often."""
    tokens = min(max(1 << (problem.m - 1).bit_length(), 16), 128)
    fills_the_gpu = ceil_div(problem.n, 128) >= target.multiprocessors
    has_high_bits = TYPES[problem.type].bits > 4  # which take more registers and shared memory
    if tokens == 128:
        warps, resident, stages, x_stages = 8, 1, 3, 3
    elif fills_the_gpu and not (has_high_bits and tokens == 64):
        warps, resident, stages, x_stages = 8, 2, 3, 3
    else:
        warps, resident, stages, x_stages = (4, 3, 3, 2) if tokens == 64 else (4, 4, 2, 2)
    if has_high_bits and resident > 1:
        stages, x_stages = 2, 2
    tuning = dict(warps=warps, tokens=tokens, stages=stages, x_stages=x_stages, resident=resident)
    batch = 1 if tokens == 64 and not has_high_bits else 2  # there two are slower, or spill
    return with_splits(tuning | {"batch": batch}, problem, target)


WGMMA = WgmmaStage(
    "weights/wgmma",
    76,
    "unpack while the tensor cores multiply",
    ON_HOPPER,
    tunables={
        "warps": (4, 8, 12, 16),
        "tokens": (16, 32, 64, 128),
        "stages": (2, 3, 4),
        "x_stages": (2, 3, 4),
        "batch": (1, 2),
        "resident": (1, 2, 3, 4),
        "splits": SPLITS,
    },
    tuning_rule=_tune,
    hopper_only=True,
)
