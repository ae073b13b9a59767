"""weights/mma."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.part import address
from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.weights.call import LinearPlan, LinearProblem, LinearStage
from llmspeed_lab.families.weights.storage import QUANTIZED_MATRIX, TYPES, QuantizedWeight
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

_STEP = 128  # columns
_MOST_SPLITS = 32


@dataclass(frozen=True, eq=False, repr=False)
class MmaStage(LinearStage):
    params = Struct(
        "MmaParams",
        weight=QUANTIZED_MATRIX,
        **dict.fromkeys(("x", "bias", "partials", "out"), POINTER),
        out_stride=INT64,
        tokens=INT,
        splits=INT,
    )
    arguments = ("splits",)

    def problem_defines(self, problem: LinearProblem) -> Defines:
        return {
            "ELEMENT": DTYPE_NAMES[problem.dtype],
            "TYPE": problem.type,
            "OUTPUT": DTYPE_NAMES[problem.out_dtype or problem.dtype],
        }

    def workspace_bytes(
        self, problem: LinearProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        tuning = self.tuning(problem, target, overrides)
        sums = round_up(problem.m, tuning["tokens"]) * round_up(problem.n, _block_rows(tuning))
        return 4 * sums * tuning["splits"] if tuning["splits"] > 1 else 0

    def tuning_to_profile(self, problem: LinearProblem, target: Target) -> Tuning:
        """With a single split, nothing is added up."""
        tuning = self.tuning_rule(problem, target)
        return tuning | {"splits": max(tuning["splits"], 2)}

    def _launch(
        self,
        plan: LinearPlan,
        x: torch.Tensor,
        w: QuantizedWeight,
        out: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> None:
        size = plan.workspace_bytes
        used = (x, bias, x.new_empty(size, dtype=torch.uint8) if size else None, out)
        sizes = (out.stride(0), len(x), plan.tuning["splits"])
        params = self.params.pack(*w.fields, *map(address, used), *sizes)
        plan.kernel.launch(params, (w.planes, *used))


def _block_rows(tuning: Tuning) -> int:
    return 16 * tuning["tiles"] * tuning["warps"]


def _tune(problem: LinearProblem, target: Target) -> Tuning:
    """Splits k until the blocks fill the GPU once, if each then has a few steps."""
    tokens = min(max(1 << (problem.m - 1).bit_length(), 16), 64)
    tuning = {"warps": 8, "tiles": 1, "tokens": tokens, "resident": 2}
    if tokens == 64 and TYPES[problem.type].bits > 4:  # which takes more than 128 registers
        tuning |= {"warps": 4, "resident": 3}
    blocks = ceil_div(problem.n, _block_rows(tuning)) * ceil_div(problem.m, tokens)
    filling = tuning["resident"] * target.multiprocessors // max(blocks, 1)
    return tuning | {"splits": max(min(filling, problem.k // _STEP // 4, _MOST_SPLITS), 1)}


MMA = MmaStage(
    "weights/mma",
    76,
    "unpack into tensor-core fragments",
    ON_TENSOR_CORES,
    tunables={
        "warps": (4, 8, 16),
        "tiles": (1, 2),
        "tokens": (8, 16, 32, 64),
        "resident": range(1, 9),
        "splits": range(1, _MOST_SPLITS + 1),
    },
    tuning_rule=_tune,
    tensor_cores=True,
)
