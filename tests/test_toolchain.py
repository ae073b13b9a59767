"""Finding the tools on machines as readers have them. Each fake says what the real one says."""

import os
import re
import shutil
import warnings
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.plan import forget_plans
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit import toolkit_choice, toolkits
from llmspeed_lab.jit.recipes import nvcc_flags
from llmspeed_lab.jit.resources import compile_resources, warn_of_slowdown
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.toolchain import find_host_compiler
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile, toolkit_to_run

# pip's nvidia-cuda-nvcc 13.0.88 beside nvidia-cuda-crt 13.4.92.
COLABS = (
    'echo \'/tmp/tmpxft_probe.cudafe1.stub.c:13:218: error: macro "__cudaLaunch" passed 2 '
    "arguments, but takes just 1' >&2; exit 1"
)
UP_TO_GCC_12 = """case $* in *g++-12*) ;; *) echo 'host_config.h:132:2: error: #error -- \
unsupported GNU version! gcc versions later than 12 are not supported!' >&2; exit 1;; esac"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def fake_toolkit(home, release="12.6", compiling=":", archs=(75, 86, 89, 90)):
    """Laid out as pip's is: no lib64, and no libcudart.so without a version."""
    write(
        home / "bin" / "nvcc",
        f"""#!/bin/sh
case $1 in
  --version) echo 'Cuda compilation tools, release {release}, V{release}.1';;
  --dryrun) echo '#$ _HERE_={home}/bin' >&2;;
  --list-gpu-arch) printf 'compute_%s\\n' {" ".join(map(str, archs))};;
  *) echo >> {home}/compilations; {compiling};;
esac
""",
    )
    write(home / "lib" / "libcudart.so.12", "")
    return home


def fake_compiler(path, version):
    macros = f"#define __GNUC__ {version}\n#define __GNUC_MINOR__ 4"
    return write(path, f"#!/bin/sh\necho '{macros}'")


