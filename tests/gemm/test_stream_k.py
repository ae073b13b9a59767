"""gemm/stream_k: its schedule, and each of its forms with tiles cut in every way."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.case import GemmCase, expected_gemm
from llmspeed_lab.families.gemm.hopper_tiles import Tile
from llmspeed_lab.families.gemm.ladder import STREAM_K, fastest_on_tensor_cores
from llmspeed_lab.families.gemm.stream_k import Cuts, schedule_of
from tests.gemm.hopper import H100, check_200_launches, check_each_layout_of_the_output
from tests.support import (
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    normal,
    require_hopper,
)

FORMS = {
    "plain": dict(block_m=64, block_n=80, stages=3, multicast=1, multicast_a=1, swap=0),
    "2x2": dict(block_m=64, block_n=24, stages=2, multicast=2, multicast_a=2, swap=0),
    "swapped": dict(block_m=128, block_n=72, stages=3, multicast=2, multicast_a=1, swap=1),
    "1x3": dict(block_m=128, block_n=40, stages=3, multicast=1, multicast_a=3, swap=1),
    "two strips": dict(block_m=256, block_n=88, stages=2, multicast=1, multicast_a=1, swap=1),
}
EACH_FORM = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@EACH_FORM
@pytest.mark.parametrize(
    ("m", "n", "k", "waves", "parts", "team"),
    [
        (200, 328, 136, 2, 4, 1),
        (150, 600, 72, 1, 2, 2),
        (9, 24, 456, 1, 8, 1),
        (70, 100, 0, 2, 4, 1),
        (90, 136, 8, 0, 4, 1),
    ],
    ids=["two waves", "teams", "many parts", "no k", "whole tiles"],
)
def test_overlapping_tiles_add_to_the_output_once(form, m, n, k, waves, parts, team, hopper):
    a, b = GemmCase(m, n, k, linear=True).make_inputs(hopper)
    c, out = normal(m, n, device=hopper, seed=2), blank((m, n), "padded", a.dtype, hopper)
    out.copy_(c)
    schedule = dict(streamed_waves=waves, parts=parts, team=team)
    checked(STREAM_K, a, b, -0.5, 2, c=out, out=out, **form, **schedule)
    assert_right(out, expected_gemm(a, b, -0.5, 2, c=c))
    assert_wrote_only(out)


@EACH_FORM
@pytest.mark.parametrize("out_dtype", [torch.float16, torch.float32], ids=["fp16", "fp32"])
def test_any_layout_of_the_output(form, out_dtype, hopper):
    sizes, linear = (100, 200, 136), out_dtype == torch.float16
    check_each_layout_of_the_output(
        STREAM_K, sizes, (1, 2), out_dtype, hopper, linear=linear, streamed_waves=1, **form
    )


@pytest.mark.parametrize("linear", [True, False], ids=["w.t()", "row-major b"])
def test_every_width_writes_every_column(linear, hopper):
    """A last tile that moves back to a whole panel's edge must not leave a gap before it."""
    out_dtype = torch.float16 if linear else torch.float32
    for width in STREAM_K.tunables["block_n"]:
        a, b = GemmCase(9, 2 * width, 72, linear=linear).make_inputs(hopper)
        out = blank((9, 2 * width), "padded", out_dtype, hopper)
        checked(STREAM_K, a, b, out=out, **FORMS["plain"] | dict(block_n=width))
        assert_right(out, expected_gemm(a, b))
        assert_wrote_only(out)


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(0, 400)),
    st.sampled_from([FORMS["plain"], FORMS["swapped"]]),
    st.fixed_dictionaries(
        {name: st.sampled_from(STREAM_K.tunables[name]) for name in ("block_n", *Cuts._fields)}
    ),
    st.sampled_from([(1, 1), (2, 1), (1, 2), (3, 1), (1, 4), (2, 3)]),
)
def test_any_arguments_on_any_sizes(hopper, sizes, form, arguments, cluster):
    case = GemmCase(*sizes, linear=True)
    tuning = form | arguments | dict(zip(("multicast", "multicast_a"), cluster, strict=True))
    inputs = case.make_inputs(hopper)
    out = blank(sizes[:2], "padded", case.out_dtype, hopper)
    checked(STREAM_K, *inputs, out=out, **tuning)
    assert_right(out, case.expected(*inputs))
    assert_wrote_only(out)


