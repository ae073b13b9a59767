"""Whole programs: `llmspeed-lab run`, and a cell with a main()."""

import re
import signal

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.jit.target import Target
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.options import Options
from llmspeed_lab.own.programs import run_program

pytestmark = pytest.mark.slow

PROGRAM = r"""#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <sizes.h>

struct Buffer {
  T* data;
  Buffer() { printf("begin\n"), cudaMalloc(&data, THREADS * STRIDE * sizeof(T)); }
  ~Buffer() { cudaFree(data), printf("end\n"); }
} buffer;

__global__ void spread(T* x, int shift) {
  x[threadIdx.x * STRIDE + shift] = threadIdx.x;
  if (threadIdx.x == 0) printf("kernel\n");
}

int main(int argc, char* argv[]) {
  for (int i = 1; i < argc; ++i) fprintf(stderr, "[%s]", argv[i]);
  const int number = argc > 2 ? atoi(argv[2]) : 0;
  spread<<<1, THREADS>>>(buffer.data, argc > 1 && argv[1][0] == 's' ? number : 0);
  cudaDeviceSynchronize();
  if (argc > 1 && argv[1][0] == 'e') exit(number);
  if (argc > 1 && argv[1][0] == 'k') raise(SIGTERM);
  if (argc > 1 && argv[1][0] == 'r') return number;
}
"""
PRINTED = "begin\nkernel\nend\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my programs")
    (folder / "spread.cu").write_text(PROGRAM)
    (folder / "headers").mkdir()
    (folder / "headers" / "sizes.h").write_text("#define THREADS 32\n")
    return folder


@pytest.fixture
def run(folder, capfd, monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_PROGRESS", "0")

    def run(*words, device="cpu"):
        flags = ["-I", str(folder / "headers"), "-DT=float", "-D", "STRIDE=(1 + 1)"]
        flags += ["--emulator"] * (device == "cpu")
        status = main(["run", str(folder / "spread.cu"), *flags, *words])
        return status, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "status"),
    [([], 0), (["return", "3"], 3), (["exit", "4"], 4), (["--trace", "a b", ""], 0)],
)
def test_a_program_has_its_arguments_outputs_and_status(run, device, words, status):
    echoed = "".join(f"[{word}]" for word in words)
    assert run("--", *words, device=device) == (status, PRINTED, echoed)


def test_a_signal_gives_a_shells_status(run, device):
    status, out, errors = run("kill", device=device)
    assert (status, out) == (128 + signal.SIGTERM, "begin\nkernel\n")
    assert "ended by a signal: Terminated" in errors


def test_a_fault_names_the_programs_own_file(run):
    status, out, errors = run("shift", "2")
    assert (status, out) == (1, "begin\nkernel\n")
    assert re.search(r"out-of-bounds .* at spread.cu:14, .*\n  spread.cu:14: x\[", errors)


@pytest.mark.parametrize("words", [[], ["exit", "0"]])
def test_a_trace_counts_by_line(run, words):
    status, out, _ = run("--trace", *words)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert [row[-2:] for row in rows if row[:1] in (["spread.cu:14"], ["All"])] == [["1", "8"]] * 2


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("__global__ void k() {}", [], "has no main()"),
        ("int main() {\n  oops;\n}", [], "bad.cu:2: "),
        ("void missing();\nint main() { missing(); }", [], "cannot build your program"),
        ("int main() {}", ["-I", "nowhere"], "nowhere: it is not a folder"),
        ("int main() {}", ["-D", "2x=1"], "'2x' cannot be the name of a macro"),
        (None, [], "does not exist"),
    ],
)
def test_what_cannot_be_run(tmp_path, capfd, text, flags, message):
    if text:
        (tmp_path / "bad.cu").write_text(text)
    assert main(["run", str(tmp_path / "bad.cu"), *flags]) != 0
    assert message in capfd.readouterr().err


@pytest.fixture
def cell(folder, shell):
    flags = f"-I '{folder}/headers' -DT=float -D STRIDE=2"
    return lambda rest: shell.run_cell_magic("cuda", f"{flags} {rest}", PROGRAM)


def test_a_cell_with_a_main_runs_it(cell, capsys):
    assert cell("-- 'a b'") is None
    assert capsys.readouterr().out == "begin\n[a b]kernel\nend\n"
    with pytest.raises(lab.KernelError, match="ended with status 3"):
        cell("-- return 3")
    with pytest.raises(lab.KernelError, match=r"out-of-bounds .* your_kernel.cu:15"):
        cell("--emulator -- shift 2")


@pytest.mark.full
def test_a_program_is_built_for_a_gpu_without_one(folder, nvcc, monkeypatch):
    monkeypatch.setattr(Target, "toolkit", lambda _: nvcc)
    contents = Contents(
        folder / "spread.cu", Options.checked({"T": "int", "STRIDE": 1}, folder / "headers")
    )
    assert run_program(contents, ["return", "5"], Target(torch.device("cuda"), 90, 1)).status == 5
