"""Lesson 73: a chain of dependent launches, each of which loads its weights before it waits."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "layers"
HINT = [
    "Of w and x, which does the kernel before this one write? The other can be prefetched while "
    "that kernel still runs.",
    "Let the next kernel start at once. Load the weights into registers, and only then wait for "
    "the kernel before. Every read of x comes after the wait, the residual's too.",
    "Begin with `cudaTriggerProgrammaticLaunchCompletion()`. Copy the lane's weights into `float "
    "weights[PER_LANE]`, call `cudaGridDependencySynchronize()`, and multiply `weights[i]` by "
    "`x[32 * i + lane]`.",
]

WIDTH = 64


def trials(attempt: Attempt) -> str:
    for count in (3, 1, attempt.random.randrange(4, 7)):
        w, x = attempt.normal(count, WIDTH, WIDTH) / WIDTH**0.5, attempt.normal(WIDTH)
        out = attempt.output(count, WIDTH)
        run = attempt.run(f"a chain of {count}", w, x, out, count)
        for layer, given in enumerate([x, *out[:-1]]):
            terms = torch.cat([w[layer].double() * given, given[:, None]], 1)
            expected = Expected(terms.sum(1), summation_error(WIDTH) * terms.abs().sum(1))
            attempt.expect(out[layer], expected, f"out[{layer}]")

    attempt.require(
        run.usage.launches == count, f"it takes {run.usage.launches} launches for {count} layers"
    )
    # The first layer follows nothing here, and the last has no next.
    early, wanted = run.usage.early_load_bytes, w[1:].nbytes
    attempt.require(
        early >= wanted,
        f"the values are right and nothing races, but only {early / w.nbytes:.0%} of the weights "
        "are loaded before the wait of a dependent launch, so the memory idles between kernels",
    )
    attempt.require(
        run.elements_loaded(w) <= w.numel(),
        "it reads the weights again after the wait: keep them in registers",
    )
    attempt.require(
        run.usage.early_starts >= count - 1,
        "the weights are loaded before the wait, but no kernel lets the next one start before it "
        "has ended: call cudaTriggerProgrammaticLaunchCompletion()",
    )
    return "No race, and each layer's weights are prefetched while the one before is running."
