"""What the calls of all row kernels share: any tensor as a matrix of rows, and the launch."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from llmspeed_lab.core.layout import MAX_SIZE, VECTOR_BYTES, Layout, check_dtype, check_shape
from llmspeed_lab.core.observers import Launch, Work, announce, observers
from llmspeed_lab.core.plan import Plan
from llmspeed_lab.core.stage import CudaStage
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.target import Target

MAX_COLS = 2**20
_EMULATED_WORK_PER_VALUE = 16  # it takes about as long as so many multiply-adds


class RowProblem(NamedTuple):
    rows: int
    cols: int
    dtype: torch.dtype
    residual: bool = False
    weight_dtype: torch.dtype | None = None
    misaligned: bool = False  # some input's rows start off a vector

    @property
    def width(self) -> int:
        """The elements in a vector."""
        return VECTOR_BYTES // self.dtype.itemsize

    @property
    def whole_vectors(self) -> bool:
        return self.cols % self.width == 0 and not self.misaligned

    def emulated_work(self, target: Target) -> int:
        return _EMULATED_WORK_PER_VALUE * self.rows * self.cols if target.emulated else 0


@dataclass(frozen=True, eq=False, repr=False)
class RowStage(CudaStage[RowProblem]):
    def problem_defines(self, problem: RowProblem) -> Defines:
        return {"ELEMENT": DTYPE_NAMES[problem.dtype]}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[RowProblem]:
        for rows, cols in ((16384, 4096), (1, 4096), (2048, 131072), (1, MAX_COLS)):
            yield RowProblem(rows, cols, dtype)

    def problem_of(self, name: str, x: Layout, most_cols: int = MAX_COLS) -> RowProblem:
        self.check_dtype(name, x.dtype)
        if not x.shape:
            raise InputError(f"{name} is a scalar, but must have at least one dimension")
        rows, cols = math.prod(x.shape[:-1]), x.shape[-1]
        if rows * cols and (cols > most_cols or rows > MAX_SIZE):
            raise InputError(
                f"{name} has shape {list(x.shape)}, but {self.name} takes up to {MAX_SIZE:,} rows "
                f"of up to {most_cols:,}"
            )
        return RowProblem(rows, cols, x.dtype, misaligned=not x.has_vector_rows())


def check_alike(name: str, layout: Layout, first_name: str, first: Layout) -> None:
    check_shape(name, layout, tuple(first.shape))
    check_dtype(name, layout, first.dtype, first_name)


def as_rows(x: torch.Tensor) -> torch.Tensor:
    """A matrix of contiguous rows: a view, unless they are not, or have no common stride."""
    x = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
    return x if x.stride(1) == 1 else x.contiguous()


def rows_fields(rows: torch.Tensor) -> tuple[int, int]:
    return rows.data_ptr(), rows.stride(0)


def result_fields(out: torch.Tensor) -> tuple[int, int]:
    return out.data_ptr(), out.shape[-1]


@dataclass(frozen=True)
class _RowLaunch(Launch):
    values: int
    least_bytes: int

    def work(self) -> Work:
        return Work(self.values, self.least_bytes)


def launch(
    plan: Plan,
    params: bytes,
    moved: tuple[torch.Tensor, ...],
    others: Iterable[torch.Tensor | None] = (),
) -> None:
    """`moved` are the inputs and results, the largest first."""
    plan.check_work()
    if observers.get():
        least_bytes = sum(each.nbytes for each in moved)
        announce(_RowLaunch(moved[0].device, False, moved[0].numel(), least_bytes))
    plan.kernel.launch(params, (*moved, *others))
