LOOP = "for (int key = 0; key <= last_seen; ++key) {"
SCORE = "sum_over_lanes<32>(my_q * k[key * D + d])"


def two_loops(storage):
    first = f"const float score = {SCORE}; scores[key] = score; top = fmaxf(top, score);"
    return [
        (f"score = {SCORE};", "score = scores[key];"),
        (LOOP, f"{storage} {LOOP} {first} }} {LOOP}"),
    ]


WRONG = {
    "of 0 ± 1: .* wrong": [("total * correction", "total")],
    "of 300 ± 1: .* wrong": [("top = -INFINITY", "top = 0"), ("fmaxf(top, score)", "0")],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [("fmaxf(top, score)", "score")],
    "read 14,848 bytes, where one pass": [(LOOP, f"{LOOP} top = fmaxf(top, {SCORE}); }} {LOOP}")],
    "keys and values that each query sees": [
        ("key <= last_seen", "key < keys"),
        (SCORE, f"{SCORE} + (key <= last_seen ? 0 : -INFINITY)"),
    ],
    "besides the result": [("total = 0;", "&total = out[query * D + d] = 0;")],
    "scores 1,000 keys before it reads their values": two_loops("float scores[1024];"),
    "That is two passes": [
        *two_loops("float scores[32];"),
        ("scores[key] = score;", "if (d == key % 32) scores[key / 32] = score;"),
        ("= scores[key];", "= __shfl_sync(~0u, scores[key / 32], key % 32);"),
    ],
    "keeps 8,... bytes in local variables": [
        *two_loops("float scores[1024], values[1024];"),
        ("weight * v[key * D + d]", "weight * values[key]"),
        ("scores[key] = score;", "scores[key] = score; values[key] = v[key * D + d];"),
    ],
    "something besides the result was stored": [
        ("constexpr int D = 32;", "constexpr int D = 32; __device__ float kept[1024];"),
        ("top = new_top;", "top = new_top; kept[key] = score;"),
    ],
    "it read 19,456 bytes, where one pass": [
        ("#include", "#include <cstring>\n#include"),
        (
            LOOP,
            f"{LOOP} for (int i = 0; i < 2; ++i) {{ float x; std::memcpy(&x, k, queries / 2); }}",
        ),
    ],
}
