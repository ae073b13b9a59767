"""What the record holds of attention, besides its races."""

import functools

import pytest
import torch

from llmspeed_lab.families.attention import experiments


@pytest.mark.parametrize("experiment", ["attention_error_ratio", "gradient_error_ratio"])
def test_error_ratios_see_a_worse_result(experiment, monkeypatch):
    monkeypatch.setattr(experiments, "SHAPES", [(1, 2, 70, 64, "fp16", True)])
    measure = functools.partial(getattr(experiments, experiment), torch.device("cpu"))
    assert all(0.1 < ratio < 3 for ratio in measure().values())

    right = experiments.BACKWARD
    monkeypatch.setattr(experiments, "flash_attention", lambda q, k, v, is_causal: v)
    monkeypatch.setattr(experiments, "BACKWARD", lambda *x, **how: (*right(*x, **how)[:2], x[3]))
    assert all(ratio > 100 for ratio in measure().values())
