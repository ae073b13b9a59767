"""What one call of an attention stage allocates, and how large a batch a budget allows."""

from typing import Any

import torch

from llmspeed_lab.checks import amount, brief, whole
from llmspeed_lab.core import registry
from llmspeed_lab.core.layout import MAX_SIZE, VECTOR_BYTES
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.decode.tuning import DecodeProblem
from llmspeed_lab.families.attention.forward.call import AttentionStage
from llmspeed_lab.families.attention.forward.problem import (
    MAX_HEAD_DIM,
    MAX_QUERIES,
    AttentionProblem,
)
from llmspeed_lab.families.attention.kv_cache.storage import factor_count
from llmspeed_lab.jit.target import Target, default_device, target_for
from llmspeed_lab.multiples import round_up

_INPUTS = 3  # q, k and v
_DTYPES_BY_NAME = DTYPES | {str(each).removeprefix("torch."): each for each in DTYPES.values()}


def estimate_attention_memory(
    batch: int,
    heads: int,
    seq_len: int,
    head_dim: int,
    dtype: torch.dtype | str,
    stage: str | Stage[Any] = "attention/flash",
) -> int:
    """The bytes that `lab.peak_memory` would measure for a stage: its result and its workspace.

    q, k and v are contiguous, of shape [batch, heads, seq_len, head_dim], and are not counted.
    """
    return _allocation(_problem(batch, heads, seq_len, head_dim, dtype), _attention_stage(stage))


def decode_workspace_bytes(
    batch: int, keys: int, heads: int, kv_heads: int, head_dim: int, is_fp8: bool, target: Target
) -> int:
    sizes = AttentionProblem(batch, heads, kv_heads, 1, keys, head_dim, torch.float16)
    factors = factor_count(symmetric=False) if is_fp8 else 0
    return DECODE.workspace_bytes(DecodeProblem(sizes, factors), target)


def max_batch_size(
    heads: int,
    seq_len: int,
    head_dim: int,
    dtype: torch.dtype | str,
    budget_bytes: float,
    stage: str | Stage[Any] = "attention/flash",
) -> int:
    """The largest batch whose q, k, v, result and workspace fit in the budget. It may be 0."""
    one = _problem(1, heads, seq_len, head_dim, dtype)
    each = _INPUTS * _tensor_bytes(one, one.head_dim) + _allocation(one, _attention_stage(stage))
    affordable = int(amount("budget_bytes", budget_bytes, 0, 2**60)) // each
    return min(affordable, MAX_QUERIES // (one.heads * one.q_len), MAX_SIZE)


def _allocation(problem: AttentionProblem, stage: AttentionStage) -> int:
    if problem.dtype not in stage.dtypes:
        choices = " or ".join(map(str, stage.dtypes))
        raise InputError(f"dtype is {problem.dtype}, but {stage.name} needs {choices}")
    workspace = 0
    if stage.workspace_rule:  # it may depend on the tiles, which are chosen but not built
        workspace = stage.workspace_bytes(problem, target_for(default_device()))
    padded = round_up(problem.head_dim, VECTOR_BYTES // problem.dtype.itemsize)
    copies = _INPUTS if stage.needs_vector_rows and padded != problem.head_dim else 0
    result = _tensor_bytes(problem, problem.head_dim)
    return result + workspace + copies * _tensor_bytes(problem, padded)


def _tensor_bytes(problem: AttentionProblem, width: int) -> int:
    return problem.batch * problem.heads * problem.q_len * width * problem.dtype.itemsize


def _problem(batch: Any, heads: Any, seq_len: Any, head_dim: Any, dtype: Any) -> AttentionProblem:
    if isinstance(dtype, str):
        dtype = _DTYPES_BY_NAME.get(dtype, dtype)
    if not isinstance(dtype, torch.dtype) or dtype not in DTYPES.values():
        choices = ", ".join(map(str, DTYPES.values()))
        raise InputError(f"dtype is {brief(dtype)}, but must be one of {choices}")
    heads, length = whole("heads", heads, 1, MAX_SIZE), whole("seq_len", seq_len, 1, MAX_SIZE)
    width = whole("head_dim", head_dim, 1, MAX_HEAD_DIM)
    sequences = whole("batch", batch, 0, MAX_SIZE)
    return AttentionProblem(sequences, heads, heads, length, length, width, dtype)


def _attention_stage(stage: str | Stage[Any]) -> AttentionStage:
    known = {each.name: each for each in registry.stages() if isinstance(each, AttentionStage)}
    found = known.get(stage) if isinstance(stage, str) else stage
    if not isinstance(found, AttentionStage):
        raise InputError(f"stage is {brief(stage)}, but must be one of {', '.join(known)}")
    return found
