WRONG = {
    "out-of-bounds": [("if (row >= m || col >= n) return;", "")],
    "never written": [("(n + 15) / 16", "max(n / 16, 1)")],
    "values are wrong": [("w[col * k + i]", "w[i * n + col]")],
    "written more than once": [
        ("float sum = bias[col];", "float& sum = out[row * n + col] = bias[col];")
    ],
    "too few threads": [
        ("block(16, 16)", "block(1, 1)"),
        ("grid((n + 15) / 16, (m + 15) / 16)", "grid(n, m)"),
    ],
    "give each output its own": [
        ("row = blockIdx.y * blockDim.y + threadIdx.y;", "first = threadIdx.y;"),
        (
            "if (row >= m || col >= n) return;",
            "for (int row = first; row < m && col < n; row += 16) {",
        ),
        ("= sum;", "= sum; }"),
        (", (m + 15) / 16", ""),
    ],
}
