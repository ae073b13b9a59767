"""Lesson 05: a gate and an RMSNorm, fused so that nothing but the result is written."""

import torch.nn.functional as F

from llmspeed_lab.exercises import FP32_EPSILON, SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "gated_norm"
HINT = [
    "The first kernel stores values that the second loads twice. Which lane needs each of them, "
    "and where could it keep them in between?",
    "A lane has at most `MAX_COLS / 32` columns, few enough for a local array, which lives in "
    "registers. Fill it and add up the squares in one loop. After the reduction, a second loop "
    "scales the array and stores it.",
    "Declare `float gated[MAX_COLS / 32]`. For each i, with `col = 32 * i + threadIdx.x`, set "
    "`gated[i] = col < cols ? x[first + col] * silu(gate[first + col]) : 0`. After "
    "`sum_over_lanes<32>`, store `gated[i] * scale * weight[col]` where `col < cols`. Launch only "
    "this kernel.",
]

MAX_COLS, EPS = 256, 1e-6


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(33, MAX_COLS, 2) for _ in range(3)]
    for cols, size in [(64, 1), (1, 1), *zip(ragged, (1, 1e-3, 0), strict=True), (MAX_COLS, 1)]:
        rows = attempt.random.randrange(3, 9)
        x, gate = size * attempt.normal(rows, cols), attempt.normal(rows, cols)
        weight, out = attempt.normal(cols), attempt.output(rows, cols)
        run = attempt.run(f"{rows}x{cols} values of size {size}", x, gate, weight, out, rows, cols)
        exact = F.rms_norm(x * F.silu(gate.double()), (cols,), weight.double(), EPS)
        share = summation_error(cols) + 16 * FP32_EPSILON
        attempt.expect(out, Expected(exact, share * exact.abs()))

    # The last trial's rows are whole sectors, so its traffic is known exactly.
    writes = run.global_store_bytes / out.nbytes
    attempt.require(
        writes <= 1,
        f"the values are right, but it writes {writes:.3g} times the bytes of the result: "
        "x * silu(gate) should never reach global memory",
    )
    reads = run.global_load_bytes / out.nbytes
    attempt.require(
        reads <= 3,
        f"the values are right, but it makes {reads:.3g} loads for each result, and 3 will do: "
        "one each of x, gate and weight. Keep the products until the scale is known",
    )
    attempt.require(
        run.global_load_sectors * SECTOR_BYTES <= run.global_load_bytes,
        "the values are right, but the reads are not coalesced: neighbouring lanes should take "
        "neighbouring columns",
    )
    return "Right for tiny rows and zeros too, with x and gate read once, and only out written."
