"""A step of decoding through a block table, beside the same step over a contiguous cache."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.case import Expected, Inputs
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.decode.tuning import DecodeProblem
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.multiples import ceil_div

CONTIGUOUS = "contiguous decode"


def scatter_to_pages(cache: torch.Tensor, table: torch.Tensor, page_size: int) -> torch.Tensor:
    """A pool in which `table`, which names every page once, finds `cache` [B, H, N, D]."""
    batch, heads, length, width = cache.shape
    padded = cache.new_zeros(batch, heads, table.shape[1] * page_size, width)
    padded[:, :, :length] = cache
    in_order: torch.Tensor = padded.unflatten(2, (-1, page_size)).transpose(1, 2).flatten(0, 1)
    return in_order.contiguous().view(torch.uint8)[table.flatten().argsort()].view(cache.dtype)


@dataclass(frozen=True)
class PagedCase(DecodeCase):
    """The inputs are a DecodeCase's, which the peers and the reference read, and then ours: the
    same cache in shuffled pages, the lengths and the block table.
    """

    page_size: int = 16

    def __str__(self) -> str:
        return f"{super().__str__()}, pages of {self.page_size}"

    @property
    def problem(self) -> DecodeProblem:
        return replace(super().problem, page_ids=torch.int32)

    @property
    def pages_per_sequence(self) -> int:
        return ceil_div(self.length, self.page_size)

    @property
    def table_bytes(self) -> int:
        return 4 * self.batch * self.pages_per_sequence

    @property
    def input_bytes(self) -> int:
        return super().input_bytes + self.table_bytes

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        contiguous = super().make_inputs(device, seed=seed, scale=scale)
        shape, generator = (self.batch, self.pages_per_sequence), torch.Generator("cpu")
        order = torch.randperm(shape[0] * shape[1], generator=generator.manual_seed(seed))
        table = order.view(shape).to(device, torch.int32)
        parts = contiguous[3:] if self.fp8 else contiguous[1:]
        pools = (scatter_to_pages(part, table, self.page_size) for part in parts)
        return *contiguous, *pools, torch.full(shape[:1], self.length, device=device), table

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        def call(*inputs: torch.Tensor, **options: Any) -> Any:
            *pools, lengths, table = inputs[self._contiguous_inputs :]
            caches = (Fp8Cache(*pools[:2]), Fp8Cache(*pools[2:])) if self.fp8 else pools
            return fn(inputs[0], *caches, **{"kv_lens": lengths} | options, block_table=table)

        return call

    def reference(self, *inputs: torch.Tensor) -> torch.Tensor:
        return super().reference(*inputs[: self._contiguous_inputs])

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return super().expected(*inputs[: self._contiguous_inputs])

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        def contiguous(*inputs: torch.Tensor) -> torch.Tensor:
            *_, lengths, _ = inputs
            return DECODE(*self._as_given(inputs[: self._contiguous_inputs]), lengths)

        return {CONTIGUOUS: contiguous, **super().peers(inputs, with_unfused=with_unfused)}

    @property
    def _contiguous_inputs(self) -> int:
        return 7 if self.fp8 else 3
