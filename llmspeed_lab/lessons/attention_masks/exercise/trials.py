"""Lesson 26: a window within packed sequences, and a loop that visits no hidden tile."""

from collections import defaultdict

import torch

from llmspeed_lab.exercises import Attempt, Expected, NotYet, Run, ceil_div
from llmspeed_lab.families.attention import expected_attention

LAUNCHER = "attend"
HINT = [
    "Two things can stop a query from looking further back: its window, and the start of its "
    "sequence. How many tokens back is each?",
    "A query looks back `window - 1` tokens, or `position[query]` if that is fewer. That edge "
    "only moves right from one query to the next, so a block needs the keys from its first "
    "query's edge up to its last query.",
    "`first_key_of` returns `query - min(in.position[query], in.window - 1)`. Then `start = "
    "first_key_of(in, first_query)` and `end = min(first_query + TILE, in.tokens)`. Use "
    "`first_query`, not `query`: every warp must go round the loop as often as the others.",
]

HEAD_DIM, TILE = 32, 8


def trials(attempt: Attempt) -> str:
    def lengths() -> list[int]:
        return [attempt.random.randrange(17, 30), 1, attempt.random.randrange(2, 7), 19]

    _try(attempt, [24], 5)
    for window in (1, TILE, TILE + 1, 1000):
        _try(attempt, lengths(), window)
    _try(attempt, [1], 3)
    return "Right at the window's edge and between sequences, and no hidden tile is loaded."


def _try(attempt: Attempt, lengths: list[int], window: int) -> None:
    tokens = sum(lengths)
    q, k, v = (attempt.normal(tokens, HEAD_DIM) for _ in range(3))
    q /= HEAD_DIM**0.5
    position = torch.cat([torch.arange(length, dtype=torch.int32) for length in lengths])
    out = attempt.output(tokens, HEAD_DIM)
    trial = f"sequences of {lengths} tokens, window={window}"
    run = attempt.run(trial, q, k, v, position, out, tokens, window)

    sequences = zip(*(x[None, None].split(lengths, 2) for x in (q, k, v)), strict=True)
    parts = [expected_attention(q, k, v, 1, True, window=window).at(0, 0) for q, k, v in sequences]
    attempt.expect(out, Expected(*map(torch.cat, zip(*parts, strict=True))), "out")

    first_keys = (torch.arange(tokens) - position.clamp(max=window - 1)).tolist()
    queries = _rows_by_block(run, q)
    for name, matrix in (("key", k), ("value", v)):
        for block, rows in _rows_by_block(run, matrix).items():
            _check_block(name, rows, queries[block], first_keys)
    budget = sum(TILE * (1 + ceil_div(i - first_keys[i], TILE)) for i in range(0, tokens, TILE))
    loaded = max(run.elements_loaded(x) for x in (k, v)) // HEAD_DIM
    attempt.require(
        loaded <= budget,
        f"the values are right, but it loads {loaded} rows of k or v, where {budget} would do: "
        f"let the {TILE} queries of a block share each tile",
    )


def _check_block(name: str, rows: set[int], queries: set[int], first_keys: list[int]) -> None:
    """Tiles may start at the first key that is seen, or on a multiple of TILE."""
    if not queries:
        return
    first, last = first_keys[min(queries)], max(queries)
    if needless := [row for row in rows if not first // TILE * TILE <= row < last + TILE]:
        raise NotYet(
            f"the values are right, but the block of queries {min(queries)} to {last} loads {name} "
            f"{min(needless)}, in a tile that none of them sees: they see keys {first} to {last}"
        )


def _rows_by_block(run: Run, matrix: torch.Tensor) -> dict[int, set[int]]:
    rows: dict[int, set[int]] = defaultdict(set)
    for load in run.loads_of(matrix):
        rows[load.block].update(element // HEAD_DIM for element in load.elements)
    return rows
