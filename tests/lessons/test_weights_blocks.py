"""Lesson 75: what its pictures and its text say, and the answers to its exercise."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.weights import TYPES
from llmspeed_lab.lessons.weights_blocks import NAME, pictures
from llmspeed_lab.lessons.weights_blocks.accuracy import ONE_SCALE_A_ROW, recorded_accuracy
from tests.lessons.support import accepting, refusing


def test_the_drawn_bytes_are_the_block_that_the_lab_makes():
    blocks = torch.tensor(recorded_accuracy().sample).view(-1, 32)
    stored = torch.tensor([pictures.as_q4_0(block)[2] for block in blocks], dtype=torch.uint8)
    drawn = lab.QuantizedWeight(stored, "Q4_0", blocks.shape)
    assert torch.equal(drawn.dequantize(), lab.quantize_weight(blocks, "Q4_0").dequantize())


@pytest.mark.parametrize("kind", pictures.LAYOUTS)
def test_the_layouts_and_the_record_have_a_files_bytes(kind):
    size = 256 // TYPES[kind].weights * TYPES[kind].gguf_bytes
    assert sum(field[0] for field in pictures.LAYOUTS[kind]) == size
    assert recorded_accuracy().by_type[kind].bits * 32 == size


def test_the_record_bears_out_the_text():
    record = recorded_accuracy()
    worsening = [record.by_type[k] for k in ("Q8_0", "Q6_K", "Q4_K", "Q4_0", ONE_SCALE_A_ROW)]
    for field in ("weight_error", "divergence"):
        values = [getattr(each, field) for each in worsening]
        assert values == sorted(values)
    errors = record.output_errors
    assert 10 * errors["x to 16-bit integers"] < errors["x to BF16"]
    assert 5 * errors["x to 8-bit integers"] < errors["weights to Q4_K"]
    assert errors["x to 8-bit integers"] > errors["weights to Q8_0"]
    q8_0, q6_k, q4_k, q4_0, no_blocks = worsening
    assert (round(q8_0.changed, 2), q4_k.changed > 1 / 4) == (0.02, True)
    assert round(q4_k.weight_error / q6_k.weight_error) == 4
    assert round(q4_k.divergence / q6_k.divergence) == 18
    assert round(no_blocks.divergence / q4_0.divergence) == 3


OFFSET = "products -= __dp4a(0x08080808, second, __dp4a(0x08080808, first, 0));"
WRONG = {
    "adds up to 0: 5 of 5": [("x[8 * b + 4 + i]", "x[8 * b + i]")],
    "rows of 32 blocks: 5 of 5": [(OFFSET, "")],
    "loaded 2 times": [("high = word", "high = codes[4 * block + i]")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

SIGNED = [(OFFSET, "")]
SIGNED += [(f"__dp4a({x},", f"__dp4a(int(__vsub4({x}, 0x08080808)),") for x in ("low", "high")]
test_a_right_answer_in_another_style_passes = accepting(NAME, {"signed codes": SIGNED})
