"""The standard panels on the two families that are bound by bandwidth."""

from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds, suites
from llmspeed_lab.bench.results import Measurement, recorded
from tests.test_widgets import words_of

STAGES = ["kv_cache/fp8", "attention/decode"]


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def record(monkeypatch, measurements):
    ceilings = {"ceilings": {"memory TB/s": 4.0}}
    results = replace(recorded(), measurements=measurements, experiments=ceilings)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(speeds, "recorded", lambda: results)


@pytest.mark.parametrize(("stage", "switch"), [(STAGES[0], "symmetric"), (STAGES[1], "fp8")])
def test_correctness_of_each_kind_of_cache(stage, switch):
    panel = lab.widgets.correctness(stage)
    assert repr(panel).endswith("within its tolerance")
    assert repr(panel.set(**{switch: True})).endswith("within its tolerance")


def test_correctness_rejects_a_cache_without_scales():
    def unscaled(x):
        return x.to(torch.float8_e4m3fn).to(x.dtype)

    assert "WRONG" in repr(lab.widgets.correctness(unscaled, family="kv_cache").set(scale=0.01))


def test_memory_shows_what_fp8_saves():
    assert "136 bytes: 53.1% of fp16" in words_of(lab.widgets.memory("kv_cache/fp8"))
    words = words_of(lab.widgets.memory("attention/decode"))
    assert "16 MiB 8.50 MiB 53.1%" in words
    assert "of workspace" in words


def test_memory_of_a_callable_is_refused():
    with pytest.raises(lab.InputError, match="stages only"):
        lab.widgets.memory(lambda x: x, family="kv_cache")


@pytest.mark.parametrize("stage", STAGES)
def test_without_times_the_panels_say_so(monkeypatch, stage):
    record(monkeypatch, [])
    assert "has no recorded time" in words_of(lab.widgets.speedup(stage))
    assert "no recorded time" in words_of(lab.widgets.tuning(stage))


def test_speed_is_in_bytes_and_of_cases_that_are_recorded(monkeypatch):
    def at_2_tb_per_s(contender, case):
        ms, tunables = case.least_bytes / 2e9, dict(contender.overrides)
        return Measurement(contender.name, tunables, case, ms, {"SDPA cuDNN": 3 * ms}, 0, "", 1)

    races = suites.everything().items()
    record(monkeypatch, [at_2_tb_per_s(each, case) for case, field in races for each in field])
    for stage in STAGES:
        words = words_of(lab.widgets.speedup(stage))
        assert "2.00 TB/s" in words
        assert "50% of the memory's ceiling, 3.00× SDPA cuDNN" in words
        assert words_of(lab.widgets.tuning(stage)).count("2.00") == len(suites.VARIANTS[stage][1])
    assert "64×4,096, FP8" in words
