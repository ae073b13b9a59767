"""A lesson is a folder and a notebook, and the notebook asks the folder for things by name."""

import ast
import subprocess
import sys

import pytest
import torch

import llmspeed_lab as lab
import llmspeed_lab.lessons
from llmspeed_lab import curriculum
from llmspeed_lab.curriculum import LESSONS_DIRECTORY, lessons, lessons_with
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.widgets.excerpts import EXCERPTS_FILE, excerpts_of
from llmspeed_lab.widgets.pictures import all_pictures
from tests.lessons.support import NOTEBOOKS, code_of

EXCERPTS = [
    (lesson, name) for lesson in lessons_with(EXCERPTS_FILE) for name in excerpts_of(lesson)
]


def test_each_notebook_has_a_folder_and_each_lesson_a_name_of_its_own():
    assert sorted(each.folder.name for each in lessons()) == sorted(n.stem[3:] for n in NOTEBOOKS)
    assert len({each.name for each in lessons()}) == len(NOTEBOOKS)


@pytest.mark.parametrize(("lesson", "name"), EXCERPTS)
def test_every_excerpt_shows(lesson, name):
    assert "<pre" in lab.widgets.excerpt(lesson, name).markup


@pytest.mark.parametrize("lesson", lessons(), ids=lambda lesson: lesson.name)
def test_a_notebook_asks_for_its_excerpts_by_name(lesson):
    cells = [cell for cell in code_of(lesson) if not cell.startswith("%")]
    assert not any("widgets.source(" in cell for cell in cells)
    nodes = (node for cell in cells if "excerpt(" in cell for node in ast.walk(ast.parse(cell)))
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "lab.widgets.excerpt":
            assert tuple(map(ast.literal_eval, node.args)) in EXCERPTS


def test_an_excerpt_is_what_its_anchors_find():
    tiled = lab.stage("gemm/tiled")
    trace = lab.trace(tiled, *torch.ones(2, 32, 32))
    anchors = excerpts_of(tiled.name)["main_loop_traffic"]
    expected = lab.widgets.source(tiled, **anchors, trace=trace).markup
    assert lab.widgets.excerpt(tiled, "main_loop_traffic", trace=trace).markup == expected
    assert lab.widgets.excerpt(tiled, "main_loop_traffic").markup != expected


@pytest.mark.parametrize(
    ("lesson", "message"),
    [
        ("gemm/persistent", "no excerpt 'gone'; it has .*producer"),
        ("gemm/gone", "no excerpts for 'gemm/gone', only for .*gemm/naive"),
    ],
)
def test_an_unknown_excerpt_is_refused_with_those_that_there_are(lesson, message):
    with pytest.raises(lab.InputError, match=message):
        lab.widgets.excerpt(lesson, "gone")


def test_a_kernel_that_is_no_stage_is_excerpted_by_its_file():
    assert "E4M3_MAX" in lab.widgets.source("eight_bit/quantize.cu", "scale_for").markup
    with pytest.raises(lab.InputError, match="no file 'eight_bit/absent"):
        lab.widgets.source("eight_bit/absent.cu")


@pytest.fixture
def new_lesson(tmp_path, monkeypatch):
    """Writes a lesson's files, in a `lessons` folder that also has one of ours."""
    (tmp_path / "gemm_naive").symlink_to(LESSONS_DIRECTORY / "gemm_naive")
    monkeypatch.setattr(curriculum, "LESSONS_DIRECTORY", tmp_path)
    monkeypatch.setattr(llmspeed_lab.lessons, "__path__", [str(LESSONS_DIRECTORY), str(tmp_path)])

    def forget():
        lessons.cache_clear()
        all_pictures.cache_clear()

    def write(files):
        (folder := tmp_path / "primer").mkdir()
        for name, text in {"__init__.py": 'NAME = "cpp/primer"', **files}.items():
            (folder / name).write_text(text)
        forget()
        return folder

    yield write
    forget()
    for name in [name for name in sys.modules if name.startswith("llmspeed_lab.lessons.primer")]:
        del sys.modules[name]


def test_a_lesson_without_a_stage_is_found_by_its_folder_alone(new_lesson):
    folder = new_lesson(
        {
            "pictures.py": "from llmspeed_lab.widgets.panel import Panel\n"
            "PICTURES = {'pointers': lambda: Panel('Pointers', lambda figure: 42)}",
            "excerpts.toml": '[strides]\nstage = "gemm/naive"\nname = "Matrix"',
        }
    )
    (folder / "exercise").symlink_to(LESSONS_DIRECTORY / "gemm_tiled/exercise")
    assert lab.widgets.picture("pointers").verdict == 42
    matrix = lab.widgets.source("gemm/naive", "Matrix")
    assert lab.widgets.excerpt("cpp/primer", "strides").markup == matrix.markup
    assert exercise_for("cpp/primer").launcher == "window_sums"
    assert "window_sums" in lab.widgets.solution("cpp/primer").markup


def test_a_pictures_name_cannot_be_taken_twice(new_lesson):
    new_lesson({"pictures.py": "PICTURES = {'prompt_time': None}"})
    with pytest.raises(lab.LabError, match="both have a picture 'prompt_time'"):
        lab.widgets.picture("prompt_time")


@pytest.mark.slow
def test_listing_the_lessons_and_grading_import_no_matplotlib():
    program = f"""
import sys
from llmspeed_lab.cli import main
from llmspeed_lab.exercises.catalogue import exercise_for, lessons_by_exercise

exercises = {{name: exercise_for(name) for name in lessons_by_exercise()}}
assert exercises["gemm/tiled"].grade(exercises["gemm/tiled"].solution).passed
assert main(["check", *{[str(path) for path in NOTEBOOKS]}]) == 0
assert not {{"matplotlib", "ipywidgets"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
