"""AttentionParams of cuda/attention/params.cuh, with which backward's and decode's begin too."""

from typing import Any

import torch

from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.structs import FLOAT, INT, INT64, POINTER, Struct, pointer_to

HEADS = Struct(
    "Heads", data=POINTER, batch_stride=INT64, head_stride=INT64, row_stride=INT64, col_stride=INT64
)
_PACKING = Struct(
    "Packing", q_offsets=POINTER, k_offsets=POINTER, tiles=POINTER, sequences=INT, are_64_bit=INT
)
_NOT_PACKED = (0,) * 5
ATTENTION_PARAMS = Struct(
    "AttentionParams",
    q=HEADS,
    k=HEADS,
    v=HEADS,
    out=HEADS,
    kv_starts=pointer_to(INT64),
    kv_lens=pointer_to(INT64),
    lse=pointer_to(FLOAT),
    workspace=POINTER,
    batch=INT,
    heads=INT,
    kv_heads=INT,
    q_len=INT,
    kv_len=INT,
    head_dim=INT,
    causal_offset=INT,
    scale=FLOAT,
    window=INT,
    softcap=FLOAT,
    sinks=pointer_to(FLOAT),
    packing=_PACKING,
)


def tensor_fields(tensor: torch.Tensor) -> tuple[int, ...]:
    return tensor.data_ptr(), *tensor.stride()


def fields_after_out(
    problem: AttentionProblem,
    options: AttentionOptions,
    lse: torch.Tensor | None,
    workspace: torch.Tensor | None,
    tile_list: torch.Tensor | None = None,
) -> tuple[Any, ...]:
    """The rest of ATTENTION_PARAMS, from options that are ready `for_kernel`."""
    starts, lens, scale, _, offset, window, softcap, sinks, q_offsets, k_offsets = options
    packing: tuple[Any, ...] = _NOT_PACKED
    if q_offsets is not None and k_offsets is not None and tile_list is not None:
        pointers = (each.data_ptr() for each in (q_offsets, k_offsets, tile_list))
        packing = (*pointers, problem.sequences, q_offsets.dtype is torch.int64)
    return (
        0 if starts is None else starts.data_ptr(),
        0 if lens is None else lens.data_ptr(),
        0 if lse is None else lse.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        *problem.sizes,
        offset,
        scale,
        window,
        softcap,
        0 if sinks is None else sinks.data_ptr(),
        *packing,
    )
