"""Lesson 26: what its text says of the pictures, and its exercise."""

import math
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.core.registry import family
from llmspeed_lab.families.attention import FLEX
from llmspeed_lab.lessons.attention_masks import NAME, panels, pictures, traces
from llmspeed_lab.lessons.attention_masks.pictures import DOCUMENTS, LENGTH, WINDOWS
from llmspeed_lab.lessons.attention_masks.traces import TILE
from tests.lessons.support import accepting, drawn, refusing


@pytest.mark.parametrize("lengths", [(LENGTH,), DOCUMENTS])
@pytest.mark.parametrize("window", [1, 17, 18, LENGTH])
def test_a_block_loads_exactly_the_keys_that_its_queries_see(lengths, window):
    seen, visits = traces.mask_of(lengths, window), traces.visits(lengths, window)
    assert sorted(query for visit in visits for query in visit.queries) == [*range(LENGTH)]
    for queries, keys in visits:
        assert seen[queries.start : queries.stop].any(0).nonzero()[:, 0].tolist() == [*keys]


@pytest.mark.parametrize("window", WINDOWS[:-1])
def test_the_lessons_formula_for_the_steps(window):
    last_block = traces.visits((LENGTH,), window)[0]
    assert len(last_block.steps) == math.ceil((window + TILE - 1) / TILE)


def test_the_lists_order_shares_the_work_evenly():
    orders = traces.schedules((*pictures.SHORT_SEQUENCES, 144), pictures.MULTIPROCESSORS).values()
    (work,) = {sum(turn.steps for turn in turns) for turns in orders}
    ends = [max(turn.start + turn.steps for turn in turns) for turns in orders]
    assert ends[0] > ends[1] > ends[2] == math.ceil(work / pictures.MULTIPROCESSORS)


def test_only_our_tanh_stays_below_the_rounding_of_fp16_under_any_cap():
    scores = torch.linspace(0, 64, 1000)
    worst = {
        cap: [float(error.max()) * 2**11 for error in pictures.weight_errors(scores, cap).values()]
        for cap in (50, 10_000)
    }
    assert worst[50][0] > 40
    assert worst[50][1] < 0.1 < 1 < worst[10_000][1]
    assert max(worst[50][2], worst[10_000][2]) < 0.1


@pytest.mark.parametrize(
    ("passes", "name", "suite"),
    [(passes, *race) for passes, race in panels.RACES.items()],
)
def test_the_speed_panel_shows_each_mask_beside_flex_attention(passes, name, suite, monkeypatch):
    cases = family(lab.stage(name).family).suites[suite].cases
    times = [0.2 + case.flops / 6e11 for case in cases]
    rows = [
        Measurement(name, {}, case, ms, {FLEX: (2 + number) * ms}, 0, "", 7)
        for number, (case, ms) in enumerate(zip(cases, times, strict=True))
    ]
    record = replace(panels.recorded(), measurements=rows)
    monkeypatch.setattr(panels, "recorded", lambda: record)
    figure = drawn(panels._draw_speed, passes=passes)
    assert figure.get_suptitle().startswith("From 2.0 to 8.0 times as fast")
    assert figure.axes[0].get_yticklabels()[0].get_text() == "window 128"


EDGE = "query - min(in.position[query], in.window - 1)"
START = "start = first_key_of(in, first_query)"
END = "end = min(first_query + TILE, in.tokens)"

WRONG = {
    r"\[24\] tokens, window=5: .* wrong": [("in.window - 1", "in.window")],
    r"window=8: .* wrong": [(EDGE, "max(query - in.window + 1, 0)")],
    "queries 16 to 23 loads key 0, in a tile that none of them sees": [(START, "start = 0")],
    "queries 0 to 7 loads key 1[56]": [(END, "end = in.tokens")],
    "barrier|wrong|before anything was written": [(START, "start = first_seen")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {"tiles that start on a multiple of TILE": [(START, f"{START} / TILE * TILE")]}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
