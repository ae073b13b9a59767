WRONG = {
    "has not been waited for": [("wait_for_copies<0>();", "")],
    "a missing barrier": [("__syncthreads();", "")],
    "values are wrong": [("i / 2 * 8", "i % 2 * 8"), ("* 2 + i % 2", "* 2 + i / 2")],
    "224 bank conflicts": [("(c ^ r % 8)", "c")],
    "32 bank conflicts": [("r % 8", "r % 4")],
    "takes 4,608 bytes of shared memory": [
        ("data[16 * DEPTH]", "data[16 * (DEPTH + CHUNK)]"),
        ("r * DEPTH + (c ^ r % 8) * CHUNK", "r * (DEPTH + CHUNK) + c * CHUNK"),
    ],
    "read more than once": [
        ("Sums sums[2] = {};", "Sums sums[2] = {}; load_fragment_a<true>(a_tile, 0, 0, 0);")
    ],
}
