"""A step's picture shows the gain that was timed, and makes none up."""

from dataclasses import replace

import pytest

import llmspeed_lab as lab
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds
from llmspeed_lab.lessons.drawing import steps


@pytest.mark.parametrize(
    ("times", "headline"),
    [
        ({"persistence: persistent=0": 250, "persistence: persistent=1": 200}, ": 1.25× the speed"),
        ({"persistence: persistent=0": 200, "persistence: persistent=1": 250}, ": 0.80× the speed"),
        ({}, ""),
    ],
)
def test_the_headline_is_the_ratio_of_the_times(times, headline, monkeypatch):
    results = replace(recorded(), experiments={"persistent_steps_us": times})
    monkeypatch.setattr(steps, "speeds_for", lambda: RecordedSpeeds(results))
    figure = lab.widgets.picture("persistence_gain")._figure
    assert figure.get_suptitle() == f"Persistent blocks{headline}"
