"""Lesson 21: scores become FP16 weights, each tile with a maximum and a sum of its own."""

import torch
from torch.nn.functional import pad

from llmspeed_lab.exercises import Attempt, Expected, NotYet, ceil_div, summation_error

LAUNCHER = "store_weights"
HINT = [
    "The maximum and the sum are reductions over the warp. What should a lane contribute whose "
    "column is past the end of the row?",
    "Load a lane's two scores into a local array, with `-INFINITY` past the end, so that every "
    "lane can take part in the shuffles. A whole tile may be masked, and -inf - -inf is NaN. The "
    "sum has to be of the values as they are stored, after rounding.",
    "`top = max_over_lanes<32>(fmaxf(mine[0], mine[1]))`. Each value is `stored = "
    "__float2half(expf(mine[i] - shift_for(top)))`. Add up `__half2float(stored)`, and finish "
    "with `sum_over_lanes<32>`.",
]

TILE = 64


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(TILE + 1, 4 * TILE, 2) for _ in range(4)]
    # A row's length, and the mean and the standard deviation of its scores.
    kinds = [(TILE, 0, 1), (1, 0, 1), (ragged[0], 300, 1), (ragged[1], -300, 1)]
    for cols, level, spread in [*kinds, (ragged[2], 0, 100_000)]:
        scores = level + spread * attempt.normal(attempt.random.randrange(3, 9), cols)
        _try(attempt, f"{len(scores)}x{cols} scores of {level} ± {spread:,}", scores)

    masked = attempt.normal(4, ragged[3])
    masked[:, attempt.random.randrange(1, TILE) :] = -torch.inf
    _try(attempt, "scores with whole tiles masked to -inf", masked)
    return "Any score survives 16 bits, masked tiles too, and each was read once."


def _try(attempt: Attempt, trial: str, scores: torch.Tensor) -> None:
    rows, cols = scores.shape
    weights = attempt.output(rows, cols, dtype=torch.float16)
    maxima, sums = (attempt.output(rows, ceil_div(cols, TILE)) for _ in range(2))
    traced = attempt.run(trial, scores, weights, maxima, sums, rows, cols)

    tile_max = _in_tiles(scores, -torch.inf).amax(-1)
    attempt.expect(maxima, Expected.exactly(tile_max), "maxima")
    shift = tile_max.nan_to_num(neginf=0).repeat_interleave(TILE, -1)[:, :cols]
    exact = (scores - shift).exp()
    attempt.expect(weights, Expected.exactly(exact), "weights")
    stored = _in_tiles(weights, 0).sum(-1)
    try:
        attempt.expect(sums, Expected(stored, summation_error(TILE) * stored), "sums")
    except NotYet:
        attempt.require(
            not torch.allclose(sums.double(), _in_tiles(exact, 0).sum(-1)),
            "the sums are of the values before rounding: add them up as they are stored, in FP16",
        )
        raise

    attempt.require(
        traced.global_load_bytes <= scores.nbytes,
        f"the values are right, but it read {traced.global_load_bytes:,} bytes for "
        f"{scores.nbytes:,} of scores: read each once, and keep it in a register",
    )


def _in_tiles(matrix: torch.Tensor, filler: float) -> torch.Tensor:
    whole = pad(matrix.double(), (0, -matrix.shape[-1] % TILE), value=filler)
    return whole.view(len(matrix), -1, TILE)
