"""Every architecture's tiles and instructions: run here, and compiled where there is nvcc."""

import functools
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_parts, cuda_stages, family
from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.resources import compile_resources
from llmspeed_lab.jit.target import EMULATED_ARCH, STANDARD_EMULATOR, Target
from llmspeed_lab.measure.resources import recorded_report
from tests.support import ROOT, assert_right, case_for, checked, normal, usual_dtype
from tools.record_resources import ARCHS as RECORDED_ARCHS

STAGES = pytest.mark.parametrize("stage", lab.stages(), ids=lambda stage: stage.name)
COUNTS = ("stages", "band")  # between their ends, these tunables only change the length of a loop
PIPELINE = """
#include "{cuda}/hopper/cluster_launch.cuh"
#include "{cuda}/hopper/tma_tile.cuh"
#include "{cuda}/hopper/wgmma_ptx.cuh"
__global__ void {bounds} pipeline(float* out) {{
  const uint64_t operand = tma_shared_memory<TmaTile<Element, 64, 64>>().descriptor(0, 0);
  Sums sums[2] = {{}};
  ptx::claim_registers<232>();
  for (int step = 0; step < out[1]; ++step) {{
    ptx::wgmma_fence(sums);
    ptx::wgmma<true, true>(sums, operand, operand);
    ptx::wgmma_commit();
    {meanwhile};
    ptx::wgmma_wait<0>(sums);
  }}
  out[threadIdx.x] = sums[0].at[0];
}}
"""


def gpu(arch):
    return Target(torch.device("cuda", 0), arch, multiprocessors=132)


def each_stage_and_its_gpus(*archs):
    pairs = [(stage, arch) for arch in archs for stage in cuda_stages(arch)]
    return pytest.mark.parametrize(("stage", "arch"), pairs, ids=lambda x: getattr(x, "name", x))


def ragged_case(stage):
    return case_for(stage, "ragged")


def check(fn, case, device):
    inputs = case.make_inputs(device)
    assert_right(checked(case.bind(fn), *inputs), case.expected(*inputs))


def stages_and_older_archs():
    """Where all three build the same variant, sm_75 and the emulator's own stand for sm_86."""
    for stage in cuda_stages():
        targets = (replace(STANDARD_EMULATOR, arch=arch) for arch in (75, 86, EMULATED_ARCH))
        problem = ragged_case(stage).problem
        old, middle, new = ([k.defines for k in stage.kernels(problem, each)] for each in targets)
        yield pytest.param(stage, 75, id=f"{stage.name}-75")
        marks = [pytest.mark.full] * (old == middle == new)
        yield pytest.param(stage, 86, id=f"{stage.name}-86", marks=marks)


@pytest.mark.parametrize(("stage", "arch"), list(stages_and_older_archs()))
def test_older_architectures_on_the_emulator(stage, arch, imitate):
    imitate(arch)
    case = ragged_case(stage)
    if not stage.runs_on(replace(STANDARD_EMULATOR, arch=arch), ALL_DTYPES[case.dtype]):
        case = replace(case, dtype="fp16")
    check(stage, case, "cpu")


def with_every_value(tunings):
    """Few of them, in which each tunable takes each of its values, or its least and its most."""
    chosen, missing = [], {pair for tuning in tunings for pair in tuning}
    for name in COUNTS:
        missing.difference_update(sorted(pair for pair in missing if pair[0] == name)[1:-1])
    while missing:
        chosen.append(max(tunings, key=lambda tuning: len(missing.intersection(tuning))))
        missing.difference_update(chosen[-1])
    return chosen


@pytest.mark.parametrize("stage", [s for s in cuda_stages() if s.tunables], ids=lambda s: s.name)
def test_the_tiles_of_every_size_and_lesson(stage, device, pytestconfig):
    problems = stage.sample_problems(usual_dtype(stage), every_layout=False)
    problems = [each for each in problems if getattr(each, "head_dim", 64) == 64]
    target = gpu(90 if stage.hopper_only else 86)
    tunings = [stage.tuning_rule(problem, target) for problem in problems]
    if variants := family(stage.family).variants.get(stage.name):
        # What a variant leaves open is chosen for its own case, and not for the small one below.
        problem = variants.case.problem
        tunings += [stage.tuning(problem, target, (*each.items(),)) for each in variants.tunings]
    tunings = sorted({tuple(tuning.items()) for tuning in tunings})
    if device == "cpu" and not pytestconfig.getoption("--full"):
        tunings = with_every_value(tunings)
    for tuning in tunings:
        check(functools.partial(stage, **dict(tuning)), ragged_case(stage), device)


