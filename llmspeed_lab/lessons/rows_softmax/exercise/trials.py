"""Lesson 04: the log-sum-exp of each row, in one pass."""

import torch

from llmspeed_lab.exercises import FP32_EPSILON, SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "log_sum_exp"
HINT = [
    "The second loop exists only because the sum needs the maximum. Could a sum that was made "
    "with the wrong maximum be rescaled afterwards?",
    "When the maximum rises, multiply the sum by exp(old maximum - new maximum). After the loop "
    "the lanes have different maxima, so each must rescale its sum to `row_top` in the same way "
    "before the sums are added.",
    "In the loop: `value = x[col]`, `new_top = fmaxf(top, value)`, and `sum = sum * expf(top - "
    "shift) + expf(value - shift)`. Use `shift = shift_for(new_top)`, which is 0 while a lane has "
    "seen only -inf, since -inf - -inf is NaN. After it: `sum_over_lanes<32>(sum * expf(top - "
    "row_top))`.",
]

MOST_KEPT_BYTES = 1024  # in a thread's variables, or in a block's shared memory
LONG_ROW = 16384


def trials(attempt: Attempt) -> str:
    def row_of(cols: int) -> torch.Tensor:
        return attempt.normal(3, cols)

    ragged = attempt.random.randrange(101, 300, 2)
    masked = row_of(ragged).index_fill_(1, torch.arange(70), -torch.inf)
    kinds = {
        "32 values": row_of(32),
        f"{ragged} values": row_of(ragged),
        "7 values": row_of(7),
        "1 value": row_of(1),
        "values around -300": row_of(ragged) - 300,
        "values that rise by 5 in each column": row_of(ragged) + 5 * torch.arange(ragged),
        "values that fall by 5 in each column": row_of(ragged) - 5 * torch.arange(ragged),
        "values of which the first 70 are -inf": masked,
        f"{LONG_ROW:,} values": row_of(LONG_ROW),
    }
    for kind, x in kinds.items():
        out = attempt.output(len(x))
        run = attempt.run(f"rows of {kind}", x, out, *x.shape)
        exact = x.double().logsumexp(-1)
        slack = 2 * FP32_EPSILON * exact.abs() + 2 * summation_error(x.shape[1])
        attempt.expect(out, Expected(exact, slack))

    reads = run.global_load_bytes / x.nbytes
    attempt.require(
        reads <= 1,
        f"the values are right, but each was read {reads:.4g} times, and once will do. Every "
        "x[col] in the source counts as a read",
    )
    attempt.require(
        run.global_load_sectors * SECTOR_BYTES <= x.nbytes,
        "the values are right, but the reads are not coalesced: neighbouring lanes should take "
        "neighbouring columns",
    )
    kept = max(run.usage.most_local_bytes, run.usage.most_shared_bytes)
    attempt.require(
        kept <= MOST_KEPT_BYTES,
        f"the values are right, but it keeps a copy of the row, in {kept:,} bytes, which a longer "
        "row would outgrow: a maximum and a sum are all that a lane has to remember",
    )
    return "Right for huge, tiny and masked values, with each read once and none kept."
