"""The CUDA stands by itself: each file compiles alone, and the headers serve any configuration."""

import re
import shlex
import subprocess
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_parts, cuda_stages
from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.emulator.frontend.tokens import spell, tokenize
from llmspeed_lab.jit.resources import SILENT_SLOWDOWN
from llmspeed_lab.jit.target import Target

SOURCES = sorted(CUDA_DIRECTORY.glob("*/*.cu"))
HEADERS = sorted(CUDA_DIRECTORY.glob("*/*.cuh"))
HOPPER = Target(torch.device("cuda", 0), 90, 132)
OF_A_WHOLE_SOURCE = {"ELEMENT", "OUTPUT"}


def nvcc_line(source):
    (line,) = re.findall(r"^   (nvcc .*?)\n\*/", source.read_text(), re.MULTILINE | re.DOTALL)
    return shlex.split(line.replace("\\\n", ""))


def run_nvcc(toolkit, words, folder):
    command = [toolkit.nvcc, "-ccbin", toolkit.compiler.path, *words]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


def each_source():
    """`make refresh` compiles every stage, so of their lines one of each form will do."""
    stages, forms = {stage.source for stage in cuda_stages()}, {}
    for source in reversed(SOURCES):
        form = frozenset(word for word in nvcc_line(source) if not word.startswith("-D"))
        form -= {source.name}
        is_covered = source in stages and forms.setdefault(form, source) != source
        yield pytest.param(source, id=source.name, marks=[pytest.mark.full] * is_covered)


@pytest.mark.slow
@pytest.mark.parametrize("source", list(each_source()))
def test_the_opening_comments_line_compiles_the_file_at_full_speed(source, nvcc, tmp_path):
    words = [*nvcc_line(source)[1:], "-Xptxas=-v", "-o", tmp_path / "kernel.o"]
    report = run_nvcc(nvcc, words, source.parent)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    assert not SILENT_SLOWDOWN.search(report)


@pytest.mark.parametrize("stage", cuda_stages() + cuda_parts(), ids=lambda stage: stage.name)
def test_that_line_builds_the_stages_main_variant(stage):
    line = nvcc_line(stage.source)
    given = dict(word[2:].split("=") for word in line if word.startswith("-D"))
    gpu = replace(HOPPER, arch=int(given.pop("ARCH")))
    wanted = {"MAX_SHARED_BYTES": gpu.max_shared_bytes, **stage.variants(gpu)[0].defines}
    assert given == {name: str(value) for name, value in wanted.items()}
    code = "-gencode=arch=compute_90a,code=sm_90a" if gpu.is_hopper else f"-arch=sm_{gpu.arch}"
    flags = ["-std=c++20", "-O3", "--expt-relaxed-constexpr", code, "-c", stage.source.name]
    assert [word for word in line if not word.startswith("-D")] == ["nvcc", *flags]


def test_a_header_may_be_included_twice():
    """The lab's builds paste each one in once, and so would not tell."""
    assert [header.name for header in HEADERS if "#pragma once" not in header.read_text()] == []


def test_no_header_reads_a_stages_settings():
    settings = {name for stage in cuda_stages() for name in stage.variants(HOPPER)[0].defines}
    assert {"BLOCK_M", "HEAD_DIM", "STAGES"} <= settings
    for header in HEADERS:
        code = spell(each for each in tokenize(header.read_text()) if each.kind != "string")
        own = set(re.findall(r"\b(?:int|bool|class) (\w+)|, (\w+) =", code))  # as in <int ROWS>
        own |= {tuple(re.findall(r"\w+", names)) for names in re.findall(r"enum [^}]*", code)}
        used = set(re.findall(r"(?<!::)\b\w+", code)) - {name for pair in own for name in pair}
        assert used & settings <= OF_A_WHOLE_SOURCE, header.name


@pytest.mark.slow
def test_one_source_holds_several_kernels_in_two_configurations_each(nvcc, tmp_path):
    gemm = {"BLOCK_M": 64, "STAGES": 4, "MULTICAST": 1, "BAND": 8, "B_BLOCK": 128, "TRICKLE": 0}
    decode = {"HEAD_DIM": 64, "QUERY_HEADS": 8, "WARPS": 4, "STEP": 16, "BUFFERS": 0, "RESIDENT": 1}
    kernels = [
        *(("gemm/fp8", gemm | {"BLOCK_N": n}) for n in (64, 128)),
        *(("attention/decode", decode | {"CACHE": cache}) for cache in (0, 1)),
    ]
    lines = [f'#include "{header}"' for header in HEADERS if header.name != "launchers.cuh"]
    lines.append("#include <float.h>")
    for number, (name, defines) in enumerate(kernels):
        defines = defines | {"launch": f"launch_{number}"}
        lines += [f"#define {macro} {value}" for macro, value in defines.items()]
        lines += [f"namespace kernel_{number} {{", f'#include "{lab.stage(name).source}"', "}"]
        lines += [f"#undef {macro}" for macro in defines]
    (tmp_path / "all.cu").write_text("\n".join(lines))
    flags = [*nvcc.flags(90, as_ptx=False), "--expt-relaxed-constexpr", "-DARCH=90"]
    flags += ["-DMAX_SHARED_BYTES=232448", "-DELEMENT=fp16", "-DOUTPUT=bf16"]
    run_nvcc(nvcc, [*flags, "-c", "all.cu"], tmp_path)
