"""What the attention pictures read from the kernel agrees with the formulas."""

import pytest
import torch
from matplotlib.figure import Figure

from llmspeed_lab.lessons.attention_flash import pictures
from llmspeed_lab.lessons.attention_flash.pictures import BLOCKS, LENGTH, PADDING, TILE


def headline_of(draw, **values):
    draw(figure := Figure(), **values)
    return figure.get_suptitle()


@pytest.mark.parametrize("query", range(pictures.QUERIES))
def test_a_running_row_is_a_stable_softmax_of_the_keys_so_far(query):
    scores = pictures.example_scores()[query].double()
    _, *rows = pictures.running_rows(query)
    assert len(rows) == len(scores) // TILE
    for tiles, row in enumerate(rows, start=1):
        seen = scores[: tiles * TILE]
        weights = (seen - seen.max()).exp()
        assert row.max == pytest.approx(float(seen.max()), rel=1e-5)
        assert row.sum == pytest.approx(float(weights.sum()), rel=1e-5)
        assert row.weights == pytest.approx(weights.numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("tile", "words"),
    [
        (0, "rises from -inf to 2, so the correction is 0.00"),
        (1, "rises from 2 to 3, so the correction is 0.37"),
        (2, "stays at 3, so the correction is 1.00"),
    ],
)
def test_the_corrections_are_those_that_the_lesson_quotes(tile, words):
    assert words in headline_of(pictures._draw_online, query=0, tile=tile)


EVERY_PAIR = torch.ones(LENGTH, LENGTH, dtype=torch.bool)
SEEN = {
    "none": EVERY_PAIR,
    "causal": EVERY_PAIR.tril(),
    "causal, padded": EVERY_PAIR.tril() & (torch.arange(LENGTH) >= PADDING),
}


@pytest.mark.parametrize("mask", pictures.MASKS)
def test_a_block_loads_just_the_keys_that_one_of_its_queries_sees(mask):
    walks = pictures.walks(mask)
    last_queries_first = torch.arange(LENGTH).view(BLOCKS, TILE).flip(0).tolist()
    assert [walk.queries for walk in walks] == last_queries_first
    for queries, steps in walks:
        needed = SEEN[mask][queries].any(0).nonzero().flatten().tolist()
        assert [key for keys in steps for key in keys] == needed


@pytest.mark.parametrize(
    ("block", "step", "mask", "words"),
    [
        (0, 0, "causal", f"visits {BLOCKS * (BLOCKS + 1) // 2} of {BLOCKS**2} tiles"),
        (2, 3, "causal", "queries 80 to 95, and in step 3 loads keys 48 to 63"),
        (2, 6, "causal", "ended with step 5"),
        (2, 4, "causal, padded", "loads keys 88 to 95"),
        (7, 0, "causal, padded", "loads no key at all"),
    ],
)
def test_the_headline_follows_the_block_and_the_step(block, step, mask, words):
    assert words in headline_of(pictures._draw_causal, block=block, step=step, mask=mask)
