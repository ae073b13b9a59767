"""Lesson 72: the answers to its exercise."""

from llmspeed_lab.lessons.token_fused import NAME
from tests.lessons.support import accepting, refusing

WRONG = {
    "values of size 5: .* wrong": [
        ("silu(scale * gate) * (scale * up)", "scale * silu(gate) * up")
    ],
    "values are wrong": [("squares += value * value", "squares += gained * gained")],
    "x 2 times": [
        ("    squares += value * value;\n", ""),
        (
            "  const float scale",
            "  for (int c = threadIdx.x; c < cols; c += 32) {"
            " const float v = x[c]; squares += v * v; }\n  const float scale",
        ),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "dividing": [
        ("rsqrtf(", "sqrtf("),
        ("silu(scale * gate) * (scale * up)", "silu(gate / scale) * up / scale"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
