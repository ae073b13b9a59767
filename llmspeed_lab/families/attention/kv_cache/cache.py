"""`Fp8Cache`: what holds quantised keys or values."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.layout import MAX_SIZE, Layout, layout_key
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.kv_cache.call import write
from llmspeed_lab.families.attention.kv_cache.ladder import FP8
from llmspeed_lab.families.attention.kv_cache.storage import (
    CacheStorage,
    check_head_dim,
    factor_count,
)


@dataclass(frozen=True, eq=False)
class Fp8Cache(CacheStorage):
    """Keys or values as `scale * values + shift`, with a scale and a shift per token and head.

    Attributes:
        values: float8_e4m3fn [B, H, N, D], with D 64, 128 or 256.
        factors: float32 [B, H, N, 2], the scale and the shift; or [B, H, N, 1], the scale alone.
    """

    def __post_init__(self) -> None:
        values, factors = (Layout(*layout_key(name, x)) for name, x in vars(self).items())
        if values.dtype != torch.float8_e4m3fn or len(values.shape) != 4:
            raise InputError(
                f"values is {values.dtype} with shape {list(values.shape)}, but must be "
                "torch.float8_e4m3fn with shape [batch, heads, length, head_dim]"
            )
        check_head_dim("values", values.shape[3])
        shapes = [(*values.shape[:3], count) for count in (2, 1)]
        fits = factors.dtype == torch.float32 and factors.device == values.device
        if not fits or tuple(factors.shape) not in shapes:
            raise InputError(
                f"factors is {factors.dtype} with shape {list(factors.shape)} on {factors.device}, "
                f"but must be torch.float32 with shape {list(shapes[0])} or {list(shapes[1])} on "
                f"{values.device}"
            )
        if 0 not in values.shape and not (values.has_vector_rows() and _is_paired(factors)):
            raise InputError(
                "the rows of values and of factors must be contiguous and aligned, as those of "
                "Fp8Cache.empty are, and of its slices along the first three dimensions"
            )

    @classmethod
    def empty(
        cls,
        batch: int,
        heads: int,
        capacity: int,
        head_dim: int,
        *,
        symmetric: bool = False,
        device: torch.device | str,
    ) -> "Fp8Cache":
        """Room for `capacity` tokens in each sequence. Those that are not written read as zero."""
        sizes = {"batch": batch, "heads": heads, "capacity": capacity, "head_dim": head_dim}
        for name, size in sizes.items():
            if type(size) is not int or not 0 <= size <= MAX_SIZE:
                raise InputError(f"{name} is {size!r}, but must be an int from 0 to {MAX_SIZE:,}")
        check_head_dim("the cache", head_dim)
        tokens = (batch, heads, capacity)
        return cls(
            torch.zeros(*tokens, head_dim, dtype=torch.float8_e4m3fn, device=device),
            torch.zeros(*tokens, factor_count(symmetric), dtype=torch.float32, device=device),
        )

    def write(
        self, x: torch.Tensor, positions: torch.Tensor, *, block_table: torch.Tensor | None = None
    ) -> None:
        """Quantise new tokens x [B, H, T, D] into places positions[b] to positions[b] + T - 1.

        With `block_table`, the cache is a pool of pages, and the places are those of its sequences.
        On the CPU a place outside the cache is an error. On a GPU, where looking would mean waiting
        for it, such a token is dropped.
        """
        write(FP8, self, x, positions, block_table)

    def __repr__(self) -> str:
        kind = "symmetric" if self.symmetric else "with shifts"
        return f"<Fp8Cache {list(self.shape)} on {self.device}, {kind}>"


def _is_paired(factors: Layout) -> bool:
    """A scale and its shift are read in one instruction."""
    if factors.shape[3] == 1:
        return True
    *outer, step = factors.strides
    even = all(
        stride % 2 == 0 for size, stride in zip(factors.shape, outer, strict=False) if size > 1
    )
    return even and step == 1 and factors.misalignment % 8 == 0
