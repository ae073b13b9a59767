"""Calls the kernel that turns a tensor into e4m3 values and their blocks' scales."""

import math
from typing import Any

import torch

from llmspeed_lab.core.layout import MAX_SIZE, Layout, LayoutKey, layout_key
from llmspeed_lab.core.observers import Work, announce, observers
from llmspeed_lab.core.params import MATRIX
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.emulator.limits import check_work
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.eight_bit.operands import E4M3, STEP_K, KnownLaunch
from llmspeed_lab.families.gemm.eight_bit.scaled import ROW_BLOCK, SQUARE_BLOCK, scales_shape
from llmspeed_lab.jit.kernel import Kernel, kernel_for
from llmspeed_lab.jit.structs import INT, INT64, Struct
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import round_up

SOURCE = CUDA_DIRECTORY / "eight_bit" / "quantize.cu"

_COLUMN_BLOCK = ROW_BLOCK[::-1]
_BLOCKS = (ROW_BLOCK, SQUARE_BLOCK, _COLUMN_BLOCK)
_STACK = Struct("Stack", first=MATRIX, stride=INT64)
_PARAMS = Struct(
    "QuantizeParams", x=_STACK, values=_STACK, scales=_STACK, count=INT, rows=INT, cols=INT
)
_EMULATED_WORK_PER_VALUE = 8  # it takes about as long as so many multiply-adds


def quantize(x: torch.Tensor, block: Any) -> tuple[torch.Tensor, torch.Tensor]:
    block = tuple(block) if isinstance(block, tuple | list) else block
    if not isinstance(block, tuple) or block not in _BLOCKS:
        raise InputError(f"block is {block!r}, but must be one of {', '.join(map(str, _BLOCKS))}")
    block = _BLOCKS[_BLOCKS.index(block)]
    kernel = plan_quantize(layout_key("x", x), SQUARE_BLOCK[0] if block == SQUARE_BLOCK else 1)
    if block == _COLUMN_BLOCK:
        values, scales = quantize(x.mT, ROW_BLOCK)
        return values.mT, scales.mT

    # Blocks of one row do not mind where a matrix ends, so for them all the rows are one matrix.
    *outer, rows, cols = x.shape
    count = math.prod(outer)
    count, rows = (1, count * rows) if block == ROW_BLOCK else (count, rows)
    if kernel.target.emulated:
        tiled = count * round_up(rows, STEP_K) * round_up(cols, STEP_K)
        check_work(_EMULATED_WORK_PER_VALUE * tiled, checked=False)
    stack = x.reshape(count, rows, cols)
    values = x.new_empty(stack.shape, dtype=E4M3)
    scales = _empty_scales(stack, block)
    if x.numel():
        if observers.get():
            work = Work(x.numel(), x.nbytes + values.nbytes + scales.nbytes)
            announce(KnownLaunch(x.device, False, work))
        tensors = (stack, values, scales)
        fields = (field for each in tensors for field in _stack_fields(each))
        kernel.launch(_PARAMS.pack(*fields, count, rows, cols), tensors)
    return values.view(x.shape), scales.view(scales_shape(x.shape, block))


@cached_plan
def plan_quantize(key: LayoutKey, block_rows: int) -> Kernel:
    x = Layout(*key)
    if len(x.shape) < 2:
        raise InputError(f"x has shape {list(x.shape)}, but must be [..., rows, columns]")
    if x.dtype not in DTYPE_NAMES:
        raise InputError(f"x is {x.dtype}, but must be float32, float16 or bfloat16")
    if max(math.prod(x.shape[:-1]), x.shape[-1]) > MAX_SIZE:
        raise InputError(f"x has shape {list(x.shape)}, but rows and columns stop at {MAX_SIZE:,}")
    return quantize_kernel(x.dtype, block_rows, target_for(x.device))


def quantize_kernel(dtype: torch.dtype, block_rows: int, target: Target) -> Kernel:
    defines: dict[str, int | str] = {"ELEMENT": DTYPE_NAMES[dtype], "BLOCK_ROWS": block_rows}
    return kernel_for("quantize_fp8", SOURCE, defines, target, params=_PARAMS)


def _empty_scales(stack: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    """A step of a product reads a column of the rows' scales, so those lie column by column."""
    count, down, across = scales_shape(stack.shape, block)
    if block == ROW_BLOCK:
        return stack.new_empty((count, across, down), dtype=torch.float32).mT
    return stack.new_empty((count, down, across), dtype=torch.float32)


def _stack_fields(stack: torch.Tensor) -> tuple[int, ...]:
    return stack.data_ptr(), stack.stride(1), stack.stride(2), stack.stride(0)
