"""Lesson 42: the kernel that merges the splits, and reads no more of them than it must."""

import torch

from llmspeed_lab.exercises import FP32_EPSILON, SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "merge"
HINT = [
    "Each part was divided by its own split's sum of exp(score). What share of the whole sum does "
    "a split have?",
    "The splits' weights are a softmax of the query's log-sum-exps, so find the largest of those "
    "first. Skip an empty split before you load its part, since 0 * NaN is NaN. For the sectors, "
    "let neighbouring lanes take neighbouring columns.",
    "`weight = expf(lse[row] - top)`, after `if (lse[row] == -INFINITY) continue`. Store `sum > 0 "
    "? totals[i] / sum : 0`, since every split may be empty. Column i of a lane is `i * LANES + "
    "lane`.",
]

HEAD_DIM = 128
PART_SECTORS = HEAD_DIM * 4 // SECTOR_BYTES
LSE_READS = 4  # enough for any order of finding the maximum, the sum and the weights


def trials(attempt: Attempt) -> str:
    def ragged() -> int:
        return attempt.random.randrange(33, 70)

    _try(attempt, "4 splits", attempt.normal(2, 4))
    _try(attempt, "a single split", attempt.normal(1, 1))
    for level, spread in [(300, 1), (-300, 1), (0, 1000)]:
        lse = level + spread * attempt.normal(attempt.random.randrange(3, 7), ragged())
        _try(attempt, f"log-sum-exps of {level} ± {spread}", lse)

    lse = attempt.normal(5, ragged())
    lse[attempt.normal(*lse.shape) > -0.5] = -torch.inf
    lse[:, 0], lse[:, 1] = -torch.inf, 0
    _try(attempt, "splits of which most are empty", lse)
    lse[attempt.random.randrange(len(lse))] = -torch.inf
    _try(attempt, "a query with no keys at all", lse)
    return "Right for huge scores and empty splits, and only the filled parts were read, once each."


def _try(attempt: Attempt, trial: str, lse: torch.Tensor) -> None:
    queries, splits = lse.shape
    filled = lse.isfinite()
    parts = attempt.normal(queries, splits, HEAD_DIM).where(filled[..., None], torch.nan)
    out = attempt.output(queries, HEAD_DIM)
    traced = attempt.run(trial, parts, lse, out, queries, splits)
    attempt.expect(out, _expected(parts, lse))

    budget = int(filled.sum()) * PART_SECTORS + LSE_READS * lse.numel()
    attempt.require(
        traced.global_load_sectors <= budget,
        f"the values are right, but it loaded {traced.global_load_sectors:,} sectors. The budget "
        f"is {budget:,}: {PART_SECTORS} for each part that is not empty, and {LSE_READS} for each "
        "log-sum-exp",
    )
    loaded, needed = traced.elements_loaded(parts), int(filled.sum()) * HEAD_DIM
    attempt.require(
        loaded <= needed,
        f"the values are right, but it loaded {loaded:,} values of parts, and the filled ones have "
        f"{needed:,}: read each of those once, and no other",
    )
    attempt.require(
        traced.global_store_bytes == out.nbytes,
        f"the values are right, but it stored {traced.global_store_bytes:,} bytes for a result of "
        f"{out.nbytes:,}: keep the totals in registers",
    )


def _expected(parts: torch.Tensor, lse: torch.Tensor) -> Expected:
    shares = lse.double().softmax(1).nan_to_num(0)[..., None]
    terms = shares * parts.double().nan_to_num(0)
    # An answer may form the log-sum-exp of all the keys, whose rounding goes into every share.
    rounding = 2 * FP32_EPSILON * float(lse.nan_to_num(neginf=0).abs().max())
    return Expected(terms.sum(1), (summation_error(lse.shape[1]) + rounding) * terms.abs().sum(1))
