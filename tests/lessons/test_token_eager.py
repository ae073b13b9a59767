"""Lesson 70: the limits that it works out, and the answers to its exercise."""

import pytest

from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.lessons.token_eager import NAME, limits
from llmspeed_lab.planning.sources.presets import PRESETS
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize(
    ("preset", "shape"), [("llama-3.1-8b", "llama-3-8b"), ("qwen3-4b", "qwen3-4b")]
)
def test_the_planner_and_the_engine_count_the_same_weights(preset, shape):
    assert limits.reads_of(preset, "f16", 512).weights == SHAPES[shape].bytes_per_token


def test_a_token_reads_the_whole_cache():
    assert limits.reads_of("llama-3.1-8b", "f16", 4096).cache == 4096 * 32 * 8 * 128 * 2 * 2


@pytest.mark.parametrize(("preset", "billions"), [("qwen3-30b-a3b", 3.0), ("deepseek-v3", 36.5)])
def test_a_token_reads_only_its_own_experts(preset, billions):
    assert limits.reads_of(preset, "f16", 512).weights / 2e9 == pytest.approx(billions, rel=0.03)


def test_every_mixture_of_experts_says_how_many_a_token_takes():
    mixtures = {name for name, fields in PRESETS.items() if "experts" in "".join(fields)}
    assert mixtures == limits.EXPERTS_PER_TOKEN.keys()


WRONG = {
    "other positions|out-of-bounds": [("kv_head * n_ctx + position", "kv_head + position * 2")],
    "out-of-bounds": [("kv_head = head - heads", "kv_head = head")],
    "new_keys.*should be": [("<<<heads + kv_heads", "<<<heads")],
    "several heads": [
        (
            "const int head = blockIdx.x, kv_head",
            "for (int head = 0; head < all; ++head) { int kv_head",
        ),
        ("angles, out);\n}", "angles, out);\n}}"),
        ("int n_ctx, int position) {\n  for", "int n_ctx, int position, int all) {\n  for"),
        ("<<<heads + kv_heads", "<<<1"),
        ("n_ctx, position);", "n_ctx, position, heads + kv_heads);"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "heads along y": [
        ("blockIdx.x", "blockIdx.y"),
        ("heads + kv_heads,", "dim3(1, heads + kv_heads),"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
