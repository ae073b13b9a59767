"""weights/mma."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.part import address
from llmspeed_lab.core.plan import Plan
from llmspeed_lab.core.stage import ON_TENSOR_CORES, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.weights.call import LinearProblem, LinearStage
from llmspeed_lab.families.weights.storage import QUANTIZED_MATRIX, QuantizedWeight
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import round_up

_STEP = 128  # columns


@dataclass(frozen=True, eq=False, repr=False)
class MmaStage(LinearStage):
    params = Struct(
        "MmaParams",
        weight=QUANTIZED_MATRIX,
        **dict.fromkeys(("x", "bias", "arranged", "out"), POINTER),
        out_stride=INT64,
        tokens=INT,
    )

    def problem_defines(self, problem: LinearProblem) -> Defines:
        return {
            "ELEMENT": DTYPE_NAMES[problem.dtype],
            "TYPE": problem.type,
            "OUTPUT": DTYPE_NAMES[problem.out_dtype or problem.dtype],
        }

    def workspace_bytes(
        self, problem: LinearProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        tokens = self.tuning(problem, target, overrides)["tokens"]
        return 2 * round_up(problem.m, tokens) * round_up(problem.k, _STEP)

    def _launch(
        self,
        plan: Plan,
        x: torch.Tensor,
        w: QuantizedWeight,
        out: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> None:
        tokens = int(plan.kernel.defines["TOKENS"])
        arranged = x.new_empty(round_up(len(x), tokens), round_up(w.shape[1], _STEP))
        used = (x, bias, arranged, out)
        params = self.params.pack(*w.fields, *map(address, used), out.stride(0), len(x))
        plan.kernel.launch(params, (w.planes, *used))


def _tune(problem: LinearProblem, target: Target) -> Tuning:
    tokens = min(max(1 << (problem.m - 1).bit_length(), 8), 64)
    return {"warps": 8, "tiles": 2, "tokens": tokens, "resident": 2 if tokens <= 16 else 1}


MMA = MmaStage(
    "weights/mma",
    76,
    "unpack into tensor-core fragments",
    ON_TENSOR_CORES,
    tunables={
        "warps": (4, 8, 12, 16),
        "tiles": (1, 2, 3, 4),
        "tokens": (8, 16, 32, 64),
        "resident": (1, 2, 3, 4),
    },
    tuning_rule=_tune,
    tensor_cores=True,
)
