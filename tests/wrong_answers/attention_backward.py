FIRST = "max(key - (in.keys - in.queries), 0)"
WEIGHT = "expf(sum_over_lanes<32>(q * k) - in.lse[query])"

WRONG = {
    r"queries=8, keys=8, .* wrong. The first is dk": [(" - in.delta[query]", "")],
    r"wrong. The first is dv": [("my_dv += p * dout", "my_dv += ds * dout")],
    r"keys=\d\d+, .* wrong. The first is dk": [(FIRST, "key")],
    "out-of-bounds 4-byte read": [(FIRST, "key - (in.keys - in.queries)")],
    "around 120: .* wrong": [(WEIGHT, "expf(sum_over_lanes<32>(q * k)) / expf(in.lse[query])")],
    "keeps it in registers": [("my_dv = 0;", "&my_dv = dv[key * D + d] = 0;")],
    "two passes over the pairs that the mask lets through": [
        ("query = first_to_see", "query = 0"),
        (WEIGHT, f"{WEIGHT} * (query >= first_to_see)"),
    ],
    "visits query 0 with key 1, which the mask hides": [
        ("key <= last_seen", "key < in.keys"),
        ("my_dq += ds * k;", "if (key <= last_seen) my_dq += ds * k;"),
    ],
}
