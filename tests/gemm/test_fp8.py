"""Block-scaled FP8: quantising, the dense product, and the short accumulator."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.eight_bit.accumulator import probe_kernel, unscaled_product
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, dequantized, expected_fp8, quantized
from llmspeed_lab.families.gemm.eight_bit.fp8 import Fp8Problem
from llmspeed_lab.families.gemm.eight_bit.quantize import quantize_kernel
from llmspeed_lab.jit.resources import compile_resources
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.measure.accuracy import judge
from tests.gemm.support import whole_numbers
from tests.support import (
    LAYOUTS,
    assert_right,
    checked,
    laid_out,
    normal,
    require_hopper,
)

E4M3 = torch.float8_e4m3fn
ROWS, SQUARES = (1, 128), (128, 128)
BLOCKS = pytest.mark.parametrize("block", [ROWS, SQUARES, (128, 1)], ids=str)


def assert_quantized(x, block):
    (values, scales), (right_values, right_scales) = (
        checked(lab.quantize_fp8, x, block, launches=x.numel() > 0),
        quantized(x, block),
    )
    assert (values.dtype, scales.dtype) == (E4M3, torch.float32)
    assert torch.equal(scales, right_scales)
    assert torch.equal(values.float(), right_values.float())


@BLOCKS
@pytest.mark.parametrize("shape", [(1, 1), (130, 257), (2, 3, 5, 136), (0, 4), (4, 0), (0, 2, 2)])
def test_quantizing_any_shape(device, block, shape):
    assert_quantized(normal(*shape, dtype=torch.bfloat16, device=device), block)


@pytest.mark.parametrize("layout", ["transposed", "padded", "offset", "stepped"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_quantizing_any_layout_and_range(device, layout, dtype):
    x = normal(2, 20, 136, dtype=torch.float32) * torch.logspace(-6, 4, 20)[:, None]
    assert_quantized(laid_out(x.to(device, dtype), layout), ROWS)


@BLOCKS
def test_zeros_and_extremes_come_back_and_nan_stays_in_its_block(device, block):
    x = torch.zeros(256, 384, dtype=torch.bfloat16, device=device)
    x[0, 128], x[1, 129], x[128, 0], x[128, 128] = 3.3e38, -1e-39, math.nan, math.inf
    values, scales = lab.quantize_fp8(x, block)
    assert values[0, 128].item() == 448
    assert not values[:128, :128].float().any()
    assert scales.isnan().sum() == 2
    assert scales[128 // block[0], [0, 128 // block[1]]].isnan().all()
    assert (scales[~scales.isnan()] > 0).all()
    assert not scales.isinf().any()


@given(st.tuples(*[st.integers(1, 300)] * 3), st.tuples(*[LAYOUTS] * 4))
def test_any_shape_and_layout_is_exact_on_whole_numbers(hopper, sizes, layouts):
    m, n, k = sizes
    inputs = (*whole_numbers((m, k), ROWS, hopper), *whole_numbers((n, k), SQUARES, hopper, seed=1))
    result = lab.fp8_gemm(*map(laid_out, inputs, layouts), out_dtype=torch.float32)
    assert torch.equal(result.double(), expected_fp8(*inputs).exact)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (3, 5, 7), (17, 33, 201), (4, 4, 0), (0, 4, 4), (260, 264, 656)]
)
def test_edge_shapes_touch_nothing_else(hopper, sizes):
    inputs = Fp8Case(*sizes).make_inputs(hopper)
    result = checked(lab.fp8_gemm, *inputs, launches=all(sizes[:2]))
    assert result.dtype == torch.bfloat16
    assert_right(result, expected_fp8(*inputs))


@pytest.mark.parametrize(("block_m", "steps"), [(128, 0), (128, 1), (128, 3), (64, 9)])
@pytest.mark.parametrize("multicast", [1, 2])
def test_results_that_wait_for_the_next_tile_all_arrive(hopper, block_m, steps, multicast):
    """Each block has several tiles, of fewer or more steps than a warp has boxes."""
    blocks = max(target_for(torch.device(hopper)).multiprocessors, 4)  # the emulator runs 4
    m, n, k = block_m * (2 * blocks + 1) - 3, 2 * block_m - 8, 128 * steps
    inputs = (*whole_numbers((m, k), ROWS, hopper), *whole_numbers((n, k), SQUARES, hopper, seed=1))
    tile = dict(block_m=block_m, block_n=2 * block_m, stages=3, multicast=multicast, trickle=1)
    result = checked(lab.stage("gemm/fp8"), *inputs, **tile)
    assert torch.equal(result, expected_fp8(*inputs).exact.to(result.dtype))


@pytest.mark.parametrize(
    ("problem", "trickle", "stages"),
    [
        (Fp8Problem(8192, 8192, 8192), 1, 3),
        (Fp8Problem(2048, 2048, 8192), 0, 4),  # one tile to a block
        (Fp8Problem(8192, 8192, 512), 0, 4),
        (Fp8Problem(8192, 8192, 8192, torch.float32), 0, 4),
    ],
)
def test_results_trickle_only_where_they_fit_and_have_time(problem, trickle, stages):
    tuning = lab.stage("gemm/fp8").tuning(problem, Target(torch.device("cuda", 0), 90, 132))
    assert (tuning["trickle"], tuning["stages"]) == (trickle, stages)


def test_from_floats_to_float16(hopper):
    x, w = (normal(rows, 300, dtype=torch.bfloat16, device=hopper, seed=rows) for rows in (40, 136))
    inputs = (*lab.quantize_fp8(x), *lab.quantize_fp8(w, SQUARES))
    result = lab.fp8_gemm(*inputs, out_dtype=torch.float16)
    assert_right(result, expected_fp8(*inputs))
    assert (result - x.float() @ w.float().t()).norm() < 0.05 * result.float().norm()


def test_the_tolerance_sees_one_wrong_scale_and_one_lost_value():
    inputs = a, a_scales, b, b_scales = Fp8Case(16, 128, 1024).make_inputs("cpu")
    wrong_scales, short_a = a_scales.clone(), a.clone()
    wrong_scales[3, 5] *= 1.1
    short_a.view(torch.uint8)[:, -1] = 0
    for wrong in ((a, wrong_scales), (short_a, a_scales)):
        assert not judge(lab.fp8_gemm(*wrong, b, b_scales), expected_fp8(*inputs))


def test_nan_stays_in_its_row(hopper):
    a, *rest = Fp8Case(20, 40, 200).make_inputs(hopper)
    a.view(torch.uint8)[7, 150] = 0x7F
    assert lab.fp8_gemm(a, *rest).isnan().sum(1).tolist() == [40 * (row == 7) for row in range(20)]


def test_error_does_not_grow_with_k(hopper):
    def worst_error(k):
        a, b = (
            quantized(normal(8, k, device=hopper, seed=block[0]).abs(), block)
            for block in (ROWS, SQUARES)
        )
        result = lab.stage("gemm/fp8")(*a, *b, torch.float32, block_m=64, block_n=64, multicast=1)
        return (result / (dequantized(*a) @ dequantized(*b).t()) - 1).abs().max()

    assert worst_error(16384) <= worst_error(128) < 2**-9


def test_the_accumulator_keeps_13_bits_after_the_point_and_drops_the_rest(hopper):
    a = torch.zeros(64, 128, device=hopper)
    a[:, 0], a[0, 32], a[1, 32], a[2, 32], a[3, 32:96] = 256, 2**-5, 1.875 * 2**-6, -(2**-6), 2**-6
    sums = unscaled_product(a.to(E4M3), torch.ones_like(a).to(E4M3), 128)
    assert sums[:4, 0].tolist() == [256 + 2**-5, 256, 256, 256]


@pytest.mark.gpu
def test_the_emulators_accumulator_is_the_hardwares():
    require_hopper("cuda")
    a, b = (
        (normal(2, 64, 1024) * 2.0 ** normal(2, 64, 1024, seed=1).mul(2)).clamp(-448, 448).to(E4M3)
    )
    assert torch.equal(
        unscaled_product(a.cuda(), b.cuda(), 1024).cpu(), unscaled_product(a, b, 1024)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.zeros(3, 200)}, "a is torch.float32.*needs torch.float8_e4m3fn"),
        ({"b": torch.zeros(130, 200).to(torch.float8_e5m2)}, "b is torch.float8_e5m2"),
        ({"b": torch.zeros(200, 130).to(E4M3)}, r"both must end in K: b is \[N, K\]"),
        (
            {"a_scales": torch.ones(3, 1)},
            r"a_scales has shape \[3, 1\], but must have shape \[3, 2\]",
        ),
        ({"b_scales": torch.ones(130, 2)}, r"must have shape \[2, 2\].*block=\(128, 128\)"),
        ({"b_scales": torch.ones(2, 2).half()}, "b_scales is torch.float16"),
        ({"a_scales": 1.0}, "a_scales is a float"),
        ({"a_scales": torch.ones(3, 2, requires_grad=True)}, "a_scales requires a gradient"),
        ({"out_dtype": E4M3}, "out_dtype is torch.float8_e4m3fn"),
    ],
)
def test_bad_operands(change, message):
    inputs = Fp8Case(3, 130, 200).make_inputs("cpu")
    arguments = dict(zip(("a", "a_scales", "b", "b_scales"), inputs, strict=True))
    with pytest.raises(lab.InputError, match=message):
        lab.fp8_gemm(**arguments | change)


@pytest.mark.parametrize(
    ("x", "block", "message"),
    [
        (torch.zeros(4), ROWS, r"must be \[..., rows, columns\]"),
        (torch.zeros(4, 4).double(), ROWS, "x is torch.float64"),
        (torch.zeros(4, 4), (1, 64), r"block is \(1, 64\), but must be one of"),
        (torch.zeros(4, 4), 128, "block is 128"),
        (torch.zeros(1).expand(10**5, 10**5), ROWS, "too big for the emulator"),
    ],
)
def test_bad_input_to_quantize(x, block, message):
    with pytest.raises(lab.InputError, match=message):
        lab.quantize_fp8(x, block)


@pytest.mark.slow
def test_the_kernels_that_are_no_stage_compile_without_spills(nvcc):
    t4, h100 = (Target(torch.device("cuda", 0), arch, 1) for arch in (75, 90))
    quantizers = quantize_kernel(torch.float32, 128, t4), quantize_kernel(torch.bfloat16, 1, h100)
    for kernel in (*quantizers, probe_kernel(h100)):
        (function,) = compile_resources(kernel)
        assert (function.spilled_bytes, function.stack_bytes) == (0, 0)


@pytest.mark.gpu
def test_large():
    require_hopper("cuda")
    inputs = Fp8Case(2049, 3000, 4100).make_inputs("cuda")
    assert_right(lab.fp8_gemm(*inputs), expected_fp8(*inputs))
