"""Lesson 71: the answers to its exercise."""

from llmspeed_lab.lessons.token_graph import NAME
from tests.lessons.support import accepting, refusing

NO_SECOND_KERNEL = ("advance_kernel<<<1, 1>>>(length);", "")
WRONG = {
    r"scores\[\d+\], which": [("<<<n_ctx", "<<<length_when_recorded")],
    "beyond the length": [("if (j >= *length) return;", "")],
    r"\*length is \d+ afterwards": [NO_SECOND_KERNEL],
    "race": [
        NO_SECOND_KERNEL,
        ("const int* length", "int* length"),
        ("scores[j] = score;", "scores[j] = score;\n  if (j == 0 && lane == 0) *length += 1;"),
    ],
    "host": [("<<<n_ctx", "<<<*length")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "advancing first": [
        NO_SECOND_KERNEL,
        ("  score_kernel<<<", "  advance_kernel<<<1, 1>>>(length);\n  score_kernel<<<"),
        ("j >= *length", "j >= *length - 1"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