@pytest.mark.parametrize(
    ("tunables", "complaint"),
    [
        (dict(block_m=192, block_n=200), "block_n is 200, but .* registers for only 192"),
        (dict(block_m=128, block_n=256, stages=5), "stages is 5, but .* holds only 4"),
        (dict(multicast=3, multicast_a=3), "is 9, but .* a cluster can have only 8"),
    ],
)
def test_a_tile_that_does_not_fit_is_refused(tunables, complaint):
    with pytest.raises(lab.InputError, match=complaint):
        STREAM_K(*GemmCase(8, 8, 8).make_inputs("cpu"), **tunables)


def test_new_numbers_of_tokens_soon_need_no_build():
    problems = [GemmCase(m, 4096, 4096, linear=True).problem for m in range(1, 4096, 131)]
    assert len({STREAM_K.tuning(problem, H100)["block_n"] for problem in problems}) > 8
    assert len({STREAM_K.kernel(problem, H100) for problem in problems}) <= 8


def test_a_cut_stores_and_loads_one_tile_of_partial_sums():
    a, b = GemmCase(64, 80, 256, linear=True).make_inputs("cpu")
    form = FORMS["plain"] | dict(parts=2)
    whole, cut = (lab.trace(STREAM_K, a, b, streamed_waves=waves, **form) for waves in (0, 1))
    partial_sums, flags = 4 * 64 * 80, 4 * 2 * 8  # each warp's is set, and then wiped
    assert cut.global_store_bytes - whole.global_store_bytes == partial_sums + flags
    assert cut.global_load_bytes - whole.global_load_bytes >= partial_sums


@given(
    st.tuples(st.integers(1, 9000), st.integers(1, 9000), st.integers(0, 9000)),
    st.sampled_from([*FORMS.values()]),
    st.builds(Cuts, *(st.sampled_from(STREAM_K.tunables[name]) for name in Cuts._fields)),
    st.integers(5, 140),
)
def test_a_schedule_fits_the_gpu_and_has_no_empty_share(sizes, form, cuts, multiprocessors):
    schedule = schedule_of(GemmCase(*sizes).problem, Tile.of(form), cuts, multiprocessors)
    clusters = schedule.workers * schedule.team
    assert 0 < clusters * form["multicast"] * form["multicast_a"] <= multiprocessors
    assert 0 < schedule.shares <= min(schedule.workers, schedule.streamed_steps or 1)
    assert not schedule.streamed_steps or schedule.whole_tiles % schedule.workers == 0


@pytest.mark.gpu
@EACH_FORM
def test_200_launches_on_two_streams_give_the_same_bits(form):
    check_200_launches(STREAM_K, streamed_waves=2, **form)


@pytest.mark.parametrize(
    ("sizes", "name"),
    [
        ((4096, 4096, 4096), "gemm/persistent"),
        ((16, 4096, 4096), "gemm/persistent"),
        ((64, 0, 64), "gemm/persistent"),
        ((275, 11008, 5120), "gemm/stream_k"),
        ((291, 2560, 18944), "gemm/stream_k"),
    ],
)
def test_the_stage_that_tensor_core_gemm_takes(sizes, name):
    assert fastest_on_tensor_cores(GemmCase(*sizes, linear=True).problem, False, H100).name == name


@pytest.mark.gpu
def test_a_call_with_out_takes_no_workspace():
    require_hopper("cuda")
    case = GemmCase(291, 2560, 18944, linear=True)
    a, b = case.make_inputs("cuda")
    out = lab.tensor_core_gemm(a, b, out_dtype=a.dtype)
    assert_right(out, case.expected(a, b))
    assert lab.peak_memory(lab.tensor_core_gemm, a, b, out_dtype=a.dtype) > 2 * out.nbytes
    assert lab.peak_memory(lab.tensor_core_gemm, a, b, out=out.zero_()) == 0
    assert_right(out, case.expected(a, b))
