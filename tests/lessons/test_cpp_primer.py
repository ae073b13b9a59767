"""Lesson 06: its picture, what it says of the compiler, and the answers to its exercise."""

import re
import subprocess

import pytest

import llmspeed_lab as lab
from llmspeed_lab.curriculum import lessons
from llmspeed_lab.lessons.cpp_primer import NAME
from tests.lessons.support import accepting, code_of, refusing


@pytest.mark.parametrize(
    ("view", "offset"), [("x", 8), ("x.t()", 13), ("x[1:, ::2]", 10), ("x[2].expand(3, 6)", 2)]
)
def test_the_picture_finds_an_element_by_its_strides(view, offset):
    assert lab.widgets.picture("strides").set(view=view).verdict.endswith(f"data[{offset}]")


@pytest.mark.slow
def test_restrict_saves_the_loads_that_the_lesson_says(nvcc, tmp_path):
    (lesson,) = (each for each in lessons() if each.name == NAME)
    (cell,) = (cell for cell in code_of(lesson) if "__restrict__" in cell and "%%cuda" in cell)
    (tmp_path / "cell.cu").write_text(cell.partition("\n")[2])
    command = [nvcc.nvcc, "-ccbin", nvcc.compiler.path, "-ptx", "cell.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    kernels = (tmp_path / "cell.ptx").read_text().split(".entry")[1:]
    assert [len(re.findall(r"ld\.global", kernel)) for kernel in kernels] == [8, 5]


WRONG = {
    "On x, in float32.*still empty": [("Range& range", "Range range")],
    "still empty": [("[&](float value)", "[=](float value) mutable")],
    r"On x\.t\(\), in float32 with strides \(1, ": [("col * col_stride", "col")],
    "On x, in float16": [("if (is_half)", "if (false)")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "a pointer and a named capture": [
        ("[&](float value)", "[to = &range](auto value)"),
        ("widen(range, value)", "widen(*to, value)"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
