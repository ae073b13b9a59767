"""What lessons 30 and 31 say of their pictures."""

import itertools
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.families.gemm.eight_bit.case import dequantized
from llmspeed_lab.lessons.gemm_fp8 import pictures as gemm_fp8
from llmspeed_lab.lessons.gemm_fp8.pictures import (
    BLOCKS,
    EXPERIMENT,
    errors_beside,
    positive_numbers,
    shortfalls,
)
from llmspeed_lab.lessons.gemm_int8 import pictures as gemm_int8
from llmspeed_lab.lessons.gemm_int8.pictures import (
    LOUD_CHANNEL,
    LOUD_OUTPUT,
    LOUD_TOKEN,
    PER_ROW,
    PER_TENSOR,
    SMOOTHED,
    bytes_by_lane,
    layer_error,
)

QUIET_ERROR = 2**0.5 * 3.4 / 127 / 12**0.5  # as lesson 30 derives it


@pytest.mark.parametrize("pattern", [LOUD_TOKEN, LOUD_OUTPUT])
def test_a_scale_per_row_cures_a_loud_row(pattern):
    for loudness in (1, 100):
        assert layer_error(pattern, loudness, PER_ROW) == pytest.approx(QUIET_ERROR, rel=0.05)
    assert layer_error(pattern, 100, PER_TENSOR) > 0.5


def test_only_smoothing_cures_a_loud_channel():
    assert layer_error(LOUD_CHANNEL, 100, PER_ROW) > 4 * QUIET_ERROR
    assert layer_error(LOUD_CHANNEL, 100, SMOOTHED) < 1.2 * QUIET_ERROR


def test_a_loud_token_leaves_the_others_two_bits():
    x, _ = gemm_int8.layer(LOUD_TOKEN, 30)
    sizes = gemm_int8.quantize(x, PER_TENSOR)[0].abs()
    assert (sizes.median(), sizes.max()) == (1, 127)
    assert (sizes == 0).float().mean() > 0.25


def test_ldmatrix_gives_a_lane_four_neighbours_or_two_pairs():
    for lane, (plain, turned) in enumerate(zip(*map(bytes_by_lane, (False, True)), strict=True)):
        group, place = divmod(lane, 4)
        assert plain == [(group, 4 * place + byte) for byte in range(4)]
        rows, cols = (2 * place, 2 * place + 1), (2 * group, 2 * group + 1)
        assert turned == list(itertools.product(rows, cols))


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
    assert torch.equal(gemm_fp8.stored(x, "e4m3", block), by_kernel)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_an_outlier_harms_only_its_own_block(block):
    inside = torch.zeros(gemm_fp8.TOKENS, gemm_fp8.CHANNELS, dtype=torch.bool)
    top, left = (at // side * side for at, side in zip(gemm_fp8.OUTLIER_AT, block, strict=True))
    inside[top : top + block[0], left : left + block[1]] = True
    loud, quiet = (errors_beside(outlier, "e4m3", block) for outlier in (1_000_000, 10))
    assert (loud[inside] == 1).float().mean() > 0.9
    assert torch.equal(loud[~inside], quiet[~inside])


def test_an_outlier_of_1000_ruins_int8_and_not_e4m3():
    assert errors_beside(1000, "int8", BLOCKS["tensor"]).median() == 1
    assert errors_beside(1000, "e4m3", BLOCKS["tensor"]).median() < 0.025


def test_a_sum_gains_just_the_bits_that_are_drawn_as_kept():
    product = gemm_fp8.FACTORS[0] * gemm_fp8.FACTORS[1]
    gains = gemm_fp8.gains()
    for exponent, gain in gains.items():
        last_bit = 2.0 ** (exponent - gemm_fp8.KEPT_BITS + 1)
        assert gain == product // last_bit * last_bit
    assert (max(gains.values()), min(gains.values())) == (product, 0)


@pytest.fixture
def record(monkeypatch):
    """The experiments on record, to be filled in, on a machine without a GPU."""
    results = replace(recorded(), experiments={})
    monkeypatch.setattr(speeds, "usable_gpu", lambda: None)
    for module in (speeds, gemm_fp8):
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


def test_a_kernel_that_is_no_stage_is_excerpted_by_its_file():
    excerpt = lab.widgets.source("eight_bit/quantize.cu", "scale_for")
    assert "E4M3_MAX" in excerpt.markup
    with pytest.raises(lab.InputError, match="no file 'eight_bit/absent"):
        lab.widgets.source("eight_bit/absent.cu")
