"""Lesson 13: a weight's gradient, with vectorized loads, prefetching and double buffering."""

from collections import deque
from typing import NamedTuple

from llmspeed_lab.emulator.requests import ACCESSES
from llmspeed_lab.exercises import Attempt, Run
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "gradient"
HINT = [
    "The starter already stores `float4`s, and a load is the same cast. For the third part: "
    "which line waits for `fetch`, and what could the thread be doing in the meantime?",
    "Fetch the first tiles before the loop, into two `float4` variables. In each iteration, store "
    "those to shared memory, fetch the next tiles into the same variables, pass one barrier, and "
    "only then multiply. With one barrier, the iterations have to use two buffers in turn.",
    "Declare `a_tile[2][DEPTH][TILE]`, and flip `buffer ^= 1` after each iteration. One is "
    "`*(float4*)&a_tile[buffer][y][4 * x] = a_next;`, then `a_next = fetch(a, k, m, first_k + "
    "DEPTH, top);`, each for b too, and then `__syncthreads();` and the multiply-adds. Past the "
    "last tile, `fetch` loads nothing.",
]

DEPTH, TILE = 16, 64  # as in the starter
STEPS, VECTOR_BYTES = 6, 16


class Request(NamedTuple):
    step: int
    access: str
    width: int


def trials(attempt: Attempt) -> str:
    ragged = 4 * attempt.random.randrange(17, 24), 4 * attempt.random.randrange(5, 15)
    deep = attempt.random.randrange(33, 48)
    for m, n, k in [(4, 4, 1), (*ragged, deep), (*ragged[::-1], 17), (TILE, TILE, STEPS * DEPTH)]:
        a, b, out = attempt.normal(k, m), attempt.normal(k, n), attempt.output(m, n)
        run = attempt.run(f"m={m}, n={n}, k={k}", a, b, out, m, n, k)
        attempt.expect(out, expected_gemm(a.t(), b))

    # The last trial is one block, with whole tiles.
    attempt.require(
        run.global_load_bytes <= a.nbytes + b.nbytes,
        "the values are right, but some come from global memory more than once: read the tiles",
    )
    requests = _of_first_warp(run)
    for part, memory in (("first", "global"), ("second", "shared")):
        width = min((each.width for each in requests if each.access == f"{memory} load"), default=0)
        attempt.require(
            width == VECTOR_BYTES,
            f"the values are right, but a load from {memory} memory takes {width} bytes: for the "
            f"{part} part, load whole float4s, of {VECTOR_BYTES}",
        )
    waiting = _loads_stored_at_once(requests)
    attempt.require(
        waiting <= 2 * 2,  # a prologue may fill both buffers
        f"the loads are vectorized, but {waiting} of a warp's {2 * STEPS} are stored to shared "
        "memory before it has multiplied anything, so it waits for them: for the third part, "
        "multiply the present tiles between fetching the next and storing them",
    )
    barriers = sum((event.kind, event.warp) == ("wait", 0) for event in run.events)
    attempt.require(
        barriers <= STEPS + 1,
        f"the tiles are prefetched, but {STEPS} iterations take {barriers} barriers: with two "
        "buffers, one in each is enough",
    )
    return "Right on every shape, with vectorized loads, prefetching and double buffering."


def _of_first_warp(run: Run) -> list[Request]:
    rows = run.requests[:, :5].tolist()
    return sorted(
        Request(step, ACCESSES[kind], width) for kind, _, warp, width, step in rows if warp == 0
    )


def _loads_stored_at_once(requests: list[Request]) -> int:
    """Global loads with no read of the tiles before their store. They are stored in order."""
    overlapped: deque[bool] = deque()  # for each word that is loaded and not yet stored
    waiting = 0
    for _, access, width in requests:
        if access == "global load":
            overlapped += [False] * (width // 4)
        elif access == "shared load":
            overlapped = deque([True] * len(overlapped))
        elif access == "shared store":
            words = min(width // 4, len(overlapped))
            waiting += sum(not overlapped.popleft() for _ in range(words))
    return waiting * 4 // VECTOR_BYTES
