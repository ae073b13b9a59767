"""chain/twice: a stage that is Python over two launches, in a family of the fewest lines."""

from dataclasses import dataclass, replace

import torch

import llmspeed_lab as lab
from llmspeed_lab.core.case import Case, Expected, random_normal, summation_error
from llmspeed_lab.core.composed import ComposedStage
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.dtypes import DTYPES

TILED = lab.stage("gemm/tiled")
DEPTH = 32


@dataclass(frozen=True)
class ChainCase(Case):
    rows: int
    dtype: str = "fp32"

    def resized(self, size):
        return replace(self, rows=size)

    @property
    def flops(self):
        return 4 * self.rows * DEPTH**2

    def make_inputs(self, device, *, seed=0, scale=1):
        shapes = [(self.rows, DEPTH), (DEPTH, DEPTH)]
        return random_normal(shapes, DTYPES[self.dtype], device, seed, scale)

    def pytorch(self, x, w):
        return x @ w @ w

    def expected(self, x, w):
        x, w = x.double(), w.double()
        magnitude = self.pytorch(x.abs(), w.abs())
        return Expected(self.pytorch(x, w), 2 * summation_error(DEPTH) * magnitude)


class ChainStage(ComposedStage):
    family = "chain"

    def __call__(self, x, w):
        return TILED(TILED(x, w), w)


TWICE = ChainStage("chain/twice", 99, "two products", {torch.float32: 75}, parts=(TILED,))
CHAIN = Family("chain", "x @ w @ w", ChainCase(4096), (TWICE,))


@dataclass(frozen=True)
class SumCase(Case):
    """As a reader might pose it: with no stage and no FLOPs, and a result of one dimension."""

    size: int
    dtype: str = "fp16"

    def resized(self, size):
        return replace(self, size=size)

    def make_inputs(self, device, *, seed=0, scale=1):
        return random_normal([(self.size, 8)], DTYPES[self.dtype], device, seed, scale)

    def pytorch(self, x):
        return x.sum(-1)


ROW_SUMS = Family("row sums", "the sum of each row", SumCase(4096), unit=Unit.TB_PER_S)
