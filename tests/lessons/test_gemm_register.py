"""Lesson 13: the answers to its exercise."""

from llmspeed_lab.lessons.gemm_register import NAME
from tests.lessons.support import refusing

WRONG = {
    "values are wrong": [("a_held[i] * b_held[j]", "a_held[j] * b_held[i]")],
    "wavefronts, and the budget": [
        ("a_held[i] * b_held[j]", "a_held[i] * *(volatile float*)&b_tile[k][x + SIDE * j]")
    ],
    "from global memory more than once": [
        ("= a_tile[y + SIDE * i][k]", "= a[min(top + y + SIDE * i, m - 1) * RANK + k]")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
