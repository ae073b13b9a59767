ROWS_SCALE = "const float own = x_scales[min(top + lane / 4, m - 1)];"

WRONG = {
    "56 of 64 values are wrong": [("w_scales[col]", "w_scales[left + lane / 4]")],
    "64 of 64 values are wrong": [("of_w.at[word]", "of_w.at[0]")],
    "68 loads, and the budget is 20": [
        ("start += 64", "start += 16"),
        ("load_words<4>", "load_words<1>"),
        ("lane % 4 * 16", "lane % 4 * 4"),
        ("word < 4", "word < 1"),
    ],
    "out-of-bounds 16-byte read": [("if (row >= rows) return {};", "")],
    "scale each sum while it is still in its register": [
        (
            "if (row < m && col < n) out",
            "if (row < m && col < n) out[row * n + col] = sums[i];\nif (row < m && col < n) out",
        )
    ],
    "narrower than 16 bytes": [
        ("int sums[2] = {};", "int sums[2] = {}, first = x[0]; " + ROWS_SCALE),
        ("* x_scales[row]", "* own"),
    ],
}
