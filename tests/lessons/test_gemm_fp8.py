"""Lesson 31: what its pictures show, and the answers to its exercise."""

from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.families.gemm.eight_bit.case import dequantized
from llmspeed_lab.lessons.gemm_fp8 import NAME, pictures
from llmspeed_lab.lessons.gemm_fp8.pictures import (
    BLOCKS,
    EXPERIMENT,
    errors_beside,
    positive_numbers,
    shortfalls,
)
from tests.lessons.support import refusing


@pytest.mark.parametrize(
    ("name", "count", "smallest", "largest"),
    [("int8", 127, 1, 127), ("e4m3", 126, 2**-9, 448), ("e5m2", 123, 2**-16, 57_344)],
)
def test_the_grids_are_those_of_the_lessons_table(name, count, smallest, largest):
    numbers = positive_numbers(name)
    assert (len(numbers), numbers[0], numbers[-1]) == (count, smallest, largest)


@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
def test_the_picture_rounds_as_the_kernel_does(block):
    x = torch.randn(256, 384, generator=torch.Generator().manual_seed(0))
    by_kernel = dequantized(*lab.quantize_fp8(x, block), torch.float32)
    assert torch.equal(pictures.stored(x, "e4m3", block), by_kernel)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_an_outlier_harms_only_its_own_block(block):
    inside = torch.zeros(pictures.TOKENS, pictures.CHANNELS, dtype=torch.bool)
    top, left = (at // side * side for at, side in zip(pictures.OUTLIER_AT, block, strict=True))
    inside[top : top + block[0], left : left + block[1]] = True
    loud, quiet = (errors_beside(outlier, "e4m3", block) for outlier in (1_000_000, 10))
    assert (loud[inside] == 1).float().mean() > 0.9
    assert torch.equal(loud[~inside], quiet[~inside])


def test_an_outlier_of_1000_ruins_int8_and_not_e4m3():
    assert errors_beside(1000, "int8", BLOCKS["tensor"]).median() == 1
    assert errors_beside(1000, "e4m3", BLOCKS["tensor"]).median() < 0.025


def test_a_sum_gains_just_the_bits_that_are_drawn_as_kept():
    product = pictures.FACTORS[0] * pictures.FACTORS[1]
    gains = pictures.gains()
    for exponent, gain in gains.items():
        last_bit = 2.0 ** (exponent - pictures.KEPT_BITS + 1)
        assert gain == product // last_bit * last_bit
    assert (max(gains.values()), min(gains.values())) == (product, 0)


@pytest.fixture
def record(monkeypatch):
    """The experiments on record, to be filled in, on a machine without a GPU."""
    results = replace(recorded(), experiments={})
    monkeypatch.setattr(speeds, "usable_gpu", lambda: None)
    for module in (speeds, pictures):
        monkeypatch.setattr(module, "recorded", lambda: results)
    return results.experiments


def test_without_a_record_the_accumulator_is_modelled(record):
    found, provenance = shortfalls()
    assert provenance.startswith("Not measured")
    predicted = 100 * 2048 / 2**15
    assert predicted / 2 < found["K=2048, never"] < predicted
    assert found["K=16384, every 128"] == pytest.approx(found["K=128, every 128"], rel=0.1)


def test_a_record_comes_before_the_model(record):
    record[EXPERIMENT] = {"K=128, never": 1.0}
    found, provenance = shortfalls()
    assert found == record[EXPERIMENT]
    assert provenance.startswith("Recorded on")


@pytest.mark.gpu
def test_the_accumulator_is_measured_only_on_hopper():
    found, provenance = shortfalls()
    assert provenance.startswith("Measured") == speeds.usable_gpu().is_hopper
    assert found["K=16384, never"] > 10 * found["K=16384, every 128"] > 0


WRONG = {
    "k=128, .* values are wrong": [("p.a_scales[(row + i / 2 * 8)", "p.a_scales[row")],
    "scales that differ: .* values are wrong": [("p.w_scales[step]", "p.w_scales[0]")],
    "has not been waited for": [("ptx::wgmma_wait<0>(sums);", "")],
    # Converts the running sums to each step's scale, and so leaves them in the tensor cores.
    "positive values: 4,096 of 4,096 values are wrong": [
        (
            "ptx::wgmma_fence(sums);",
            """for (int i = 0; i < 4; ++i) {
              const float scale = p.a_scales[(row + i / 2 * 8) * p.steps + step] * p.w_scales[step];
              for (int j = 0; j < SIDE / 8; ++j) sums[j].at[i] = totals[j].at[i] / scale;
            }
            ptx::wgmma_fence(sums);""",
        ),
        ("totals[j].at[i] +=", "totals[j].at[i] ="),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
