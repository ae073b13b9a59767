"""The chart of the whole climb, drawn from a record in which every time is known."""

from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.core.registry import families, family
from llmspeed_lab.jit.target import Target
from llmspeed_lab.widgets.climb_panel import climb_panel

PEER_MS = {"a library": 4.0, "gemm/fp8": 1.0}


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def timed(stage, case):
    model = recorded().measurements[0]
    return replace(model, stage=stage.name, tunables={}, case=case, ms=2.0, peer_ms=PEER_MS)


def chart_of(stages):
    rows = [timed(stage, family(stage.family).headline) for stage in stages]
    return climb_panel(speeds.RecordedSpeeds(replace(recorded(), measurements=rows)))


def rates_in(race):
    return [(bar.name, bar.rate) for bar in race.bars]


def test_every_stage_has_one_bar_under_its_case():
    chart = chart_of(lab.stages())
    for each in families():
        race = chart.verdict.races[each.name]
        assert race.heading.endswith(str(each.headline))
        assert [bar.name for bar in race.bars] == [*(s.name for s in each.stages), "a library"]
    drawn = sorted(bar.get_width() for axes in chart._figure.axes for bar in axes.patches)
    bars = {(race.heading, bar) for race in chart.verdict.races.values() for bar in race.bars}
    assert drawn == sorted(bar.rate for _, bar in bars)


def test_a_stream_and_its_library_are_in_bytes_per_second():
    races = chart_of([lab.stage("attention/decode")]).verdict.races
    rate = family("decode").headline.least_bytes / 2e9
    assert rates_in(races["decode"]) == [("attention/decode", rate), ("a library", rate / 2)]
    assert rates_in(races["int8"]) == [("gemm/int8", None)]


def test_a_stage_with_no_library_stands_beside_the_bandwidth():
    race = climb_panel(speeds.RecordedSpeeds(recorded())).verdict.races["kv_cache"]
    assert rates_in(race)[1:] == [
        ("peak bandwidth", recorded().experiments["ceilings"]["memory TB/s"])
    ]


def test_a_t4_times_only_what_it_runs(monkeypatch):
    t4 = Target(torch.device("cuda", 0), 75, 40)
    monkeypatch.setattr(speeds, "describe_machine", lambda gpu: "T4")
    monkeypatch.setattr(
        speeds, "measure_case", lambda case, field, gpu: [timed(c.stage, case) for c in field]
    )
    races = climb_panel(speeds.LiveSpeeds(t4)).verdict.races
    shown = {bar.name for race in races.values() for bar in race.bars} - {"a library"}
    assert {"gemm/mma", "attention/backward", "attention/decode"} <= shown
    assert not any(lab.stage(name).hopper_only for name in shown)
    assert "fp8" not in races
