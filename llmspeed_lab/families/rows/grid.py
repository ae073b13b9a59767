"""How rows are shared out among blocks: the host's side of cuda/rows/row_slice.cuh."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from llmspeed_lab.core.plan import Plan
from llmspeed_lab.core.stage import Overrides, Tuning
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.rows.call import RowProblem, RowStage
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import ceil_div

ROW_GRID = Struct("RowGrid", rows=INT, cols=INT, warps=INT, parts=INT, workspace=POINTER)
ROWS = Struct("Rows", data=POINTER, stride=INT64)
WARP_SIZE = 32
MAX_CLUSTER = 8
SLICE_TUNABLES = {"vectors": (1, 2, 4, 8), "warps": range(1, 33)}
_TOTAL_BYTES = 8  # of one part, in the workspace


class Grid(NamedTuple):
    rows: int
    cols: int
    warps: int
    parts: int = 1
    workspace_bytes: int = 0


@dataclass(frozen=True, slots=True)
class GridPlan(Plan):
    grid: Grid

    def fields(self, like: torch.Tensor) -> tuple[tuple[int, ...], torch.Tensor | None]:
        """Those of a RowGrid, and the new workspace to which they point."""
        *sizes, workspace_bytes = self.grid
        if not workspace_bytes:
            return (*sizes, 0), None
        workspace = like.new_empty(workspace_bytes, dtype=torch.uint8)
        return (*sizes, workspace.data_ptr()), workspace


@dataclass(frozen=True, eq=False, repr=False)
class GridStage(RowStage):
    @abstractmethod
    def grid(self, problem: RowProblem, target: Target, tuning: Tuning) -> Grid: ...

    def workspace_bytes(
        self, problem: RowProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        return self.grid(problem, target, self.tuning(problem, target, overrides)).workspace_bytes

    def plan(self, problem: RowProblem, device: torch.device, overrides: Overrides) -> GridPlan:
        target = target_for(device)
        grid = self.grid(problem, target, self.tuning(problem, target, overrides))
        kernel = self.kernel(problem, target, overrides)
        return GridPlan(kernel, problem.emulated_work(target), grid)


@dataclass(frozen=True, eq=False, repr=False)
class SliceStage(GridStage):
    """One whose threads each hold a slice of a row."""

    arguments = ("warps",)

    def problem_defines(self, problem: RowProblem) -> Defines:
        return {**super().problem_defines(problem), "WHOLE_VECTORS": int(problem.whole_vectors)}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[RowProblem]:
        for problem in super().sample_problems(dtype, every_layout=every_layout):
            yield from (problem, problem._replace(misaligned=True))[: 1 + every_layout]

    def grid(self, problem: RowProblem, target: Target, tuning: Tuning) -> Grid:
        warps, parts = tuning["warps"], parts_of(problem, tuning)
        if tuning["vectors"] == 8 and warps > 16:
            raise InputError(f"warps is {warps}, but the registers hold 8 vectors for up to 16")
        if parts > warps * WARP_SIZE:
            raise InputError(
                f"a row of {problem.cols:,} would have {parts:,} parts, but a block can merge only "
                f"one for each of its {warps * WARP_SIZE} threads: raise warps or vectors"
            )
        is_on_chip = parts <= (MAX_CLUSTER if target.is_hopper else 1)
        workspace_bytes = 0 if is_on_chip else problem.rows * parts * _TOTAL_BYTES
        return Grid(problem.rows, problem.cols, warps, parts, workspace_bytes)


def vectors_in(problem: RowProblem) -> int:
    """Of a row. Where rows end inside a vector, later ones also start inside one."""
    lead = problem.width - 1 if problem.cols % problem.width and problem.rows > 1 else 0
    return max(ceil_div(problem.cols + lead, problem.width), 1)


def parts_of(problem: RowProblem, tuning: Tuning) -> int:
    return ceil_div(vectors_in(problem), tuning["warps"] * WARP_SIZE * tuning["vectors"])


def slices(problem: RowProblem, vectors: int, most_warps: int) -> Tuning:
    """The fewest parts of at most so many warps, all about as long."""
    warps = ceil_div(vectors_in(problem), vectors * WARP_SIZE)
    return {"vectors": vectors, "warps": ceil_div(warps, ceil_div(warps, most_warps))}


def tune_slices(problem: RowProblem, target: Target, long_row_vectors: int = 4) -> Tuning:
    """Thin slices where it takes them to fill the GPU, and else as few blocks as hold a row."""
    length, cluster = vectors_in(problem), MAX_CLUSTER if target.is_hopper else 1
    if problem.rows * length <= 1024 * target.multiprocessors:
        if length <= 512:
            is_busy = problem.residual and problem.rows * length > 512 * target.multiprocessors
            return slices(problem, 2 if is_busy else 1, 16)
        for vectors, warps in ((1, 8), (2, 8), (2, 16)):
            if length <= vectors * warps * WARP_SIZE * cluster:
                return slices(problem, vectors, warps)
        return slices(problem, 1 if length <= 256 * 256 else 4, 8)
    if length <= 2048:
        return slices(problem, 4, 16)
    most_warps = 128 // long_row_vectors  # whose registers fill a multiprocessor
    warps = ceil_div(length, long_row_vectors * WARP_SIZE)
    if warps <= most_warps:
        return slices(problem, long_row_vectors, most_warps)
    if warps <= most_warps * cluster:  # small blocks, so that several rows take turns
        return slices(problem, long_row_vectors, 1 << (ceil_div(warps, cluster) - 1).bit_length())
    return slices(problem, 4, 16)
