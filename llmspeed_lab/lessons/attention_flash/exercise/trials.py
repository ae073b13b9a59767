"""Lesson 22: two passes over the keys become one, which skips what the mask hides."""

from itertools import accumulate

import torch

from llmspeed_lab.exercises import Attempt, Expected, Run
from llmspeed_lab.families.attention import expected_attention

LAUNCHER = "attend"
HINT = [
    "Treat each key as a tile of one. When a key raises the maximum, what is wrong with all that "
    "has been added up so far?",
    "Both `sum` and `total` were shifted by the old maximum. Rescale both by exp(old maximum - "
    "new maximum), and only then add this key's share. Keys after `last_seen` add nothing, so end "
    "the loop there.",
    "`new_top = fmaxf(top, score)`, `correction = expf(top - new_top)` and `weight = expf(score - "
    "new_top)`. Then `sum = sum * correction + weight`, and the same for `total` with `weight * "
    "v[key * D + d]`. Last, `top = new_top`.",
]

HEAD_DIM = 32
MANY_KEYS = 1000
LARGEST_TILE = 128  # an answer may take the keys a tile at a time, as the lesson's kernel does
MOST_LOCAL_BYTES = 3072  # room for such a tile, and none for a number per key


def trials(attempt: Attempt) -> str:
    ragged = [(attempt.random.randrange(3, 9), attempt.random.randrange(9, 70)) for _ in range(3)]
    # The numbers of queries and keys, and the mean and the standard deviation of the scores.
    kinds = [(8, 8, 0, 1), (1, 1, 0, 1), (*ragged[0], 300, 1), (*ragged[1], -300, 1)]
    for queries, keys, level, spread in [*kinds, (*ragged[2], 0, 1000), (1, MANY_KEYS, 0, 1)]:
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

    ahead = _most_keys_ahead(traced, k, v)
    attempt.require(
        ahead <= LARGEST_TILE,
        f"the values are right, but it scores {ahead:,} keys before it reads their values. That is "
        "two passes, with the scores stored between them: use each score as soon as it is made",
    )
    local = traced.usage.most_local_bytes
    attempt.require(
        local <= MOST_LOCAL_BYTES,
        f"the values are right, but a thread keeps {local:,} bytes in local variables, which a GPU "
        "would store in memory: three numbers are all that a lane has to remember",
    )
    return "Right for huge scores too, in one pass, with no score stored and no masked key read."


def _most_keys_ahead(run: Run, k: torch.Tensor, v: torch.Tensor) -> int:
    """How many more rows of k than of v have been loaded, at the worst moment."""
    changes = [(load.step, len(load.elements)) for load in run.loads_of(k)]
    changes += [(load.step, -len(load.elements)) for load in run.loads_of(v)]
    return max(accumulate(change for _, change in sorted(changes)), default=0) // HEAD_DIM


def _expected(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Expected:
    q, k, v = (x[None, None] for x in (q, k, v))
    offset = k.shape[2] - q.shape[2]
    return expected_attention(q, k, v, scale=1, is_causal=True, causal_offset=offset).at(0, 0)
