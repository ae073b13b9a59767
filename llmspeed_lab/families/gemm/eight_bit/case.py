"""The 8-bit products' references, tolerances, FLOPs, bytes and peers."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from llmspeed_lab.core.case import (
    Case,
    Expected,
    Inputs,
    ProductCase,
    random_normal,
    summation_error,
)
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.dtypes import E4M3_MAX
from llmspeed_lab.families.gemm.eight_bit.fp8 import Fp8Problem
from llmspeed_lab.families.gemm.eight_bit.grouped import GroupedProblem
from llmspeed_lab.families.gemm.eight_bit.int8 import Int8Problem
from llmspeed_lab.families.gemm.eight_bit.operands import E4M3, STEP_K
from llmspeed_lab.families.gemm.eight_bit.peers import (
    fp8_peers,
    int8_peers,
    k_grouped_peers,
    m_grouped_peers,
)
from llmspeed_lab.families.gemm.eight_bit.scaled import ROW_BLOCK, SQUARE_BLOCK
from llmspeed_lab.multiples import ceil_div

ACCUMULATOR_STEP = 2**-13  # of FP8's accumulator, as a share of the largest term in it
_FP8_SLACK = (
    "what the short accumulator cuts off 128 products: 2⁻¹³ of 128 × its value, and of 8 × the "
    "steps' sums of |a| × |b|, added like a random walk. Float64 and PyTorch multiply the "
    "dequantised operands, so quantising's own error is not in this."
)


def quantized(x: torch.Tensor, block: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    """`quantize_fp8` in PyTorch, with its layouts: the reference, and the cases' inputs."""
    rows, cols = x.shape[-2:]
    whole = torch.nn.functional.pad(x.float(), (0, -cols % block[1], 0, -rows % block[0]))
    blocks = whole.unflatten(-1, (ceil_div(cols, block[1]), block[1]))
    blocks = blocks.unflatten(-3, (ceil_div(rows, block[0]), block[0]))
    # By a tensor, because on a GPU PyTorch divides by a number through its reciprocal.
    scales = blocks.abs().amax((-3, -1)) / blocks.new_tensor(E4M3_MAX)
    scales = scales.clamp(min=torch.finfo(torch.float32).tiny)
    values = (x.float() / _per_value(scales, x.shape, block)).clamp(-E4M3_MAX, E4M3_MAX)
    return values.to(E4M3).contiguous(), scales.mT.contiguous().mT if block[0] == 1 else scales


def dequantized(
    values: torch.Tensor, scales: torch.Tensor, dtype: torch.dtype = torch.float64
) -> torch.Tensor:
    """For blocks of 1 × 128 or of 128 × 128, whichever the shapes say."""
    block = ROW_BLOCK if scales.shape[-2] == values.shape[-2] else SQUARE_BLOCK
    exact = torch.promote_types(dtype, torch.float32)
    return (values.to(exact) * _per_value(scales, values.shape, block)).to(dtype)


def _per_value(scales: torch.Tensor, shape: Sequence[int], block: tuple[int, int]) -> torch.Tensor:
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return spread[..., : shape[-2], : shape[-1]]


def expected_int8(a: torch.Tensor, b: torch.Tensor) -> Expected:
    return Expected.exactly(a.double() @ b.double())  # float64 holds integers up to 2^53


def expected_scaled(a: torch.Tensor, b: torch.Tensor) -> Expected:
    """For dequantised a [M, K] and b [N, K], whose own rounding is not the kernel's doing.

    The short accumulator cuts each of a step's 128 products toward zero. Where they have one sign
    the cuts add up, to at most 128 of its steps. Where they have both they mostly cancel, and what
    is left of each step's grows like a random walk.
    """
    exact = a @ b.t()
    squares = torch.zeros_like(exact)
    for a_step, b_step in zip(a.split(STEP_K, 1), b.split(STEP_K, 1), strict=True):
        squares += (a_step.abs() @ b_step.abs().t()).square_()
    walk, steps = squares.sqrt_(), ceil_div(a.shape[1], STEP_K)
    in_fp32 = summation_error(steps) * steps**0.5 * walk
    return Expected(exact, ACCUMULATOR_STEP * (STEP_K * exact.abs() + 8 * walk) + in_fp32)


def expected_fp8(*inputs: torch.Tensor) -> Expected:
    a, a_scales, b, b_scales = inputs
    return expected_scaled(dequantized(a, a_scales), dequantized(b, b_scales))


