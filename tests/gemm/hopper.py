"""Checks that gemm/persistent and gemm/stream_k share."""

import functools

import torch

from llmspeed_lab.families.gemm.case import GemmCase, expected_gemm
from llmspeed_lab.jit.target import Target
from tests.support import (
    assert_repeatable,
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    laid_out,
    normal,
    require_hopper,
)

H100 = Target(torch.device("cuda", 0), 90, multiprocessors=132)


def check_each_layout_of_the_output(stage, sizes, scales, out_dtype, device, *, linear, **tuning):
    """`sizes` go with the aligned output, and `scales` are alpha and beta."""
    for (m, n, k), layout in [
        (sizes, "padded"),
        ((9, 131, 72), "offset"),
        ((70, 9, 8), "transposed"),
    ]:
        a, b = GemmCase(m, n, k, linear=linear).make_inputs(device)
        c = laid_out(normal(m, n, dtype=out_dtype, device=device, seed=2), layout)
        out = blank((m, n), layout, out_dtype, device)
        checked(stage, a, b, *scales, c=c, out=out, **tuning)
        assert_right(out, expected_gemm(a, b, *scales, c=c))
        assert_wrote_only(out)


def check_200_launches(stage, **tuning):
    require_hopper("cuda")
    case = GemmCase(777, 2120, 1224, linear=True)
    product = functools.partial(case.bind(stage), *case.make_inputs("cuda"), **tuning)
    assert_right(product(), case.expected(*product.args))
    assert_repeatable(product)
