SHUFFLED_SUM = "for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(~0u, sum, bit);"
# One lane does it all, and reads its row only once.
ALONE = """lane = threadIdx.x;
  alignas(16) float row[256];
  if (cols % 4 == 0) {
    if (lane > 0) return;
    for (int i = 0; i < cols / 4; ++i) ((float4*)row)[i] = ((const float4*)scores)[i];
    float top = -INFINITY, sum = 0;
    for (int col = 0; col < cols; ++col) top = fmaxf(top, row[col]);
    for (int col = 0; col < cols; ++col) sum += expf(row[col] - top);
    for (int col = 0; col < cols; ++col) out[col] = row[col] - top - logf(sum);
    return;
  }
"""
SHUFFLED_TOP = (
    "for (int bit = 16; bit > 0; bit /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, bit));"
)
WAIT = "__syncwarp();"

WRONG = {
    "of 300 ± 1: .* wrong": [("scores[col] - top", "scores[col]")],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [
        ("scores[col] - top - logf(sum)", "logf(expf(scores[col] - top) / sum)")
    ],
    "x32 scores .* wrong": [("sum += __shfl_xor_sync", "sum += __shfl_down_sync")],
    "read 34 times": [
        ("col = lane; col < cols; col += 32) top", "col = 0; col < cols; ++col) top")
    ],
    "not coalesced": [
        ("lane = threadIdx.x;", "lane = threadIdx.x, share = (cols + 31) / 32;"),
        (
            "col = lane; col < cols; col += 32",
            "col = lane * share; col < min(cols, (lane + 1) * share); ++col",
        ),
    ],
    "no shared memory": [
        (
            SHUFFLED_SUM,
            "__shared__ float parts[32]; parts[lane] = sum; __syncthreads(); sum = 0;"
            "for (float part : parts) sum += part;",
        )
    ],
    "but the reads are not coalesced": [
        ("lane = threadIdx.x;", ALONE),
    ],
    "the lanes never meet": [
        ("// out = log", "__device__ float parts[32];\n// out = log"),
        (
            SHUFFLED_SUM,
            f"parts[lane] = sum; {WAIT} sum = 0; for (float x : parts) sum += x; {WAIT}",
        ),
        (
            SHUFFLED_TOP,
            f"parts[lane] = top; {WAIT} for (float x : parts) top = max(top, x); {WAIT}",
        ),
    ],
}
