"""Grouped FP8 products, whose groups share out the rows of a, or else k."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.core.registry import family
from llmspeed_lab.families.gemm.eight_bit import group_sizes
from llmspeed_lab.families.gemm.eight_bit.case import GroupedCase, expected_grouped
from llmspeed_lab.families.gemm.eight_bit.peers import DENSE_FP8
from llmspeed_lab.jit.target import Target, target_for
from tests.gemm.support import whole_numbers
from tests.support import (
    LAYOUTS,
    all_checked,
    assert_right,
    checked,
    laid_out,
    normal,
    require_hopper,
)

GROUPED = lab.stage("gemm/grouped")
ROWS, SQUARES = (1, 128), (128, 128)
SMALL_TILE = dict(block_m=64, block_n=64, multicast=1, stages=8)


def by_rows(m, n, k, groups, device):
    return *whole_numbers((m, k), ROWS, device), *whole_numbers((groups, n, k), SQUARES, device, 1)


def along_k(m, n, k, device):
    return *whole_numbers((m, k), ROWS, device), *whole_numbers((n, k), ROWS, device, seed=1)


def assert_exact(result, inputs, sizes, c=None):
    assert torch.equal(result, expected_grouped(inputs, sizes, c).exact.to(result.dtype))


@pytest.fixture(autouse=True)
def _nan_in_new_tensors():
    """So that an element that is never written shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def unread(hopper, monkeypatch):
    """Makes sizes that only the kernel sees, on the emulator too."""
    monkeypatch.setattr(group_sizes, "is_out_of_reach", lambda sizes: True)
    return lambda sizes, dtype=torch.int32: torch.tensor(sizes, dtype=dtype, device=hopper)


@settings(max_examples=12)
@given(
    st.lists(st.integers(0, 150), min_size=1, max_size=4),
    st.tuples(st.integers(1, 270), st.integers(1, 270)),
    st.tuples(*[LAYOUTS] * 4),
)
def test_rows_in_any_groups_and_layouts(hopper, sizes, shape, layouts):
    inputs = by_rows(sum(sizes), *shape, len(sizes), hopper)
    assert_exact(lab.m_grouped_fp8_gemm(*map(laid_out, inputs, layouts), sizes), inputs, sizes)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from([0, 128, 256]), min_size=1, max_size=3),
    st.tuples(st.integers(1, 270), st.integers(1, 270)),
    st.tuples(*[LAYOUTS] * 5),
)
def test_k_in_any_groups_and_layouts(hopper, sizes, shape, layouts):
    inputs = along_k(*shape, sum(sizes), hopper)
    c = normal(len(sizes), *shape, dtype=torch.float32, device=hopper).round()
    *operands, addend = map(laid_out, (*inputs, c), layouts)
    assert_exact(lab.k_grouped_fp8_gemm(*operands, sizes, addend), inputs, sizes, c)


@pytest.mark.parametrize(
    "case",
    [
        GroupedCase((0, 5, 0, 130, 0), 136, 400),
        GroupedCase((270, 17, 16), 33, 7),
        GroupedCase((0, 0), 8, 16),
        GroupedCase((3, 4), 8, 0),
        GroupedCase((128, 0, 512), 264, 137, along_k=True),
        GroupedCase((0, 0), 33, 5, along_k=True),
    ],
    ids=str,
)
def test_empty_and_ragged_groups_touch_nothing_else(hopper, case):
    inputs = case.make_inputs(hopper)
    result = checked(GROUPED, *inputs, launches=case.output_bytes > 0)
    assert result.dtype == (torch.float32 if case.along_k else torch.bfloat16)
    assert_right(result, case.expected(*inputs))


@pytest.mark.parametrize(("multicast", "trickle"), [(1, 0), (1, 1), (2, 1)])
@pytest.mark.parametrize("n", [256, 200, 100], ids=["whole", "ragged", "no right half"])
def test_the_last_round_is_shared_out_in_pieces(hopper, n, multicast, trickle):
    """Each group is one tile, or a pair, and one is left over after a whole number of rounds."""
    groups = max(target_for(torch.device(hopper)).multiprocessors, 4) + 1  # the emulator runs 4
    tile = dict(block_m=128, block_n=256, stages=4 - trickle, multicast=multicast, trickle=trickle)
    sizes = [(128, 5, 64, 65)[group % 4] for group in range(groups)]
    inputs = by_rows(sum(sizes), n, 640, groups, hopper)
    assert_exact(checked(GROUPED, *inputs, sizes, **tile), inputs, sizes)

    depths, c = [128] * groups, normal(groups, 70, n, dtype=torch.float32, device=hopper).round()
    inputs = along_k(70, n, sum(depths), hopper)
    assert_exact(checked(GROUPED, *inputs, depths, c, **tile), inputs, depths, c)


