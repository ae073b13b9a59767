"""What lesson 25's pictures are drawn from: runs of the forward and the backward kernels."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.case import Inputs, random_normal
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.emulator.requests import Request, rows_touched
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.attention import BACKWARD, expected_gradients, flash_attention

TILE, TILES = 16, 4
LENGTH, HEAD_DIM = TILES * TILE, 64
NARROW_HEAD = 4  # keeps the log short; which rows a block visits does not depend on it

GRADIENT_POWER = -20  # of a loss that is the mean over a million tokens


def example(dtype: torch.dtype) -> Inputs:
    """q, k, v and the result's gradient, for one head."""
    return random_normal([(1, 1, LENGTH, HEAD_DIM)] * 4, dtype, "cpu", seed=0, scale=1)


@functools.cache
def saved_by_forward(dtype: torch.dtype) -> Inputs:
    """q, k, v, the result and the log-sum-exp."""
    q, k, v, _ = example(dtype)
    return q, k, v, *flash_attention(q, k, v, return_lse=True)


class Walk(NamedTuple):
    """One block of a pass: the tile whose gradients it stored, and the tiles that it went by."""

    own: int
    steps: list[int]


@functools.cache
def passes(causal: bool) -> tuple[list[Walk], list[Walk]]:
    """The blocks of the pass by queries, and those of the pass by keys."""
    q, k, v, grad_out, out = (torch.zeros(1, 1, LENGTH, NARROW_HEAD) for _ in range(5))
    inputs = (grad_out, q, k, v, out, torch.zeros(1, 1, LENGTH))
    sides = ("own_queries", "step_keys", "own_keys", "step_queries")
    tiles: dict[str, Any] = dict.fromkeys(sides, TILE)
    gradients: list[torch.Tensor] = []
    log = log_requests(lambda: gradients.extend(BACKWARD(*inputs, None, causal, **tiles)))
    grad_q, grad_k, _ = gradients
    second = 1 + max(place for place, request in enumerate(log) if _tiles_of([request], grad_q))
    return _walks(log[:second], grad_q, k), _walks(log[second:], grad_k, q)


def _walks(log: Sequence[Request], gradient: torch.Tensor, other: torch.Tensor) -> list[Walk]:
    blocks = defaultdict(list)
    for request in log:
        blocks[request.block].append(request)
    return sorted(
        Walk(own, _tiles_of(requests, other))
        for requests in blocks.values()
        for own in _tiles_of(requests, gradient)
    )


def _tiles_of(requests: Sequence[Request], matrix: torch.Tensor) -> list[int]:
    return sorted({row // TILE for row in rows_touched(requests, matrix)})


class Outcome(NamedTuple):
    """What becomes of the gradients of q, k and v under one loss scale."""

    exact: torch.Tensor  # with the scale
    found: torch.Tensor

    @property
    def zeros(self) -> float:
        return float((self.found == 0).double().mean())

    @property
    def not_finite(self) -> float:
        return float((~self.found.isfinite()).double().mean())

    @property
    def error(self) -> float:
        """As a share of the exact gradients' norm."""
        return float((self.found - self.exact).norm() / self.exact.norm())


@functools.cache
def outcome(dtype: str, power: int) -> Outcome:
    """For a loss scale of 2 to this power."""
    q, k, v, out, lse = saved_by_forward(DTYPES[dtype])
    grad_out = scaled_grad_out(power)
    found = BACKWARD(grad_out.to(q.dtype), q, k, v, out, lse)
    exact = [each.exact for each in expected_gradients(grad_out, q, k, v)]
    return Outcome(torch.cat(exact), torch.cat(found))


def scaled_grad_out(power: int) -> torch.Tensor:
    return example(torch.float64)[3] * 2.0 ** (GRADIENT_POWER + power)
