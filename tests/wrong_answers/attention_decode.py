SKIP = "if (own == -INFINITY) continue;"
PART = "parts[row * D + column(i)]"
NO_MAXIMUM = ("fmaxf(top, lse[query * splits + split])", "0")

WRONG = {
    "4 splits: .* wrong": [("expf(own - top)", "exp2f(own - top)")],
    "of 300 ± 1: .* wrong": [NO_MAXIMUM],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [(NO_MAXIMUM[0], "lse[query * splits]")],
    "most are empty: .* wrong": [(SKIP, "")],
    "no keys at all: .* wrong": [("sum > 0 ? totals[i] / sum : 0", "totals[i] / sum")],
    "4 splits: .* loaded 528 sectors": [("i * LANES + lane", "lane * PER_LANE + i")],
    "most are empty: .* The budget is": [
        (SKIP, ""),
        (
            f"totals[i] += weight * {PART};",
            f"if (float x = {PART}; x == x) totals[i] += weight * x;",
        ),
    ],
    "keep the totals in registers": [
        ("sum += weight;", "sum += weight; out[query * D + lane] = totals[0];")
    ],
    "read each of those once": [
        ("sum += weight;", "sum += weight; if (lane == 0) totals[0] += 0 * parts[row * D];"),
    ],
}
