"""Lesson 23: the answers to its exercise."""

from llmspeed_lab.lessons.attention_flash_mma import NAME
from tests.lessons.support import refusing

SHUFFLED_SUM = "sum = sum_over_lanes<4>(sum);"

WRONG = {
    "keys=16, with scores of 0 ± 1: .* wrong": [("sum_over_lanes<4>", "sum_over_lanes<32>")],
    r"keys=[357], .* wrong": [("j / 2 * 8 + col + j % 2", "2 * col + j")],
    "of 300 ± 1: .* wrong": [("score(j) - top", "score(j)")],
    "of 0 ± 1000: .* wrong": [("max_over_lanes<4>", "max_over_lanes<32>")],
    "through shared memory": [
        (
            SHUFFLED_SUM,
            "__shared__ float parts[32]; __syncthreads(); parts[threadIdx.x] = sum;"
            "__syncthreads(); sum = 0; for (int j = 0; j < 4; ++j) sum += parts[4 * row + j];",
        )
    ],
    "more global traffic": [(SHUFFLED_SUM, f"{SHUFFLED_SUM} out[place(0, 0)] = sum;")],
    "leave the scores in their registers": [
        ("// One warp takes", "__device__ float kept[64][32];\n// One warp takes"),
        (SHUFFLED_SUM, f"{SHUFFLED_SUM} kept[blockIdx.x][threadIdx.x] = score(0);"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
