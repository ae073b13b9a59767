"""Sampling by sorting: the reference, which makes the kernel's very noise, and the peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from llmspeed_lab.core.case import Expected, Inputs
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.families.rows.case import RowCase
from llmspeed_lab.families.rows.stages.sample import Sampling, draw_seed
from llmspeed_lab.multiples import ceil_div

SORTING = "sort, cumsum and multinomial"
_WORD = 2**32


def kept_probabilities(logits: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """The distribution from which `lab.sample` draws at a temperature above 0, in float64."""
    temperature, top_k, top_p = sampling
    logits = logits.double().nan_to_num(-torch.inf, torch.finfo(torch.float32).max, -torch.inf)
    ranked = logits.sort(descending=True).values
    likelier = torch.searchsorted(-ranked, -logits)  # how many tokens, for each token
    weights = ((logits - ranked[..., :1]) / temperature).exp()
    if top_k:
        weights = weights * (likelier < top_k)
    if top_p < 1:
        running = weights.sort(descending=True).values.cumsum(-1)
        above = running.gather(-1, (likelier - 1).clamp(min=0))
        weights = weights * ((likelier == 0) | (above < top_p * running[..., -1:]))
    return weights / weights.sum(-1, keepdim=True)


def philox(seed: int, counter: list[np.ndarray]) -> list[np.ndarray]:
    """cuda/rows/philox.cuh, on four arrays of uint64 that each hold a word."""
    low_key, high_key = seed % _WORD, seed // _WORD % _WORD
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [
            second // _WORD ^ counter[1] ^ low_key,
            second % _WORD,
            first // _WORD ^ counter[3] ^ high_key,
            first % _WORD,
        ]
        low_key, high_key = (low_key + 0x9E3779B9) % _WORD, (high_key + 0xBB67AE85) % _WORD
    return counter


def gumbel_noise(seed: int, rows: int, cols: int) -> torch.Tensor:
    """What the kernel adds to each token's log-probability."""
    row, quad = np.indices((rows, ceil_div(cols, 4)), dtype=np.uint64)
    bits = np.stack(philox(seed, [quad, row, 0 * row, 0 * row]), -1).reshape(rows, -1)[:, :cols]
    return torch.from_numpy(-np.log(-np.log1p(-(bits + 0.5) / _WORD)))


@dataclass(frozen=True)
class SampleCase(RowCase):
    """Its inputs are the logits and a seed."""

    top_k: int = 0
    top_p: float = 0.9

    def __str__(self) -> str:
        filters = f" top_k={self.top_k}" * bool(self.top_k) + f" top_p={self.top_p}"
        return f"B={self.rows} V={self.cols} {self.dtype}{filters}"

    @property
    def output_bytes(self) -> int:
        return self.rows * torch.int64.itemsize

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        (logits,) = super().make_inputs(device, seed=seed, scale=scale)
        return logits, torch.tensor([seed], device=device)

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        def call(logits: torch.Tensor, seed: torch.Tensor) -> Any:
            if logits.is_cuda:  # lab.sample draws one, so that belongs in the time
                draw_seed(logits.device, None)
            return fn(logits, 1.0, self.top_k, self.top_p, seed=seed)

        return call

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        logits, seed = inputs
        kept = kept_probabilities(logits, Sampling(1.0, self.top_k, self.top_p))
        return (kept.log() + gumbel_noise(int(seed), *logits.shape).to(kept.device)).argmax(-1)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        return Expected.exactly(self.pytorch(*inputs))

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return {SORTING: self._by_sorting}

    def describe_slack(self) -> str:
        return "given the same noise, sorting in float64 must choose the same token."

    def _by_sorting(self, logits: torch.Tensor, seed: torch.Tensor) -> torch.Tensor:
        ranked, order = logits.topk(self.top_k) if self.top_k else logits.sort(descending=True)
        probabilities = ranked.softmax(-1, dtype=torch.float32)
        outside = probabilities.cumsum(-1) - probabilities >= self.top_p
        return order.gather(-1, probabilities.masked_fill_(outside, 0).multinomial(1))[:, 0]
