"""The kernels that lessons 13, 15 and 17 race, step by step."""

from types import SimpleNamespace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.gemm import GemmCase, steps
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure import checked_race
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.contender import Contender
from tests.support import checked

PROBES = {
    kernel.label: kernel
    for lesson in (steps.REGISTER_STEPS, steps.MMA_STEPS)
    for step in lesson.steps.values()
    for kernel in step.kernels.values()
    if kernel.fn in (steps.REGISTER_PROBE, steps.MMA_PROBE)
}


@pytest.mark.slow
@pytest.mark.parametrize("label", PROBES)
def test_a_probe_is_right(label):
    is_fp32 = PROBES[label].fn is steps.REGISTER_PROBE
    case = GemmCase(256, 128, 48, "fp32") if is_fp32 else GemmCase(136, 72, 264)
    inputs = case.make_inputs("cpu")
    assert judge(checked(PROBES[label].bound_to(case), *inputs), case.expected(*inputs))


@pytest.mark.parametrize("shape", [(100, 16), (128, 20)])
def test_the_register_probe_refuses_partial_tiles(shape):
    with pytest.raises(lab.KernelError):
        lab.trace(steps.REGISTER_PROBE, torch.ones(shape), torch.ones(shape[1], 128), step=2)


def test_a_gpu_races_only_the_steps_that_it_has_instructions_for():
    lessons = (steps.REGISTER_STEPS, steps.MMA_STEPS, steps.PERSISTENT_STEPS)
    able = {
        arch: sum(each.run_on(Target(torch.device("cuda"), arch, 40)) for each in lessons)
        for arch in (75, 86, 90, 120)
    }
    assert able == {75: 1, 86: 2, 90: 3, 120: 2}


def test_a_wrong_kernel_gets_no_time(monkeypatch):
    def race(calls, inputs, checks):
        for label, call in calls.items():
            checks[label](call(*inputs))
        return dict.fromkeys(calls, SimpleNamespace(ms=0.5))

    monkeypatch.setattr(checked_race, "race", race)
    case, cpu = GemmCase(8, 8, 8, "fp32"), torch.device("cpu")
    assert steps._race(steps.Step(case, {"mm": Contender("", torch.mm)}), cpu) == {"mm": 500}
    with pytest.raises(lab.KernelError, match="add is wrong on 8x8x8"):
        steps._race(steps.Step(case, {"add": Contender("", torch.add)}), cpu)


def test_a_narrower_thread_tile_alone_gets_a_step_that_is_deep_enough():
    case = GemmCase(128, 256, 40, "fp32")
    inputs = case.make_inputs("cpu")
    assert judge(lab.stage("gemm/register")(*inputs, thread_n=8), case.expected(*inputs))
