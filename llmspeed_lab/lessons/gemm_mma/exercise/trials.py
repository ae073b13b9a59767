"""Lesson 15: lesson 14's matmul in PTX, with a wait, the accumulators' layout and a swizzle."""

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.lessons.gemm_wmma.exercise.trials import DEPTH, FRAGMENT, project

LAUNCHER = "project"
HINT = [
    "Which three calls does step 4 of the lesson put between starting a copy and reading it? "
    "Which elements does step 1's table give to `at[0]` to `at[3]`? And in which banks does chunk "
    "0 of each row lie?",
    "Commit the copies, wait until no group is in flight, and meet the other lanes at a barrier. "
    "Lane l has row `l / 4` and columns `2 * (l % 4)` and the next in `at[0]` and `at[1]`, and "
    "the same eight rows lower in `at[2]` and `at[3]`. Then swizzle the chunks of each row.",
    "`commit_copies(); wait_for_copies<0>(); __syncthreads();`. Add `i / 2 * 8 + lane / 4` to the "
    "row, and `lane % 4 * 2 + i % 2` to the column. Chunk c of row r goes to `c ^ (r % 8)`.",
]

TILE_BYTES = FRAGMENT * DEPTH * 2


def trials(attempt: Attempt) -> str:
    shared = project(attempt).usage.most_shared_bytes
    attempt.require(
        shared <= 2 * TILE_BYTES,
        f"the values are right, but a block takes {shared:,} bytes of shared memory, and the two "
        f"tiles have {2 * TILE_BYTES:,}: move the chunks within their rows, and pad nothing",
    )
    return "Right on every shape, with each fragment loaded once, no bank conflicts and no padding."
