"""How an FP8 cache is stored: all that its kernels know of it."""

from dataclasses import dataclass

import torch

from llmspeed_lab.errors import InputError

HEAD_DIMS = (64, 128, 256)


@dataclass(frozen=True, eq=False)
class CacheStorage:
    values: torch.Tensor
    factors: torch.Tensor

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def symmetric(self) -> bool:
        return self.factors.shape[3] == 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.factors.nbytes


def factor_count(symmetric: bool) -> int:
    return 1 if symmetric else 2


def row_bytes(head_dim: int, factors: int) -> int:
    """What one token of one head takes: a byte for each value, and its FP32 factors."""
    return head_dim + 4 * factors


def check_head_dim(name: str, head_dim: int) -> None:
    if head_dim not in HEAD_DIMS:
        raise InputError(f"{name} has head_dim {head_dim}, but it must be 64, 128 or 256")
