"""Lesson 75: a row of Q4_0 times 8-bit activations, four products to an instruction."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "q4_matvec"
HINT = [
    "Two things are missing: the codes in the high half of each byte, and the 8 in `code - 8`. "
    "Which columns of x go with the high halves?",
    "The high halves of word i are weights 16 + 4 i to 19 + 4 i, whose x is four words further "
    "on. The sum of (code - 8) * x is the sum of code * x, less the sum of 8 * x. Subtracting "
    "`0x08080808` from the codes would borrow from one byte to the next.",
    "`high = word >> 4 & 0x0f0f0f0f` goes with `x[8 * b + 4 + i]`. For each of the two words of "
    "x, subtract `__dp4a(0x08080808, that word, 0)` from `products`.",
]

ROWS = 5


def trials(attempt: Attempt) -> str:
    def integers(spread: float, middle: int, *shape: int) -> torch.Tensor:
        return (middle + spread * attempt.normal(*shape)).round()

    ragged = attempt.random.randrange(33, 70)
    # In the first, the offset drops out, so that a fault in the order shows by itself.
    kinds = {"one block, with an x that adds up to 0": 1, "32 blocks": 32}
    kinds[f"{ragged} blocks"] = ragged
    for kind, blocks in kinds.items():
        codes = integers(4, 8, ROWS, blocks, 32).clamp(0, 15)
        x = integers(50, 0, blocks, 32).clamp(-127, 127)
        if blocks == 1:
            x[:, 1::2] = -x[:, ::2]
        scales, steps = attempt.normal(ROWS, blocks).half(), attempt.normal(blocks).abs() / 127
        words = (codes[..., :16] + 16 * codes[..., 16:]).byte().view(torch.int32)
        x_words, out = x.char().view(torch.int32), attempt.output(ROWS)
        run = attempt.run(f"rows of {kind}", words, scales, x_words, steps, out, ROWS, blocks)
        terms = ((codes - 8) * x).double() * scales[..., None] * steps[:, None]
        slack = summation_error(32 * blocks) * terms.abs().sum((1, 2))
        attempt.expect(out, Expected(terms.sum((1, 2)), slack))

    loads = run.loads_of(words)
    attempt.require(
        all(load.width >= 4 for load in loads),
        "the values are right, but the codes are loaded a byte at a time: take them out of a word",
    )
    loaded = sum(load.width * sum(e is not None for e in load.elements) for load in loads)
    attempt.require(
        loaded <= words.nbytes,
        f"the values are right, but each code is loaded {loaded / words.nbytes:.3g} times, and "
        "once will do",
    )
    return "Right for one block and for many, with the codes loaded once, in whole words."
