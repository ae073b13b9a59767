"""A reader's copy of the workbook: from a checkout and from a wheel, whole or for a student."""

import errno
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from hatchling.builders.wheel import WheelBuilder

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.jit.toolchain import find_host_compiler
from llmspeed_lab.widgets.verdicts import verdict_page
from llmspeed_lab.workbook.colab import installs_itself
from llmspeed_lab.workbook.selection import select
from tests.support import ROOT, output_of, start_python

LESSONS = sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture(autouse=True)
def _whatever_this_clones_origin(monkeypatch):
    monkeypatch.setattr("llmspeed_lab.cli.workbook.find_address", lambda: None)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a class" / "Zoë's $HOME [1]"


def copy(folder, *options):
    assert main(["notebooks", str(folder), *options]) == 0
    return files_in(folder)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def test_a_copys_conftest_needs_nothing_that_only_a_checkout_has(folder):
    copy(folder)
    subprocess.run([sys.executable, "-I", "-S", folder / "conftest.py"], check=True)


def test_a_copy_has_every_lesson_as_run_and_links_that_work(folder):
    copy(folder)
    assert sorted(path.name for path in folder.glob("*.ipynb")) == LESSONS
    for name in LESSONS:
        assert code_cells(folder / name) == code_cells(ROOT / "notebooks" / name)
    assert folder / "docs/profiling.md" in working_links(folder)


def working_links(folder):
    link = r"""(?:\]\(|href=\\?")([\w./-]+\.\w+)[)#\\" ]"""
    pages = [*folder.glob("*.ipynb"), *folder.glob("docs/*.md")]
    links = {page.parent / to for page in pages for to in re.findall(link, page.read_text())}
    assert [link for link in links if not link.exists()] == []
    return links


@pytest.mark.parametrize("numbers", ["00,02-05,20-22", " 20 – 22, 0 2-5,4,"])
def test_a_part_has_only_its_lessons_and_no_dead_links(folder, numbers):
    copy(folder, "--lessons", numbers, "--student")
    handed_out = sorted(path.name[:2] for path in folder.glob("*.ipynb"))
    assert handed_out == ["00", "02", "03", "04", "05", "20", "21", "22"]
    assert {folder / "docs/glossary.md", folder / "21_attention_tiled.ipynb"} < working_links(
        folder
    )
    assert "\n| 10 · " in "".join(c.source for c in nbformat.read(folder / LESSONS[0], 4).cells)


def test_a_later_part_links_back_to_an_earlier_one(folder, capsys):
    copy(folder, "--lessons", "10")
    (folder / "10_gemm_naive.ipynb").write_text("my answer")
    assert copy(folder, "--lessons", "00")["10_gemm_naive.ipynb"] == b"my answer"
    assert folder / "10_gemm_naive.ipynb" in working_links(folder)
    assert "10_gemm_naive" not in capsys.readouterr().out


@pytest.mark.parametrize("numbers", ["", "13-02", "09", "02,gemm", "2-", "1-2-3"])
def test_lessons_that_are_none_are_refused(folder, numbers, capsys):
    assert main(["notebooks", str(folder), "--lessons", numbers]) == 1
    assert "--lessons has" in capsys.readouterr().err
    assert not folder.exists()


@pytest.mark.parametrize("options", [[], ["--student"]])
def test_a_second_copy_restores_what_is_missing_and_keeps_edits(folder, options, capsys):
    edited, deleted, linked = LESSONS[:3]
    first = copy(folder, *options)
    (folder / edited).write_text("my answer")
    (folder / deleted).unlink()
    (folder / linked).unlink()
    (folder / linked).symlink_to("elsewhere")
    del first[linked]
    assert copy(folder, *options) == first | {edited: b"my answer"}
    assert re.findall(r"^  (.+)", capsys.readouterr().out, re.MULTILINE) == [edited, linked]


