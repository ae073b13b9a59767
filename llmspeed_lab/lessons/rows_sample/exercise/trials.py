"""Lesson 74: min-p sampling, as a race with noise that is given."""

import torch

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected

LAUNCHER = "min_p_sample"
HINT = [
    "Write down a token's probability divided by the largest. What has happened to the softmax's "
    "sum?",
    "That ratio is exp((logit - max) / temperature), so the first pass needs only the maximum. In "
    "the second, skip a token whose ratio is under `min_p`. Of the others, the one with the "
    "largest (logit - max) / temperature + noise wins.",
    "Each lane keeps `best` and `winner` over its own columns. Then, for half = 16, 8, 4, 2, 1, "
    "fetch both from the other lane with `__shfl_xor_sync(~0u, ..., half)`, and keep the pair "
    "whose score is higher.",
]

ROWS = 32
PASSES = 2  # over the logits: for their maximum, and for the race


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(101, 300, 2) for _ in range(2)]
    # A row's length, the mean of its logits, the temperature and min_p.
    kinds = [(20, 0, 1.0, 0.3), (1, 0, 1.0, 0.3), (ragged[0], 300, 0.5, 0.1)]
    for cols, level, temperature, min_p in [
        *kinds,
        (ragged[1], -300, 2.0, 0.5),
        (256, 0, 1.0, 0.3),
    ]:
        # Logits in eighths keep clear of these floors, and the winner gets a clear lead. So no
        # rounding can decide a race.
        logits = level + (8 * attempt.normal(ROWS, cols)).round() / 8
        noise = -(-torch.special.log_ndtr(attempt.normal(ROWS, cols))).log()
        log_weights = (logits.double() - logits.amax(-1, keepdim=True)) / temperature
        winners = (log_weights + noise).where(log_weights.exp() >= min_p, -torch.inf).argmax(-1)
        noise[torch.arange(ROWS), winners] += 0.01

        tokens = attempt.output(ROWS, dtype=torch.int32)
        trial = f"{cols} logits around {level}, with temperature={temperature} and min_p={min_p}"
        run = attempt.run(trial, logits, noise, tokens, ROWS, cols, temperature, min_p)
        attempt.expect(tokens, Expected.exactly(winners.double()), "tokens")

    reads = run.elements_loaded(logits) / logits.numel()
    attempt.require(
        reads <= PASSES,
        f"the tokens are right, but each logit was read {reads:.3g} times, and {PASSES} will do. "
        "Every logits[col] in the source counts as a read",
    )
    attempt.require(
        run.global_load_sectors * SECTOR_BYTES <= (PASSES + 1) * logits.nbytes,
        "the tokens are right, but the lanes do not share a row: neighbouring lanes should take "
        "neighbouring columns",
    )
    return "The right token in every draw, in two passes over the logits, with nothing sorted."
