"""The room for the temporary tensors of engine/forward.py."""

import functools
from collections.abc import Iterable

import torch

from llmspeed_lab.families.attention import decode_workspace_bytes
from llmspeed_lab.families.gemm import linear_workspace_bytes
from llmspeed_lab.families.weights import LinearProblem, quantized_workspace_bytes, unpacked_bytes
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.planning.engine.loading import Loading
from llmspeed_lab.planning.engine.matrices import Matrix, Sizes
from llmspeed_lab.planning.engine.segments import MOST_SMALL, SMALL_SEGMENT, Scratch, packed

_DTYPE = torch.float16  # bfloat16 takes the same
_MOST_SMALL_SEGMENTS = 4  # at most six such tensors are alive at once, beside some tiny ones
# The stages are asked for their workspaces at powers of two. Sizes between can take more splits.
_BETWEEN_POWERS = 2


def scratch_for(s: Sizes, loading: Loading, tokens: int, attention: int, target: Target) -> Scratch:
    """For a pass over up to `tokens`, whose attention takes so many bytes beside its result."""
    hidden, mlp, queries, keys = (
        packed([2 * tokens * width])
        for width in (
            s.hidden,
            s.padded_intermediate,
            s.heads * s.padded_head_dim,
            s.kv_heads * s.padded_head_dim,
        )
    )
    qkv, out, gate_up, down = (
        max(beside_product(matrix, tokens, target) for matrix in product)
        for product in loading.products
    )
    logits = _workspace(loading.head, _power_above(tokens), target, torch.float32)
    fullest = max(
        queries + 2 * keys + max(qkv, queries + max(attention, out)),
        2 * mlp + max(gate_up, mlp),
        3 * mlp + down * (hidden + down > 2 * mlp),  # unless it fits where gate and up were
        logits,
    )
    total = 3 * hidden + fullest  # x, and the residual in float32
    largest = max(
        2 * hidden, queries + 2 * keys, 2 * mlp, attention, qkv, out, gate_up, down, logits
    )
    small = 1 if total <= SMALL_SEGMENT else min(ceil_div(total, MOST_SMALL), _MOST_SMALL_SEGMENTS)
    return Scratch(total if largest > MOST_SMALL else 0, small)


def decoding_workspace(s: Sizes, batch: int, n_ctx: int, is_fp8: bool, target: Target) -> int:
    """The most that a step's attention takes, for up to so many sequences and keys."""
    heads = s.heads, s.kv_heads, s.padded_head_dim
    return _BETWEEN_POWERS * max(
        _decode_workspace(sequences, keys, *heads, is_fp8, target)
        for sequences in range(1, batch + 1)
        for keys in _powers_up_to(n_ctx)
    )


_decode_workspace = functools.lru_cache(4096)(decode_workspace_bytes)


def beside_product(matrix: Matrix, tokens: int, target: Target) -> int:
    slab = unpacked_bytes(tokens, matrix.outputs, matrix.inputs) if matrix.type else 0
    dense = matrix._replace(type=None, outputs=slab // (2 * matrix.inputs))
    most = _power_above(tokens)
    return max(_workspace(matrix, most, target), slab and slab + _workspace(dense, most, target))


@functools.lru_cache(4096)
def _workspace(
    matrix: Matrix, most_tokens: int, target: Target, out_dtype: torch.dtype = _DTYPE
) -> int:
    n, k, kind = matrix
    return _BETWEEN_POWERS * max(
        quantized_workspace_bytes(LinearProblem(m, n, k, _DTYPE, kind, out_dtype), target)
        if kind
        else linear_workspace_bytes(m, n, k, _DTYPE, out_dtype, target)
        for m in _powers_up_to(most_tokens)
    )


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _powers_up_to(count: int) -> Iterable[int]:
    """With the first that reaches it."""
    return (1 << exponent for exponent in range(_power_above(count).bit_length()))
