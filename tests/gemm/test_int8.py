"""INT8 products are exact, by either kernel and in any layout."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.eight_bit.case import Int8Case
from llmspeed_lab.families.gemm.eight_bit.int8 import MAX_K
from tests.support import LAYOUTS, checked, laid_out, require_hopper

INT8 = lab.stage("gemm/int8")


def integers(*shape, device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-128, 128, shape, dtype=torch.int8, generator=generator).to(device)


def assert_exact(result, a, b):
    assert result.dtype == torch.int32
    assert torch.equal(result.cpu().long(), a.cpu().long() @ b.cpu().long())


@pytest.fixture(params=[0, 1], ids=["mma", "wgmma"])
def wgmma(request, device):
    if request.param:
        require_hopper(device)
    return request.param


@given(st.tuples(*[st.integers(1, 300)] * 3), LAYOUTS, LAYOUTS)
def test_any_shape_and_layout(device, wgmma, sizes, a_layout, b_layout):
    m, n, k = sizes
    a = laid_out(integers(m, k, device=device), a_layout)
    b = laid_out(integers(k, n, device=device, seed=1), b_layout)
    assert_exact(INT8(a, b, wgmma=wgmma), a, b)


@pytest.mark.parametrize("row_major_b", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (3, 5, 7), (17, 33, 201), (4, 4, 0), (0, 4, 4), (4, 0, 4), (260, 80, 656)]
)
def test_edge_shapes_touch_nothing_else(device, wgmma, sizes, row_major_b):
    a, b = Int8Case(*sizes, row_major_b=row_major_b).make_inputs(device)
    assert_exact(checked(INT8, a, b, launches=all(sizes[:2]), wgmma=wgmma), a, b)


def test_the_most_negative_values(device):
    a, b = (
        torch.full(shape, -128, dtype=torch.int8, device=device) for shape in ((1, 300), (300, 13))
    )
    assert lab.tensor_core_gemm_int8(a, b).tolist() == [[4_915_200] * 13]


def test_the_longest_sum_fits_and_a_longer_one_is_refused(device):
    a = torch.full((1, MAX_K + 1), -128, dtype=torch.int8, device=device)
    smallest_tile = dict(wgmma=0, block_m=64, block_n=64)
    assert INT8(a[:, 1:], a[:, 1:].t(), **smallest_tile).item() == 2**31 - 2**14
    with pytest.raises(lab.InputError, match=r"131,072 columns.*up to 131,071"):
        lab.tensor_core_gemm_int8(a, a.t())


def test_only_a_row_major_b_takes_a_workspace(device):
    for row_major_b, workspace in {False: 0, True: 48 * 160}.items():
        case = Int8Case(32, 48, 160, row_major_b=row_major_b)
        peak = lab.peak_memory(lab.tensor_core_gemm_int8, *case.make_inputs(device))
        assert peak == case.output_bytes + workspace
        assert INT8.workspace_bytes(case.problem, None) == workspace


def test_offsets_past_32_bits(device, wgmma):
    stride = 2**31 + 16
    buffer = torch.empty(2 * stride + 64, dtype=torch.int8, device=device)
    a, b = (buffer.as_strided((3, 16), (stride, 1), at) for at in (0, 16))
    a.copy_(integers(3, 16)), b.copy_(integers(3, 16, seed=1))
    assert_exact(INT8(a, b.t(), wgmma=wgmma), a, b.t())
    assert_exact(INT8(a[:, :3], b, wgmma=wgmma), a[:, :3], b)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (torch.zeros(2, 2), integers(2, 2), "a is torch.float32.*needs torch.int8"),
        (integers(2, 2), integers(2, 2).byte(), "b is torch.uint8, but must be torch.int8"),
        (integers(2, 3), integers(2, 3), "as many columns as b has rows"),
        (integers(2), integers(2, 2), "must have 2 dimensions"),
        (integers(4096, 1).expand(-1, 4096), integers(4096, 4096), "too big for the emulator"),
    ],
)
def test_bad_input(a, b, message):
    with pytest.raises(lab.InputError, match=message):
        lab.tensor_core_gemm_int8(a, b)


@pytest.mark.gpu
@pytest.mark.parametrize("row_major_b", [False, True])
def test_large(row_major_b):
    case = Int8Case(2049, 3000, 4100, row_major_b=row_major_b)
    a, b = case.make_inputs("cuda")
    assert torch.equal(lab.tensor_core_gemm_int8(a, b).double(), case.expected(a, b).exact)
