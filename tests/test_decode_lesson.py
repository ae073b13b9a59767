"""Lesson 42's pictures show what the kernel does, and its exercise takes any sound answer."""

import pytest
import torch
from matplotlib.figure import Figure

from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.lessons.attention_decode import pictures
from llmspeed_lab.lessons.attention_decode.pictures import LENGTHS, STEP, WARPS


@pytest.mark.parametrize(("batch", "splits"), [(1, 1), (1, 32), (16, 2)])
def test_every_block_is_drawn_on_a_multiprocessor(batch, splits):
    pictures._draw_gpus(figure := Figure(), batch, splits)
    texts = [text.get_text() for text in figure.axes[0].texts]
    marks = zip(*figure.axes[0].get_legend_handles_labels(), strict=True)
    drawn = sum(int(count) * len(places.get_offsets()) for places, count in marks)
    assert drawn == batch * (32 + 8 + 8 * splits)
    assert f"{32 * batch} blocks, {max(132 - 32 * batch, 0)} SMs idle" in "".join(texts)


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
        pictures._draw_readers(figure := Figure(), splits)
        assert figure.get_suptitle().endswith(f"the busiest has {busiest}")
    assert {who.warp for who in pictures.keys_read(8)} == {0, 1}


def test_an_answer_may_weigh_by_the_log_sum_exp_of_all_the_keys():
    exercise = exercise_for("attention/decode")
    whole = """
      float all = 0;
      for (int split = 0; split < splits; ++split) all += expf(lse[query * splits + split] - top);
      top += logf(all);
    """
    answer = exercise.solution
    for old, new in [("float sum", f"{whole} float sum"), ("totals[i] / sum", "totals[i]")]:
        assert old in answer
        answer = answer.replace(old, new)
    for seed in range(5):
        verdict = exercise.grade(answer, seed)
        assert verdict.passed, verdict.message
