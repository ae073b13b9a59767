"""Validation of an FP8 product's operands and their scales."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.layout import (
    Layout,
    LayoutKey,
    check_dtype,
    check_one_device,
    check_rank,
    layout_key,
)
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.eight_bit.operands import STEP_K
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import ceil_div

ROW_BLOCK, SQUARE_BLOCK = (1, STEP_K), (STEP_K, STEP_K)

ScaledKeys = tuple[LayoutKey, LayoutKey, LayoutKey, LayoutKey]


class Scaled(NamedTuple):
    a: Layout
    b: Layout
    target: Target


def scaled_keys(a: Any, a_scales: Any, b: Any, b_scales: Any) -> ScaledKeys:
    return (
        layout_key("a", a),
        layout_key("a_scales", a_scales),
        layout_key("b", b),
        layout_key("b_scales", b_scales),
    )


def scales_shape(shape: Sequence[int], block: tuple[int, int]) -> tuple[int, ...]:
    *outer, rows, cols = shape
    return *outer, ceil_div(rows, block[0]), ceil_div(cols, block[1])


def check_scaled(
    stage: Stage[Any], keys: ScaledKeys, b_dimensions: tuple[str, ...], b_block: tuple[int, int]
) -> Scaled:
    a, a_scales, b, b_scales = (Layout(*key) for key in keys)
    check_rank("a", a, ("M", "K"))
    check_rank("b", b, b_dimensions)
    check_one_device(a=a, a_scales=a_scales, b=b, b_scales=b_scales)
    target = target_for(a.device)
    stage.check_runs_on(target, "a", a.dtype)
    check_dtype("b", b, a.dtype, like="a")
    if a.shape[1] != b.shape[-1]:
        raise InputError(
            f"a has shape {list(a.shape)} and b {list(b.shape)}, but both must end in K: "
            f"b is [{', '.join(b_dimensions)}], like a linear layer's weight"
        )
    _check_scales("a", a, a_scales, ROW_BLOCK)
    _check_scales("b", b, b_scales, b_block)
    return Scaled(a, b, target)


def _check_scales(name: str, values: Layout, scales: Layout, block: tuple[int, int]) -> None:
    if scales.dtype != torch.float32:
        raise InputError(f"{name}_scales is {scales.dtype}, but must be torch.float32")
    if scales.shape != (shape := scales_shape(values.shape, block)):
        raise InputError(
            f"{name}_scales has shape {list(scales.shape)}, but must have shape {list(shape)}: "
            f"what quantize_fp8 gives for {name} with block={block}"
        )
