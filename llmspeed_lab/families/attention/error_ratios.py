"""Attention's largest errors against float64, over those of SDPA's default backend."""

import itertools
from collections.abc import Callable, Sequence

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.ops import flash_attention

SHAPES = (
    (2, 8, 4096, 64, "fp16", False),
    (2, 8, 3000, 128, "bf16", True),
    (2, 8, 1024, 256, "bf16", False),
)
_SCALES = (1, 3)  # 3 makes a few keys dominate


def attention_error_ratio(device: torch.device) -> dict[str, float]:
    return _ratios([AttentionCase(*shape) for shape in SHAPES], flash_attention, device)


def gradient_error_ratio(device: torch.device) -> dict[str, float]:
    """Of the three gradients, the one with the worst ratio."""
    return _ratios([BackwardCase(*shape) for shape in SHAPES], BACKWARD, device, results=3)


def _ratios(
    cases: Sequence[Case], fn: Callable[..., object], device: torch.device, results: int = 1
) -> dict[str, float]:
    """A case joins several results along the heads."""
    ratios = {}
    for case, scale in itertools.product(cases, _SCALES):
        inputs = case.make_inputs(device, scale=scale)
        exact = case.expected(*inputs).exact
        ours, theirs = (
            torch.stack((call(*inputs) - exact).abs().chunk(results, 1)).flatten(1).amax(1)
            for call in (case.bind(fn), case.pytorch)
        )
        ratios[f"{case}, inputs × {scale}"] = (ours / theirs).max().item()
    return ratios
