"""Lesson 60's cells about the model, with other prompts and another model, and then run again."""

import re

import nbformat
import pytest
import transformers

from llmspeed_lab.models.sample import DEFAULT_MODEL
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
