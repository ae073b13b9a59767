"""Lesson 11: an elementwise product whose threads each walk along memory, until it is repaired."""

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected, ceil_div

LAUNCHER = "gated"
HINT = [
    "Stop the clock at one step, and look across the warp. How far apart are the elements of two "
    "neighbouring threads?",
    "Threads whose `threadIdx.x` differs by 1 should have elements that are 1 apart. In one step "
    "the block then covers THREADS consecutive elements, so how far must a thread move between "
    "steps?",
    "Swap the roles of the two indices: add `threadIdx.x` as it is, and multiply `step` by "
    "`THREADS`.",
]

WHOLE_BLOCKS = 2048  # a length with no last elements to excuse


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(1025, 5000, 2) for _ in range(2)]
    for n in [WHOLE_BLOCKS, 1, 100, *ragged]:
        gate, up, out = attempt.normal(n), attempt.normal(n), attempt.output(n)
        traced = attempt.run(f"n={n}", gate, up, out, n)
        exact = gate.double() * up.double()
        attempt.expect(out, Expected.exactly(exact))
        sectors = traced.global_load_sectors + traced.global_store_sectors
        # A few more, for an answer that moves vectors and does the last elements one by one.
        budget = 3 * (ceil_div(out.nbytes, SECTOR_BYTES) + 4)
        attempt.require(
            sectors <= budget,
            f"the values are right, but the requests touch {sectors:,} sectors, and the budget "
            f"is {budget:,}",
        )
        needed = 3 * out.nbytes // SECTOR_BYTES
        attempt.require(
            n != WHOLE_BLOCKS or sectors <= needed,
            f"the values are right, but the requests touch {sectors:,} sectors, and the tensors "
            f"have {needed:,}",
        )
    return "Right at every length, and in whole blocks no sector is moved only to be wasted."
