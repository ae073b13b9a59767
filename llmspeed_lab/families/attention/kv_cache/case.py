"""The reference, tolerance and bytes of a round trip through the FP8 cache."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.case import FP32_EPSILON, Case, Expected, Inputs, random_normal
from llmspeed_lab.dtypes import DTYPES, E4M3_MAX
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.call import CacheProblem
from llmspeed_lab.families.attention.kv_cache.storage import factor_count, row_bytes


def scale_and_shift(x: torch.Tensor, symmetric: bool) -> tuple[torch.Tensor, torch.Tensor]:
    shift = x.new_zeros(()) if symmetric else x.mean(-1, keepdim=True)
    scale = (x - shift).abs_().amax(-1, keepdim=True) / E4M3_MAX
    return scale.clamp(min=torch.finfo(torch.float32).tiny), shift


def expected_round_trip(x: torch.Tensor, symmetric: bool = False) -> Expected:
    """x itself, to within half a step of e4m3, whose steps stop shrinking below 2^-6."""
    exact = x.double()
    scale, shift = scale_and_shift(exact, symmetric)
    binade = ((exact - shift).abs_() / scale).clamp_(min=2**-6).log2_().floor_().exp2_()
    in_fp32 = 8 * FP32_EPSILON * (E4M3_MAX * scale + shift.abs())
    # What is rounded to x's dtype at the end is that far from x, and may be the larger of the two.
    half_step = binade.mul_(scale / 16 * (1 + torch.finfo(x.dtype).eps))
    return Expected(exact, half_step.add_(in_fp32))


def exact_contents(cache: Fp8Cache) -> torch.Tensor:
    """What the cache stands for, in float64."""
    factors = cache.factors.double()
    scaled = cache.values.double().mul_(factors[..., :1])
    return scaled if cache.symmetric else scaled.add_(factors[..., 1:])


@dataclass(frozen=True)
class CacheCase(Case):
    """Quantising a tensor, and dequantising it again."""

    batch: int
    heads: int
    length: int
    head_dim: int = 128
    dtype: str = "bf16"
    symmetric: bool = False

    def __str__(self) -> str:
        shape = f"B={self.batch} H={self.heads} N={self.length} D={self.head_dim}"
        return f"{shape} {self.dtype}" + (" symmetric" if self.symmetric else "")

    @property
    def problem(self) -> CacheProblem:
        return CacheProblem(self.head_dim, DTYPES[self.dtype], self.symmetric, self.rows)

    def resized(self, size: int) -> "CacheCase":
        return replace(self, length=size)

    def sample(self, tile: int, steps: int) -> "CacheCase":
        return replace(self, batch=1, heads=1, length=tile * steps)

    @property
    def rows(self) -> int:
        return self.batch * self.heads * self.length

    @property
    def flops(self) -> int:
        return 4 * self.rows * self.head_dim

    @property
    def input_bytes(self) -> int:
        return self.rows * self.head_dim * DTYPES[self.dtype].itemsize

    @property
    def output_bytes(self) -> int:
        return self.input_bytes

    @property
    def cache_bytes(self) -> int:
        return self.rows * row_bytes(self.head_dim, factor_count(self.symmetric))

    @property
    def least_bytes(self) -> int:
        """The cache is written once and read once."""
        return 2 * (self.input_bytes + self.cache_bytes)

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        shape = (self.batch, self.heads, self.length, self.head_dim)
        return random_normal([shape], DTYPES[self.dtype], device, seed, scale)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        return functools.partial(fn, symmetric=True) if self.symmetric else fn

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        (x,) = inputs
        scale, shift = scale_and_shift(x.float(), self.symmetric)
        values = ((x - shift) / scale).clamp_(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
        return torch.addcmul(shift, values.float(), scale).to(x.dtype)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return expected_round_trip(inputs[0], self.symmetric)

    def describe_slack(self) -> str:
        return "half a step of e4m3 at its row's scale: up to 1/16 of its distance from the shift."
