"""What the two stages on tensor cores share: the host's side of cuda/weights/split_k.cuh."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.part import address
from llmspeed_lab.core.stage import Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.weights.call import LinearPlan, LinearProblem, LinearStage
from llmspeed_lab.families.weights.storage import QUANTIZED_MATRIX, QuantizedWeight
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

SPLITS = range(1, 33)
_LEAST_COLS = 512  # of a split


@dataclass(frozen=True, eq=False, repr=False)
class SplitKStage(LinearStage):
    params = Struct(
        "SplitKParams",
        weight=QUANTIZED_MATRIX,
        **dict.fromkeys(("x", "bias", "partials", "out"), POINTER),
        out_stride=INT64,
        tokens=INT,
        splits=INT,
    )
    arguments = ("splits",)
    tensor_cores = True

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
    return 16 * tuning.get("tiles", 1) * tuning["warps"]


def with_splits(tuning: Tuning, problem: LinearProblem, target: Target) -> Tuning:
    """Splits k until the blocks fill the GPU once, if each then has a few steps."""
    blocks = ceil_div(problem.n, _block_rows(tuning)) * ceil_div(problem.m, tuning["tokens"])
    filling = tuning["resident"] * target.multiprocessors // max(blocks, 1)
    return tuning | {"splits": max(min(filling, problem.k // _LEAST_COLS, SPLITS[-1]), 1)}
