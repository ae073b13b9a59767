"""`llmspeed-lab profile` and the recorded profiles, with a fake ncu and, on a GPU, the real one."""

import os
import sys

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import nsight, profiles
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.cli import main
from llmspeed_lab.cli import profile as command
from llmspeed_lab.core.registry import cuda_stages, families
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.lessons.debugging.pictures import RULES
from llmspeed_lab.measure import children, crashes
from llmspeed_lab.widgets import debugging
from tests.support import ROOT
from tools import record_profiles, refresh_docs

H100 = Target(torch.device("cuda"), 90, 132)
SIMPLE_GEMMS = ("gemm/naive", "gemm/coalesced", "gemm/tiled")
SECTORS = ("global_load_sectors", "global_store_sectors")


@pytest.fixture
def fake_ncu(tmp_path, monkeypatch):
    """On PATH, on a machine that seems to have a GPU and builds nothing for it."""
    ncu = tmp_path / "ncu"
    ncu.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{ROOT}/tests/fake_ncu.py" "$@"\n')
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(command, "target_for", lambda device: H100)
    for module in (command, record_profiles):
        monkeypatch.setattr(module, "build_all", list)


@pytest.fixture
def fake_record(fake_ncu, tmp_path, monkeypatch):
    path = tmp_path / "profiles.json"
    chosen = [lab.stage("gemm/tiled"), lab.stage("attention/naive")]
    monkeypatch.setattr(profiles, "PROFILES_PATH", path)
    monkeypatch.setattr(record_profiles, "cuda_stages", lambda arch: chosen)
    monkeypatch.setattr(record_profiles, "require_gpu", lambda: H100)
    monkeypatch.setattr(record_profiles, "describe_machine", lambda gpu: recorded().machine)
    monkeypatch.setattr(record_profiles, "run_crashes", lambda: {"late error": "<b>oops"})
    monkeypatch.setattr(debugging, "usable_gpu", lambda: None)
    record_profiles.main(["--raw", str(tmp_path / "raw")])
    return path


