"""Lesson 21: the answers to its exercise."""

from llmspeed_lab.lessons.attention_tiled import NAME
from tests.lessons.support import refusing

WRONG = {
    "out-of-bounds": [("col < cols ? scores[col] : -INFINITY", "scores[col]")],
    r"first is maxima\[": [("scores[col] : -INFINITY", "scores[col] : 0")],
    r"first is weights\[": [("expf(mine[i] -", "expf(__half2float(__float2half(mine[i])) -")],
    r"first is sums\[": [("sum += __half2float(stored)", "sum = __half2float(stored)")],
    "before rounding": [("sum += __half2float(stored)", "sum += weight")],
    "masked to -inf: .* is nan, and": [("shift_for(top)", "top")],
    "read each once": [("expf(mine[i] -", "expf((col < cols ? scores[col] : -INFINITY) -")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
