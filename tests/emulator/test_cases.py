"""Instructions and intrinsics, against what an H100 gave, or against float64 where not exact."""

import math

import pytest
import torch
from torch.special import ndtr, ndtri

from tests.emulator import cases
from tests.support import require_hopper

X0 = "$h(as<uint16_t>(x0))"
# What each computes, and its absolute and relative error on a GPU, from CUDA's documents.
APPROXIMATIONS = {
    "ex2.approx.ftz.f32 $F, $f0;": (torch.exp2, 0, 2**-21),
    "lg2.approx.f32 $F, $f0;": (torch.log2, 2**-21, 2**-21),
    "rcp.approx.ftz.f32 $F, $f0;": (torch.reciprocal, 0, 2**-22),
    "rsqrt.approx.f32 $F, $f0;": (torch.rsqrt, 0, 2**-22),
    "sqrt.approx.f32 $F, $f0;": (torch.sqrt, 0, 2**-22),
    "sin.approx.f32 $F, $f0;": (torch.sin, 2**-20, 0),
    "cos.approx.f32 $F, $f0;": (torch.cos, 2**-20, 0),
    "tanh.approx.f32 $F, $f0;": (torch.tanh, 0, 2**-11),
    "div.full.f32 $F, 0f40400000, $f0;": (lambda x: 3 / x, 0, 2**-21),
    f".reg .f16 u; ex2.approx.f16 u, {X0}; cvt.f32.f16 $F, u;": (torch.exp2, 0, 2**-8),
    "exp10f(f0)": (lambda x: 10**x, 0, 2**-21),
    "rsqrtf(f0)": (torch.rsqrt, 0, 2**-21),
    "rcbrtf(fabsf(f0))": (lambda x: x.abs() ** (-1 / 3), 0, 2**-21),
    "sinpif(f0)": (lambda x: torch.sin(math.pi * x), 1e-15, 2**-21),
    "cospif(f0)": (lambda x: torch.cos(math.pi * x), 1e-15, 2**-21),
    "erfinvf(f0)": (torch.erfinv, 0, 2**-20),
    "normcdff(f0)": (ndtr, 0, 2**-20),
    "normcdfinvf(f0)": (ndtri, 0, 2**-20),
    "float(hexp(x0))": (torch.exp, 0, 2**-8),
    "float(htanh(x0))": (torch.tanh, 2**-24, 2**-8),
    "float(hrsqrt(y0))": (torch.rsqrt, 0, 2**-6),
    "float(h2sin(xx0).x)": (torch.sin, 2**-9, 0),
}


@pytest.mark.parametrize("group", cases.GROUPS)
def test_every_case_gives_the_captured_bits(group, device):
    require_hopper(device)
    captured = cases.captured()
    outputs = cases.outputs_of(group, device)
    assert [case for case, words in outputs.items() if cases.digest(words) != captured[case]] == []


def test_approximations_are_as_close_as_a_gpus(device):
    x = cases.inputs()[1].float().double()
    ordinary = (torch.arange(len(x)) >= 256) & (x.abs() < math.pi)
    results = cases.run_cases([*APPROXIMATIONS], device).int().view(torch.float32).double()
    for row, (case, (exact, absolute, relative)) in zip(
        results, APPROXIMATIONS.items(), strict=True
    ):
        torch.testing.assert_close(
            row[ordinary],
            exact(x[ordinary]),
            atol=absolute,
            rtol=relative,
            equal_nan=True,
            msg=case,
        )
