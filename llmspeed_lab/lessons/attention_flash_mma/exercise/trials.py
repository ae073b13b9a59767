"""Lesson 23: a softmax between two tensor-core products, on the registers of the fragments."""

import torch

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.families.attention import expected_attention

LAUNCHER = "attend"
HINT = [
    "A lane has eight scores. To which queries and keys do they belong, and which other lanes "
    "hold the rest of those rows?",
    "`scores[right].at[i]` belongs to query `row + 8 * (i / 2)` and to key `8 * right + col + i % "
    "2`. So a lane has four scores in each of two rows, and four neighbouring lanes share a row.",
    "For each of the two rows: set the scores of keys from `keys` on to `-INFINITY`. Take the "
    "maximum of the four, then `max_over_lanes<4>`. Replace each by `expf(score - top)`, add them "
    "up, then `sum_over_lanes<4>`, and divide.",
]

SIDE = 16  # queries, keys and dimensions: one fragment of each matrix


def trials(attempt: Attempt) -> str:
    left, right = attempt.random.randrange(3, 8, 2), attempt.random.randrange(9, SIDE, 2)
    # The number of real keys, and the mean and the standard deviation of the scores.
    kinds = [(SIDE, 0, 1), (right, 0, 1), (1, 0, 1), (left, 300, 1), (right, -300, 1)]
    for keys, level, spread in [*kinds, (SIDE, 0, 1000), (left, 0, 1000)]:
        heads = attempt.random.randrange(2, 6)
        q, k, v = attempt.normal(3, heads, SIDE, SIDE, dtype=torch.float16)
        q *= spread / SIDE**0.5
        q[..., 0], k[..., 0] = level, 1
        out = attempt.output(heads, SIDE, SIDE)
        trial = f"heads={heads}, keys={keys}, with scores of {level} ± {spread}"
        traced = attempt.run(trial, q, k, v.mT.contiguous(), out, heads, keys)
        expected = expected_attention(q[None], k[None, :, :keys], v[None, :, :keys], scale=1)
        attempt.expect(out, expected.at(0))

        attempt.require(
            traced.shared_store_wavefronts == 0,
            "the values are right, but they went through shared memory: a row's four lanes can "
            "reduce by shuffles",
        )
        attempt.require(
            traced.global_load_bytes <= 3 * q.nbytes and traced.global_store_bytes == out.nbytes,
            "the values are right, but there was more global traffic than the three fragments "
            "and the result need: leave the scores in their registers",
        )
    return "Right for huge scores and any padding, and no score left its registers."
