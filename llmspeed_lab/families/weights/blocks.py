"""weights/blocks."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from llmspeed_lab.core.part import address
from llmspeed_lab.core.stage import Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights.call import LinearPlan, LinearProblem, LinearStage, plan_linear
from llmspeed_lab.families.weights.storage import GROUP, QUANTIZED_MATRIX, TYPES, QuantizedWeight
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import FLOAT, INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import OLDEST_ARCH, Target
from llmspeed_lab.multiples import ceil_div, round_up

_WITHOUT_NORM = ("PLAIN", "RESIDUAL")


class LinearEnd(NamedTuple):
    """The tensors of cuda/token/row_sums.cuh's."""

    gain: torch.Tensor | None
    bias: torch.Tensor | None
    out: torch.Tensor
    residual: torch.Tensor | None = None
    sum: torch.Tensor | None = None

    def fields(self, eps: float) -> tuple[float, ...]:
        return *map(address, self), self.out.stride(0), self.out.shape[1], eps


LINEAR_END = Struct(
    "LinearEnd",
    **dict.fromkeys(LinearEnd._fields, POINTER),
    out_stride=INT64,
    outputs=INT,
    eps=FLOAT,
)


@dataclass(frozen=True, eq=False, repr=False)
class BlocksStage(LinearStage):
    params = Struct("BlocksParams", weight=QUANTIZED_MATRIX, x=POINTER, end=LINEAR_END, tokens=INT)

    def problem_defines(self, problem: LinearProblem) -> Defines:
        element = DTYPE_NAMES[problem.dtype]
        return {"ELEMENT": element, "TYPE": problem.type, "EPILOGUE": problem.epilogue}

    def tuning(self, problem: LinearProblem, target: Target, overrides: Overrides = ()) -> Tuning:
        """The threads follow from the rest: together they hold a row."""
        tuning = super().tuning(problem, target, overrides)
        threads = round_up(ceil_div(max(problem.k // GROUP, 1), tuning["groups"]), 32)
        if threads > 512 or tuning["rows"] * tuning["tokens"] > 32:
            raise InputError(
                f"{self.name} takes up to 512 × groups groups of 32 in a row, and up to 32 of "
                f"rows × tokens, but K is {problem.k:,} and the tuning {tuning}"
            )
        return tuning | {"threads": threads}

    def fused(
        self,
        x: torch.Tensor,
        w: QuantizedWeight,
        end: LinearEnd,
        eps: float,
        epilogue: str,
        overrides: Overrides,
    ) -> None:
        """For the engine: one token, and an epilogue of cuda/token/row_sums.cuh."""
        problem = LinearProblem(1, len(w), x.shape[1], x.dtype, w.type, epilogue=epilogue)
        self._run(plan_linear(self, problem, x.device, overrides), x, w, end, eps)

    def _launch(
        self,
        plan: LinearPlan,
        x: torch.Tensor,
        w: QuantizedWeight,
        out: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> None:
        self._run(plan, x, w, LinearEnd(None, bias, out), 0)

    def _run(
        self,
        plan: LinearPlan,
        x: torch.Tensor,
        w: QuantizedWeight,
        end: LinearEnd,
        eps: float,
    ) -> None:
        params = self.params.pack(*w.fields, x.data_ptr(), *end.fields(eps), len(x))
        plan.kernel.launch(params, (w.planes, x, *end))


def _tune(problem: LinearProblem, target: Target) -> Tuning:
    """More rows spread the cost of preparing x, and smaller blocks take turns more smoothly."""
    length, bits = max(problem.k // GROUP, 1), TYPES[problem.type].bits
    most_tokens = 4 if length <= 256 else 2  # larger blocks have fewer registers for each thread
    groups, tokens = ceil_div(length, 512), min(1 << (problem.m - 1).bit_length(), most_tokens)
    held, resident = 8 if bits < 8 and tokens < most_tokens else 4, 1
    if bits == 4 and tokens == 1 and length <= 128:
        held, resident = 16, 3
    elif bits == 4 and tokens == 1 and 256 < length <= 448 and problem.epilogue in _WITHOUT_NORM:
        held, resident = 4, 2
    rows = max(held >> (groups - 1).bit_length(), 2)
    return {"groups": groups, "rows": rows, "tokens": tokens, "resident": resident, "overlap": 2}


BLOCKS = BlocksStage(
    "weights/blocks",
    75,
    "four bits a weight, in blocks with a scale",
    {torch.float16: OLDEST_ARCH, torch.bfloat16: OLDEST_ARCH},
    tunables={
        "groups": (1, 2, 3, 4),
        "rows": (1, 2, 4, 8, 16),
        "tokens": (1, 2, 4),
        "resident": range(1, 17),
        "overlap": (0, 1, 2),
    },
    tuning_rule=_tune,
)
