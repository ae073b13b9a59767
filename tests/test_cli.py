"""The command line."""

import json

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.jit.target import target_for
from tests.support import stages_of


@pytest.fixture
def run(capsys):
    def run(command):
        status = main(command.split())
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("frobnicate", "No such command"),
        ("build", "name the stages"),
        ("build gemm/fast", "no stage 'gemm/fast'"),
        ("build [bold]x", "no stage '[bold]x'"),
        ("bench gemm --sizes 12x34", "needs MxNxK"),
        ("bench gemm --sizes 64 0x1x1", "'0x1x1'"),
        ("bench gemm --dtype fp8", "--dtype"),
        ("bench gemm --dtype fp32 --stages gemm/mma", "not a stage for gemm in fp32"),
        ("bench gemm --output no/such/folder.json", "cannot write"),
        ("bench gemm --output .", "is a folder"),
        ("bench attention --seq-lengths 512 many", "--seq-lengths"),
        ("bench attention --head-dim 257", "--head-dim"),
        ("bench attention --iterations 0", "--iterations"),
        ("bench gemm --suite awkward --dtype fp32", "leave out --suite or --dtype"),
        ("bench generation --models gpt2", "must be one of tiny, "),
        ("bench decode --suite awkward", "must be one of sizes, decode, fp8_decode"),
        ("bench decode --stages gemm/mma", "not a stage for decode"),
        ("bench record --stages gemm/fast", "no stage"),
    ],
)
def test_bad_input_is_one_line(run, command, message):
    status, out, errors = run(command)
    assert status != 0
    assert not out
    assert errors.count("\n") == 1
    assert message in errors


@pytest.mark.parametrize("command", ["gemm", "attention --seq-lengths 512 1024", "fp8", "record"])
def test_benchmarks_refuse_to_time_the_emulator(run, command, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, _, errors = run(f"bench {command} --output {tmp_path}/results.json")
    assert status == 1
    assert "need an NVIDIA GPU" in errors
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["bench gemm", "bench attention", "bench record", "profile gemm/naive"]
)
@pytest.mark.parametrize(
    "content",
    [
        b'{"cells": [], "nbformat": 4}',
        b'{"format_version": 1, "grades": []}',
        b'{"format_version": 2, "measurements": []}',
        b"[1, 2]",
        b"\x89PNG\r\n",
    ],
)
def test_an_output_never_replaces_a_file_of_another_kind(run, command, content, tmp_path):
    (mine := tmp_path / "mine.json").write_bytes(content)
    (tmp_path / "link.json").symlink_to(mine)
    for path in (mine, tmp_path / "link.json", "/dev/null"):
        status, _, errors = run(f"{command} --output {path}")
        assert status == 1
        assert "exists, and is not" in errors
    assert mine.read_bytes() == content


def test_doctor(run):
    status, out, _ = run("doctor")
    assert status == 0
    topics = [
        "Python",
        "torch",
        "driver",
        "GPU",
        "nvcc",
        "compiler",
        "ninja",
        "agrees with float64",
    ]
    assert all(topic in out for topic in [*topics, *(stage.name for stage in lab.stages())])


def test_doctor_gives_the_remedy_for_a_fault(run, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status, out, errors = run("doctor")
    assert status == 1
    assert "install g++ or clang++" in out
    assert errors.count("\n") == 1


@pytest.mark.slow
def test_build_and_clear(run, cache):
    status, out, _ = run("build gemm/naive --verbose")
    assert status == 0
    assert "3 kernels" in out
    assert "-DELEMENT=bf16" in out
    assert len(list(cache.glob("gemm_naive-*/library.so"))) == 3
    assert run("cache clear")[0] == 0
    assert not any(cache.iterdir())


def names_on_this_gpu(family):
    gpu = target_for(torch.device("cuda", 0))
    return [stage.name for stage in stages_of(family) if stage.runs_on(gpu, torch.float16)]


@pytest.mark.gpu
def test_bench_attention(run, tmp_path):
    status, out, _ = run(
        "bench attention --seq-lengths 128 256 --batch-size 2 --num-heads 8 --head-dim 64 "
        f"--dtype fp16 --causal --warmup 1 --iterations 2 --output {tmp_path}/results.json"
    )
    assert status == 0
    assert all(word in out for word in ("TFLOP/s", "vs SDPA math", "Memory saved", "flash_mma"))
    rows = json.loads((tmp_path / "results.json").read_text())["measurements"]
    assert [row["stage"] for row in rows] == 2 * names_on_this_gpu("attention")
    assert rows[-1]["saved_bytes"] == 2 * 8 * 256 * 256 * 4
    assert rows[-1]["speedup"].keys() >= {"SDPA efficient", "SDPA math"}


@pytest.mark.gpu
def test_bench_gemm(run, tmp_path):
    status, out, _ = run(f"bench gemm --sizes 256x128x64 --iterations 2 --output {tmp_path}/r.json")
    assert status == 0
    assert "of cuBLAS" in out
    rows = json.loads((tmp_path / "r.json").read_text())["measurements"]
    assert [row["stage"] for row in rows] == names_on_this_gpu("gemm")


@pytest.mark.gpu
def test_bench_says_what_did_not_fit(run):
    status, _, errors = run(
        "bench attention --seq-lengths 500000 --num-heads 1 --stages attention/naive"
    )
    assert status == 1
    assert "needs 1.82 TiB" in errors
