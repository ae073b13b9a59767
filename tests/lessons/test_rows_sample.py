"""Lesson 74: what its picture shows, and the answers to its exercise."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.lessons.rows_sample import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize("top_p", pictures.TOP_PS)
def test_the_last_race_has_the_kernels_winner(top_p):
    for seed in pictures.SEEDS:
        token = lab.stage(NAME)(pictures.LOGITS[None], top_p=top_p, seed=torch.tensor([seed]))
        assert pictures.races_for(seed, top_p)[-1].winner == token


WRONG = {
    "temperature=1.0 and min_p=0.3": [("if (log_weight < logf(min_p)) continue;", "")],
    "temperature=0.5": [("log_weight + noise[col]", "log_weight + noise[col] / temperature")],
    "20 logits": [("best = their_best, winner = their_winner", "best = their_best")],
    "around -300": [("float top = -INFINITY", "float top = 0")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "weights over exponential times": [
        ("log_weight < logf(min_p)", "expf(log_weight) < min_p"),
        ("log_weight + noise[col]", "expf(log_weight) / expf(-noise[col])"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)


def test_the_correctness_panel_counts_the_tokens_that_differ():
    def one_off(*args, **kwargs):
        tokens = lab.stage(NAME)(*args, **kwargs)
        return tokens + (torch.arange(len(tokens), device=tokens.device) == 0)

    assert lab.widgets.correctness(one_off, family="sample").verdict.wrong == 1
