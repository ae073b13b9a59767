"""gemm/persistent in each of its forms, and how tensor_core_gemm comes to use it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.stage import Edit
from llmspeed_lab.families.gemm.case import GemmCase, expected_gemm
from llmspeed_lab.families.gemm.ladder import PERSISTENT, fastest_on_tensor_cores
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.variant import SHIPPED
from tests.gemm.hopper import H100, check_200_launches, check_each_layout_of_the_output
from tests.support import (
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    full_on_cpu,
    laid_out,
    normal,
    require_hopper,
)

FORMS = {
    "multicast": dict(block_m=128, block_n=256, stages=4, multicast=2, split_k=1, swap=0),
    "three consumers": dict(block_m=192, block_n=192, stages=4, multicast=1, split_k=1, swap=0),
    "part of a panel": dict(block_m=128, block_n=144, stages=5, multicast=1, split_k=1, swap=0),
    "two to an SM": dict(block_m=64, block_n=64, stages=2, multicast=1, split_k=1, swap=0),
    "split": dict(block_m=128, block_n=128, stages=3, multicast=1, split_k=4, swap=0),
    "swapped": dict(block_m=64, block_n=16, stages=5, multicast=1, split_k=1, swap=1),
    "everything": dict(block_m=64, block_n=128, stages=4, multicast=2, split_k=2, swap=1),
}
EACH_FORM = pytest.mark.parametrize("tuning", FORMS.values(), ids=FORMS)


@EACH_FORM
@pytest.mark.parametrize("out_dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_each_form_on_ragged_sizes(tuning, out_dtype, hopper):
    sizes, scales = (203, 600, 328), (-0.5, 2)
    check_each_layout_of_the_output(
        PERSISTENT, sizes, scales, out_dtype, hopper, linear=True, **tuning
    )


@EACH_FORM
@pytest.mark.parametrize("linear", [True, *full_on_cpu(False)])  # the epilogue is the same
def test_the_last_tiles_overlap_unless_they_add_to_the_output(tuning, linear, device):
    require_hopper(device)
    a, b = GemmCase(200, 328, 72, linear=linear).make_inputs(device)
    out = blank((200, 328), "padded", torch.float32, device)
    checked(PERSISTENT, a, b, out=out, **tuning)
    assert_right(out, expected_gemm(a, b))
    checked(PERSISTENT, a, b, 1, 1, c=out, out=out, **tuning)
    assert_right(out, expected_gemm(a, b, 2))
    assert_wrote_only(out)


@pytest.mark.parametrize("form", ["multicast", "part of a panel"])
@pytest.mark.parametrize("k", [0, 72, 328], ids=["no steps", "fewer steps than boxes", "more"])
def test_results_wait_in_registers_for_the_next_tile(form, k, hopper):
    """Every block has several tiles, and the last ones have warps with no rows."""
    rows = 128 * (140 if hopper == "cuda" else 4) + 24
    case = GemmCase(rows, 328, k, linear=True)
    (a, b), out = case.make_inputs(hopper), blank((rows, 328), "padded", torch.float16, hopper)
    c = out.copy_(normal(rows, 328, device=hopper, seed=2)).clone()
    checked(PERSISTENT, a, b, 1, 1, c=out, out=out, overlap=1, **FORMS[form])
    assert_right(out, expected_gemm(a, b, 1, 1, c=c))
    assert_wrote_only(out)


def test_a_tile_wholly_beyond_a_transposed_a(device):
    require_hopper(device)
    a, b, c = (normal(*shape, device=device) for shape in ((5, 8), (8, 8), (5, 8)))
    a = laid_out(a.t(), "padded").t()
    expected = expected_gemm(a, b, 1, 1, c=c)
    assert_right(checked(PERSISTENT, a, b, 1, 1, c=c, out=c, **FORMS["multicast"]), expected)


@pytest.mark.parametrize("band", [1, 2])
def test_the_tile_order_reaches_every_tile(band, device):
    require_hopper(device)
    a, b = normal(5 * 64, 8, device=device), normal(8, 3 * 64, device=device)
    out = blank((5 * 64, 3 * 64), "plain", a.dtype, device)
    checked(PERSISTENT, a, b, out=out, band=band, **FORMS["two to an SM"])
    assert_right(out, expected_gemm(a, b))


@pytest.mark.gpu
@EACH_FORM
def test_200_launches_on_two_streams_give_the_same_bits(tuning):
    check_200_launches(PERSISTENT, **tuning)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [512, 2048])
def test_an_early_launch_waits_for_its_input(size):
    """Each product reads the one before, and overwrites what that one read."""
    require_hopper("cuda")
    rotation = torch.eye(size, dtype=torch.float16, device="cuda").roll(1, 0)
    start = normal(size, size, device="cuda")
    x, y = start.clone(), torch.empty_like(start)
    lab.tensor_core_gemm(rotation, x, out=y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(100):
            lab.tensor_core_gemm(rotation, x, out=y)
            lab.tensor_core_gemm(rotation, y, out=x)
    graph.replay()
    assert torch.equal(x, start.roll(200, 0))


@pytest.mark.gpu
def test_a_thread_that_has_never_used_cuda():
    require_hopper("cuda")
    a = normal(64, 64, device="cuda")
    out = PERSISTENT(a, a).zero_()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(PERSISTENT, a, a, out=out).result()
    assert_right(out, expected_gemm(a, a))


@pytest.mark.parametrize(("arch", "imitated"), [(86, False), (120, False), (90, True)])
def test_other_gpus_are_told_of_the_emulator(arch, imitated):
    target = Target(H100.device, arch, 100, imitated)
    with pytest.raises(lab.InputError, match=r"needs a Hopper GPU.*CPU tensors"):
        PERSISTENT.check_runs_on(target, "a", torch.float16)


@pytest.mark.parametrize(
    ("size", "arch", "name"),
    [
        (64, 90, "gemm/persistent"),
        (63, 90, "gemm/wmma"),
        (1023, 90, "gemm/stream_k"),
        (1024, 86, "gemm/mma"),
        (1024, 120, "gemm/mma"),
    ],
)
def test_the_stage_that_tensor_core_gemm_takes(size, arch, name):
    target = Target(H100.device, arch, 132)
    assert (
        fastest_on_tensor_cores(GemmCase(size, size, size).problem, size % 8 > 0, target).name
        == name
    )


def test_split_k_without_st_async_as_nvcc_12_0_builds_it(tmp_path):
    source = tmp_path / "oldest.cu"
    switch = "#undef __CUDACC_VER_MINOR__\n#define __CUDACC_VER_MINOR__ 0\n"
    source.write_text(f'{switch}#include "{PERSISTENT.source}"\nstatic_assert(!HAS_ST_ASYNC);\n')
    stage = replace(PERSISTENT, edit=Edit(PERSISTENT, source, SHIPPED))
    case = GemmCase(9, 130, 520, linear=True)
    inputs = case.make_inputs("cpu")
    thin = dict(block_m=64, block_n=16, stages=4, multicast=1, swap=1, split_k=3)
    assert_right(checked(stage, *inputs, **thin), case.expected(*inputs))
