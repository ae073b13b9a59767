"""Lesson 71: a step that stays right when it is replayed with the same arguments."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "step"
HINT = [
    "A replay repeats the grid and the arguments exactly. What is the one thing that can differ "
    "from replay to replay?",
    "Device memory can. Launch a block for each of the n_ctx keys that there could be, and let it "
    "read the length there. Blocks run in any order, so none of them may change `*length`: that "
    "takes a second kernel.",
    "Pass `length` to the kernel, begin it with `if (j >= *length) return`, and launch `<<<n_ctx, "
    "D>>>`. Then launch a kernel of one thread that does `*length += 1`.",
]

D = 32


def trials(attempt: Attempt) -> str:
    n_ctx, recorded = attempt.random.randrange(35, 50), attempt.random.randrange(2, 9)
    for filled in (recorded + 1, recorded, recorded + 2, n_ctx):
        q, keys, scores = attempt.normal(D), attempt.normal(n_ctx, D), attempt.output(n_ctx)
        keys[filled:] = torch.nan
        length = attempt.output(1, dtype=torch.int32).fill_(filled)
        trial = f"a replay with {filled} keys, of a step that was recorded with {recorded}"
        run = attempt.run(trial, q, keys, scores, length, recorded, n_ctx)

        terms = keys[:filled].double() * q.double()
        expected = Expected(terms.sum(1), summation_error(D) * terms.abs().sum(1))
        attempt.expect(scores[:filled], expected, "scores")
        attempt.require(
            int(length) == filled + 1,
            f"the scores are right, but *length is {int(length)} afterwards, and should be "
            f"{filled + 1}",
        )
        attempt.require(
            all(max(load.elements) < filled * D for load in run.loads_of(keys)),
            "it reads keys beyond the length: a short text should not pay for the whole cache",
        )
    return "Right at every length with the same arguments, so one recording serves them all."