@pytest.mark.parametrize("n", [700, 512], ids=["one tile twice", "even"])
def test_a_pair_of_blocks_shares_b_where_it_can(hopper, n):
    """One and three rows of tiles, so that neighbours in the queue are in different columns."""
    tile, sizes = dict(block_m=128, block_n=256, stages=4, multicast=2, trickle=0), [37, 0, 300]
    inputs = by_rows(sum(sizes), n, 128, len(sizes), hopper)
    assert_exact(checked(GROUPED, *inputs, sizes, **tile), inputs, sizes)


def test_blocks_pair_up_only_for_groups_of_several_rows_of_tiles():
    h100 = Target(torch.device("cuda", 0), 90, multiprocessors=132)
    small = [GroupedCase((100,) * 64, 4096, 2048), GroupedCase((300,) * 64, 256, 2048)]
    cases = [*family("grouped").suites["groups"].cases, *small]
    assert [GROUPED.tuning_rule(case.problem, h100)["multicast"] for case in cases] == [
        2,
        2,
        2,
        1,
        1,
    ]


def test_no_groups_at_all(hopper):
    assert lab.m_grouped_fp8_gemm(*by_rows(0, 8, 16, 0, hopper), []).shape == (0, 8)
    assert lab.k_grouped_fp8_gemm(*along_k(4, 8, 0, hopper), []).shape == (0, 4, 8)


@all_checked
def test_the_most_groups(hopper):
    sizes = [group % 7 * (group % 5 == 1) for group in range(group_sizes.MAX_GROUPS)]
    inputs = by_rows(sum(sizes), 8, 16, len(sizes), hopper)
    assert_exact(GROUPED(*inputs, sizes, **SMALL_TILE), inputs, sizes)


def test_nan_in_one_group_stays_there(hopper):
    a, a_scales, b, b_scales = by_rows(30, 40, 128, 3, hopper)
    a.view(torch.uint8)[10:20], b.view(torch.uint8)[1] = 0x7F, 0x7F
    a_scales[10:20], b_scales[1] = math.nan, math.nan
    result = lab.m_grouped_fp8_gemm(a, a_scales, b, b_scales, [10, 10, 10])
    assert result.isnan().sum(1).tolist() == [0] * 10 + [40] * 10 + [0] * 10


@pytest.mark.parametrize(
    ("given", "dtype", "taken"),
    [
        ([5, -7, 30], torch.int32, [5, 0, 30]),
        ([100, 2**31 - 1, 2**31 - 1], torch.int32, [100, 200, 0]),
        ([-(2**40), 2**32 + 1, 3], torch.int64, [0, 300, 0]),
        ([0, 0, 0], torch.int64, [0, 0, 0]),
    ],
)
def test_unread_rows_are_clamped_and_the_rest_are_zero(hopper, unread, given, dtype, taken):
    inputs, profiler = by_rows(300, 40, 128, 3, hopper), lab.profiler.CUDAProfiler()
    with profiler.profile("groups"):
        result = checked(lab.m_grouped_fp8_gemm, *inputs, unread(given, dtype))
    assert_exact(result[: sum(taken)], inputs, taken)
    assert not result[sum(taken) :].any()
    assert profiler.get_metrics().flops == 2 * sum(taken) * 40 * 128


def test_the_profiler_counts_the_sizes_that_the_launch_saw(hopper, unread):
    inputs, profiler = by_rows(300, 40, 128, 3, hopper), lab.profiler.CUDAProfiler()
    sizes = unread([100, 0, 50])
    with profiler.profile("groups"):
        lab.m_grouped_fp8_gemm(*inputs, sizes)
    sizes.zero_()  # as a router's next step would overwrite them
    assert profiler.get_metrics().flops == 2 * 150 * 40 * 128


