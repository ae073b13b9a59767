"""Every GEMM stage against float64, element by element."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.case import expected_gemm
from tests.support import (
    LAYOUTS,
    all_checked,
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    each_stage,
    each_stage_dtype_and_device,
    laid_out,
    normal,
)

SIZES = st.one_of(st.integers(1, 70), st.sampled_from([8, 64, 127, 128, 129, 136]))


def operands(m, n, k, dtype=torch.float16, device="cpu"):
    return normal(m, k, dtype=dtype, device=device), normal(
        k, n, dtype=dtype, device=device, seed=1
    )


@each_stage_dtype_and_device("gemm", full_only=[torch.bfloat16])  # laid out as FP16 is
@given(
    sizes=st.tuples(SIZES, SIZES, SIZES),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    alpha=st.sampled_from([1.0, -0.75]),
    beta=st.sampled_from([0.0, 1.5]),
)
def test_any_shape_and_layout(stage, dtype, device, sizes, layouts, alpha, beta):
    m, n, _ = sizes
    tensors = (*operands(*sizes, dtype, device), normal(m, n, dtype=dtype, device=device, seed=2))
    a, b, c = map(laid_out, tensors, layouts)
    out = blank((m, n), layouts[3], dtype, device)
    assert checked(stage, a, b, alpha, beta, c=c, out=out) is out
    assert_right(out, expected_gemm(a, b, alpha, beta, c=c))
    assert_wrote_only(out)


@each_stage_dtype_and_device("gemm")
def test_degenerate_and_ragged_sizes(stage, dtype, device):
    for sizes in [
        (1, 1, 1),
        (3, 5, 7),
        (17, 33, 201),
        (4, 4, 0),
        (0, 4, 4),
        (4, 0, 4),
        (260, 520, 72),
    ]:
        a, b = operands(*sizes, dtype, device)
        result = stage(a, b)
        assert result.dtype == (torch.float32 if stage.tensor_cores else dtype)
        assert_right(result, expected_gemm(a, b))


@each_stage("gemm")
def test_no_k_leaves_beta_times_c(stage, device):
    c = normal(4, 4, device=device)
    result = checked(stage, *operands(4, 4, 0, device=device), beta=2, c=c, out_dtype=c.dtype)
    assert torch.equal(result, 2 * c)


@each_stage("gemm")
def test_beta_zero_never_reads_c(stage, device):
    a, b = operands(129, 129, 40, device=device)
    c = torch.full((129, 129), math.nan, dtype=a.dtype, device=device)
    assert_right(stage(a, b, c=c, out_dtype=a.dtype), expected_gemm(a, b))
    assert_right(stage(a, b, c=c, out=c), expected_gemm(a, b))


@each_stage("gemm")
@pytest.mark.parametrize("shape", [(), (40,), (1, 40), (33, 1)])
def test_c_broadcasts(stage, device, shape):
    a, b = operands(33, 40, 24, device=device)
    c = normal(*shape, device=device, seed=2)
    result = checked(stage, a, b, beta=1, c=c, out_dtype=a.dtype)
    assert_right(result, expected_gemm(a, b, beta=1, c=c))


@each_stage("gemm")
def test_c_may_be_out(stage, device):
    a, b = operands(70, 132, 24, device=device)
    out = normal(70, 132, device=device, seed=2)
    expected = expected_gemm(a, b, 2, -1, c=out)
    assert_right(stage(a, b, 2, -1, c=out, out=out), expected)


@each_stage("gemm")
def test_broadcast_operands(stage, device):
    a, b = operands(1, 1, 48, device=device)
    a, b = a.expand(40, 48), b.expand(48, 24)
    assert_right(checked(stage, a, b), expected_gemm(a, b))


@all_checked
@each_stage("gemm")
def test_offsets_past_32_bits(stage, device):
    """Three rows of one buffer, of which the system only ever provides the touched pages."""
    stride = 2**30 + 8
    buffer = torch.empty(2 * stride + 64, dtype=torch.float16, device=device)
    a, b, out = (buffer.as_strided((3, n), (stride, 1), at) for n, at in [(8, 0), (8, 16), (3, 32)])
    a.copy_(normal(3, 8))
    b.copy_(normal(3, 8, seed=1))
    assert_right(stage(a, b.t(), out=out), expected_gemm(a, b.t()))
    assert_right(stage(a.t(), b), expected_gemm(a.t(), b))


@each_stage("gemm")
def test_sums_are_kept_in_fp32(stage, device):
    ones = torch.ones(1, 4096, dtype=torch.float16, device=device)  # an FP16 sum stops at 2048
    assert stage(ones, ones.t()).item() == 4096


@pytest.mark.parametrize(("trans_a", "trans_b"), [(True, False), (False, True), (True, True)])
def test_gemm_transposes(device, trans_a, trans_b):
    a, b = operands(37, 52, 20, torch.float32, device)
    given_a, given_b = a.t().contiguous() if trans_a else a, b.t().contiguous() if trans_b else b
    assert_right(lab.gemm(given_a, given_b, 1, 0, trans_a, trans_b), expected_gemm(a, b))


def test_tensor_core_gemm_result_dtype(device):
    a, b = operands(20, 24, 32, device=device)
    out = torch.empty(20, 24, dtype=torch.bfloat16, device=device)
    results = {
        torch.float32: lab.tensor_core_gemm(a, b),
        torch.float16: lab.tensor_core_gemm(a, b, out_dtype=torch.float16),
        torch.bfloat16: lab.tensor_core_gemm(a, b, out=out),
    }
    for dtype, result in results.items():
        assert result.dtype == dtype
        assert_right(result, expected_gemm(a, b))


@all_checked
@pytest.mark.parametrize("op", [lab.gemm, lab.tensor_core_gemm])
def test_transposed_views_and_slices_are_read_in_place(op, device):
    x, w = normal(64, 128, device=device), normal(72, 128, device=device)
    out = torch.empty(64, 72, dtype=x.dtype, device=device)
    for a, b in [(x, w.t()), (x[:, 64:], w[:, :64].t()), (x[:, :64].t(), w[:64, :72])]:
        assert lab.peak_memory(op, a, b, out=out) == 0
        assert_right(out, expected_gemm(a, b))
