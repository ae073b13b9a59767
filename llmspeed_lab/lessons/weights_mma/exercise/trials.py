"""Lesson 76: Q4_0 unpacked into mma's fragments, with x in the same order."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "q4_mma"
HINT = [
    "In FP16, 1024 is `0x6400`, and the next number is 1025. What do you get if you OR a 4-bit "
    "code into those bits?",
    "That is 1024 + code, for two codes at once. Subtracting 1032 is exact, and only then "
    "multiply by the scale. For the column: a group has 32 columns, a word 8, and a pair 2.",
    "Take `(word >> 4 * n & 0x000f000f) | 0x64006400` as a half2, `__hsub2` "
    "`__float2half2_rn(1032)` from it, and `__hmul2` by the scale. The column is `32 * group + 8 "
    "* w + 2 * n`.",
]

TOKENS = 8


def trials(attempt: Attempt) -> str:
    # The first has the same x in every column, so that a fault in unpacking shows by itself.
    kinds = {
        "16 rows of 128, where x is the same in every column": (16, 128, 1),
        "16 rows of 128, where x varies": (16, 128, 128),
        "48 rows of 384": (48, 384, 384),
    }
    for kind, (rows, k, varying) in kinds.items():
        codes = (8 + 4 * attempt.normal(rows, k)).round().clamp(0, 15).long()
        # Of 7 bits, so that every weight is exact in FP16, and 1032 times its scale is not.
        scales = ((40 * attempt.normal(rows, k // 32)).round().clamp(-127, 127) / 256).half()
        shifts = torch.tensor([0, 16, 4, 20, 8, 24, 12, 28])
        words = (codes.view(rows, -1, 8) << shifts).sum(-1).int()
        x = attempt.normal(TOKENS, varying).half().expand(TOKENS, k).contiguous()
        out = attempt.output(rows, TOKENS)
        run = attempt.run(kind, words, scales, x, out, rows, k)
        weights = (codes - 8) * scales.double().repeat_interleave(32, 1)
        slack = summation_error(k) * weights.abs() @ x.double().abs().T
        attempt.expect(out, Expected(weights @ x.double().T, slack))

    attempt.require(
        run.usage.mma_multiply_adds == rows * k * TOKENS,
        "the values are right, but tensor cores should do each multiplication, once",
    )
    attempt.require(
        not (run.usage.most_shared_bytes or run.usage.shuffles),
        "the values are right, but no weight has to change lanes: use no shared memory or shuffle",
    )
    return "Right, on tensor cores, with every weight unpacked in the lane that loaded it."
