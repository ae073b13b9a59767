"""AttentionParams of cuda/attention/params.cuh, with which backward's and decode's begin too."""

import operator
from typing import Any

import torch

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.structs import FLOAT, INT, INT64, POINTER, Struct, pointer_to

HEADS = Struct(
    "Heads", data=POINTER, batch_stride=INT64, head_stride=INT64, row_stride=INT64, col_stride=INT64
)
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
)


def tensor_fields(tensor: torch.Tensor) -> tuple[int, ...]:
    return tensor.data_ptr(), *tensor.stride()


def addresses(*tensors: torch.Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def as_bounds(bounds: torch.Tensor | None) -> torch.Tensor | None:
    """`kv_starts` or `kv_lens`, as the kernels read them."""
    return None if bounds is None else bounds.long().contiguous()


def scale_and_offset(
    problem: AttentionProblem, scale: float | None, is_causal: bool, causal_offset: int
) -> tuple[float, int]:
    """The offset is clamped to where it stops mattering: no key is seen, or every one."""
    scale = problem.head_dim**-0.5 if scale is None else as_factor("scale", scale)
    if not is_causal:
        return scale, problem.kv_len
    return scale, max(-problem.q_len, min(as_offset(causal_offset), problem.kv_len))


def as_offset(causal_offset: Any) -> int:
    if isinstance(causal_offset, (int, torch.SymInt)):
        return causal_offset  # type: ignore[return-value]  # a compiler's symbol has to stay one
    if isinstance(causal_offset, torch.Tensor) or not hasattr(causal_offset, "__index__"):
        raise InputError(f"causal_offset is a {type(causal_offset).__name__}, but must be an int")
    return operator.index(causal_offset)
