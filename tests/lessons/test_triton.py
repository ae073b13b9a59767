"""Lesson 53: its kernels, its solution, and what its text says of the record."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.lessons.triton.record import LOOPED, TRITON, recorded
from llmspeed_lab.lessons.triton.recording import code_of, digest_of, load, source_digests
from tests.support import normal
from tools.record_triton import LESSON


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return load(code_of(LESSON), tmp_path_factory.mktemp("kernels"))


def test_the_record_is_of_the_notebooks_kernels_and_todays_stages():
    assert recorded().source_digests == source_digests(), "run tools/record_triton.py"
    assert recorded().code_digest == digest_of(code_of(LESSON)), "run tools/record_triton.py"


def test_the_solution_takes_long_rows_far_from_zero(names, device):
    rows = (30 * normal(3, 10_000, dtype=torch.float32) - 300).to(device)
    assert lab.compare(names["long_softmax"], lambda x: x.softmax(-1), rows)


def test_causal_attention_on_a_shape_that_fits_no_tile(names, device):
    q, k, v = normal(3, 1, 1, 200, 40, dtype=torch.float16).to(device)
    assert lab.compare(names["triton_attention"], sdpa, q, k, v, is_causal=True)


def shares(races, ours, theirs):
    return {case: race.rates[ours] / race.rates[theirs] for case, race in races.items()}


def test_what_the_text_says_of_the_softmax():
    races = recorded().softmax
    whole, looped = (shares(races, name, "rows/softmax") for name in (TRITON, LOOPED))
    assert all(whole[cols] == pytest.approx(1, abs=0.02) for cols in (1024, 2048, 4096, 16384))
    assert whole[2049] == pytest.approx(0.75, abs=0.05)
    assert [round(1 / whole[cols]) for cols in (50257, 131072)] == [3, 9]
    assert [round(looped[cols], 1) for cols in (50257, 131072)] == [0.6, 0.7]
    assert [cols for cols, race in races.items() if race.compiled.spilled_bytes] == [50257, 131072]
    assert races[2048].compiled.instructions["ld.global.v4"] == 2
    assert races[2049].compiled.instructions["ld.global.b16"] == 32


def test_what_the_text_says_of_attention():
    races = recorded().attention
    for older in ("attention/flash_mma", "SDPA flash"):
        assert min(shares(races, TRITON, older).values()) > 1.2
    of_hopper = shares(races, TRITON, "attention/flash_hopper").values()
    assert {round(share, 1) for share in of_hopper} == {0.7, 0.8}
    for race in races.values():
        emitted = {name for name, count in race.compiled.instructions.items() if count}
        assert emitted >= {"wgmma.mma_async", "cp.async.cg"}
        assert not emitted & {"cp.async.bulk.tensor", "mbarrier", "setmaxnreg"}

    one_stage, _, three_stages, *_, four_warps = recorded().configurations.values()
    assert round(three_stages.rates[TRITON] / one_stage.rates[TRITON], 1) == 1.5
    assert four_warps.compiled.spilled_bytes
    assert four_warps.rates[TRITON] < three_stages.rates[TRITON] / 2
