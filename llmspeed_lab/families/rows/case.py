"""The references, tolerances, bytes and peers of the row kernels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F

from llmspeed_lab.core.case import (
    FP32_EPSILON,
    Case,
    Expected,
    Inputs,
    random_normal,
    summation_error,
)
from llmspeed_lab.core.peers import EAGER, Peer, those_that_run
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.rows.call import RowProblem
from llmspeed_lab.families.rows.stages.rms_norm import EPS

COMPILED = "torch.compile"
_FLUSHED = 2 * torch.finfo(torch.float32).tiny  # the hardware's exponential has no subnormals
_MOST_COMPILED_SHAPES = 256


@dataclass(frozen=True)
class RowCase(Case):
    operands: ClassVar[int] = 1

    rows: int
    cols: int
    dtype: str = "bf16"
    compiled: bool = False  # torch.compile is a peer too, which takes seconds for each shape

    def __str__(self) -> str:
        return f"{self.rows}×{self.cols} {self.dtype}"

    @property
    def problem(self) -> RowProblem:
        return RowProblem(self.rows, self.cols, DTYPES[self.dtype])

    def resized(self, size: int) -> Self:
        return replace(self, rows=size)

    def sample(self, tile: int, steps: int) -> Self:
        return replace(self, rows=5 * steps, cols=8 * tile, compiled=False)

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        shapes = [(self.rows, self.cols)] * self.operands
        return random_normal(shapes, DTYPES[self.dtype], device, seed, scale)

    @property
    def eager(self) -> Peer:
        return self.pytorch

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        if not self.compiled:
            return {EAGER: self.eager}
        compiled = torch.compile(self.eager, fullgraph=True, dynamic=False)
        with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED_SHAPES), torch.no_grad():
            return those_that_run({COMPILED: compiled}, inputs) | {EAGER: self.eager}


@dataclass(frozen=True)
class AddCase(RowCase):
    operands = 2

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        a, b = inputs
        return a + b


@dataclass(frozen=True)
class SumCase(RowCase):
    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        (x,) = inputs
        return x.sum(-1, dtype=torch.promote_types(x.dtype, torch.float32))

    def expected(self, *inputs: torch.Tensor) -> Expected:
        x = inputs[0].double()
        return Expected(x.sum(-1), summation_error(x.shape[-1]) * x.abs().sum(-1))

    def describe_slack(self) -> str:
        return "the roundings of an FP32 sum, which grow with the root of the row's length."


@dataclass(frozen=True)
class SoftmaxCase(RowCase):
    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0].softmax(-1)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        x = inputs[0].double()
        largest = x.amax(-1, keepdim=True)
        exact = x.softmax(-1).masked_fill_(largest == -torch.inf, 0)
        # An exponent's rounding error is a relative error of its exponential.
        exponents = (largest - x).nan_to_num_(0, 0)
        share = exponents.mul_(2 * FP32_EPSILON).add_(2 * summation_error(x.shape[-1]))
        return Expected(exact, share.mul_(exact).add_(_FLUSHED))

    def describe_slack(self) -> str:
        return "the FP32 roundings of its exponent and of the row's sum."


@dataclass(frozen=True)
class NormCase(RowCase):
    """Its result is the normalised rows. With a residual, x + residual is written too."""

    residual: bool = False

    def __str__(self) -> str:
        return super().__str__() + " with residual" * self.residual

    @property
    def problem(self) -> RowProblem:
        return super().problem._replace(residual=self.residual)

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        shapes = [(self.rows, self.cols), (self.cols,), (self.rows, self.cols)]
        return random_normal(shapes[: 2 + self.residual], DTYPES[self.dtype], device, seed, scale)

    @property
    def output_bytes(self) -> int:
        return super().output_bytes * (1 + self.residual)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        return (lambda x, w, residual: fn(x, w, residual=residual)[0]) if self.residual else fn

    @property
    def eager(self) -> Peer:
        return _add_and_rms_norm if self.residual else _rms_norm

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.eager(*inputs)[0] if self.residual else self.eager(*inputs)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        x, weight, *residual = inputs
        total = x + residual[0] if residual else x  # rounded, as it is stored
        exact = _rms_norm(total.double(), weight.double())
        return Expected(exact, (summation_error(x.shape[-1]) + 4 * FP32_EPSILON) * exact.abs())

    def describe_slack(self) -> str:
        return "the FP32 roundings of the row's sum of squares."


@dataclass(frozen=True)
class SwigluCase(RowCase):
    operands = 2

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        gate, up = inputs
        return F.silu(gate) * up

    def expected(self, *inputs: torch.Tensor) -> Expected:
        gate, up = (each.double() for each in inputs)
        exact, exponent = self.pytorch(gate, up), gate.clamp(max=0).abs_()
        flushed = _FLUSHED * (exponent * up.abs() + 1)
        return Expected(exact, (8 + 2 * exponent) * FP32_EPSILON * exact.abs() + flushed)

    def describe_slack(self) -> str:
        return "the FP32 roundings of an exponential and a division."


def _rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, weight.shape, weight, EPS)


def _add_and_rms_norm(x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor) -> Any:
    total = x + residual
    return _rms_norm(total, weight), total
