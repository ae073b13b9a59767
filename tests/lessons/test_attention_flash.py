"""Lesson 22: what its pictures show, and the answers to its exercise."""

import pytest
import torch

from llmspeed_lab.lessons.attention_flash import NAME, pictures
from llmspeed_lab.lessons.attention_flash.pictures import BLOCKS, LENGTH, PADDING, TILE
from tests.lessons.support import accepting, drawn, refusing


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


def test_the_corrections_are_those_that_the_lesson_quotes():
    maxima = [row.max for row in pictures.running_rows(query=0)]
    assert maxima == pytest.approx([-torch.inf, 2, 3, 3, 4], rel=1e-5)
    corrections = [pictures.correction_of(query=0, tile=tile) for tile in range(3)]
    assert corrections == pytest.approx([0, 0.37, 1], abs=0.005)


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


def test_a_causal_mask_leaves_the_tiles_of_a_triangle():
    assert pictures.tiles_visited("causal") == BLOCKS * (BLOCKS + 1) // 2


@pytest.mark.parametrize(
    ("block", "step", "mask", "keys"),
    [
        (2, 3, "causal", range(48, 64)),
        (2, 5, "causal", range(80, 96)),
        (2, 6, "causal", []),
        (2, 4, "causal, padded", range(88, 96)),
        (7, 0, "causal, padded", []),
    ],
)
def test_the_keys_of_a_block_and_a_step(block, step, mask, keys):
    assert pictures.walks(mask)[block].keys_at(step) == list(keys)
    drawn(pictures._draw_causal, block=block, step=step, mask=mask)


LOOP = "for (int key = 0; key <= last_seen; ++key) {"
SCORE = "sum_over_lanes<32>(my_q * k[key * D + d])"


def two_loops(storage):
    first = f"const float score = {SCORE}; scores[key] = score; top = fmaxf(top, score);"
    return [
        (f"score = {SCORE};", "score = scores[key];"),
        (LOOP, f"{storage} {LOOP} {first} }} {LOOP}"),
    ]


WRONG = {
    "of 0 ± 1: .* wrong": [("total * correction", "total")],
    "of 300 ± 1: .* wrong": [("top = -INFINITY", "top = 0"), ("fmaxf(top, score)", "0")],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [("fmaxf(top, score)", "score")],
    "read 14,848 bytes, where one pass": [(LOOP, f"{LOOP} top = fmaxf(top, {SCORE}); }} {LOOP}")],
    "keys and values that each query sees": [
        ("key <= last_seen", "key < keys"),
        (SCORE, f"{SCORE} + (key <= last_seen ? 0 : -INFINITY)"),
    ],
    "besides the result": [("total = 0;", "&total = out[query * D + d] = 0;")],
    "scores 1,000 keys before it reads their values": two_loops("float scores[1024];"),
    "That is two passes": [
        *two_loops("float scores[32];"),
        ("scores[key] = score;", "if (d == key % 32) scores[key / 32] = score;"),
        ("= scores[key];", "= __shfl_sync(~0u, scores[key / 32], key % 32);"),
    ],
    "keeps 8,... bytes in local variables": [
        *two_loops("float scores[1024], values[1024];"),
        ("weight * v[key * D + d]", "weight * values[key]"),
        ("scores[key] = score;", "scores[key] = score; values[key] = v[key * D + d];"),
    ],
    "something besides the result was stored": [
        ("constexpr int D = 32;", "constexpr int D = 32; __device__ float kept[1024][32];"),
        ("top = new_top;", "top = new_top; kept[blockIdx.x][threadIdx.x] = score;"),
    ],
    "it read 19,456 bytes, where one pass": [
        ("#include", "#include <cstring>\n#include"),
        (
            LOOP,
            f"{LOOP} for (int i = 0; i < 2; ++i) {{ float x; std::memcpy(&x, k, queries / 2); }}",
        ),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

ATTEND = """
extern "C" void attend(const float* q, const float* k, const float* v, float* out, int queries,
                       int keys) {
  attend_kernel<<<queries, 32>>>(q, k, v, out, queries, keys);
}
"""
A_TILE_OF_KEYS_AT_A_TIME = """
#include "attention/softmax.cuh"
__global__ void attend_kernel(const float* q, const float* k, const float* v, float* out,
                              int queries, int keys) {
  const int d = threadIdx.x, seen = keys - queries + blockIdx.x + 1;
  const float my_q = q[blockIdx.x * 32 + d];
  float top = -INFINITY, sum = 0, total = 0;
  for (int first = 0; first < seen; first += 128) {
    const int count = min(128, seen - first);
    float scores[128], new_top = top;
    for (int j = 0; j < count; ++j) {
      scores[j] = sum_over_lanes<32>(my_q * k[(first + j) * 32 + d]);
      new_top = fmaxf(new_top, scores[j]);
    }
    sum *= __expf(top - new_top), total *= __expf(top - new_top), top = new_top;
    for (int j = 0; j < count; ++j) {
      sum += __expf(scores[j] - top);
      total += __expf(scores[j] - top) * v[(first + j) * 32 + d];
    }
  }
  out[blockIdx.x * 32 + d] = total / sum;
}
"""
EACH_LANE_ITS_OWN_KEYS = """
#include "attention/softmax.cuh"
__global__ void attend_kernel(const float* q, const float* k, const float* v, float* out,
                              int queries, int keys) {
  const float my_q = q[blockIdx.x * 32 + threadIdx.x];
  float query[32], totals[32] = {}, top = -INFINITY, sum = 0;
  for (int d = 0; d < 32; ++d) query[d] = __shfl_sync(~0u, my_q, d);
  for (int key = threadIdx.x; key <= keys - queries + int(blockIdx.x); key += 32) {
    float score = 0;
    for (int d = 0; d < 32; ++d) score += query[d] * k[key * 32 + d];
    const float new_top = fmaxf(top, score), old = expf(top - new_top), p = expf(score - new_top);
    for (int d = 0; d < 32; ++d) totals[d] = totals[d] * old + p * v[key * 32 + d];
    sum = sum * old + p, top = new_top;
  }
  const float share = expf(top - max_over_lanes<32>(top));
  sum = sum_over_lanes<32>(sum * share);
  for (int d = 0; d < 32; ++d) {
    const float total = sum_over_lanes<32>(totals[d] * share);
    if (d == threadIdx.x) out[blockIdx.x * 32 + d] = total / sum;
  }
}
"""
RIGHT = {
    "tiles of keys": A_TILE_OF_KEYS_AT_A_TIME + ATTEND,
    "keys shared out": EACH_LANE_ITS_OWN_KEYS + ATTEND,
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
