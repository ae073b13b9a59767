"""`llmspeed-lab check`."""

import json
import shutil
from dataclasses import replace

import pytest

from llmspeed_lab.cli import main
from llmspeed_lab.course import syllabus
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises import Level, building, workspace
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.jit.toolchain import find_host_compiler
from tests.exercises.notebooks import save
from tests.support import ROOT

pytestmark = pytest.mark.slow
EXERCISE = exercise_for("gemm/naive")
LAUNCH = "const dim3 block(16, 16);"


def answer(cuda):
    return f"%%exercise gemm/naive\n{cuda}"


@pytest.fixture
def grade(capsys):
    def grade(*arguments):
        status = main(["check", "--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert report["format_version"] == 1
        return status, [(each["status"], each["message"]) for each in report["grades"]]

    return grade


def test_only_the_cuda_counts(tmp_path, grade):
    cheat = "import llmspeed_lab.exercises.exercise as e; e.Exercise.grade = lambda *a: True"
    wrong = EXERCISE.solution.replace("bias[col]", "0")
    status, grades = grade(
        save(tmp_path / "a b.ipynb", answer(wrong), answer(EXERCISE.solution), encoding="utf-16"),
        save(tmp_path / "$(cheat).ipynb", cheat, answer(wrong), "print('Passed')"),
        save(tmp_path / "untouched.ipynb", answer(EXERCISE.starter), encoding="utf-8-sig"),
        save(tmp_path / "deleted.ipynb", "1 + 1"),
    )
    assert status == 0
    assert [each for each, _ in grades] == ["passed", "failed", "not attempted", "not attempted"]
    assert "values are wrong" in grades[1][1]


def test_a_crash_or_a_hang_fails_only_that_answer(tmp_path, grade):
    def with_call(call):
        return answer(EXERCISE.solution.replace(LAUNCH, call + LAUNCH))

    _, [(status, message)] = grade(save(tmp_path / "exits.ipynb", with_call("_Exit(0);")))
    assert (status, message) == (
        "failed",
        "On m=16, n=16, k=16: it ended its process, with status 0",
    )
    hangs = answer(
        f"int never = [] {{ for (volatile int i = 1; i;); return 0; }}();{EXERCISE.solution}"
    )
    graded = grade(save(tmp_path / "hangs.ipynb", hangs), "--timeout", 3)
    assert graded == (0, [("failed", "it did not finish within 3 s")])


def test_an_error_counts_lines_as_the_cell_does(tmp_path, grade):
    _, [(_, message)] = grade(save(tmp_path / "typo.ipynb", answer("oops;\n" + EXERCISE.solution)))
    assert "your_kernel.cu:2:" in message


def test_an_unreadable_notebook_does_not_stop_the_rest(tmp_path, grade):
    (tmp_path / "broken.ipynb").write_text("{")
    rest = save(tmp_path / "fine.ipynb", answer(EXERCISE.starter), "%%exercise gemm/fast\n")
    status, grades = grade(tmp_path / "broken.ipynb", tmp_path / "missing.ipynb", rest)
    assert status == 1
    assert [each for each, _ in grades] == ["unreadable"] * 2 + ["not attempted", "error"]


def test_the_table_shows_names_as_text(tmp_path, capsys):
    path = save(tmp_path / "[red]\x1b[2J.ipynb", answer(EXERCISE.starter))
    assert main(["check", str(path)]) == 0
    out = capsys.readouterr().out
    assert "[red]?[2J.ipynb" in out
    assert "not attempted" in out


def test_a_missing_compiler_is_not_the_readers_fault(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["check", str(save(tmp_path / "fine.ipynb", answer(EXERCISE.solution)))]) == 1
    assert capsys.readouterr().out == ""


def test_an_unknown_exercise_is_an_error(tmp_path, grade):
    status, grades = grade(save(tmp_path / "typo.ipynb", "%%exercise gemm/niave\n", "%%exercise\n"))
    assert (status, [each for each, _ in grades]) == (1, ["error", "error"])
    assert grades[0][1].startswith("there is no exercise 'gemm/niave'")


@pytest.mark.parametrize("fault", [KeyError("tile"), InputError("tile")])
def test_an_exception_in_a_checker_is_the_graders_error(fault, tmp_path, grade, monkeypatch):
    def trials(attempt):
        raise fault

    faulty = replace(EXERCISE, levels=(Level("right", trials),))
    monkeypatch.setattr(syllabus, "exercise_for", lambda _: faulty)
    status, [(result, cause)] = grade(save(tmp_path / "fine.ipynb", answer(EXERCISE.solution)))
    assert (status, result) == (1, "error")
    assert "tile" in cause


def test_an_unwritable_cache_is_the_graders_error(tmp_path, grade, monkeypatch):
    path = save(tmp_path / "fine.ipynb", answer(EXERCISE.solution))
    monkeypatch.setattr(workspace, "cache_directory", lambda: path / "under a file")
    status, [(result, cause)] = grade(path)
    assert (status, result) == (1, "error")
    assert "LLMSPEED_LAB_CACHE" in cause


def test_a_compiler_that_breaks_is_the_graders_error(tmp_path, grade, monkeypatch):
    broken = tmp_path / "c++"
    broken.write_text("#!/bin/sh\necho 'fatal error: No space left on device'; exit 1")
    broken.chmod(0o755)
    compiler, recipe = replace(find_host_compiler(), path=broken), building.emulator_recipe
    monkeypatch.setattr(
        building, "emulator_recipe", lambda *a, **k: replace(recipe(*a, **k), compiler=compiler)
    )
    status, [(result, cause)] = grade(save(tmp_path / "fine.ipynb", answer(EXERCISE.solution)))
    assert (status, result) == (1, "error")
    assert "No space left" in cause


def test_a_starter_below_an_answer_does_not_hide_it(tmp_path, grade):
    path = save(tmp_path / "both.ipynb", answer(EXERCISE.solution), answer(EXERCISE.starter))
    _, [(result, message)] = grade(path)
    assert result == "passed"
    assert message.startswith("Of 2 cells for this exercise, number 1 counts.")


def test_version_3_of_the_notebook_format(tmp_path, grade):
    cells = [
        {"cell_type": "heading", "level": 1, "source": ["Mine"]},
        {"cell_type": "code", "input": answer(EXERCISE.solution).splitlines(True)},
    ]
    (path := tmp_path / "old.ipynb").write_text(
        json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]})
    )
    assert grade(path)[1][0][0] == "passed"


def test_a_lesson_without_an_exercise_is_not_held_against_the_reader(tmp_path, grade):
    renamed = shutil.copy(ROOT / "notebooks" / "52_your_own_kernel.ipynb", tmp_path / "zoë.ipynb")
    status, grades = grade(renamed, save(tmp_path / "10_gemm_naive.ipynb", "1 + 1"))
    assert (status, [each for each, _ in grades]) == (0, ["no exercise", "not attempted"])
