"""check_launch against CUDA's own calculator, the compiler's reports, and refused launches."""

import functools
import itertools
import json
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.jit import occupancy
from llmspeed_lab.jit.target import ARCHITECTURES
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.measure import resources
from llmspeed_lab.measure.resources import compile_report, recorded_report, report_for
from tests.support import usual_dtype
from tests.test_architectures import gpu
from tools.record_resources import ARCHS, LAUNCHERS, LESSON, lesson_module

needs_nvcc = pytest.mark.usefixtures("nvcc")

# Reads an architecture and a launch from each line, and prints the resident blocks.
CALCULATOR = """
#include <cuda_occupancy.h>
#include <iostream>
int main() {
  cudaOccDeviceProp gpu;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
  gpu.warpSize = 32, gpu.numSms = 1, gpu.sharedMemPerBlock = 48 * 1024;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  int threads;
  while (std::cin >> gpu.computeMajor >> gpu.computeMinor >> gpu.maxThreadsPerMultiprocessor >>
         gpu.sharedMemPerMultiprocessor >> gpu.sharedMemPerBlockOptin >>
         gpu.reservedSharedMemPerBlock >> kernel.numRegs >> threads >>
         kernel.maxDynamicSharedSizeBytes) {
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads,
                                                kernel.maxDynamicSharedSizeBytes)) return 1;
    std::cout << result.activeBlocksPerMultiprocessor << '\\n';
  }
}
"""
CONFIGURABLE = """
template <int WORDS>
__global__ void __launch_bounds__(256) fill(float* x) {
  __shared__ float fixed[WORDS];
  fixed[threadIdx.x] = threadIdx.x;
  __syncthreads();
  x[threadIdx.x] = fixed[threadIdx.x ^ 1];
}
extern "C" cudaError_t run(float* x, int blocks, int threads, int bytes, bool ask) {
  if (ask) cudaFuncSetAttribute(fill<256>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  fill<256><<<blocks, threads, bytes>>>(x);
  return cudaGetLastError();
}
"""
REFUSALS = [
    ((1, 288, 0, False), "288 threads are 32 more than the 256 of its __launch_bounds__"),
    ((1, 2048, 0, False), "2,048 threads are 1,024 more than the 1,024 of a block"),
    ((0, 32, 0, False), "gridDim.x is 0"),
    ((1, 32, 49_152, False), "1,024 more than the 48,128 that it is allowed"),
    ((1, 32, 300_000, True), "301,024 bytes of shared memory are"),
]
# Whatever registers this compiler gives it, the occupancy API and check_launch must agree.
ASK_THE_DRIVER = """
template <int N>
__global__ void hold(float* x) {
  float held[N];
#pragma unroll
  for (int i = 0; i < N; ++i) held[i] = x[i * 1024 + threadIdx.x];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) x[i * 1024 + threadIdx.x] = held[N - 1 - i];
}
static void (*const kernels[])(float*) = {hold<2>, hold<40>, hold<60>, hold<100>, hold<200>};

extern "C" int attribute(int which, bool largest_block) {
  cudaFuncAttributes found;
  cudaFuncGetAttributes(&found, kernels[which]);
  return largest_block ? found.maxThreadsPerBlock : found.numRegs;
}
extern "C" int blocks(int which, int threads, int bytes) {
  int count = -1;
  cudaFuncSetAttribute(kernels[which], cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernels[which], threads, bytes);
  return count;
}
"""


@pytest.fixture
def no_nvcc(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))


