"""The loader survives what `torch.utils.cpp_extension.load` alone does not."""

import ctypes
import os
import select
import shutil
import signal
import struct
import time
from dataclasses import replace

import pytest
import torch
from torch.utils import cpp_extension

import llmspeed_lab as lab
from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.jit import builder, toolchain
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.libraries import library_for
from llmspeed_lab.jit.recipes import Recipe, gpu_recipe
from llmspeed_lab.jit.sources import take_snapshot
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.jit.toolkits import Toolkit
from llmspeed_lab.progress import reporting_to
from tests.support import ROOT, fork_python, output_of, start_python

KERNEL = f"""#include "{CUDA_DIRECTORY}/common/launch.cuh"
#include "value.cuh"
__global__ void fill(int* out) {{ *out = VALUE; }}
EXPORT int launch(int* const* out, cudaStream_t stream) {{
  fill<<<1, 1, 0, stream>>>(*out);
  return cudaGetLastError();
}}
"""
BUILD_AND_CALL = "from tests.test_jit import answer; print(answer())"


def toy(source='extern "C" int answer() { return 42; }'):
    return Recipe("toy", "a toy", {"toy.cpp": source}, (), toolchain.find_host_compiler())


def answer():
    return ctypes.CDLL(library_for(toy())).answer()


class WatchedCompiler:
    """Named in CXX. It notes each compilation, and stalls in it for as long as it is told to."""

    def __init__(self, folder):
        self.path, self.stall, self._calls = folder / "c++", folder / "stall", folder / "calls"
        self._calls.touch()
        self.path.write_text(
            f"""#!/bin/sh
case " $* " in *" -c "*)
  echo >> '{self._calls}'
  while [ -e '{self.stall}' ]; do sleep 0.05; done;;
esac
exec '{toolchain.find_host_compiler().path}' "$@"
"""
        )
        self.path.chmod(0o755)

    @property
    def compilations(self):
        return self._calls.read_text().count("\n")

    def wait_until_compiling(self):
        deadline = time.monotonic() + 120
        while not self.compilations:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.fixture
def compiler(cache, tmp_path, monkeypatch):
    watched = WatchedCompiler(tmp_path)
    monkeypatch.setenv("CXX", str(watched.path))
    yield watched
    watched.stall.unlink(missing_ok=True)


@pytest.fixture
def fill(cache, tmp_path, device):
    """Writes a header, and returns what a kernel that includes it computes."""
    (tmp_path / "fill.cu").write_text(KERNEL)
    out = torch.zeros(1, dtype=torch.int32, device=device)
    kernel = kernel_for("fill", tmp_path / "fill.cu", {}, target_for(out.device))

    def run(header):
        (tmp_path / "value.cuh").write_bytes(header)
        time.sleep(0.15)  # a GPU kernel looks for edits ten times a second
        kernel.launch(struct.pack("P", out.data_ptr()), [out])
        return out.item()

    return run


def test_an_edited_header_takes_effect_in_the_same_process(fill):
    values = [fill(b"constexpr int VALUE = %d;" % value) for value in (1, 2, 1)]
    assert values == [1, 2, 1]


def test_a_header_as_windows_saves_it(fill):
    assert fill(b"\xef\xbb\xbf#pragma once\r\n// caf\xe9\r\nconstexpr int VALUE = 7;\r\n") == 7


def test_a_failed_build_shows_its_error_again_and_never_an_older_library(fill):
    assert fill(b"constexpr int VALUE = 1;") == 1
    for _ in range(2):
        with pytest.raises(lab.BuildError, match=r"value\.cuh[:(]2\b.*error.*nonsense"):
            fill(b"\nconstexpr int VALUE = nonsense;")
    assert fill(b"constexpr int VALUE = 3;") == 3


def test_a_library_that_does_not_load_is_not_kept(cache):
    recipe = toy('extern "C" { extern int missing; int answer() { return missing; } }')
    for _ in range(2):
        with pytest.raises(lab.BuildError, match="missing"):
            library_for(recipe)


@pytest.mark.slow
def test_a_killed_build_does_not_block_the_next(compiler, cache):
    compiler.stall.touch()
    victim = fork_python(BUILD_AND_CALL)
    compiler.wait_until_compiling()
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    assert list(cache.glob("toy-*/attempt-*/lock")), "the kill should leave torch's lock behind"
    compiler.stall.unlink()
    assert answer() == 42
    assert not list(cache.glob("toy-*/attempt-*"))


@pytest.mark.slow
def test_an_interrupted_build_runs_again_in_the_same_process(compiler):
    compiler.stall.touch()
    code = f"""
import os, signal
from tests.test_jit import answer
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    answer()
except KeyboardInterrupt:
    os.unlink({str(compiler.stall)!r})
    print(answer())
"""
    process = fork_python(code)
    compiler.wait_until_compiling()
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "42"


