"""Lesson 25: what its pictures show, and the answers to its exercise."""

from dataclasses import replace

import pytest
import torch

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds
from llmspeed_lab.families.attention import TRAINING
from llmspeed_lab.lessons.attention_backward import NAME, one_pass, pictures, traces
from llmspeed_lab.lessons.attention_backward.pictures import SCALE_POWERS
from llmspeed_lab.lessons.attention_backward.traces import HEAD_DIM, TILE, TILES, outcome
from tests.lessons.support import accepting, drawn, refusing


@pytest.mark.parametrize(("query", "tile"), [(4, 0), (44, 2), (60, 3)])
def test_the_dots_are_the_true_weights_and_the_crosses_are_not(query, tile):
    q, k, *_ = (x[0, 0].double() for x in traces.example(torch.float16))
    weights = (k @ q[query] / HEAD_DIM**0.5).softmax(0).view(TILES, TILE)[tile].numpy()
    figure = drawn(pictures._draw_remade, query=query, tile=tile)
    dots, crosses = (line.get_ydata() for line in figure.axes[1].lines)
    assert dots == pytest.approx(weights, rel=1e-4)
    assert crosses == pytest.approx(weights / weights.sum(), rel=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_each_pass_visits_the_tiles_that_the_mask_lets_through(causal):
    tiles = range(TILES)
    seen = [(query, key) for query in tiles for key in tiles if key <= query or not causal]
    by_queries, by_keys = traces.passes(causal)
    assert [(own, step) for own, steps in by_queries for step in steps] == seen
    assert sorted((step, own) for own, steps in by_keys for step in steps) == seen


@pytest.mark.parametrize(("causal", "writers"), [(False, [4, 4, 4, 4]), (True, [1, 2, 3, 4])])
def test_only_the_single_pass_shares_a_sum(causal, writers):
    single, first, second = pictures.schemes(causal)
    assert single.dq_writers == dict(enumerate(writers))
    one_each = dict.fromkeys(range(TILES), 1)
    assert single.dk_writers == first.dq_writers == second.dk_writers == one_each
    assert [len(scheme.products) for scheme in (single, first, second)] == [5, 3, 4]


@pytest.mark.parametrize(("spacing", "steps"), [(0, 11), (2, 8)])
def test_only_blocks_that_start_together_wait(spacing, steps):
    times = one_pass.timetable(spacing)
    assert one_pass.steps_taken(times) == steps
    for tile in range(one_pass.STEPS):
        assert len({own[tile] for own in times}) == one_pass.BLOCKS


def test_the_gain_is_the_ratio_of_the_recorded_times(monkeypatch):
    times = {f"{case}, two passes": 3.0 for case in TRAINING}
    times |= {f"{case}, one pass": 2.5 if case.causal else 2.0 for case in TRAINING}
    results = replace(recorded(), experiments={"backward_passes_ms": times})
    monkeypatch.setattr(one_pass, "speeds_for", lambda: RecordedSpeeds(results))
    assert "1.20 to 1.50×" in drawn(one_pass._draw_gain).get_suptitle()


def test_the_exact_gradients_are_those_of_autograd_times_the_scale():
    leaves = [x.double().requires_grad_() for x in traces.example(torch.float16)[:3]]
    out = torch.nn.functional.scaled_dot_product_attention(*leaves)
    unscaled = torch.cat(torch.autograd.grad(out, leaves, traces.scaled_grad_out(0)))
    torch.testing.assert_close(outcome("fp16", 20).exact, unscaled * 2**20)


def test_scaling_rescues_what_fp16_would_lose():
    bare, scaled = outcome("fp16", 0), outcome("fp16", 24)
    assert bare.zeros == pytest.approx(1 / 7, abs=0.02)
    assert scaled.zeros == scaled.not_finite == 0
    assert 200 < bare.error / scaled.error < 600


def test_too_large_a_scale_ruins_gradients_that_would_have_fitted():
    assert [power for power in SCALE_POWERS if outcome("fp16", power).not_finite] == [36, 40]
    ruined = outcome("fp16", 36)
    assert (ruined.exact.abs() < pictures.FP16.max).double().mean() > 0.99
    assert traces.scaled_grad_out(36).half().isinf().any()
    assert ruined.not_finite == 1


def test_bf16_needs_no_scale_and_has_eight_times_the_error(imitate):
    imitate(90)  # sm_75 has no tensor cores for BF16, and its CUDA cores round less
    outcome.cache_clear()
    traces.saved_by_forward.cache_clear()
    (error,) = {outcome("bf16", power).error for power in SCALE_POWERS}
    assert error / outcome("fp16", 24).error == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("power", [SCALE_POWERS[0], SCALE_POWERS[-1]])
def test_the_heaps_lie_within_the_chart(power):
    axes = drawn(pictures._draw_loss_scale, power=power).axes[0]
    for heap in axes.patches[-2:]:
        shares = heap.get_data().values
        assert shares.sum() == pytest.approx(100, abs=0.1)
        assert shares.max() < axes.get_ylim()[1]


FIRST = "max(key - (in.keys - in.queries), 0)"
WEIGHT = "expf(sum_over_lanes<32>(q * k) - in.lse[query])"

WRONG = {
    r"queries=8, keys=8, .* wrong. The first is dk": [(" - in.delta[query]", "")],
    r"wrong. The first is dv": [("my_dv += p * dout", "my_dv += ds * dout")],
    r"keys=\d\d+, .* wrong. The first is dk": [(FIRST, "key")],
    "out-of-bounds 4-byte read": [(FIRST, "key - (in.keys - in.queries)")],
    "around 120: .* wrong": [(WEIGHT, "expf(sum_over_lanes<32>(q * k)) / expf(in.lse[query])")],
    "accumulate each gradient": [("my_dv = 0;", "&my_dv = dv[key * D + d] = 0;")],
    "two passes over the pairs that the mask lets through": [
        ("query = first_to_see", "query = 0"),
        (WEIGHT, f"{WEIGHT} * (query >= first_to_see)"),
    ],
    "visits query 0 with key 1, which the mask hides": [
        ("key <= last_seen", "key < in.keys"),
        ("my_dq += ds * k;", "if (key <= last_seen) my_dq += ds * k;"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "four warps to a block, and a key read twice": [
        ("query = blockIdx.x, d = threadIdx.x;", "query = blockIdx.x * 4 + threadIdx.y;"),
        (
            "  const int last_seen",
            "if (query >= in.queries) return; int d = threadIdx.x, last_seen",
        ),
        ("<<<queries, D>>>", "<<<(queries + 3) / 4, dim3(D, 4)>>>"),
        ("ds * k;", "ds * in.k[key * D + d];"),
    ],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