def expected_grouped(
    inputs: Sequence[torch.Tensor], sizes: Sequence[int], c: torch.Tensor | None = None
) -> Expected:
    parts = [expected_scaled(a, b) for a, b in _group_operands(inputs, sizes, torch.float64)]
    join = torch.cat if inputs[2].dim() == 3 else torch.stack
    exact, slack = (join(each) for each in zip(*parts, strict=True))
    if c is None:
        return Expected(exact, slack)
    return Expected(exact + c, slack + summation_error(max(sizes) // STEP_K) * c.abs())


def _group_operands(
    inputs: Sequence[torch.Tensor], sizes: Sequence[int], dtype: torch.dtype
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    a, a_scales, b, b_scales = inputs
    a = dequantized(a, a_scales, dtype)
    ranges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    if b.dim() == 3:
        for group, (start, end) in enumerate(ranges):
            yield a[start:end], dequantized(b[group], b_scales[group], dtype)
    else:
        b = dequantized(b, b_scales, dtype)
        yield from ((a[:, start:end], b[:, start:end]) for start, end in ranges)


def _stored(sums: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Float64 is asked for to avoid that rounding."""
    return sums if sums.dtype == torch.float64 else sums.to(dtype)


def _scaled_inputs(
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    b_block: tuple[int, int],
    device: torch.device | str,
    seed: int,
    scale: float,
) -> Inputs:
    a, b = random_normal([a_shape, b_shape], torch.float32, device, seed, scale)
    return *quantized(a, ROW_BLOCK), *quantized(b, b_block)


@dataclass(frozen=True)
class Int8Case(ProductCase):
    dtype: str = "int8"
    row_major_b: bool = False  # otherwise b is the transposed view of an [N, K] weight

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} int8" + (", b row-major" if self.row_major_b else "")

    @property
    def problem(self) -> Int8Problem:
        return Int8Problem(self.m, self.n, self.k, not self.row_major_b)

    def sample(self, tile: int, steps: int) -> "Int8Case":
        return replace(self, m=tile, n=tile, k=STEP_K * steps)

    @property
    def input_bytes(self) -> int:
        return (self.m + self.n) * self.k

    @property
    def output_bytes(self) -> int:
        return 4 * self.m * self.n

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        """At a `scale` of 1, INT8's range spans four standard deviations each way."""
        b_shape = (self.k, self.n) if self.row_major_b else (self.n, self.k)
        floats = random_normal([(self.m, self.k), b_shape], torch.float32, device, seed, 32 * scale)
        a, b = (each.round_().clamp_(-128, 127).to(torch.int8) for each in floats)
        return a, b if self.row_major_b else b.t()

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        """`torch._int_mm`, on the CPU for the sizes that it refuses on a GPU."""
        a, b = inputs
        if self.m <= 16 or self.n % 8 or self.k % 8:
            return torch._int_mm(a.cpu(), b.cpu())
        return torch._int_mm(a, b)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return expected_int8(*inputs)

    def describe_slack(self) -> str:
        return ""

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return int8_peers(inputs)


@dataclass(frozen=True)
class Fp8Case(ProductCase):
    dtype: str = "e4m3"

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} e4m3"

    @property
    def problem(self) -> Fp8Problem:
        return Fp8Problem(self.m, self.n, self.k)

    def sample(self, tile: int, steps: int) -> "Fp8Case":
        return replace(self, m=tile, n=tile, k=STEP_K * steps)

    @property
    def input_bytes(self) -> int:
        scales = (self.m + ceil_div(self.n, STEP_K)) * ceil_div(self.k, STEP_K)
        return (self.m + self.n) * self.k + 4 * scales

    @property
    def output_bytes(self) -> int:
        return 2 * self.m * self.n

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        return _scaled_inputs((self.m, self.k), (self.n, self.k), SQUARE_BLOCK, device, seed, scale)

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        """What any device can do: dequantise, and multiply."""
        wide = inputs[1].dtype
        a, b = (dequantized(inputs[i], inputs[i + 1], wide) for i in (0, 2))
        return _stored(a @ b.t(), torch.bfloat16)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return expected_fp8(*inputs)

    def describe_slack(self) -> str:
        return _FP8_SLACK

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return fp8_peers(inputs)


@dataclass(frozen=True)
class GroupedCase(Case):
    """Groups of `sizes` rows, times n × `other`; or `along_k`, `other` × n outputs that deep."""

    sizes: tuple[int, ...]
    n: int
    other: int
    dtype: str = "e4m3"
    along_k: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(self.sizes))  # JSON gives a list

    def __str__(self) -> str:
        least, most = min(self.sizes), max(self.sizes)
        size = str(most) if least == most else f"({least} to {most})"
        m, k = (self.other, size) if self.along_k else (size, self.other)
        side = "K" if self.along_k else "M"
        return f"{len(self.sizes)} {side}-groups of {m}x{self.n}x{k} e4m3"

    @property
    def problem(self) -> GroupedProblem:
        m, k = (self.other, sum(self.sizes)) if self.along_k else (sum(self.sizes), self.other)
        return GroupedProblem(m, self.n, k, len(self.sizes), self.along_k)

    def resized(self, size: int) -> "GroupedCase":
        """Even groups, which together make a square product of this size."""
        each = size // len(self.sizes)
        sizes = (max(each, STEP_K) if self.along_k else each,) * len(self.sizes)
        return replace(self, sizes=sizes, n=size, other=size)

    def sample(self, tile: int, steps: int) -> "GroupedCase":
        if self.along_k:
            return replace(self, sizes=(STEP_K * steps,), n=tile, other=tile)
        # A group that is shorter than a tile still loads a whole one, so it has to stay as it is.
        sizes = self.sizes if max(self.sizes) < tile else (tile,)
        return replace(self, sizes=sizes, n=tile, other=STEP_K * steps)

    @property
    def flops(self) -> int:
        return 2 * sum(self.sizes) * self.n * self.other

    @property
    def input_bytes(self) -> int:
        return self.problem.work_of(list(self.sizes)).least_bytes - self.output_bytes

    @property
    def output_bytes(self) -> int:
        return torch.Size(self.problem.out_shape).numel() * self.problem.out_dtype.itemsize

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        """The last is the groups' sizes, on the device as a router would leave them."""
        p = self.problem
        b_shape = (p.n, p.k) if self.along_k else (p.groups, p.n, p.k)
        operands = _scaled_inputs((p.m, p.k), b_shape, p.b_block, device, seed, scale)
        return *operands, torch.tensor(self.sizes, dtype=torch.int32, device=device)

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        """What any device can do: dequantise, and multiply group by group."""
        products = [a @ b.t() for a, b in _group_operands(inputs[:4], self.sizes, inputs[1].dtype)]
        join = torch.stack if self.along_k else torch.cat
        return _stored(join(products), self.problem.out_dtype)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return expected_grouped(inputs[:4], self.sizes)

    def describe_slack(self) -> str:
        return _FP8_SLACK

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return k_grouped_peers(inputs) if self.along_k else m_grouped_peers(inputs)
