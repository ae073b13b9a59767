"""The standard panels on the two families that are bound by bandwidth."""

from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds, suites
from llmspeed_lab.bench.results import Measurement, recorded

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
    assert panel.verdict.passed
    assert panel.set(**{switch: True}).verdict.passed


def test_correctness_rejects_a_cache_without_scales():
    def unscaled(x):
        return x.to(torch.float8_e4m3fn).to(x.dtype)

    assert lab.widgets.correctness(unscaled, family="kv_cache").set(scale=0.01).verdict.wrong


def test_memory_shows_what_fp8_saves():
    sizes = lab.widgets.memory("kv_cache/fp8").verdict.sizes
    assert sizes["FP8"] / sizes["fp16"] == 136 / 256
    sizes = lab.widgets.memory("attention/decode").verdict.sizes
    assert (sizes["fp16 cache"], sizes["FP8 cache"]) == (16 * 2**20, 8.5 * 2**20)
    assert sizes["workspace"] > 0


def test_memory_of_a_callable_is_refused():
    with pytest.raises(lab.InputError, match="stages only"):
        lab.widgets.memory(lambda x: x, family="kv_cache")


@pytest.mark.parametrize("stage", STAGES)
def test_without_times_the_panels_say_so(monkeypatch, stage):
    record(monkeypatch, [])
    assert lab.widgets.speedup(stage).verdict.untimed is speeds.Untimed.NOT_RECORDED_YET
    assert lab.widgets.tuning(stage).verdict.untimed is speeds.Untimed.NOT_RECORDED_YET


def test_speed_is_in_bytes_and_of_cases_that_are_recorded(monkeypatch):
    def at_2_tb_per_s(contender, case):
        ms, tunables = case.least_bytes / 2e9, dict(contender.overrides)
        return Measurement(contender.name, tunables, case, ms, {"SDPA cuDNN": 3 * ms}, 0, "", 1)

    races = suites.everything().items()
    record(monkeypatch, [at_2_tb_per_s(each, case) for case, field in races for each in field])
    for stage in STAGES:
        panel, tuned = lab.widgets.speedup(stage), lab.widgets.tuning(stage)
        assert panel.verdict.times[stage].tb_per_s == pytest.approx(2)
        ours, peer = (line.get_ydata() for line in panel._figure.axes[0].lines[:2])
        assert [*ours, *peer] == pytest.approx([2] * 5 + [2 / 3] * 5)
        _, variants = suites.variants_of(lab.stage(stage))
        assert list(tuned.verdict.times) == [each.label for each in variants]
    speedups = [bar.get_width() for bar in panel._figure.axes[1].patches]
    assert speedups == pytest.approx([3] * 6)  # with the two on an FP8 cache