def gpu(arch):
    return Target(torch.device("cuda", 0), arch, 132)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has no toolkit but those put in pip/nvidia/cu13, on_path and usual/cuda-*."""
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(tmp_path / "cache"))
    for name in ("CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(toolkits, "sys", type("", (), {"path": [tmp_path / "pip"]}))
    monkeypatch.setattr(toolkits, "program_folders", lambda: [tmp_path / "on_path" / "bin"])
    monkeypatch.setattr(toolkits, "_USUAL_HOMES", [tmp_path / "usual" / "cuda-*"])
    monkeypatch.setattr(toolkit_choice, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return tmp_path


def test_a_wrapper_script_leads_to_the_real_toolkit(machine):
    home = fake_toolkit(machine / "real")
    write(machine / "on_path/bin/nvcc", f'#!/bin/sh\nexec {home}/bin/nvcc "$@"\n')
    toolkit = toolkit_to_run(75)
    assert (toolkit.home, toolkit.cudart.name) == (home, "libcudart.so.12")
    assert (toolkit.version, toolkit.archs) == ((12, 6), {75, 86, 89, 90})


def test_pips_toolkit_comes_before_the_systems(machine):
    pips = fake_toolkit(machine / "pip/nvidia/cu13")
    fake_toolkit(machine / "on_path")
    assert toolkit_to_run(75).home == pips


def test_colabs_mixed_toolkit_is_passed_over_and_tried_only_once(machine):
    pips = fake_toolkit(machine / "pip/nvidia/cu13", "13.0", COLABS)
    systems = fake_toolkit(machine / "on_path", "12.8")
    for _ in range(2):
        toolkit_choice._remembered_choice.cache_clear()  # as in a new process
        assert toolkit_to_run(75).home == systems
    assert [(home / "compilations").read_text() for home in (pips, systems)] == ["\n", "\n"]


def test_with_no_other_it_is_explained_and_a_repair_needs_no_restart(machine):
    pips = fake_toolkit(machine / "pip/nvidia/cu13", "13.0", COLABS)
    with pytest.raises(SetupError, match=r"different releases.*__cudaLaunch.*pip install.*13\.0"):
        toolkit_to_run(75)
    shutil.rmtree(pips)
    fake_toolkit(pips, "13.0")
    os.utime(pips / "bin", (1, 1))  # the file system's clock may not have moved
    assert toolkit_to_run(75).home == pips


@pytest.mark.parametrize(
    ("torchs_cuda", "driver", "remedy"),
    [
        ("13.0", (13, 1), r"pip install 'cuda-toolkit.*==13\.0\.\*'"),
        ("13.0", (12, 8), "version 12.8, and name its folder in CUDA_HOME"),
        ("12.8", (12, 9), "version 12.9, and name its folder in CUDA_HOME"),
        (None, None, "version 12.0 or later, and name its folder in CUDA_HOME"),
    ],
)
def test_the_way_to_get_nvcc_suits_torch_and_driver(
    machine, monkeypatch, torchs_cuda, driver, remedy
):
    monkeypatch.setattr(torch.version, "cuda", torchs_cuda)
    monkeypatch.setattr(toolkit_choice, "driver_version", lambda: driver)
    with pytest.raises(SetupError, match=f"^no nvcc: .*{remedy}"):
        toolkit_to_run(75)


def test_a_toolkit_that_the_driver_cannot_run_is_passed_over(machine, monkeypatch):
    monkeypatch.setattr(toolkit_choice, "driver_version", lambda: (12, 2))
    newer = fake_toolkit(machine / "pip/nvidia/cu13", "13.0")
    with pytest.raises(SetupError, match=r"CUDA up to 12\.2, too old for nvcc 13\.0"):
        toolkit_to_run(75)
    assert toolkit_to_compile(75).home == newer

    older = fake_toolkit(machine / "on_path", "12.6")
    assert toolkit_to_run(75).home == toolkit_to_compile(75).home == older
    with pytest.raises(SetupError, match=r"CUDA up to 12\.2, too old for nvcc 12\.6"):
        toolkit_to_run(75, as_ptx=True)


def test_ubuntus_nvcc_gets_the_older_compiler_that_came_with_it(machine, monkeypatch):
    fake_toolkit(machine / "on_path", "12.0", UP_TO_GCC_12)
    newest = fake_compiler(machine / "bin" / "c++", 14)
    monkeypatch.setenv("PATH", str(machine / "bin"))
    monkeypatch.setenv("CXX", str(newest))
    default = find_host_compiler()
    fake_compiler(machine / "bin" / "g++-13", 13)
    older = fake_compiler(machine / "bin" / "g++-12", 12)
    with pytest.raises(SetupError, match=r"up to version 12, but found g\+\+ 14\.4 \(install g"):
        toolkit_to_run(86)  # CXX is the reader's own choice

    monkeypatch.delenv("CXX")
    monkeypatch.setattr(toolkits, "find_host_compiler", lambda: default)
    assert toolkit_to_run(86).compiler.path == older


@pytest.mark.parametrize(("arch", "expected"), [(86, "on_path"), (90, "usual/cuda-12.4")])
def test_hopper_prefers_a_toolkit_that_does_not_serialise_wgmma(machine, arch, expected):
    fake_toolkit(machine / "on_path", "12.0")
    fake_toolkit(machine / "usual/cuda-12.4", "12.4")
    assert toolkit_to_run(arch).home == machine / expected


@pytest.mark.parametrize(
    ("release", "warning"), [("12.0", r"nvcc 12\.0 .* 12\.4 or later"), ("13.0", "are serialized")]
)
def test_a_slowdown_by_ptxas_is_passed_on(machine, release, warning):
    fake_toolkit(machine / "on_path", release)
    kernel = lab.stage("gemm/persistent").variants(gpu(90))[0]
    log = write(machine / "build.log", "ptxas info    : Used 168 registers\n")
    with warnings.catch_warnings(action="error"):
        warn_of_slowdown(kernel, log.with_name("library.so"))
    log.write_text(
        "ptxas info    : Potential Performance Loss: wgmma.mma_async instructions are serialized"
    )
    with pytest.warns(UserWarning, match=f"slowed gemm/persistent down: .*{warning}"):
        warn_of_slowdown(kernel, log.with_name("library.so"))


@pytest.mark.parametrize(("release", "instructions"), [("12.0", 86), ("12.1", 89)])
def test_sm_89_gets_its_fp8_conversions_only_from_an_nvcc_that_has_them(
    machine, release, instructions
):
    fake_toolkit(machine / "on_path", release)
    flags = nvcc_flags({}, gpu(89), toolkit_to_run(89))
    assert {f"-DARCH={instructions}", "-gencode=arch=compute_89,code=sm_89"} <= set(flags)


def test_a_gpu_newer_than_the_toolkit_gets_ptx(machine):
    fake_toolkit(machine / "on_path")
    flags = nvcc_flags({}, gpu(120), toolkit_to_run(120))
    assert "-gencode=arch=compute_90,code=compute_90" in flags
    with pytest.raises(SetupError, match=r"nvcc 12\.6 cannot compile for sm_120"):
        toolkit_to_compile(120)

    newer = fake_toolkit(machine / "usual/cuda-12.8", "12.8", archs=(90, 120))
    assert toolkit_to_run(120).home == newer


@pytest.mark.gpu
def test_a_gpu_runs_such_ptx(monkeypatch, cache):
    major, minor = torch.cuda.get_device_capability()
    real = toolkit_to_run(major * 10 + minor)
    older = replace(real, archs=frozenset({75}))
    monkeypatch.setattr(Target, "toolkit", lambda target: older)
    forget_plans()
    source = "__global__ void k(int* x) { *x = __CUDA_ARCH__; }\n"
    source = f"#ifndef __CUDA_ARCH__\n#define __CUDA_ARCH__ 0\n#endif\n{source}"
    x = torch.zeros(1, dtype=torch.int32, device="cuda")
    lab.compile_kernel(source + 'extern "C" void run(int* x) { k<<<1, 1>>>(x); }').run(x)
    assert x.item() == 750


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cospi", "rsqrt"], ids=["glibc 2.41", "glibc 2.42"])
def test_a_glibc_that_declares_c23s_functions(nvcc, name, tmp_path, monkeypatch):
    """A real nvcc, under the system's header with what the newer ones add to it."""
    write(
        tmp_path / "include/bits/mathcalls.h",
        f"""#include_next <bits/mathcalls.h>
#ifndef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 1
#endif
#if __GLIBC_USE(IEC_60559_FUNCS_EXT_C23)
__MATHCALL({name}, , (_Mdouble_ __x));
#endif
""",
    )
    script = f'#!/bin/sh\nexec {nvcc.compiler.path} -isystem {tmp_path}/include "$@"\n'
    monkeypatch.setenv("CXX", str(write(tmp_path / "g++", script)))
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(tmp_path / "cache"))
    (compiled,) = compile_resources(lab.stage("gemm/naive").variants(gpu(86))[0])
    assert compiled.registers > 0
    if (name, nvcc.version) == ("rsqrt", (13, 0)):
        assert toolkit_to_compile(86).hides_c23_math


def test_an_old_or_missing_toolkit(machine, monkeypatch):
    fake_toolkit(machine / "on_path")  # which is not taken against the reader's word
    monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(machine / "old", "11.8")))
    with pytest.raises(SetupError, match=r"version 11\.8, which is too old: install"):
        toolkit_to_run(75)
    monkeypatch.setenv("CUDA_HOME", str(machine / "nothing"))
    with pytest.raises(SetupError, match="has no bin/nvcc: install"):
        toolkit_to_run(75)


def test_an_old_or_missing_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(fake_compiler(tmp_path / "g++", 9)))
    with pytest.raises(SetupError, match=re.escape("g++ 9.4 is too old")):
        find_host_compiler()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SetupError, match=r"'no-such-compiler'.*install g\+\+ or clang\+\+"):
        find_host_compiler()
