"""Lesson 22: two passes over the keys become one, which skips what the mask hides."""

import torch

from llmspeed_lab.exercises.exercise import Attempt, Exercise
from llmspeed_lab.ladders.attention.case import expected_attention
from llmspeed_lab.ladders.case import Expected

HEAD_DIM = 32


def trials(attempt: Attempt) -> str:
    ragged = [(attempt.random.randrange(3, 9), attempt.random.randrange(9, 70)) for _ in range(3)]
    # The numbers of queries and keys, and the mean and the standard deviation of the scores.
    kinds = [(8, 8, 0, 1), (1, 1, 0, 1), (*ragged[0], 300, 1), (*ragged[1], -300, 1)]
    for queries, keys, level, spread in [*kinds, (*ragged[2], 0, 1000), (1, 600, 0, 1)]:
        q = attempt.normal(queries, HEAD_DIM) * spread / HEAD_DIM**0.5
        k, v = attempt.normal(2, keys, HEAD_DIM)
        q[:, 0], k[:, 0] = level, 1
        out = attempt.output(queries, HEAD_DIM)
        trial = f"queries={queries}, keys={keys}, with scores of {level} ± {spread}"
        traced = attempt.run(trial, q, k, v, out, queries, keys)
        attempt.expect(out, _expected(q, k, v))

        attempt.require(
            traced.global_store_bytes == out.nbytes and traced.shared_store_wavefronts == 0,
            "the values are right, but something besides the result was stored: three numbers in "
            "registers are all that a lane has to remember",
        )
        seen = sum(range(keys - queries + 1, keys + 1))
        budget = q.nbytes + seen * (k[0].nbytes + v[0].nbytes)
        attempt.require(
            traced.global_load_bytes <= budget,
            f"the values are right, but it read {traced.global_load_bytes:,} bytes, where one pass "
            f"over the keys and values that each query sees takes {budget:,}",
        )
    return "Right for huge scores too, in one pass, with no score stored and no hidden key read."


def _expected(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Expected:
    q, k, v = (x[None, None] for x in (q, k, v))
    offset = k.shape[2] - q.shape[2]
    return expected_attention(q, k, v, scale=1, is_causal=True, causal_offset=offset).at(0, 0)


EXERCISE = Exercise(
    "attention/flash",
    launcher="attend",
    hint="Treat each key as a tile of one. Find the new maximum, multiply both sum and total by "
    "expf(old maximum - new maximum), and only then add this key's share. End the loop at "
    "last_seen.",
    trials=trials,
)
