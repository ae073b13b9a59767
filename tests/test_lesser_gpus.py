"""A GPU that is too old, has no nvcc, or lacks SDPA's fast backends still gets every panel."""

import functools
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.doctor import examine
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.peers import SDPA_CUDNN, SDPA_FLASH, SDPA_MATH
from llmspeed_lab.jit import driver
from llmspeed_lab.jit.target import Target, architecture, ask_the_driver, default_device, target_for
from tests.support import fork_python
from tests.test_widgets import words_of


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def pretend_to_have(monkeypatch, name, major, minor):
    gpu = SimpleNamespace(
        name=name, major=major, minor=minor, total_memory=16 * 2**30, multi_processor_count=40
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device=None: gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (major, minor))


def test_a_gpu_that_is_too_old_gets_a_message_and_the_emulator(monkeypatch):
    pretend_to_have(monkeypatch, "Tesla V100", 7, 0)
    findings = {finding.topic: finding for finding in examine()}
    assert "V100, sm_70" in findings["GPU"].text
    assert "run on the emulator" in findings["GPU"].text
    assert findings["GEMM, emulator"].status == "ok"
    assert not any(finding.status == "fault" for finding in findings.values())
    assert lab.widgets.correctness("gemm/naive").verdict.result.is_cpu
    assert "GPU is not an NVIDIA sm_75 or later" in words_of(lab.widgets.climb())


@pytest.mark.parametrize(("major", "minor"), [(10, 1), (10, 7), (13, 0)])
def test_a_gpu_that_the_table_lacks_runs_the_portable_stages(monkeypatch, major, minor):
    pretend_to_have(monkeypatch, "A new card", major, minor)
    target = target_for(default_device())
    running = [stage for stage in lab.stages() if stage.variants(target)]
    assert running == [stage for stage in lab.stages() if not stage.hopper_only]
    assert lab.check_launch(32, 256, arch=target.arch).fits
    assert f"sm_{major}{minor}" in lab.widgets.resources("gemm/naive").markup
    with pytest.raises(lab.InputError, match="arch is 'sm_140'"):
        lab.check_launch(32, 256, arch="sm_140")


def test_the_limits_of_such_a_gpu_are_the_drivers(monkeypatch):
    pretend_to_have(monkeypatch, "A new card", 10, 7)
    answers = {39: 1024, 97: 227 * 1024, 106: 16, 111: 1024}
    monkeypatch.setattr(driver, "gpu_attribute", lambda attribute, index: answers[attribute])
    monkeypatch.setattr("llmspeed_lab.jit.target.ask_the_driver", ask_the_driver.__wrapped__)
    assert target_for(default_device()).max_shared_bytes == 227 * 1024
    assert lab.check_launch(32, 32, arch=107).blocks_by["block slots"] == 16
    assert lab.check_launch(32, 256, arch=107).blocks == 4


@pytest.mark.gpu
def test_the_driver_and_the_table_agree():
    major, minor = torch.cuda.get_device_capability()
    asked, listed = ask_the_driver.__wrapped__(0), architecture(major * 10 + minor)
    assert replace(asked, shared_unit=listed.shared_unit) == listed


def test_a_gpu_with_no_nvcc_is_told_so(monkeypatch, tmp_path):
    pretend_to_have(monkeypatch, "Tesla T4", 7, 5)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert "because nvcc is missing" in words_of(lab.widgets.climb())


@pytest.mark.slow
def test_a_cuda_build_of_torch_with_no_gpu_builds_in_silence(tmp_path):
    code = (
        "import torch; torch.cuda._is_compiled = lambda: True; torch.version.cuda = '13.0'\n"
        "torch.cuda.is_available = lambda: False\n"
        "from llmspeed_lab.jit.libraries import library_for\n"
        "from llmspeed_lab.jit import recipes\n"
        "compiler = recipes.find_host_compiler()\n"
        "print(library_for(recipes.Recipe('toy', '', {'toy.cpp': ''}, (), compiler)).exists())"
    )
    python = fork_python(code, CUDA_HOME=tmp_path, LLMSPEED_LAB_CACHE=tmp_path)
    assert python.communicate() == ("True\n", "")


def test_sdpas_unfused_backend_stands_in_when_no_other_runs():
    case = AttentionCase(1, 1, 16, 64)
    inputs = case.make_inputs(torch.device("cpu"))
    assert SDPA_MATH not in case.peers(inputs)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        assert list(case.peers(inputs)) == [SDPA_MATH]


def assert_compared_with_the_efficient_backend():
    timed = lab.widgets.speedup("attention/flash_mma").verdict.times["attention/flash_mma"]
    assert list(timed.peer_ms) == ["SDPA efficient"]
    bars = lab.widgets.climb().verdict.races["attention"].bars
    assert [bar.name for bar in bars if bar.name.startswith("SDPA")] == ["SDPA efficient"]
    assert "% of SDPA efficient</b>" in lab.widgets.standing("attention/flash").markup


def test_panels_draw_speeds_that_lack_flash_and_cudnn(monkeypatch):
    lacking = (SDPA_FLASH, SDPA_CUDNN)
    measurements = [
        replace(each, peer_ms={p: ms for p, ms in each.peer_ms.items() if p not in lacking})
        for each in recorded().measurements
    ]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(speeds, "recorded", lambda: replace(recorded(), measurements=measurements))
    assert_compared_with_the_efficient_backend()


@pytest.mark.gpu
def test_panels_time_what_is_left_with_flash_and_cudnn_off(monkeypatch):
    fresh = functools.cache(speeds.LiveSpeeds)  # what other tests have measured has those peers
    monkeypatch.setattr(speeds, "_live_speeds", fresh)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        assert_compared_with_the_efficient_backend()


@pytest.mark.parametrize(
    ("name", "arch", "kind"),
    [("gemm/fp8", 90, "cuda"), ("gemm/fp8", 89, "cpu"), ("gemm/mma", 75, "cuda")],
)
def test_a_stages_best_device_is_one_that_runs_it(name, arch, kind, monkeypatch):
    gpu = Target(torch.device("cuda", 0), arch, 1)
    monkeypatch.setattr("llmspeed_lab.core.stage.usable_target", lambda: gpu)
    assert lab.stage(name).best_device.type == kind