def test_a_full_disk_leaves_no_half_of_a_file(folder, monkeypatch, capsys):
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *args, **kwargs):
        file = real_open(path, mode, *args, **kwargs)
        if mode == "xb":
            file.write = refuse
        return file

    def refuse(content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    assert main(["notebooks", str(folder)]) == 1
    assert "No space left" in capsys.readouterr().err
    assert files_in(folder) == {}


def test_a_students_copy_has_no_outputs_and_offers_no_solutions(folder, monkeypatch):
    copy(folder, "--student")
    for name in LESSONS:
        nbformat.validate(json.loads((folder / name).read_bytes()))
        cells = code_cells(folder / name)
        assert not any(cell.outputs or cell.execution_count for cell in cells)
        assert cells[0].source.startswith("%env LLMSPEED_LAB_SOLUTIONS=0\n")

    def shown():
        verdict = verdict_page(exercise_for("gemm/naive"), Verdict(False, "wrong"))
        return verdict.markup + lab.widgets.solution("gemm/naive").markup

    assert all(word in shown() for word in ("Hint", "widgets.solution", "__global__"))
    monkeypatch.setenv("LLMSPEED_LAB_SOLUTIONS", "0")
    assert "Hint" in shown()
    assert not any(word in shown() for word in ("widgets.solution", "__global__"))


@pytest.mark.parametrize(
    ("command", "name", "message"),
    [
        ("notebooks", "file", "is not a folder"),
        ("notebooks", "file/below", "is not a folder"),
        ("notebooks", "long" * 100, "too long"),
        ("start", "file", "there is no workbook"),
        ("start", "long" * 100, "there is no workbook"),
        ("start", ".", "there is no workbook"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_folder_is_one_line(tmp_path, capsys, command, name, message):
    (tmp_path / "file").write_text("mine")
    assert main([command, str(tmp_path / name)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files_in(tmp_path) == {"file": b"mine"}


def test_start_opens_a_checkout_at_its_first_lesson(monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    command = []
    monkeypatch.setattr("jupyterlab.labapp.main", command.extend)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert main(["start", str(ROOT)]) == 0
    assert "--LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb" in command
    assert "--allow-root" not in command
    assert (tmp_path / "runtime").stat().st_mode & 0o077 == 0


def test_start_says_how_to_get_jupyterlab(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(["start", str(ROOT)]) == 1
    assert "pip install jupyterlab" in capsys.readouterr().err


def test_windows_is_sent_to_wsl2(monkeypatch, capsys):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.delattr(os, "geteuid")
    assert main(["start", str(ROOT)]) == 1
    assert "WSL2" in capsys.readouterr().err
    with pytest.raises(lab.BuildError, match="WSL2"):
        find_host_compiler()


@pytest.mark.slow
def test_a_wheel_has_every_source_and_gives_the_same_copy(tmp_path, folder):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed := tmp_path / "installed")
    sources = {name for name in files_in(ROOT / "llmspeed_lab") if "__pycache__" not in name}
    assert sources <= files_in(installed / "llmspeed_lab").keys()

    code = f"import llmspeed_lab.cli as cli; cli.main(['notebooks', {str(folder)!r}]); print(cli)"
    assert str(installed) in output_of(start_python(code, PYTHONPATH=installed))
    assert files_in(folder) == copy(tmp_path / "from the checkout")


@pytest.mark.slow
@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_opened_without_the_package_says_so(name):
    notebook = json.loads((ROOT / "notebooks" / name).read_bytes())
    first_cell = code_cells(ROOT / "notebooks" / name)[0].source
    if installs_itself(notebook):
        assert "%pip install" in first_cell
        return
    bare_python = [sys.executable, "-I", "-S", "-c", first_cell]
    errors = subprocess.run(bare_python, capture_output=True, text=True, check=False).stderr
    assert "%pip install" in errors.splitlines()[-1]


def test_each_week_of_the_teaching_plan_can_be_handed_out():
    plan = (ROOT / "docs/teaching.md").read_text()
    weeks = dict(re.findall(r"^\| (\d+) \|[^|]+\| ([\d,-]+) \|", plan, re.MULTILINE))
    assert list(weeks) == [str(week) for week in range(1, 11)]
    taught = [name[:2] for numbers in weeks.values() for name in select(numbers, LESSONS)]
    assert len(taught) == len(set(taught))
    assert set(re.findall(r"\d\d", ",".join(weeks.values()))) <= set(taught)
