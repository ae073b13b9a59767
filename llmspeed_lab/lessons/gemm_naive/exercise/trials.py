"""Lesson 10: a linear layer, with one thread per output."""

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "linear"
HINT = [
    "Each thread computes one element of out. Which row and column are its own, and does every "
    "thread have one?",
    "The row is `blockIdx.y * blockDim.y + threadIdx.y`, and the column is the same in x. Round "
    "the number of blocks up, and let a thread outside the matrix return. w is stored as n x k, "
    "so `out[row][col]` is the dot product of row `row` of x and row `col` of w.",
    "Start from `sum = bias[col]`, add `x[row * k + i] * w[col * k + i]` for each i below k, and "
    "store it at `out[row * n + col]`. The grid is `((n + 15) / 16, (m + 15) / 16)`: x comes "
    "first, and covers the columns.",
]


def trials(attempt: Attempt) -> str:
    ragged = [tuple(attempt.random.randrange(17, 70, 2) for _ in range(3)) for _ in range(2)]
    for m, n, k in [(16, 16, 16), (32, 48, 8), (1, 1, 1), (3, 100, 5), *ragged]:
        x, w, bias = attempt.normal(m, k), attempt.normal(n, k), attempt.normal(n)
        out = attempt.output(m, n)
        traced = attempt.run(f"m={m}, n={n}, k={k}", x, w, bias, out, m, n, k)
        attempt.expect(out, expected_gemm(x, w.t(), beta=1, c=bias))
        attempt.require(
            traced.global_store_bytes == out.nbytes,
            "the values are right, but some were written more than once: give each output to one "
            "thread, and keep its sum in a local variable",
        )
    # In the last trial, a warp's threads must have worked side by side.
    attempt.require(
        traced.global_store_requests <= out.numel() / 4
        and traced.usage.most_stored_bytes == out.element_size(),
        "the values are right, but too few threads did the work: give each output its own",
    )
    return "Right on every shape, ragged ones too, with one thread per output."