def test_profile_prints_and_saves(fake_ncu, tmp_path, capsys):
    report = tmp_path / "100%h.ncu-rep"
    assert main(["profile", "attention/tiled", "--size", "512", "--output", str(report)]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "attention/tiled on B=2 H=8 N=512 D=64 fp16" in words
    assert "store_weights weigh_values" in words
    assert "Time, ms 1.25 1.25" in words
    assert "Occupancy over 60% 12.3% 12.3% L2 hit rate over 60% n/a n/a" in words
    assert "long_scoreboard a load from global memory 60% store_weights barrier" in words
    assert report.exists()


def test_a_refused_metric_is_left_out(fake_ncu, monkeypatch, capsys):
    monkeypatch.setenv("FAKE_NCU", "strict")
    assert main(["profile", "gemm/mma"]) == 0
    assert "75.0% Tensor-core use n/a" in " ".join(capsys.readouterr().out.split())


def assert_refuses(capsys, arguments, message):
    assert main(["profile", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("mode", "arguments", "message"),
    [
        ("forbidden", ["gemm/mma"], "(ERR_NVGPUCTRPERM): run as root"),
        ("crash", ["gemm/mma"], "OutOfMemoryError: no room"),
        ("", ["gemm/best"], "no stage 'gemm/best'"),
        ("", ["gemm/mma", "--dtype", "fp32"], "needs fp16 or bf16"),
        ("", ["gemm/mma", "--causal"], "is for attention"),
        ("", ["gemm/mma", "--output", "missing/x.ncu-rep"], "cannot write"),
    ],
)
def test_a_failure_is_one_line(fake_ncu, monkeypatch, capsys, mode, arguments, message):
    monkeypatch.setenv("FAKE_NCU", mode)
    assert_refuses(capsys, arguments, message)


def test_without_ncu(fake_ncu, monkeypatch, capsys):
    monkeypatch.setattr(children.shutil, "which", lambda *_, **__: None)
    assert_refuses(capsys, ["gemm/mma"], "ncu is not on PATH: install")


def test_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_refuses(capsys, ["gemm/mma"], "needs an NVIDIA GPU")


def test_every_stage_gets_its_own_kernels(fake_ncu):
    jobs = [job for stage in cuda_stages() for job in profiles.jobs_for(stage, H100)]
    table = nsight.collect(jobs)
    kernels = dict(zip((job.stage for job in jobs), nsight.parse(table, jobs), strict=True))
    assert [each.kernel for each in kernels["gemm/mma"]] == ["gemm_mma"]
    assert len(kernels["attention/backward"]) == 4  # the forward, the rows' terms, and two passes
    assert nsight.total_counts(kernels["attention/naive"])["bank_conflicts"] == 3 * 2**20
    with pytest.raises(lab.LabError, match=f"lacks a launch of {jobs[2].kernel_names[0]}"):
        nsight.parse(table, jobs[1:])


def test_the_record_can_be_remade_from_the_raw_output(fake_record, tmp_path, monkeypatch):
    monkeypatch.delattr(record_profiles, "require_gpu")
    again = tmp_path / "again.json"
    record_profiles.main(["--from-raw", str(tmp_path / "raw"), "--output", str(again)])
    assert again.read_text() == fake_record.read_text()


def bars_of(panel):
    return [bar.get_width() for axes in panel._figure.axes for bar in axes.patches]


def test_docs_and_lesson_show_the_record_or_its_absence(fake_record):
    assert "| `gemm/tiled` | 32,768 / 1,048,576 |" in refresh_docs.tracer()
    record = profiles.recorded_profiles()
    assert "Nsight Compute 2025.3" in record.provenance()
    assert len(bars_of(lab.widgets.picture("rules_of_thumb"))) == len(RULES) * len(record.stages)
    assert bars_of(lab.widgets.picture("stalls").set(stage="gemm/tiled"))[0] == pytest.approx(60)
    assert "&lt;b&gt;oops" in lab.widgets.crash("late error").markup
    fake_record.unlink()
    assert bars_of(lab.widgets.picture("rules_of_thumb")) == []
    assert "no transcript is recorded" in lab.widgets.crash("late error").markup


def test_a_transcript_names_no_folder(monkeypatch):
    output = "at look_up+0x90 in /home/ada/.cache/your_kernel.cu:3, see https://nvidia.com/a/b"
    monkeypatch.setattr(crashes, "run_child", lambda *_, **__: (0, output))
    expected = "at look_up+0x90 in your_kernel.cu:3, see https://nvidia.com/a/b"
    assert crashes.CRASHES["late error"].run() == expected


@pytest.fixture
def fake_sanitizer(tmp_path, monkeypatch):
    """Puts a shell script on PATH in its place."""

    def install(script):
        program = tmp_path / "compute-sanitizer"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


def test_the_sanitizer_is_told_to_wait_for_a_slow_start(fake_sanitizer):
    fake_sanitizer('echo "$@"')
    assert " --launch-timeout 0 " in crashes.CRASHES["sanitizer"].run()


def test_a_missing_transcript_is_explained(fake_sanitizer, monkeypatch):
    fake_sanitizer("sleep 600")
    monkeypatch.setattr(crashes, "_MOST_SECONDS", 0.2)
    with pytest.warns(UserWarning, match="left no transcript: compute-sanitizer did not end"):
        assert crashes.CRASHES["sanitizer"].run() is None


def test_a_child_that_hangs_is_ended():
    with pytest.raises(lab.LabError, match="did not end"):
        children.run_child(["sh", "-c", "sleep 600 & wait"], {}, seconds=0.2)


def test_the_shipped_record_agrees_or_says_why_not():
    shipped = profiles.recorded_profiles()
    if shipped is None:
        pytest.skip(profiles.NOT_RECORDED)
    assert shipped.transcripts.keys() == crashes.CRASHES.keys()
    differing = {p.job.stage for p in shipped.stages if p.counted_by_ncu != p.counted_by_tracer}
    assert {name for family in families() for name in family.tracer_notes} == differing
    for each in shipped.stages:
        if each.job.stage in SIMPLE_GEMMS:
            assert all(each.counted_by_ncu[n] == each.counted_by_tracer[n] for n in SECTORS)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.skipif(not children.find_cuda_tool("ncu"), reason="needs Nsight Compute")
def test_the_tracers_sectors_are_the_hardwares():
    gpu = target_for(torch.device("cuda", 0))
    jobs = [profiles.jobs_for(lab.stage(name), gpu)[1] for name in SIMPLE_GEMMS]
    build_all(job.kernel(gpu) for job in jobs)
    for job, kernels in zip(jobs, nsight.parse(nsight.collect(jobs), jobs), strict=True):
        counted, traced = nsight.total_counts(kernels), profiles.traced_counts(job)
        assert [counted[name] for name in SECTORS] == [traced[name] for name in SECTORS]


@pytest.mark.gpu
@pytest.mark.skipif(not children.find_cuda_tool("compute-sanitizer"), reason="needs the sanitizer")
def test_the_crashes_go_as_the_lesson_says():
    transcripts = crashes.run_crashes()
    assert "out, 4)\n>>> values = out.tolist()\n" in transcripts["late error"]
    assert transcripts["late error"].count("CUDA error: ") == 2  # which, depends on what lies there
    assert "out, 4)\nKernelError" in transcripts["launch blocking"]
    assert "ERROR SUMMARY: 0 errors" in transcripts["sanitizer"]
    assert "Invalid __global__ read" in transcripts["sanitizer, no caching"]
