INDEX = "first + step * THREADS + threadIdx.x"

WRONG = {
    "out-of-bounds": [("if (i < n) ", "")],
    "never written": [(INDEX, "first + step + threadIdx.x")],
    "touch 1,536 sectors": [(INDEX, "first + step / 2 * 2 * THREADS + 2 * threadIdx.x + step % 2")],
    "the budget is": [
        ("step * THREADS + threadIdx.x", "(step * THREADS + threadIdx.x + 1) % 1024")
    ],
    "touch 771 sectors, and the tensors have 768": [
        ("  for (int step", "if (first + threadIdx.x == 0) *out = *gate * *up; for (int step"),
    ],
}