@pytest.fixture
def this_arch(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_ARCH", raising=False)
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def test_the_fbgemm_launch():
    check = lab.check_launch(registers=66, threads=1024, shared_bytes=0, arch="sm_90")
    assert (bool(check), check.fits, check.max_threads, check.occupancy) == (False, False, 896, 0)
    assert re.search("67,584.*73,728.*8,192 more than the 65,536.*896 threads, or 64", check.reason)
    assert lab.check_launch(64, 1024).occupancy == 0.5


def test_every_shortage_is_named():
    check = lab.check_launch(256, 1025, 101_377, "sm_86")
    assert re.findall(r"are 1 more than the ([\d,]+)", check.reason) == ["1,024", "255", "101,376"]
    assert check.max_threads == 0


def test_max_threads_is_the_edge():
    for registers in range(256):
        largest = lab.check_launch(registers, 1).max_threads
        assert lab.check_launch(registers, largest)
        assert not lab.check_launch(registers, largest + 1)


@pytest.mark.parametrize(
    "bad",
    [{"registers": -1}, {"threads": 0}, {"threads": True}, {"shared_bytes": 1.5}, {"arch": "H100"}],
    ids=str,
)
def test_bad_input(bad):
    with pytest.raises(lab.InputError, match=f"^{next(iter(bad))} is"):
        lab.check_launch(**{"registers": 32, "threads": 32} | bad)


@needs_nvcc
def test_agrees_with_cudas_calculator(tmp_path):
    toolkit = toolkit_to_compile(90)
    (tmp_path / "calculator.cpp").write_text(CALCULATOR)
    build = [toolkit.nvcc, "--cudart=none", "calculator.cpp", "-o", "calculator"]
    subprocess.run(build, cwd=tmp_path, check=True)

    launches, lines = [], []
    for arch in sorted(toolkit.archs & set(ARCHITECTURES)):
        limits = ARCHITECTURES[arch]
        total, most = limits.shared_kb * 1024, limits.max_shared_bytes
        edges = [total // n - limits.reserved_bytes for n in range(1, 17)]
        sizes = [edge + step for edge in edges for step in (-128, -64, 0, 1)]
        cases = [
            *itertools.product(range(256), (1, 33, 96, 160, 256, 416, 800, 1024, 1025), [0]),
            *itertools.product((24, 66, 168), range(32, 1025, 32), (0, 20_000)),
            *itertools.product((24, 128), (32, 256), sizes),
        ]
        device = (*divmod(arch, 10), limits.warps * 32, total, most, limits.reserved_bytes)
        launches += [(*case, arch) for case in cases]
        lines += [" ".join(map(str, (*device, *case))) for case in cases]
    answers = subprocess.check_output([tmp_path / "calculator"], input="\n".join(lines), text=True)
    pairs = zip(launches, map(int, answers.split()), strict=True)
    assert [pair for pair in pairs if lab.check_launch(*pair[0]).blocks != pair[1]] == []


@functools.cache
def ptx_version():
    with tempfile.TemporaryDirectory() as folder:
        ptx = nvcc_output(Path(folder), "empty.cu", "", "-ptx", "-o", "-")
    return re.search(r"\.version .*", ptx)[0]


@needs_nvcc
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_warp_slots_are_those_that_ptxas_knows(arch, tmp_path):
    """The calculator is told this limit, so it needs another witness."""
    toolkit = toolkit_to_compile(90)
    if arch not in toolkit.archs:
        pytest.skip(f"{toolkit} lacks sm_{arch}")
    full = ARCHITECTURES[arch].warps // 4
    entries = (
        f".entry {name}() .maxntid 128 .minnctapersm {blocks} {{ ret; }}"
        for name, blocks in (("full", full), ("overfull", full + 1))
    )
    ptx = "\n".join([ptx_version(), f".target sm_{arch}", ".address_size 64", *entries])
    warnings = nvcc_output(tmp_path, "bounds.ptx", ptx, "-cubin", f"-arch=sm_{arch}")
    assert re.findall(r"threads per SM for entry (\w+)", warnings) == ["overfull"]


def nvcc_output(folder, name, text, *flags):
    (folder / name).write_text(text)
    command = [toolkit_to_compile(90).nvcc, name, *flags]
    return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


@needs_nvcc
def test_a_stage_reports_its_launchers_choices():
    (tiled,) = compile_report(lab.stage("gemm/tiled"), 90).usages
    assert (tiled.threads, tiled.resources.static_shared_bytes) == (32 * 32, 2 * 32 * 32 * 4)
    (mma,) = compile_report(lab.stage("gemm/mma"), 90).usages
    assert (mma.threads, mma.dynamic_shared_bytes) == (256, 3 * (128 + 256) * 64 * 2)
    naive = compile_report(lab.stage("attention/naive"), 90).usages
    assert [usage.threads for usage in naive] == [256] * 3


@needs_nvcc
def test_a_module_is_reported_as_last_called():
    module = lab.compile_kernel(CONFIGURABLE + "// not yet called")
    assert "not launched" in lab.widgets.resources(module, 86).markup
    module.run(torch.zeros(256), 1, 32, 0, False)
    module.run(torch.zeros(256), 2, 64, 60_000, True)
    (usage,) = report_for(module, 86).usages
    assert (usage.threads, usage.shared_bytes, usage.why_not(86)) == (64, 61_024, None)
    assert "fill&lt;256&gt;" in lab.widgets.resources(module, 86).markup


@needs_nvcc
@pytest.mark.parametrize(("launch", "reason"), REFUSALS)
def test_a_refusal_is_explained(launch, reason, device):
    """On the CPU, the emulator refuses in its own words, or not at all; the GPU's are rehearsed."""
    module = lab.compile_kernel(CONFIGURABLE)
    try:
        module.run(torch.zeros(2048, device=device), *launch)
        message = ""
    except lab.KernelError as error:
        message = str(error)
    if device == "cpu":
        (message,) = module._kernel(gpu(90)).shortages()
    assert "fill<256>: " in message
    assert reason in message


@pytest.mark.parametrize("arch", ARCHS)
def test_without_nvcc_every_stage_is_recorded(arch, no_nvcc):
    for stage in cuda_stages(arch):
        report = report_for(stage, arch)
        assert report.recorded
        assert not report.stale, "run `make refresh`"
        launched = [usage for usage in report.usages if usage.threads]
        assert not any(usage.why_not(arch) for usage in launched)
        # A source may also hold the kernels of other tunings.
        problem = next(stage.sample_problems(usual_dtype(stage), every_layout=False))
        wanted = stage.launched_functions(stage.tuning(problem, gpu(arch)))
        assert {usage.resources.function.partition("<")[0] for usage in launched} >= {*wanted}


def test_a_hopper_stage_has_resources_on_hopper_alone(no_nvcc, imitate):
    imitate(75)
    assert "For sm_90" in lab.widgets.resources("gemm/wgmma").markup
    with pytest.raises(lab.InputError, match="for sm_90 alone"):
        lab.widgets.resources("gemm/wgmma", arch="sm_86")


def test_a_changed_source_is_marked_stale(no_nvcc, monkeypatch, tmp_path):
    stage = lab.stage("gemm/naive")
    older = replace(recorded_report(stage, 90), source_digest="0" * 12)
    resources.write_record([older], tmp_path / "record.json")
    monkeypatch.setattr(resources, "RECORD", tmp_path / "record.json")
    assert "STALE" in lab.widgets.resources(stage, 90).markup


def test_a_record_of_another_format_is_refused(tmp_path):
    (tmp_path / "record.json").write_text(json.dumps({"format_version": 2, "reports": []}))
    with pytest.raises(lab.LabError, match="format version 2"):
        resources.read_record(tmp_path / "record.json")


def test_without_nvcc_other_code_gets_no_borrowed_figures(no_nvcc):
    page = lab.widgets.resources(lab.compile_kernel(CONFIGURABLE), 90)
    assert "Nothing is recorded" in page.markup
    assert repr(page) == repr(lab.widgets.resources(lesson_module(), 90))


def test_resources_takes_only_stages_and_modules():
    with pytest.raises(lab.InputError, match="program is a function"):
        lab.widgets.resources(lab.gemm)


def test_the_lesson_quotes_the_recorded_registers():
    report = recorded_report(lesson_module(), 90)
    quoted = re.findall(r"Function (\w+)\(.*\n.*REG:(\d+)", LESSON.read_text(encoding="utf-8"))
    recorded = {(each.resources.function, str(each.resources.registers)) for each in report.usages}
    assert set(quoted) == recorded


def skip_unless_as_recorded(module, arch):
    recorded = recorded_report(module, arch)
    if recorded is None or recorded.compiler != str(toolkit_to_compile(90)):
        pytest.skip("another compiler may give the lesson's kernel other registers")


@needs_nvcc
@pytest.mark.parametrize("arch", [75, 90])
def test_the_assertion_crosses_the_limit_and_each_cure_fits(arch):
    module = lesson_module()
    skip_unless_as_recorded(module, arch)
    report = compile_report(module, arch)
    assert [(each.resources.function, each.threads) for each in report.usages] == [
        ("with_assert", 1024),
        ("without_assert", 1024),
        ("with_bounds", 1024),
        ("with_assert", 256),
    ]
    assert [each.check(arch).fits for each in report.usages] == [False, True, True, True]
    assert report.usages == recorded_report(module, arch).usages


@pytest.mark.gpu
def test_the_gpu_refuses_the_original_and_runs_each_cure(this_arch):
    module = lesson_module()
    skip_unless_as_recorded(module, this_arch)
    cache, scales = torch.randn(1000, 128).to(torch.float8_e4m3fn), torch.rand(1000)

    def run(name):
        out = torch.zeros(cache.shape, device="cuda")
        getattr(module, name)(cache.view(torch.int32).cuda(), scales.cuda(), out, *out.shape)
        return out.cpu()

    explained = r"too many resources requested for launch\s+with_assert: .* more than the 65,536"
    with pytest.raises(lab.KernelError, match=explained):
        run("original")
    for cure in LAUNCHERS[1:]:
        assert torch.equal(run(cure), cache.float() * scales[:, None])


@pytest.mark.gpu
def test_the_table_has_this_gpus_limits(this_arch):
    real, limits = torch.cuda.get_device_properties(), ARCHITECTURES[this_arch]
    assert real.max_threads_per_multi_processor == limits.warps * occupancy.WARP_SIZE
    assert real.regs_per_multiprocessor == occupancy.REGISTER_FILE
    assert real.shared_memory_per_multiprocessor == limits.shared_kb * 1024
    assert real.shared_memory_per_block_optin == limits.max_shared_bytes


@pytest.mark.gpu
def test_agrees_with_the_driver(this_arch):
    driver, most = lab.compile_kernel(ASK_THE_DRIVER), ARCHITECTURES[this_arch].max_shared_bytes
    counts = [driver.attribute(which, False) for which in range(5)]
    assert min(counts) <= 32 < 128 < max(counts)
    for which, registers in enumerate(counts):
        assert driver.attribute(which, True) == lab.check_launch(registers, 1).max_threads
        sizes = (0, 1, 7000, 20_000, 49_153, most // 2, most)
        for threads, size in itertools.product((1, 32, 96, 160, 256, 640, 1024), sizes):
            expected = lab.check_launch(registers, threads, size, this_arch).blocks
            assert driver.blocks(which, threads, size) == expected, (registers, threads, size)
