"""Lesson 73: the answers to its exercise."""

from llmspeed_lab.lessons.token_overlapped import NAME
from tests.lessons.support import accepting, refusing

TRIGGER, WAIT = "cudaTriggerProgrammaticLaunchCompletion();", "cudaGridDependencySynchronize();"
RESIDUAL = "const float residual = x[row];"
WRONG = {
    "race with the previous kernel": [(RESIDUAL, ""), (WAIT, RESIDUAL + WAIT)],
    "only 0% of the weights": [(WAIT, ""), (TRIGGER, TRIGGER + WAIT)],
    "only 0%": [("Allowed = 1", "Allowed = 0")],
    "no kernel lets the next": [(TRIGGER, "")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {"letting the next start after the wait": [(TRIGGER, ""), (WAIT, WAIT + TRIGGER)]}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
