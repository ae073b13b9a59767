"""`llmspeed-lab check --csv`, on what a class really hands in."""

import csv
import io
import json
import os
import shutil

import pytest

from llmspeed_lab.cli import main
from llmspeed_lab.exercises.catalogue import exercise_for
from tests.exercises.notebooks import save
from tests.support import ROOT

pytestmark = pytest.mark.slow
NAIVE, TILED = exercise_for("gemm/naive"), exercise_for("gemm/tiled")
UNTOUCHED = f"%%exercise gemm/naive\n{NAIVE.starter}"
RIGHT = f"%%exercise gemm/naive\n{NAIVE.solution}"
WRONG = RIGHT.replace("bias[col]", "0")


@pytest.fixture
def gradebook(capsysbinary):
    def gradebook(*arguments, status=0):
        assert main(["check", "--csv", *map(str, arguments)]) == status
        return list(csv.reader(io.StringIO(capsysbinary.readouterr().out.decode("utf-8-sig"))))

    return gradebook


def test_a_class_with_all_its_mess(tmp_path, gradebook):
    save(tmp_path / "Ann/10_gemm_naive.ipynb", UNTOUCHED)
    save(tmp_path / "Ann/.ipynb_checkpoints/10_gemm_naive-checkpoint.ipynb", RIGHT)
    shutil.copy(ROOT / "notebooks/12_gemm_tiled.ipynb", tmp_path / "Ann/week 3.IPYNB")
    save(tmp_path / "bo, Jr./handout/10_gemm_naive (1).ipynb", RIGHT)
    save(tmp_path / "bo, Jr./handout/10_gemm_naive.ipynb", WRONG)
    save(tmp_path / "Cy/10_gemm_naive.ipynb.json", UNTOUCHED.replace("naive", "niave"))
    (tmp_path / "Cy/12_gemm_tiled.ipynb").write_text('{"cells": [')
    (tmp_path / "Di").mkdir()
    (tmp_path / "Di/work.pdf").touch()
    (tmp_path / "Ed.zip").touch()
    save(tmp_path / "Flo.ipynb", UNTOUCHED)
    save(tmp_path / "__MACOSX/Ann/._10_gemm_naive.ipynb")

    best = "2 notebooks answer gemm/naive, and the best counts: handout/10_gemm_naive (1).ipynb"
    faults = (
        "10_gemm_naive.ipynb.json: there is no exercise 'gemm/niave' | "
        "12_gemm_tiled.ipynb: it is not a Jupyter notebook"
    )
    assert gradebook(tmp_path, status=1) == [
        ["student", "gemm/naive", "gemm/tiled", "notes"],
        ["Ann", "not attempted", "not attempted", ""],
        ["bo, Jr.", "passed", "missing", best],
        ["Cy", "missing", "unreadable", faults],
        ["Di", "missing", "missing", "Di: this folder has no notebook"],
        ["Ed.zip", "missing", "missing", "Ed.zip: it is not a Jupyter notebook"],
        ["Flo.ipynb", "not attempted", "missing", ""],
    ]


@pytest.mark.parametrize("pattern", [".", "*", "*/*.ipynb"])
def test_the_class_its_folders_and_their_notebooks_give_the_same(
    tmp_path, gradebook, monkeypatch, pattern
):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a/one.ipynb", UNTOUCHED)
    save(tmp_path / "b/two.ipynb", f"%%exercise gemm/tiled\n{TILED.starter}")
    paths = ["."] if pattern == "." else [p.relative_to(tmp_path) for p in tmp_path.glob(pattern)]
    rows = gradebook(*paths)
    assert rows[1:] == [
        ["a", "not attempted", "missing", ""],
        ["b", "missing", "not attempted", ""],
    ]


def test_students_of_one_name_stay_apart(tmp_path, gradebook):
    paths = [save(tmp_path / section / "Alex/10.ipynb", UNTOUCHED) for section in ("mon", "tue")]
    assert [row[0] for row in gradebook(*paths, *paths)[1:]] == ["mon/Alex", "tue/Alex"]
    assert gradebook(paths[0])[1][0] == "Alex"


def test_a_notebook_that_is_named_and_not_there_is_missing(tmp_path, gradebook):
    paths = [
        save(tmp_path / "a/10_gemm_naive.ipynb", UNTOUCHED),
        tmp_path / "b/10_gemm_naive.ipynb",
    ]
    assert gradebook(*paths, status=1)[2][:2] == ["b", "missing"]


def test_lessons_fix_the_columns(tmp_path, gradebook):
    save(tmp_path / "a/mine.ipynb", "%%exercise rows/add\nahead of the class", UNTOUCHED)
    assert gradebook(tmp_path, "--lessons", "0,10-11") == [
        ["student", "gemm/naive", "gemm/coalesced", "notes"],
        ["a", "not attempted", "missing", ""],
    ]


def test_names_stay_text_in_a_spreadsheet(tmp_path, gradebook):
    shown = {
        '=HYPERLINK("x","y")': """'=HYPERLINK("x","y")""",
        " +1": "' +1",
        "-2+3": "'-2+3",
        "@SUM(A1)": "'@SUM(A1)",
        "\t=1": "' =1",
        "a;=1": "a;'=1",
        "007": "'007",
        "3-4": "'3-4",
        "1234567890123456": "'1234567890123456",
        "20231234": "20231234",
        'O\'Neil, "Zoë"': 'O\'Neil, "Zoë"',
        "two\nlines\x1b[2J": "two lines?[2J",
        "王小明": "王小明",
    }
    for name in shown:
        save(tmp_path / name / "mine.ipynb", UNTOUCHED)
    (tmp_path / "007/=cmd().ipynb").touch()
    rows = gradebook(tmp_path, status=1)[1:]
    assert sorted(row[0] for row in rows) == sorted(shown.values())
    assert {row[2] for row in rows} == {"", "'=cmd().ipynb: it is not a Jupyter notebook"}


def test_excel_is_told_of_utf_8_where_it_matters(tmp_path, capsysbinary):
    for name, start in [("Zoe", b"student"), ("Zoë", b"\xef\xbb\xbfstudent")]:
        main(["check", "--csv", str(save(tmp_path / name / "mine.ipynb", UNTOUCHED))])
        assert capsysbinary.readouterr().out.startswith(start)


def test_the_json_keeps_its_format_and_names_the_student(tmp_path, capsys):
    path = save(tmp_path / "Ann/mine.ipynb", UNTOUCHED)
    (tmp_path / "Bo").mkdir()
    assert main(["check", "--json", str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    first, second = report["grades"]
    released = {"notebook": os.fspath(path), "exercise": "gemm/naive", "status": "not attempted"}
    assert report["format_version"] == 1
    assert first.items() >= (released | {"message": "it is still the starter"}).items()
    assert (first["student"], second["student"], second["status"]) == ("Ann", "Bo", "missing")
