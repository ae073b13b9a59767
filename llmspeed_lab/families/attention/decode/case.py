"""The reference, tolerance, FLOPs and bytes of one step of decoding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.core.case import Case, Expected, Inputs, random_normal
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.attention.decode.call import Cache
from llmspeed_lab.families.attention.decode.tuning import DecodeProblem
from llmspeed_lab.families.attention.forward.case import describe_attention_slack
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.families.attention.forward.reference import expected_attention
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.call import quantize
from llmspeed_lab.families.attention.kv_cache.case import exact_contents
from llmspeed_lab.families.attention.kv_cache.ladder import FP8
from llmspeed_lab.families.attention.kv_cache.storage import row_bytes
from llmspeed_lab.families.attention.peers import sdpa_peers


def expected_decode(
    q: torch.Tensor,
    k_cache: Cache,
    v_cache: Cache,
    kv_lens: torch.Tensor | None = None,
    scale: float | None = None,
    *,
    kv_starts: torch.Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> Expected:
    """Attention over what the caches hold: the error of having quantised them is not counted."""
    k, v = (exact_contents(x) if isinstance(x, Fp8Cache) else x for x in (k_cache, v_cache))
    batch, kv_heads, length, head_dim = k.shape
    if window is not None:
        ends = torch.full((batch,), length, device=k.device) if kv_lens is None else kv_lens.long()
        edges = ends.clamp(max=length) - min(window, length)
        kv_starts = edges if kv_starts is None else edges.maximum(kv_starts)
    # As queries of one head, a group needs no copies of its keys. But a sink belongs to a head.
    as_queries = q.reshape(batch, kv_heads, -1, head_dim) if sinks is None else q
    exact, slack = expected_attention(
        as_queries, k, v, scale, kv_starts=kv_starts, kv_lens=kv_lens, softcap=softcap, sinks=sinks
    )
    if isinstance(v_cache, Fp8Cache) and not v_cache.symmetric and k.shape[2]:
        # A weight is rounded to FP16 where it meets a value less its shift.
        shifts = v_cache.factors[..., 1:].abs().nan_to_num(0).amax(2, keepdim=True)
        slack = slack.reshape(batch, kv_heads, -1, head_dim)
        slack = slack + torch.finfo(torch.float16).eps * shifts
    return Expected(exact.reshape(q.shape), slack.reshape(q.shape))


@dataclass(frozen=True)
class DecodeCase(Case):
    """By default a layer of Llama 3.1 8B.

    With `fp8` the inputs go on with the values and factors of the quantised k and v. We read those,
    and PyTorch, which cannot, reads the 16-bit ones.
    """

    batch: int
    length: int
    head_dim: int = 128
    dtype: str = "bf16"
    fp8: bool = False
    heads: int = 32
    kv_heads: int = 8

    def __str__(self) -> str:
        shape = f"B={self.batch} H={self.heads}/{self.kv_heads} N={self.length} D={self.head_dim}"
        return f"{shape} {self.dtype}" + (", FP8 cache" if self.fp8 else "")

    @property
    def problem(self) -> DecodeProblem:
        sizes = (self.batch, self.heads, self.kv_heads, 1, self.length, self.head_dim)
        return DecodeProblem(AttentionProblem(*sizes, DTYPES[self.dtype]), 2 * self.fp8)

    def resized(self, size: int) -> "DecodeCase":
        return replace(self, length=size)

    def sample(self, tile: int, steps: int) -> "DecodeCase":
        group = self.heads // self.kv_heads
        return replace(self, batch=1, heads=group, kv_heads=1, length=2 * tile * steps)

    @property
    def flops(self) -> int:
        return 4 * self.batch * self.heads * self.length * self.head_dim

    @property
    def input_bytes(self) -> int:
        wide_row = self.head_dim * DTYPES[self.dtype].itemsize
        row = row_bytes(self.head_dim, self.problem.factors) if self.fp8 else wide_row
        return self.output_bytes + 2 * self.batch * self.kv_heads * self.length * row

    @property
    def output_bytes(self) -> int:
        return self.batch * self.heads * self.head_dim * DTYPES[self.dtype].itemsize

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        cache = (self.batch, self.kv_heads, self.length, self.head_dim)
        shapes = [(self.batch, self.heads, 1, self.head_dim), cache, cache]
        q, k, v = random_normal(shapes, DTYPES[self.dtype], device, seed, scale)
        narrow = [quantize(FP8, x, symmetric=False) for x in (k, v) if self.fp8]
        return q, k, v, *(part for each in narrow for part in (each.values, each.factors))

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        if not self.fp8:
            return fn
        return lambda *inputs, **tunables: fn(*self._as_given(inputs), **tunables)

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        q, k, v = inputs[:3]
        return scaled_dot_product_attention(q, k, v, enable_gqa=self.heads > self.kv_heads)

    def reference(self, *inputs: torch.Tensor) -> torch.Tensor:
        if not self.fp8:
            return self.pytorch(*inputs)
        q, _, _, *narrow = inputs
        wide = torch.promote_types(q.dtype, torch.float32)
        k, v = (
            values.to(wide) * factors[..., :1] + factors[..., 1:]
            for values, factors in (narrow[:2], narrow[2:])
        )
        return self.pytorch(q.to(wide), k, v).to(q.dtype)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return expected_decode(*self._as_given(inputs))

    def describe_slack(self) -> str:
        reference = " Float64 and PyTorch read what the FP8 cache holds."
        return describe_attention_slack(self.dtype) + reference * self.fp8

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return sdpa_peers(self.pytorch, inputs, with_unfused)

    def _as_given(self, inputs: Inputs) -> tuple[torch.Tensor, Cache, Cache]:
        q, k, v, *narrow = inputs
        return (q, Fp8Cache(*narrow[:2]), Fp8Cache(*narrow[2:])) if self.fp8 else (q, k, v)
