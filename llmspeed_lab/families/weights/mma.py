"""weights/mma."""

from llmspeed_lab.core.stage import ON_TENSOR_CORES, Tuning
from llmspeed_lab.families.weights.call import LinearProblem
from llmspeed_lab.families.weights.split_k import SPLITS, SplitKStage, with_splits
from llmspeed_lab.families.weights.storage import TYPES
from llmspeed_lab.jit.target import Target


def _tune(problem: LinearProblem, target: Target) -> Tuning:
    tokens = min(max(1 << (problem.m - 1).bit_length(), 16), 64)
    tuning = {"warps": 8, "tiles": 1, "tokens": tokens, "resident": 2}
    if tokens == 64 and TYPES[problem.type].bits > 4:  # which takes more than 128 registers
        tuning |= {"warps": 4, "resident": 3}
    return with_splits(tuning, problem, target)


MMA = SplitKStage(
    "weights/mma",
    76,
    "unpack into tensor-core fragments",
    ON_TENSOR_CORES,
    tunables={
        "warps": (4, 8, 16),
        "tiles": (1, 2),
        "tokens": (8, 16, 32, 64),
        "resident": range(1, 9),
        "splits": SPLITS,
    },
    tuning_rule=_tune,
)
