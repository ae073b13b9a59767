"""Lesson 02: alpha * x + y, first right at any length, and then in vectors of 16 bytes."""

from llmspeed_lab.exercises import FP32_EPSILON, Attempt, Expected

LAUNCHER = "axpy"
HINT = [
    "Get it right with one element for each thread first. Which element is this thread's, and "
    "what should a thread do whose element is past the end?",
    "The element is `i = blockIdx.x * blockDim.x + threadIdx.x`, guarded by `if (i < n)`, and the "
    "number of blocks is rounded up. With four elements for each thread, the first is `4 * i`, "
    "and a quarter of the blocks is enough. Only the last thread may have fewer than four.",
    "If `first + 4 <= n`, load `float4 a = *(const float4*)(x + first)` and the same of y, and "
    "store `make_float4(...)` through `*(float4*)(out + first)`. Otherwise loop from `first` to "
    "n, one float at a time.",
]

WHOLE_VECTORS = 16384
VECTOR_BYTES = 16


def trials(attempt: Attempt) -> str:
    ragged = [4 * attempt.random.randrange(150, 900) + extra for extra in (0, 1, 2, 3)]
    for n in [100, 1, 3, *ragged, WHOLE_VECTORS]:
        alpha = attempt.random.randrange(5, 12) / 4
        x, y, out = attempt.normal(n), attempt.normal(n), attempt.output(n)
        run = attempt.run(f"n={n}", alpha, x, y, out, n)
        scaled = alpha * x.double()
        attempt.expect(out, Expected(scaled + y, FP32_EPSILON * scaled.abs()))

    stores = run.stores_to(out)
    attempt.require(
        len({store.block for store in stores}) > 1,
        "the values are right, but one block does all the work, so only one SM would be busy",
    )
    moved, least = run.global_load_bytes + run.global_store_bytes, 3 * out.nbytes
    attempt.require(
        moved <= least,
        f"the values are right, but the threads move {moved:,} bytes, and {least:,} will do: "
        "each element should belong to one thread, which loads it once",
    )
    for action, accesses in [
        ("loads x", run.loads_of(x)),
        ("loads y", run.loads_of(y)),
        ("stores to out", stores),
    ]:
        narrowest = min((access.width for access in accesses), default=VECTOR_BYTES)
        attempt.require(
            narrowest >= VECTOR_BYTES,
            f"the values are right, so step 1 is done. A thread still {action} {narrowest} bytes "
            f"at a time: for step 2, move whole float4s, of {VECTOR_BYTES}",
        )
    return "Right at every length, with each element moved once, in vectors of 16 bytes."
