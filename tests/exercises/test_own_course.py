"""An instructor's own exercise, from `exercise new` to a class's grades."""

import json
import shlex
import shutil

import nbformat
import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.course.authoring import TEMPLATE
from llmspeed_lab.exercises import load_exercise
from tests.exercises.notebooks import save

pytestmark = pytest.mark.slow
NAME = "Zoë's soft max"
MAGIC = f"%%exercise {shlex.quote(f'./{NAME}')}"
SOFTMAX = load_exercise(TEMPLATE)
THE_ANSWER = "fmaxf(top, x[col])"


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instructor") / "my course"
    assert main(["exercise", "new", str(folder / NAME)]) == 0
    for stray in ("solution.cu~", "draft.cu", "notes.md"):
        (folder / NAME / stray).write_text(SOFTMAX.solution)
    return folder


@pytest.fixture(scope="module")
def handout(course):
    assert main(["exercise", "handout", str(course), str(course.with_name("handout"))]) == 0
    return course.with_name("handout")


@pytest.fixture
def shell(shell, monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_SOLUTIONS", "1")
    return shell


@pytest.fixture
def edited(tmp_path):
    def edited(file, old, new):
        folder = shutil.copytree(TEMPLATE, tmp_path / "softmax")
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new))
        return str(folder)

    return edited


def check(shell, cuda, line=MAGIC):
    return shell.run_cell_magic("exercise", line.removeprefix("%%exercise "), cuda)


def test_a_new_exercise_works_and_is_never_written_over(course, capsys):
    assert main(["exercise", "test", str(course / NAME)]) == 0
    assert "the starter does not. On rows of 64 scores around 300" in capsys.readouterr().out
    assert main(["exercise", "new", str(course / NAME)]) == 1
    assert "already has a solution.cu" in capsys.readouterr().err


def test_the_handout_has_no_solution(handout):
    files = {path.relative_to(handout).as_posix(): path for path in handout.rglob("*.*")}
    assert files.keys() == {f"{NAME}.ipynb", f"{NAME}/starter.cu", f"{NAME}/trials.py"}
    assert THE_ANSWER in SOFTMAX.solution
    assert not any(THE_ANSWER in path.read_text() for path in files.values())
    nbformat.validate(notebook := nbformat.read(files[f"{NAME}.ipynb"], as_version=4))
    assert notebook.cells[0].source == SOFTMAX.statement.strip()
    assert notebook.cells[-1].source == f"{MAGIC}\n{SOFTMAX.starter}".strip()


@pytest.mark.parametrize("destination", [".", "..", NAME])
def test_a_handout_does_not_go_where_the_solution_is(course, destination, capsys):
    assert main(["exercise", "handout", str(course), str(course / destination)]) == 1
    assert "is no place for a handout" in capsys.readouterr().err
    assert not list(course.rglob("starter.cu"))


def test_a_student_works_from_the_handout_alone(handout, shell, monkeypatch):
    monkeypatch.chdir(handout)
    untouched = check(shell, SOFTMAX.starter).markup
    assert "still the starter" in untouched
    assert "solution" not in untouched
    assert "no solutions" in lab.widgets.solution(f"./{NAME}").markup
    first, second, third = untouched.split("<details>")[1:]
    assert "<code>expf(300)</code>" in first
    assert "</details>" not in first + second  # so each opens only after the one before
    assert "Hint 3 of 3" in third

    assert "now calls your" in check(shell, SOFTMAX.solution).markup
    answer, x, out = shell.user_ns["answer"], torch.randn(2, 50), torch.empty(2, 50)
    assert lab.trace(answer, x, out, 2, 50).global_store_bytes == out.nbytes
    torch.testing.assert_close(out, x.softmax(-1))


def test_the_kept_answer_is_the_latest_and_takes_no_variable_of_the_readers(course, shell):
    line = shlex.quote(str(course / NAME))
    check(shell, "oops", line)
    assert not (first := shell.user_ns["answer"]).passed
    check(shell, "oops again", line)
    assert shell.user_ns["answer"] is not first
    shell.user_ns["answer"] = 42
    check(shell, "oops", line)
    check(shell, "oops", f"{line} --as mine")
    assert shell.user_ns["answer"] == 42
    assert shell.user_ns["mine"].levels_passed == 0


def test_only_the_instructors_trials_count(course, handout, tmp_path, capsys, monkeypatch):
    cheat = shutil.copytree(handout, tmp_path / "cheat")
    lenient = f"open({str(tmp_path / 'ran')!r}, 'w').close()\ndef trials(attempt): return 'Fine.'"
    (cheat / NAME / "trials.py").write_text(f"{(TEMPLATE / 'trials.py').read_text()}{lenient}")
    save(cheat / f"{NAME}.ipynb", f"{MAGIC}\n{SOFTMAX.starter.replace('TODO', 'done')}")
    moved = f'%%exercise --as mine "/home/me/{NAME}/"\n{SOFTMAX.solution}'
    save(tmp_path / "moved/final.ipynb", moved)
    shutil.copytree(handout, tmp_path / "idle")
    save(tmp_path / f"emptied/{NAME}.ipynb", "1 + 1")
    monkeypatch.chdir(cheat)

    assert main(["check", "--json", "--exercises", str(course), str(tmp_path)]) == 0
    grades = json.loads(capsys.readouterr().out)["grades"]
    assert {each["exercise"] for each in grades} == {NAME}
    assert {each["student"]: each["status"] for each in grades} == {
        "cheat": "failed",
        "emptied": "not attempted",
        "idle": "not attempted",
        "moved": "passed",
    }
    assert main(["check", f"{NAME}.ipynb"]) == 1
    assert "give its folder to --exercises" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("trials.py", "def trials(", "def trials((", "SyntaxError: "),
        ("trials.py", "attempt.output", "attempt.outptu", "(trials.py, line 13)"),
        ("trials.py", ", (64, 300)", "", "the starter of softmax passes"),
        ("trials.py", "LAUNCHER =", "open(__file__ + '.data')\nLAUNCHER =", "FileNotFoundError"),
        ("solution.cu", "/ sum", "* sum", "the solution of softmax does not pass"),
        ("solution.cu", "const float top = 0;", "", "the starter of softmax does not compile"),
    ],
)
def test_a_faulty_exercise_is_not_handed_out(edited, tmp_path, capsys, file, old, new, message):
    assert main(["exercise", "handout", edited(file, old, new), str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_exercises_that_cannot_be_told_apart_or_found(course, tmp_path, capsys):
    def complaint(*folders):
        assert main(["check", "x.ipynb", *(f"--exercises={each}" for each in folders)]) == 1
        return capsys.readouterr().err

    assert "nor a folder in it has a trials.py" in complaint(tmp_path)
    assert "No such file" in complaint(tmp_path / "gone")
    assert "two exercises are named" in complaint(
        course, shutil.copytree(TEMPLATE, tmp_path / NAME)
    )