def test_sm_75_has_no_bf16_tensor_cores(imitate, device):
    imitate(75)
    a = normal(8, 8, dtype=torch.bfloat16, device=device)
    with pytest.raises(lab.InputError, match=r"bfloat16.*from sm_80"):
        lab.tensor_core_gemm(a, a)
    case = AttentionCase(1, 1, 70, 64, "bf16")
    inputs = case.make_inputs(device)
    assert torch.equal(lab.flash_attention(*inputs), lab.stage("attention/flash")(*inputs))


def test_tiles_beyond_the_shared_memory_are_refused(imitate, device):
    imitate(75)
    a = normal(8, 8, device=device)
    with pytest.raises(
        lab.BuildError, match="32,768 bytes more shared memory than a block's 65,536"
    ):
        lab.stage("gemm/mma")(a, a, block_m=128, block_n=128, block_k=64, stages=3)


def test_an_unknown_architecture_is_named(imitate):
    imitate("sm_9000")
    with pytest.raises(lab.InputError, match="LLMSPEED_LAB_ARCH is 'sm_9000'"):
        lab.gemm(normal(2, 2), normal(2, 2))


def assert_fits(kernel):
    """Too much shared memory fails the compilation itself: see launch_with_shared."""
    functions = compile_resources(kernel)
    assert functions
    for function in functions:
        assert (function.spilled_bytes, function.stack_bytes) == (0, 0), (kernel.defines, function)


@each_stage_and_its_gpus(*RECORDED_ARCHS)
def test_compiles_without_spills(stage, arch):
    """`make refresh` has compiled this very source, so it need not be done at every run."""
    report = recorded_report(stage, arch)
    assert not report.stale, "run `make refresh`"
    assert {(u.resources.spilled_bytes, u.resources.stack_bytes) for u in report.usages} == {(0, 0)}


@pytest.mark.full
@each_stage_and_its_gpus(75, 80, 86, 90, 120)
def test_every_variant_compiles_without_spills(stage, arch, nvcc):
    for kernel in stage.variants(gpu(arch), every_layout=True):
        assert_fits(kernel)


@pytest.mark.full
@pytest.mark.parametrize("part", cuda_parts(), ids=lambda part: part.name)
@pytest.mark.parametrize("arch", [75, 80, 86, 90, 120])
def test_every_variant_of_a_part_compiles_without_spills(part, arch, nvcc):
    for kernel in part.variants(gpu(arch), every_layout=True):
        assert_fits(kernel)


@pytest.mark.slow
def test_the_compile_check_sees_a_spill(nvcc):
    stage, case = lab.stage("gemm/mma"), GemmCase(4096, 4096, 4096)
    too_many_sums = (("block_m", 256), ("block_n", 128), ("block_k", 32), ("warps_n", 2))
    (function,) = compile_resources(stage.kernel(case.problem, gpu(90), too_many_sums))
    assert function.spilled_bytes > 0


@pytest.mark.slow
def test_the_compile_check_sees_what_ptxas_only_mentions(nvcc, tmp_path):
    def compile_pipeline(bounds="__launch_bounds__(384, 1)", meanwhile=""):
        source = tmp_path / "pipeline.cu"
        source.write_text(PIPELINE.format(cuda=CUDA_DIRECTORY, bounds=bounds, meanwhile=meanwhile))
        return compile_resources(kernel_for("pipeline", source, {"ELEMENT": "fp16"}, gpu(90)))

    assert compile_pipeline()
    with pytest.raises(lab.BuildError, match=r"slowed pipeline down.*(serialized|injected)"):
        compile_pipeline(meanwhile="out[2] = sums[0].at[0]")
    with pytest.raises(lab.BuildError, match=r"slowed pipeline down.*'setmaxnreg' ignored"):
        compile_pipeline(bounds="")


@STAGES
def test_registry_entry(stage):
    assert lab.stage(stage.name) is stage
    assert stage.source.read_text().startswith((f"// {stage.name}: ", f'"""{stage.name}: '))
    assert (ROOT / "notebooks" / stage.notebook).is_file()
    assert set(stage.dtypes) <= set(ALL_DTYPES.values())
