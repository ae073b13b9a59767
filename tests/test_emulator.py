"""The emulator: its instructions against the hardware, its counts, and the bugs that it finds."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case
from tests import instructions
from tests.bugs import line_of, run_bug
from tests.support import (
    assert_right,
    case_for,
    fork_python,
    laid_out,
    normal,
    output_of,
    run_test_kernel,
)


@pytest.fixture
def newest_instructions(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_ARCH", raising=False)


@pytest.mark.usefixtures("newest_instructions")
@pytest.mark.parametrize(("name", "dtype"), instructions.CASES)
def test_instruction_gives_the_captured_output(name, dtype, device):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the fixture has instructions of sm_80")
    ours, captured = (
        instructions.run_instruction(name, dtype, device),
        instructions.captured(name, dtype),
    )
    assert captured.any()
    if name in ("exp2", "widen"):  # one is an approximation, and the other's NaNs have payloads
        floats = ours.view(torch.float32), captured.view(torch.float32)
        rtol = 2**-22 if name == "exp2" else 0
        torch.testing.assert_close(*floats, rtol=rtol, atol=0, equal_nan=True)
    else:
        assert torch.equal(ours, captured)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_survives_a_round_trip(dtype):
    values = torch.arange(65536).to(torch.int16).view(dtype).view(-1, 1)
    result = lab.stage("gemm/naive")(values, torch.ones(1, 1, dtype=dtype))
    torch.testing.assert_close(result, values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("stride", "sectors", "conflicts"), [(0, 1, 0), (1, 4, 0), (2, 8, 1), (32, 32, 31), (33, 32, 0)]
)
def test_counts_of_a_strided_read(stride, sectors, conflicts):
    trace = lab.trace(run_test_kernel, "patterns", stride, torch.zeros(32 * 33))
    assert (trace.global_load_requests, trace.global_load_bytes) == (1, 128)
    assert (trace.global_load_sectors, trace.global_store_sectors) == (sectors, 4)
    assert (trace.shared_load_wavefronts, trace.bank_conflicts) == (1 + conflicts, conflicts)


@pytest.mark.parametrize(
    ("name", "sectors"), [("naive", 270_336), ("coalesced", 40_960), ("tiled", 2_048)]
)
def test_load_sectors_of_a_64_cube(name, sectors):
    inputs = GemmCase(64, 64, 64, "fp32").make_inputs("cpu")
    assert lab.trace(lab.stage(f"gemm/{name}"), *inputs).global_load_sectors == sectors


def test_counts_are_given_line_by_line():
    stage = lab.stage("gemm/naive")
    trace = lab.trace(stage, *GemmCase(32, 32, 32, "fp32").make_inputs("cpu"))
    lines = stage.source.read_text().splitlines()
    sectors = {
        lines[place.line - 1].strip(): counts.global_load_sectors + counts.global_store_sectors
        for place, counts in trace.lines.items()
    }
    assert sectors == {
        "const float a = to_float(p.a(row, i));": 32 * 32 * 32,
        "const float b = to_float(p.b(i, col));": 32 * 32,
        "store_result(p, row, col, sum);": 32 * 32,
    }


def test_a_trace_keeps_strides_and_alignment():
    a = normal(32, 32, dtype=torch.float32)
    sectors = {
        layout: lab.trace(lab.stage("gemm/tiled"), laid_out(a, layout), a).global_load_sectors - 128
        for layout in ("plain", "offset", "stepped", "transposed")
    }
    assert sectors == {"plain": 128, "offset": 160, "stepped": 256, "transposed": 1024}


@pytest.mark.parametrize("stage", cuda_stages(), ids=lambda stage: stage.name)
@pytest.mark.parametrize("arch", [86, 90])
def test_no_stage_has_bank_conflicts_or_an_access_without_a_line(stage, arch, imitate):
    imitate(arch)
    case = case_for(stage, "whole_tiles")
    trace = lab.trace(case.bind(stage), *case.make_inputs("cpu"))
    assert trace.bank_conflicts == 0
    assert all(place.code for place in trace.lines)


def test_lanes_that_pass_an_mbarrier_together_make_one_request():
    inputs = Fp8Case(64, 64, 128).make_inputs("cpu")
    trace = lab.trace(lab.stage("gemm/fp8"), *inputs, block_m=64, block_n=64, multicast=1)
    (scales,) = (counts for place, counts in trace.lines.items() if "of_a.store" in place.code)
    assert scales.shared_store_wavefronts == 64 // 32


@pytest.mark.parametrize(("name", "tunable"), [("gemm/mma", "swizzle"), ("gemm/wmma", "padding")])
def test_a_plain_layout_has_bank_conflicts(name, tunable):
    inputs = GemmCase(128, 128, 64).make_inputs("cpu")
    assert lab.trace(lab.stage(name), *inputs, **{tunable: 0}).bank_conflicts > 1000


@pytest.mark.usefixtures("newest_instructions")
@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("GLOBAL_OVERRUN", r"out-of-bounds 4-byte write to global memory .* thread \(63, 0, 0\)"),
        ("SHARED_OVERRUN", "out-of-bounds 4-byte write to shared memory"),
        ("MISALIGNED", "misaligned 16-byte read"),
        ("READ_AFTER_WRITE", "race: thread 0 writes .* is read"),
        ("WRITE_AFTER_READ", "race: thread 32 reads .* is written"),
        ("WRITE_AFTER_WRITE", r"race: thread \d+ writes .* is written"),
        ("WARP_BARRIER_ONLY", r"race: thread \d+ writes .* is read"),
        ("UNWRITTEN", "read before anything was written"),
        ("DIVERGENT_BARRIER", "divergent barrier"),
        ("DEADLOCK", "deadlock"),
        ("MISSING_WAIT", "has not been waited for"),
        ("LANE_OUTSIDE_MASK", "mask"),
    ],
)
def test_a_bug_is_reported_with_its_line(bug, message):
    with pytest.raises(lab.KernelError, match=message) as caught:
        lab.trace(run_bug, bug)
    assert f"bugs.cu:{line_of(bug)}" in str(caught.value)
    assert lab.trace(run_bug, "NONE").result.eq(2).all()


@pytest.mark.usefixtures("newest_instructions")
@pytest.mark.parametrize("bug", ["UNWRITTEN", "MISSING_WAIT"])
def test_untraced_such_reads_give_nan(bug):
    assert run_bug(bug).isnan().all()


@pytest.mark.parametrize("bug", ["TOO_MANY_THREADS", "TOO_TALL_GRID", "TOO_MUCH_SHARED"])
def test_a_launch_past_the_limits_fails(bug, device):
    with pytest.raises(lab.KernelError, match="launch"):
        run_bug(bug, device)
    assert run_bug("NONE", device).eq(2).all()


def test_calls_from_several_threads():
    case = GemmCase(70, 70, 70)
    inputs = [case.make_inputs("cpu", seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for result, pair in zip(pool.map(lambda x: lab.gemm(*x), inputs), inputs, strict=True):
            assert_right(result, case.expected(*pair))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang_gives_the_same_results_and_counts():
    code = """
import llmspeed_lab as lab
from llmspeed_lab.measure.accuracy import judge
from tests.support import case_for
from llmspeed_lab.core.registry import cuda_stages
for stage in cuda_stages():
    case = case_for(stage, "small")
    inputs, call = case.make_inputs("cpu"), case.bind(stage)
    assert judge(call(*inputs), case.expected(*inputs))
    trace = lab.trace(call, *inputs)
    print(stage.name, trace, sorted({place.file.name for place in trace.lines}))
"""
    assert output_of(fork_python(code, CXX="clang++")) == output_of(fork_python(code))