def test_unread_depths_are_rounded_down_and_clamped(hopper, unread):
    inputs = along_k(20, 40, 511, hopper)
    sizes = unread([255, 9, -128, 9, 127, 9, 4096, 9, 128, 9])[::2]
    assert_exact(checked(lab.k_grouped_fp8_gemm, *inputs, sizes), inputs, [128, 0, 0, 256, 0])


@pytest.mark.parametrize("form", [tuple, np.array, torch.tensor])
def test_sizes_on_the_host_in_any_form(hopper, form):
    inputs = by_rows(7, 8, 16, 2, hopper)
    assert_exact(lab.m_grouped_fp8_gemm(*inputs, form([3, 4])), inputs, [3, 4])


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([3, 3], "add up to 6, but a has 7 rows"),
        (torch.tensor([8, -1]), r"group_sizes\[1\] is -1, but must be 0 or more"),
        ([7], "has 1 groups, but b has 2"),
        ([3.0, 4.0], "list of integers"),
        (torch.tensor([3.0, 4.0]), "torch.float32"),
        (torch.tensor([[3, 4]]), r"shape \[1, 2\]"),
        (7, "is a int"),
        ("34", "is a str"),
        (range(10**9), "1,000,000,000 groups, but the limit is 512"),
    ],
)
def test_bad_sizes(sizes, message):
    with pytest.raises(lab.InputError, match=message):
        lab.m_grouped_fp8_gemm(*by_rows(7, 8, 16, 2, "cpu"), sizes)


def test_bad_operands():
    inputs = along_k(4, 200, 256, "cpu")
    for arguments, message in [
        ((*inputs, [100, 156]), r"group_sizes\[0\] is 100, but must be a multiple of 128"),
        ((*inputs, [128]), "add up to 128, but a has 256 columns"),
        ((*inputs[:3], torch.ones(2, 2), [256]), r"b_scales .* must have shape \[200, 2\]"),
        ((*inputs, [256], torch.zeros(4, 200)), r"c .* must have shape \[1, 4, 200\]"),
        ((*inputs, [256], torch.zeros(1, 4, 200).half()), "c is torch.float16"),
    ]:
        with pytest.raises(lab.InputError, match=message):
            lab.k_grouped_fp8_gemm(*arguments)
    with pytest.raises(lab.InputError, match=r"must have 3 dimensions: \[G, N, K\]"):
        lab.m_grouped_fp8_gemm(*inputs, [4])


@pytest.mark.parametrize("is_along_k", [False, True])
def test_the_dense_peer_does_as_many_flops(hopper, is_along_k):
    case, profiler = (
        GroupedCase((128, 256), 32, 16, along_k=is_along_k),
        lab.profiler.CUDAProfiler(),
    )
    inputs = case.make_inputs(hopper)
    dense = case.peers(inputs)[DENSE_FP8]
    with profiler.profile("dense"):
        dense(*inputs)
    assert profiler.get_metrics().flops == case.flops


@pytest.mark.gpu
def test_many_small_k_groups_never_disturb_a_load():
    """The shape on which DeepGEMM rewrote a tensor map that was in use (its issue 405)."""
    require_hopper("cuda")
    case = GroupedCase((128, 256, 128, 128, 384, 128, 256, 128), 1536, 768, along_k=True)
    inputs = case.make_inputs("cuda")
    first = lab.k_grouped_fp8_gemm(*inputs)
    assert_right(first, case.expected(*inputs))
    for _ in range(50):
        torch.cuda.synchronize()
        assert torch.equal(lab.k_grouped_fp8_gemm(*inputs), first)
    back_to_back = [lab.k_grouped_fp8_gemm(*inputs) for _ in range(50)]
    assert all(torch.equal(each, first) for each in back_to_back)


@pytest.mark.gpu
def test_a_graph_follows_new_sizes():
    require_hopper("cuda")
    inputs, sizes = by_rows(3000, 520, 400, 4, "cuda"), torch.tensor([750] * 4, device="cuda")
    lab.m_grouped_fp8_gemm(*inputs, sizes)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = lab.m_grouped_fp8_gemm(*inputs, sizes)
    sizes.copy_(torch.tensor([1, 2500, 0, 499]))
    graph.replay()
    assert_exact(result, inputs, [1, 2500, 0, 499])
