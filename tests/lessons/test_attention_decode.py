"""Lesson 42: what its pictures show, and the answers to its exercise."""

import pytest
import torch

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.lessons.attention_decode import NAME, pictures
from llmspeed_lab.lessons.attention_decode.pictures import LENGTHS, STEP, WARPS
from tests.lessons.support import accepting, drawn, edited, refusing


@pytest.mark.parametrize(("batch", "splits"), [(1, 1), (1, 32), (16, 2)])
def test_every_block_is_drawn_on_a_multiprocessor(batch, splits):
    figure = drawn(pictures._draw_gpus, batch=batch, splits=splits)
    marks = zip(*figure.axes[0].get_legend_handles_labels(), strict=True)
    counts = [int(count) for places, count in marks for _ in places.get_offsets()]
    ways = [32 * batch, 8 * batch, 8 * splits * batch]
    assert sum(counts) == sum(ways)
    assert 3 * 132 - len(counts) == sum(map(pictures.idle_sms, ways))


@pytest.mark.parametrize(("peak", "length"), [(2, 32), (1000, 26), (0, 12)])
def test_the_splits_merge_into_one_softmax(peak, length):
    weights, lse = pictures.attend_by_split(peak, length)
    scores = pictures.example_scores(peak).float()
    scores[length:] = -torch.inf
    torch.testing.assert_close(lse, scores.view(len(lse), -1).logsumexp(1))
    torch.testing.assert_close(lse.softmax(0) @ weights, scores.softmax(0), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("splits", [1, 3, 8])
def test_each_key_has_one_reader_and_the_warps_take_turns(splits):
    readers = pictures.keys_read(splits)
    for sequence, length in enumerate(LENGTHS):
        read = [key for who, keys in readers.items() if who.sequence == sequence for key in keys]
        assert sorted(read) == list(range(length))
    for who, keys in readers.items():
        first = readers[who._replace(warp=0)][0]
        assert who.block // splits == who.sequence
        assert {(key - first) // STEP % WARPS for key in keys} == {who.warp}


def test_the_readers_are_those_that_the_lesson_describes():
    for splits, busiest in [(1, 256), (8, 32)]:
        assert max(map(len, pictures.keys_by_block(splits).values())) == busiest
    assert {who.warp for who in pictures.keys_read(8)} == {0, 1}


@pytest.mark.slow
def test_an_answer_may_weigh_by_the_log_sum_exp_of_all_the_keys():
    exercise = exercise_for(NAME)
    whole = """
      float all = 0;
      for (int split = 0; split < splits; ++split) all += expf(lse[query * splits + split] - top);
      top += logf(all);
    """
    edits = [("float sum", f"{whole} float sum"), ("totals[i] / sum", "totals[i]")]
    with exercise.build(edited(exercise.solution, edits)) as answer:
        for seed in range(5):
            assert exercise.trials(Attempt(answer, seed))


SKIP = "if (own == -INFINITY) continue;"
PART = "parts[row * D + column(i)]"
NO_MAXIMUM = ("fmaxf(top, lse[query * splits + split])", "0")

WRONG = {
    "4 splits: .* wrong": [("expf(own - top)", "exp2f(own - top)")],
    "of 300 ± 1: .* wrong": [NO_MAXIMUM],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [(NO_MAXIMUM[0], "lse[query * splits]")],
    "most are empty: .* wrong": [(SKIP, "")],
    "no keys at all: .* wrong": [("sum > 0 ? totals[i] / sum : 0", "totals[i] / sum")],
    "4 splits: .* loaded 528 sectors": [("i * LANES + lane", "lane * PER_LANE + i")],
    "most are empty: .* The budget is": [
        (SKIP, ""),
        (
            f"totals[i] += weight * {PART};",
            f"if (float x = {PART}; x == x) totals[i] += weight * x;",
        ),
    ],
    "keep the totals in registers": [
        ("sum += weight;", "sum += weight; out[query * D + lane] = totals[0];")
    ],
    "read each of those once": [
        ("sum += weight;", "sum += weight; if (lane == 0) totals[0] += 0 * parts[row * D];"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "a vector for each lane": [
        ("i * LANES + lane", "lane * PER_LANE + i"),
        (
            "sum += weight;",
            "sum += weight; float4 part = ((const float4*)parts)[row * 32 + lane];",
        ),
        ("parts[row * D + column(i)]", "(&part.x)[i]"),
    ],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