@pytest.mark.slow
def test_two_processes_share_one_build(compiler):
    compiler.stall.touch()
    processes = [fork_python(BUILD_AND_CALL, LLMSPEED_LAB_PROGRESS=1) for _ in range(2)]
    for process in processes:  # both have found the cache empty
        assert select.select([process.stderr], [], [], 120)[0]
        while "Building a toy" not in (line := process.stderr.readline()):
            assert line
    compiler.stall.unlink()
    assert [output_of(process) for process in processes] == ["42", "42"]
    assert compiler.compilations == 1


@pytest.mark.slow
@pytest.mark.parametrize("builds_runtime", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_read_only_install_under_a_folder_with_a_space(
    cache, hasty_compiler, tmp_path, device, builds_runtime
):
    site = tmp_path / "my packages"
    shutil.copytree(ROOT / "llmspeed_lab", site / "llmspeed_lab")
    for path in site.rglob("*"):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in site.rglob("*")}
    code = f"""
import torch, llmspeed_lab as lab
a = torch.ones(2, 2, device={device!r})
print(lab.stage("gemm/naive")(a, a).sum().item(), lab.__file__)
"""
    read_only = {"PYTHONPATH": site, "PYTHONDONTWRITEBYTECODE": 1}
    other_compiler = {"CXX": hasty_compiler} if builds_runtime else {}
    printed = output_of(start_python(code, **other_compiler, **read_only))
    assert printed == f"8.0 {site}/llmspeed_lab/__init__.py"
    # Permissions do not stop root, so check that nothing was written.
    assert {path: path.stat().st_mtime_ns for path in site.rglob("*")} == before


@pytest.mark.parametrize("name", ["it's $HOME; a:b", "ünï cödé"])
def test_a_cache_path_is_only_text(name, cache, monkeypatch, fill):
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(cache.rename(cache.with_name(name))))
    assert fill(b"constexpr int VALUE = 5;") == 5


def test_an_unusable_cache_names_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(lab.BuildError, match="name a writable folder in LLMSPEED_LAB_CACHE"):
        answer()


def test_a_cached_library_needs_no_ninja(cache, monkeypatch):
    assert answer() == 42
    monkeypatch.setattr(toolchain, "find_program", lambda name: None)
    assert answer() == 42
    with pytest.raises(lab.BuildError, match="pip install ninja"):
        library_for(toy("int other;"))


def test_ninja_need_not_be_on_the_path(cache, tmp_path, monkeypatch):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("as", "ld"):
        (tools / name).symlink_to(shutil.which(name))
    recipe = toy()
    monkeypatch.setenv("PATH", str(tools))
    assert ctypes.CDLL(library_for(recipe)).answer() == 42


def test_a_build_leaves_the_settings_as_they_were(cache, capfd):
    def settings():
        return dict(os.environ), [getattr(cpp_extension, name) for name in builder.REPLACEMENTS]

    before, messages = settings(), []
    with reporting_to(messages.append):
        answer()
    assert settings() == before
    assert messages == ["Building a toy ...", ""]
    assert capfd.readouterr() == ("", "")
    assert "toy.cpp" in next(cache.glob("toy-*/build.log")).read_text()


def test_the_digest_covers_source_defines_architecture_and_toolchain(tmp_path):
    toolkit = Toolkit(tmp_path, (13, 0), tmp_path, frozenset({86, 90}), toy().compiler)
    hopper = Target(torch.device("cuda", 0), 90, 132)
    (tmp_path / "k.cu").write_text('#include "k.cuh"')
    (tmp_path / "k.cuh").write_text("source")
    source = take_snapshot(tmp_path / "k.cu")
    (tmp_path / "k.cuh").write_text("edited")
    edited = take_snapshot(tmp_path / "k.cu")
    base = gpu_recipe("k", source, {"TILE": 8}, hopper, toolkit)
    others = [
        gpu_recipe("k", edited, {"TILE": 8}, hopper, toolkit),
        gpu_recipe("k", source, {"TILE": 16}, hopper, toolkit),
        gpu_recipe("k", source, {"TILE": 8}, replace(hopper, arch=86), toolkit),
        gpu_recipe("k", source, {"TILE": 8}, hopper, replace(toolkit, version=(13, 1))),
        replace(base, compiler=replace(base.compiler, version=(99, 0))),
    ]
    assert len({recipe.entry for recipe in [base, *others]}) == 6
    assert "-gencode=arch=compute_90a,code=sm_90a" in base.flags
