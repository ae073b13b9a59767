"""What a race checks of a reader's op, and the charts of its times. Neither takes a GPU."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.race_checks import checks_by_comparing
from llmspeed_lab.bench.results import Measurement, recorded
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.calls import Arguments
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import OpCase, Trials
from tests.own_ops.ops import EXAMPLES, matrix
from tests.test_widgets import words_of

RELU = lab.Op("relu", torch.relu, matrix)


def checks_of(op, fn):
    case = OpCase(Trials(op, torch.device("cpu")), 32)
    inputs, call = case.make_inputs("cpu"), case.bind(fn)
    checks = checks_by_comparing(case, {Contender("fn", fn): call}, Arguments(inputs, {}))
    return list(checks.values()), inputs


def test_the_timed_call_is_checked_too():
    (check,), (x,) = checks_of(RELU, torch.relu)
    check(x.relu())
    with pytest.raises(lab.KernelError, match="fn is wrong on size 32 fp32"):
        check(torch.full_like(x, torch.nan))


def test_a_call_that_changes_its_inputs_is_checked_on_fresh_ones():
    assert checks_of(RELU, torch.relu_)[0] == []
    assert checks_of(RELU, lambda x: x.relu_().clone())[0] == []
    with pytest.raises(lab.KernelError, match="its time means nothing"):
        checks_of(RELU, torch.abs_)
    in_place = EXAMPLES["in place"]
    with pytest.raises(lab.KernelError, match="its time means nothing"):
        checks_of(in_place.op, in_place.wrong)


@pytest.mark.parametrize(("name", "unit"), [("softmax", "TB/s"), ("four bits", "TFLOP/s")])
def test_times_are_drawn_in_the_ops_unit(name, unit, monkeypatch):
    def timed(case, field, gpu):
        ms = {"slower": 4.0}
        return [
            Measurement(c.name, {}, case, ms.get(c.name, 1.0), {EAGER: 2.0}, 0, "", 1)
            for c in field
        ]

    def slower(*inputs):
        return example.right(*inputs)

    example, gpu = EXAMPLES[name], Target(torch.device("cuda", 0), 90, 132)
    monkeypatch.setattr("llmspeed_lab.widgets.topic.usable_gpu", lambda: None)
    monkeypatch.setattr("llmspeed_lab.widgets.speedup_panel.usable_gpu", lambda: gpu)
    monkeypatch.setattr(speeds, "usable_gpu", lambda: gpu)
    monkeypatch.setattr(speeds, "_live_speeds", speeds.LiveSpeeds)
    monkeypatch.setattr(speeds, "describe_machine", lambda gpu: "GPU")
    monkeypatch.setattr(speeds, "measure_case", timed)
    ceilings = {"ceilings": lambda _: recorded().experiments["ceilings"]}
    monkeypatch.setattr(speeds, "all_experiments", lambda: ceilings)
    words = words_of(lab.widgets.speedup(example.right, family=example.op, baseline=slower))
    assert f"{unit}, 1.00 ms" in words
    assert "4.00× slower" in words
