"""Where packed sequences begin: checked on the host, or left on the GPU, which clamps them."""

import itertools
import operator
from typing import Any

import torch

from llmspeed_lab.core.layout import check_is_tensor
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.problem import AttentionProblem

_LIST_HEAD_BYTES, _TILE_BYTES = 8, 20  # TileList and PackedTile in cuda/attention/packing.cuh


def check_packed_shapes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    """In the caller's terms: later checks see [1, heads, tokens, head_dim]."""
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_is_tensor(name, tensor)
        if tensor.ndim != 3:
            raise InputError(
                f"{name} has shape {list(tensor.shape)}, but must have 3 dimensions: "
                "[tokens, heads, head_dim]"
            )
    if k.shape[2] != q.shape[2]:
        raise InputError(f"k has shape {list(k.shape)}, but must have q's head_dim, {q.shape[2]}")
    if v.shape != k.shape:
        raise InputError(f"v has shape {list(v.shape)}, but must have k's shape, {list(k.shape)}")


def as_offsets(name: str, given: Any) -> torch.Tensor:
    if isinstance(given, torch.Tensor):
        return given
    try:
        if not isinstance(given, (str, bytes, dict, set)):
            numbers = [each if isinstance(each, int) else operator.index(each) for each in given]
            return torch.tensor(numbers, dtype=torch.int64, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"{name} must be a list of integers, or a 1-D tensor of them")


def offsets_for_kernel(
    q_offsets: Any, k_offsets: Any, p: AttentionProblem, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Both int32 or both int64, and contiguous."""
    dtype = torch.int32 if q_offsets.dtype == k_offsets.dtype == torch.int32 else torch.int64
    for_queries = _on_device("cu_seqlens_q", q_offsets, p.q_len, dtype, device)
    if k_offsets is q_offsets and p.kv_len == p.q_len:
        return for_queries, for_queries
    return for_queries, _on_device("cu_seqlens_k", k_offsets, p.kv_len, dtype, device)


def packed_lengths(p: AttentionProblem, q_offsets: Any, k_offsets: Any) -> list[tuple[int, int]]:
    """Each sequence's queries and keys, as a kernel counts them. This waits for the GPU."""
    queries, keys = (
        offsets.clamp(0, total).cummax(0).values.diff().tolist()
        for offsets, total in ((q_offsets, p.q_len), (k_offsets, p.kv_len))
    )
    return list(zip(queries, keys, strict=True))


def new_result(q: torch.Tensor, is_packed: bool) -> torch.Tensor:
    """[B, H, N, D]. A packed one is a view of [N, H, D], which is what `packed_attention` gives."""
    batch, heads, length, head_dim = q.shape
    if is_packed:
        return q.new_empty(batch, length, heads, head_dim).transpose(1, 2)
    return q.new_empty(batch, heads, length, head_dim)  # a tuple takes longer to parse


def tile_list_bytes(p: AttentionProblem, rows: int, tile_rows: int) -> int:
    """For `rows` queries or keys, by count_tiles() in cuda/attention/packing.cuh."""
    if p.sequences is None:
        return 0
    return _LIST_HEAD_BYTES + _TILE_BYTES * min(rows, rows // tile_rows + p.sequences + 2)


def is_out_of_reach(offsets: torch.Tensor) -> bool:
    """Whether reading them would make the host wait."""
    return offsets.is_cuda


def _on_device(
    name: str, offsets: torch.Tensor, total: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    if is_out_of_reach(offsets):
        return offsets.to(dtype).contiguous()
    _check_on_host(name, offsets.tolist(), total)
    if device.type == "cpu":
        return offsets.to(dtype).contiguous()
    if torch.cuda.is_current_stream_capturing():
        raise InputError(f"{name} is on the host, but a CUDA graph needs it on {device}")
    # A pinned copy of our own: the transfer waits for nothing, and the caller may reuse theirs.
    pinned = torch.empty(offsets.shape, dtype=dtype, device="cpu", pin_memory=True)
    return pinned.copy_(offsets).to(device, non_blocking=True)


def _check_on_host(name: str, offsets: list[int], total: int) -> None:
    if (offsets[0], offsets[-1]) != (0, total):
        raise InputError(
            f"{name} runs from {offsets[0]:,} to {offsets[-1]:,}, but must run from 0 to the "
            f"number of tokens, {total:,}"
        )
    for index, (before, offset) in enumerate(itertools.pairwise(offsets), 1):
        if offset < before:
            raise InputError(f"{name}[{index}] is {offset:,}, but may not fall below {before:,}")
