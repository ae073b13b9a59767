"""Lesson 72: RMSNorm and SwiGLU, fused into a matrix-vector product."""

import torch.nn.functional as F

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "gate_up"
HINT = [
    "The norm multiplies all of x by one number. Does that have to happen before the dot products?",
    "One loop over the columns can keep three accumulators: for x * x, and x * gain times each "
    "of the two rows of w. The norm's scale is known only after that loop, so multiply both dot "
    "products by it then, before silu.",
    "Launch `<<<rows, 32>>>`, with `row = blockIdx.x`. The rows of w are `row` and `rows + row`. "
    "After `sum_over_lanes<32>` of all three sums, lane 0 stores `silu(scale * gate) * (scale * "
    "up)`.",
]

EPS = 1e-5
SILU_SLOPE = 1.1  # at its steepest


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(33, 200, 2) for _ in range(2)]
    for cols, size in [(ragged[0], 5), (1, 1), (ragged[1], 1e-3), (256, 1)]:
        rows = attempt.random.randrange(3, 9)
        x, gain = size * attempt.normal(cols), attempt.normal(cols)
        w = attempt.normal(2 * rows, cols) / cols**0.5
        out, scratch = attempt.output(rows), attempt.output(cols + 2 * rows)
        trial = f"{rows} outputs from {cols} values of size {size}"
        run = attempt.run(trial, x, gain, w, out, scratch, rows, cols)

        terms = (w * F.rms_norm(x.double(), (cols,), gain.double(), EPS)).view(2, rows, cols)
        (gate, up), (gate_size, up_size) = terms.sum(-1), terms.abs().sum(-1)
        slack = 4 * SILU_SLOPE * summation_error(cols) * gate_size * up_size
        attempt.expect(out, Expected(F.silu(gate) * up, slack))

    # The last trial's rows are whole sectors, so its traffic is known exactly.
    attempt.require(
        run.usage.launches == 1,
        f"the values are right, but it takes {run.usage.launches} launches, and one will do",
    )
    attempt.require(
        run.global_store_bytes <= out.nbytes, "it is one launch, but it stores more than `out`"
    )
    attempt.require(
        run.elements_loaded(w) <= w.numel(), "it is one launch, but it reads some weights twice"
    )
    attempt.require(
        run.elements_loaded(x) <= rows * cols,
        f"it reads x {run.elements_loaded(x) / rows / cols:.3g} times for each output. Once will "
        "do, since the norm's scale can wait until after the sums",
    )
    attempt.require(
        run.global_load_sectors * SECTOR_BYTES <= run.global_load_bytes,
        "the values are right, but the reads are not coalesced: neighbouring lanes should take "
        "neighbouring columns",
    )
    return "One launch, with each weight read once, and nothing written but the result."
