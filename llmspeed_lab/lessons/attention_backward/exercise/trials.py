"""Lesson 25: one pass with atomics becomes two, in which every sum has one owner."""

from collections import defaultdict

import torch

from llmspeed_lab.exercises import Attempt, Expected, NotYet, Run
from llmspeed_lab.families.attention import expected_gradients

LAUNCHER = "backward"
HINT = [
    "dq needs no atomics, because one warp owns each of its rows. What would a warp have to own "
    "for dk and dv?",
    "Launch a second kernel with one warp for each key. It keeps k and v, loops over the queries "
    "that see that key, and recomputes p and ds as the first does, with each query's own lse and "
    "delta.",
    "Solve `key <= last_seen` for the query: the loop starts at `max(key - (in.keys - "
    "in.queries), 0)`. In it, `my_dk += ds * q` and `my_dv += p * dout`. Store both after it, and "
    "drop the atomics and the memsets.",
]

HEAD_DIM = 32
PASSES = 2
ROW_BYTES = HEAD_DIM * 4
# Two rows, and the query's lse and delta, which count once for each lane that reads them.
VISIT_BYTES = 4 * ROW_BYTES

_Rows = dict[int, set[int]]  # that each block loads


def trials(attempt: Attempt) -> str:
    def ragged() -> tuple[int, int]:
        return attempt.random.randrange(3, 9), attempt.random.randrange(9, 70)

    _try(attempt, 8, 8)
    _try(attempt, 1, 1)
    _try(attempt, *ragged())
    for level in (120, -120):  # beyond what expf can take, either way
        _try(attempt, *ragged(), level)
    _try(attempt, 40, 41)
    return "Right for large scores too, with each gradient stored once and no masked pair visited."


def _try(attempt: Attempt, queries: int, keys: int, level: int = 0) -> None:
    """`level` is the mean of the scores."""
    q, dout = attempt.normal(queries, HEAD_DIM) / HEAD_DIM**0.5, attempt.normal(queries, HEAD_DIM)
    k, v = attempt.normal(2, keys, HEAD_DIM)
    q[:, 0], k[:, 0] = level / 10, 10
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    scores = (q.double() @ k.double().T).where(seen, -torch.inf)
    lse = scores.logsumexp(1).float()
    delta = (scores.softmax(1) @ v.double() * dout).sum(1).float()

    gradients = [attempt.output(*x.shape) for x in (q, k, v)]
    trial = f"queries={queries}, keys={keys}, with scores around {level}"
    traced = attempt.run(trial, q, k, v, dout, lse, delta, *gradients, queries, keys)
    answers = zip(gradients, _expected(dout, q, k, v), ("dq", "dk", "dv"), strict=True)
    for gradient, expected, name in answers:
        attempt.expect(gradient, expected, name)

    needed = sum(gradient.nbytes for gradient in gradients)
    attempt.require(
        traced.global_store_bytes == needed,
        f"the values are right, but it stored {traced.global_store_bytes:,} bytes for gradients of "
        f"{needed:,}: let one warp accumulate each gradient, in registers",
    )
    budget = VISIT_BYTES * (PASSES * int(seen.sum()) + queries + keys)
    attempt.require(
        traced.global_load_bytes <= budget,
        f"the values are right, but it read {traced.global_load_bytes:,} bytes, where two passes "
        f"over the pairs that the mask lets through take at most {budget:,}",
    )
    _check_visits(attempt, _rows_by_block(traced, q, dout), _rows_by_block(traced, k, v), seen)


def _check_visits(attempt: Attempt, queries: _Rows, keys: _Rows, seen: torch.Tensor) -> None:
    """Every query and key that a block loads must be in a pair of that block that is not hidden."""
    for block in sorted(queries.keys() & keys.keys()):
        rows, cols = sorted(queries[block]), sorted(keys[block])
        hidden = ~seen[rows][:, cols]
        needless = hidden.all(0, keepdim=True) | hidden.all(1, keepdim=True)
        if needless.any():
            row, col = needless.nonzero()[0].tolist()
            raise NotYet(
                f"the values are right, but it visits query {rows[row]} with key {cols[col]}, "
                "which the mask hides: end or begin each loop at the mask's edge"
            )


def _rows_by_block(run: Run, *matrices: torch.Tensor) -> _Rows:
    rows: _Rows = defaultdict(set)
    for matrix in matrices:
        for load in run.loads_of(matrix):
            rows[load.block].update(element // HEAD_DIM for element in load.elements)
    return rows


def _expected(
    dout: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> list[Expected]:
    offset = len(k) - len(q)
    dout, q, k, v = (x[None, None] for x in (dout, q, k, v))
    gradients = expected_gradients(dout, q, k, v, scale=1, is_causal=True, causal_offset=offset)
    return [gradient.at(0, 0) for gradient in gradients]
