"""Calls gemm/grouped: a plan, made once per set of layouts, and the launch that follows it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.layout import (
    MAX_SIZE,
    Layout,
    check_dtype,
    check_one_device,
    check_shape,
    layout_key,
)
from llmspeed_lab.core.observers import Launch, Work, announce, observers
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.emulator.limits import check_work
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.eight_bit import operands
from llmspeed_lab.families.gemm.eight_bit.group_sizes import (
    GROUP_SIZES,
    GivenSizes,
    GroupSizes,
    read_group_sizes,
)
from llmspeed_lab.families.gemm.eight_bit.scaled import (
    ROW_BLOCK,
    SQUARE_BLOCK,
    ScaledKeys,
    check_scaled,
    scaled_keys,
    scales_shape,
)
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import FLOAT, Struct, pointer_to
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

_PARAMS = Struct(
    "GroupedParams", scaled=operands.SCALED_PRODUCT, c=pointer_to(FLOAT), sizes=GROUP_SIZES
)


@dataclass(frozen=True)
class GroupedProblem:
    m: int  # with `along_k` of each group, and otherwise of all together
    n: int
    k: int  # the other way round
    groups: int = 1
    along_k: bool = False

    @property
    def b_block(self) -> tuple[int, int]:
        return ROW_BLOCK if self.along_k else SQUARE_BLOCK

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (self.groups, self.m, self.n) if self.along_k else (self.m, self.n)

    @property
    def out_dtype(self) -> torch.dtype:
        return torch.float32 if self.along_k else torch.bfloat16

    @property
    def shared_out(self) -> tuple[int, int]:
        """What the groups' sizes add up to, and what each is a multiple of."""
        return (self.k, operands.STEP_K) if self.along_k else (self.m, 1)

    def work_of(self, sizes: list[int]) -> Work:
        """Its bytes are those of the inputs that groups of these sizes need, and of the output."""
        used, steps = sum(sizes), ceil_div(self.k, operands.STEP_K)
        if self.along_k:
            inputs = (self.m + self.n) * (used + 4 * used // operands.STEP_K)
            return Work(2 * self.m * self.n * used, inputs + 4 * self.groups * self.m * self.n)
        expert = self.n * self.k + 4 * scales_shape((self.n, self.k), SQUARE_BLOCK)[0] * steps
        inputs = used * (self.k + 4 * steps) + sum(map(bool, sizes)) * expert
        return Work(2 * used * self.n * self.k, inputs + 2 * self.m * self.n)


@dataclass(frozen=True, eq=False, repr=False)
class GroupedStage(CudaStage[GroupedProblem]):
    family = "grouped"
    params = _PARAMS

    def __call__(
        self,
        a: torch.Tensor,
        a_scales: torch.Tensor,
        b: torch.Tensor,
        b_scales: torch.Tensor,
        group_sizes: GivenSizes,
        c: torch.Tensor | None = None,
        **tunables: Any,
    ) -> torch.Tensor:
        """As `m_grouped_fp8_gemm` if b has three dimensions, and else as `k_grouped_fp8_gemm`."""
        along_k = len(Layout(*layout_key("b", b)).shape) != 3
        if c is not None and not along_k:
            raise InputError("c is given, but only groups along K take one")
        overrides = self.check_tunables(tunables)
        return run_grouped(self, along_k, a, a_scales, b, b_scales, group_sizes, c, overrides)

    def problem_defines(self, problem: GroupedProblem) -> Defines:
        return {
            "ELEMENT": "fp16",
            "OUTPUT": DTYPE_NAMES[problem.out_dtype],
            "B_BLOCK": problem.b_block[0],
            "GROUPS_ALONG_K": int(problem.along_k),
        }

    def sample_problems(
        self, dtype: torch.dtype, *, every_layout: bool
    ) -> Iterator[GroupedProblem]:
        for along_k in (False, True) if every_layout else (False,):
            for m, n in ((8192, 8192), (1024, 4096), (1024, 2048), (256, 2048), (64, 64)):
                yield GroupedProblem(m, n, 4096, 8, along_k)


@dataclass(frozen=True)
class _GroupedLaunch(Launch):
    eight_bits = True

    problem: GroupedProblem
    sizes: GroupSizes
    c_bytes: int

    def work(self) -> Work:
        flops, moved = self.problem.work_of(self.sizes.clamped(*self.problem.shared_out))
        return Work(flops, moved + self.c_bytes)


@dataclass(frozen=True, slots=True)
class _Operands:
    problem: GroupedProblem  # but for the number of groups
    target: Target
    copy_a: bool
    copy_b: bool


def run_grouped(
    stage: GroupedStage,
    along_k: bool,
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    group_sizes: GivenSizes,
    c: torch.Tensor | None = None,
    overrides: Overrides = (),
) -> torch.Tensor:
    given = check_grouped(stage, along_k, scaled_keys(a, a_scales, b, b_scales))
    sizes = read_group_sizes(group_sizes, a.device, *given.problem.shared_out)
    if not along_k and sizes.groups != len(b):
        raise InputError(f"group_sizes has {sizes.groups} groups, but b has {len(b)}")
    problem, kernel = _plan_grouped(stage, given, sizes.groups, overrides)
    if given.target.emulated:
        check_work(_emulated_work(problem, kernel), checked=kernel.origin.checked)
    if c is not None:
        c = _as_addend(c, problem, Layout(*layout_key("a", a)))
    out = a.new_empty(problem.out_shape, dtype=problem.out_dtype)
    if out.numel() == 0:
        return out

    if not along_k:  # the experts' matrices, one below the other
        b, b_scales = b.flatten(0, 1), b_scales.flatten(0, 1)
    a = operands.padded(a) if given.copy_a else a
    b = operands.padded(b) if given.copy_b else b
    if along_k:  # padding must not complete a step
        a, b = (each[:, : problem.k - problem.k % operands.STEP_K] for each in (a, b))
    if observers.get():
        c_bytes = 0 if c is None else c.nbytes
        announce(_GroupedLaunch(a.device, True, problem, sizes.snapshot(), c_bytes))
    params = _PARAMS.pack(
        *operands.product_fields(a, b, out),
        *operands.scale_fields(a_scales, b_scales),
        0 if c is None else c.data_ptr(),
        *sizes.fields(),
    )
    kernel.launch(params, (a, a_scales, b, b_scales, c, out, sizes.on_device))
    return out


@cached_plan
def check_grouped(stage: GroupedStage, along_k: bool, keys: ScaledKeys) -> _Operands:
    b_dimensions, b_block = (("N", "K"), ROW_BLOCK) if along_k else (("G", "N", "K"), SQUARE_BLOCK)
    a, b, target = check_scaled(stage, keys, b_dimensions, b_block)
    problem = GroupedProblem(a.shape[0], b.shape[-2], a.shape[1], along_k=along_k)
    return _Operands(problem, target, not a.has_vector_rows(), not b.has_vector_rows())


@cached_plan
def _plan_grouped(
    stage: GroupedStage, given: _Operands, groups: int, overrides: Overrides
) -> tuple[GroupedProblem, Kernel]:
    problem = replace(given.problem, groups=groups)
    name, rows = ("M", problem.m) if problem.along_k else ("N", problem.n)
    if groups * rows > MAX_SIZE:
        raise InputError(f"G × {name} is {groups * rows:,}, but sizes stop at {MAX_SIZE:,}")
    return problem, stage.kernel(problem, given.target, overrides)


def _as_addend(c: torch.Tensor, problem: GroupedProblem, a: Layout) -> torch.Tensor:
    layout = Layout(*layout_key("c", c))
    check_one_device(a=a, c=layout)
    check_dtype("c", layout, problem.out_dtype, like="the result")
    check_shape("c", layout, problem.out_shape)
    return c.contiguous()


def _emulated_work(problem: GroupedProblem, kernel: Kernel) -> int:
    m, n, k = problem.m, problem.n, problem.k
    if problem.along_k:
        return operands.emulated_work(m, n, k + 32 * problem.groups, kernel.defines)
    unfilled_rows = min(problem.groups, m) * int(kernel.defines["BLOCK_M"]) // 2
    return operands.emulated_work(m + unfilled_rows, n, k, kernel.defines)
