"""The chart of the whole climb, drawn from a record in which every time is known."""

import functools
from dataclasses import replace

import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds, suites
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure import peers
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets.climb_panel import HEIGHT_INCHES, draw_climb, headline_case
from llmspeed_lab.widgets.panel import Panel
from tests.test_widgets import words_of

PEER_MS = {"a library": 4.0, peers.DENSE_FP8: 1.0}


def timed(stage, case):
    model = recorded().measurements[0]
    return replace(model, stage=stage.name, tunables={}, case=case, ms=2.0, peer_ms=PEER_MS)


def chart_from(source):
    draw = functools.partial(draw_climb, size=suites.SIZES[-1], speeds=source)
    return Panel("The climb", draw, height=HEIGHT_INCHES)


def chart_of(stages):
    rows = [timed(stage, headline_case(stage.family)) for stage in stages]
    return chart_from(speeds.RecordedSpeeds(replace(recorded(), measurements=rows)))


def bars_of(chart):
    return [
        (label.get_text(), bar.get_width())
        for axes in chart._figure.axes
        if axes.patches
        for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    ]


def stages_in(chart):
    return sorted(name for name, _ in bars_of(chart) if "/" in name)


def test_every_stage_has_one_bar_under_its_case():
    chart = chart_of(lab.stages())
    assert stages_in(chart) == sorted(stage.name for stage in lab.stages())
    assert all(str(headline_case(stage.family)) in words_of(chart) for stage in lab.stages())


def test_a_stream_and_its_library_are_in_bytes_per_second():
    chart = chart_of([lab.stage("attention/decode")])
    rate = headline_case("decode").least_bytes / 2e9
    assert bars_of(chart) == [("attention/decode", rate), ("a library", rate / 2)]
    assert rounded(rate) in words_of(chart)
    assert "None of these has a time here" in words_of(chart)


def test_a_t4_times_only_what_it_runs(monkeypatch):
    t4 = Target(torch.device("cuda", 0), 75, 40)
    monkeypatch.setattr(speeds, "describe_machine", lambda gpu: "T4")
    monkeypatch.setattr(
        speeds, "measure_case", lambda case, field, gpu: [timed(c.stage, case) for c in field]
    )
    chart = chart_from(speeds.LiveSpeeds(t4))
    assert {"gemm/mma", "attention/backward", "attention/decode"} <= set(stages_in(chart))
    assert not any(lab.stage(name).hopper_only for name in stages_in(chart))
    assert "e4m3" not in words_of(chart)
