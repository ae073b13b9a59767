"""Lesson 43: scores through a block table, with one look-up for each run of keys."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, ceil_div, summation_error

LAUNCHER = "paged_scores"
HINT = [
    "A token's number splits in two, like a virtual address: which of its sequence's pages, and "
    "which slot in that page. Which of the two is the same for all 16 keys of a run?",
    "Load the page's id once, before the loop, and only if the run has a key at all: the other "
    "entries may hold anything. In the loop, load a key only below the length, but let every lane "
    "reach the shuffles.",
    "`page = first < length ? table[sequence * (capacity / page_size) + first / page_size] : 0`, "
    "and then `row = page * page_size + token % page_size`. Use `token < length ? query * "
    "pool[row * D + lane] : 0`.",
]

HEAD_DIM, RUN, CAPACITY = 32, 16, 128
NO_PAGE = -(10**6)


def trials(attempt: Attempt) -> str:
    _try(attempt, "full sequences in shuffled pages of 16", [CAPACITY] * 2, 16)
    _try(attempt, "full sequences in shuffled pages of 64", [CAPACITY] * 2, 64)
    ragged = [attempt.random.randrange(start, start + 14) for start in (97, 33)]
    for page_size in (16, 32):
        _try(attempt, f"ragged lengths in pages of {page_size}", [*ragged, 1, 0], page_size)
    _try(attempt, "sequences that share their first page", ragged, 32, shares=True)
    return "Right for any order of pages, with one look-up for 16 keys and no load past a length."


def _try(
    attempt: Attempt, trial: str, lengths: list[int], page_size: int, shares: bool = False
) -> None:
    sequences, width = len(lengths), CAPACITY // page_size
    order = attempt.random.sample(range(sequences * width + 1), sequences * width)
    pages = torch.tensor(order, dtype=torch.int32).view(sequences, width)
    if shares:
        pages[:, 0] = pages[0, 0]
    q, pool = (
        attempt.normal(sequences, HEAD_DIM),
        attempt.normal(len(order) + 1, page_size, HEAD_DIM),
    )
    ends = torch.tensor(lengths, dtype=torch.int32)
    is_key = torch.arange(CAPACITY) < ends[:, None]
    table = pages.where(is_key[:, ::page_size], NO_PAGE)
    scores = attempt.output(sequences, CAPACITY)
    run = attempt.run(trial, q, pool, table, ends, scores, sequences, CAPACITY, page_size)

    terms = pool[pages].flatten(1, 2).double() * q[:, None]
    slack = summation_error(HEAD_DIM) * terms.abs().sum(2)
    attempt.expect(scores, Expected(terms.sum(2).where(is_key, -torch.inf), slack), "scores")

    loaded, needed = run.elements_loaded(pool), sum(lengths) * HEAD_DIM
    attempt.require(
        loaded <= needed,
        f"the scores are right, but it loaded {loaded:,} values of the pool, and the keys have "
        f"{needed:,}: load each key once, and no slot past a sequence's length",
    )
    look_ups, runs = len(run.loads_of(table)), sum(ceil_div(length, RUN) for length in lengths)
    attempt.require(
        look_ups <= runs,
        f"the scores are right, but it loaded from the table {look_ups:,} times. The budget is "
        f"{runs:,}: once for each run of {RUN} that has a key",
    )
