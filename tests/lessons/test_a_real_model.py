"""Lesson 60: its cells with other prompts and models, its pictures, and answers to its exercise."""

import re
from dataclasses import replace

import nbformat
import pytest
import torch
import transformers

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds
from llmspeed_lab.lessons.a_real_model import NAME, pictures
from llmspeed_lab.models.sample import DEFAULT_MODEL
from tests.lessons.support import accepting, drawn, refusing
from tests.models.small import pair
from tests.support import ROOT


def cells_about_the_model(folder, prompts):
    lesson = nbformat.read(ROOT / "notebooks/60_a_real_model.ipynb", 4)
    sources = [cell.source for cell in lesson.cells if cell.cell_type == "code"]
    return [
        re.sub(r"(?m)^prompts = .*", f"prompts = {prompts}", source).replace(DEFAULT_MODEL, folder)
        for source in sources
        if re.search(r"\b(model|lab\.register_with_transformers)[,.)(]", source)
    ]


@pytest.mark.parametrize(
    ("kind", "prompts", "is_full"),
    [("llama", ["A"], [True]), ("gpt2", ["A", "Longest", "Two"], [False, True, False])],
)
@torch.no_grad()
def test_each_cell_says_the_same_after_run_all(kind, prompts, is_full, tmp_path, capsys):
    pair(kind, vocab_size=128, num_key_value_heads=2)[0].save_pretrained(tmp_path)
    transformers.ByT5Tokenizer(extra_ids=0).save_pretrained(tmp_path)
    cells, names = cells_about_the_model(str(tmp_path), prompts), {}

    def verdicts(source):
        exec(source, names)
        return [word == "True" for word in re.findall(r"True|False", capsys.readouterr().out)]

    first = [verdicts(source) for source in cells]
    on_first_try, on_the_lab = is_full, [True] * len(prompts)
    assert [each for each in first if each] == [on_first_try, on_the_lab, [True], [True]]
    assert [verdicts(source) for source in reversed(cells)] == first[::-1]


@pytest.mark.parametrize("times", [{}, {"stock": 8.0, "a": 4.0, "b": 8.0, "both": 16.0}])
def test_the_picture_has_a_bar_for_each_recorded_time(times, monkeypatch):
    results = replace(recorded(), experiments={"llama_prefill_ms": times} if times else {})
    monkeypatch.setattr(pictures, "recorded", lambda: results)
    monkeypatch.setattr(pictures, "speeds_for", lambda: RecordedSpeeds(results))
    (axes,) = drawn(pictures._draw_measured).axes
    assert [bar.get_width() for bar in axes.patches] == list(times.values())


def test_a_gain_is_over_the_first_time():
    gains = pictures.gains_over_stock({"stock": 8.0, "faster": 4.0, "slower": 16.0})
    assert gains == {"stock": 1, "faster": 2, "slower": 0.5}


WRONG = {
    "rows of 576: .* wrong": [("bit = LANES / 2", "bit = LANES / 4")],
    "of 576: .* values are wrong": [("squares / width", "squares / MAX_WIDTH")],
    "eps counts: .* wrong": [
        ("sqrtf(squares / width + eps)", "sqrtf(squares / width + eps / 1.1f)")
    ],
    "loaded 648 sectors": [("weight[col] * kept[i]", "weight[col] * x[col]")],
    "The budget is 432": [("i * LANES + lane", "lane * PER_LANE + i")],
    "it stored": [
        ("squares += kept[i] * kept[i];", "squares += kept[i] * kept[i]; out[lane] = 0;")
    ],
    "values of x, which has": [
        ("weight[col] * kept[i]", "weight[col] * (width % 8 ? x[col] : kept[i])")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "a clamped index": [
        (
            "col < width ? x[col] : 0",
            "i * LANES < width ? x[min(col, width - 1)] * (col < width) : 0",
        )
    ],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
