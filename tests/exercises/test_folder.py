"""An exercise's folder, as someone outside the project would write it."""

import re

import pytest

import llmspeed_lab as lab
from llmspeed_lab import exercises
from llmspeed_lab.course.authoring import TEMPLATE
from llmspeed_lab.exercises import load_exercise
from llmspeed_lab.exercises.regions import split_versions
from tests.support import ROOT

MANUAL = (ROOT / "docs/exercises.md").read_text()
SOFTMAX, TRIALS, TRYING, LEVELS = re.findall(r"```(?:cuda|py)\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def write(tmp_path):
    def write(solution=SOFTMAX, trials=TRIALS, **saving):
        (folder := tmp_path / "softmax").mkdir(exist_ok=True)
        (folder / "solution.cu").write_text(solution, **saving)
        (folder / "trials.py").write_text(trials, **saving)
        return folder

    return write


@pytest.mark.slow
def test_the_manuals_example_works(write, monkeypatch):
    monkeypatch.chdir(write().parent)
    exec(TRYING, names := {})
    assert f"# {names['verdict'].message.partition('The first')[0]}..." in TRYING

    exercise = names["exercise"]
    nearly = exercise.grade(exercise.solution.replace("/ sum", "/ sum * 1.0001f"))
    assert re.search("should be 1 to within", nearly.message)


def test_the_manuals_example_is_what_a_new_exercise_starts_as():
    assert (TEMPLATE / "solution.cu").read_text() == SOFTMAX
    assert (TEMPLATE / "trials.py").read_text() == TRIALS


@pytest.mark.slow
def test_the_manuals_levels_work(write):
    exercise = load_exercise(write(trials=TRIALS + LEVELS))
    verdict = exercise.grade(exercise.solution)
    assert (verdict.passed, len(verdict.praise)) == (False, 1)
    assert "budget is 128:\n  1,024 at your_kernel.cu:9: for" in verdict.message


@pytest.mark.slow
def test_a_race_that_the_trials_overlook_and_forget_does_not_pass(write):
    lenient = TRIALS.replace("out, 3, cols)", "out, 3, cols, overlook_races=True)")
    exercise = load_exercise(write(trials=lenient.replace("out.nbytes", "9 * out.nbytes")))
    racy = exercise.solution.replace("rows, 1>>>", "rows, 2>>>").replace(
        "/ sum;", "/ sum + out[col];"
    )
    racy = racy.replace(
        "float sum = 0;", "float sum = 0; for (int i = 0; i < cols; ++i) out[i] = 0;"
    )
    assert "only by luck: global-memory race" in exercise.grade(racy).message


@pytest.mark.parametrize(
    "levels", ["[]", "[trials]", "{'right': trials}", "[Level('a', trials, 3)]"]
)
def test_levels_of_another_form_are_refused(write, levels):
    with pytest.raises(lab.InputError, match="has to define LEVELS as a list of Level"):
        load_exercise(write(trials=f"{TRIALS}{LEVELS}LEVELS = {levels}"))


def test_the_manual_has_every_public_name():
    assert [name for name in exercises.__all__ if not re.search(rf"\b{name}\b", MANUAL)] == []


@pytest.mark.slow
def test_a_result_may_be_of_integers(write):
    solution = """
    __global__ void kernel(const float* x, int* out, int cols) {
      int best = 0;
    #ifndef STARTER
      for (int i = 0; i < cols; ++i) {
        if (x[blockIdx.x * cols + i] > x[blockIdx.x * cols + best]) best = i;
      }
    #endif
      out[blockIdx.x] = best;
    }
    extern "C" void argmax(const float* x, int* out, int rows) { kernel<<<rows, 1>>>(x, out, 40); }
    """
    trials = """
import torch
LAUNCHER, HINT = "argmax", ""

def trials(attempt):
    x, out = attempt.normal(9, 40), attempt.output(9, dtype=torch.int32)
    attempt.run("9 rows", x, out, 9)
    attempt.compare(out, lambda x: x.argmax(1), x, name="index")
"""
    exercise = load_exercise(write(solution, trials))
    passed = exercise.grade(exercise.solution)
    assert (passed.passed, passed.message) == (True, "Right in every trial.")
    assert "which is 0, and should be" in exercise.grade(exercise.starter).message
    short = exercise.grade(exercise.solution.replace("<<<rows", "<<<rows - 1"))
    assert "index[8], which is never written" in short.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_exercise(write, encoding):
    clean = load_exercise(write())
    saved = load_exercise(write(encoding=encoding, newline="\r\n"))
    assert (saved.starter, saved.solution) == (clean.starter, clean.solution)
    assert (saved.name, saved.levels[0].hints) == ("softmax", clean.levels[0].hints)


def test_an_edit_of_the_trials_counts_at_once(write):
    hints = [load_exercise(write(trials=f"{TRIALS}HINT = '{n}'")).levels[0].hints for n in range(2)]
    assert hints == [("0",), ("1",)]


def test_a_starter_that_was_handed_out_is_still_known_after_a_change(write):
    before = load_exercise(write())
    folder = write(SOFTMAX.replace("TODO", "To do"))
    assert not load_exercise(folder).is_starter(before.starter)
    (folder / "released_starters.txt").write_text(f"{before.starter_digest}  # last term\n")
    after = load_exercise(folder)
    assert after.is_starter(before.starter.replace("\n", " \r\n"))
    assert after.is_starter(after.starter)
    assert not after.is_starter(after.solution)


@pytest.mark.parametrize("name", ["LAUNCHER", "HINT", "trials"])
def test_the_trials_file_says_what_it_lacks(write, name):
    with pytest.raises(lab.InputError, match=rf"trials.py has to define .*{name}"):
        load_exercise(write(trials=f"{TRIALS}del {name}"))


def test_a_folder_that_is_no_exercise(tmp_path):
    with pytest.raises(lab.InputError, match=r"cannot read the exercise's .*solution\.cu: No such"):
        load_exercise(tmp_path)


@pytest.mark.parametrize(
    ("marked", "starter", "solution"),
    [
        ("a|#ifdef STARTER|b|#else|c|#endif|d", "a|b|d", "a|c|d"),
        (
            "a|  # ifndef STARTER  // the answer|b|#else /* todo */|c|#endif  // STARTER|d",
            "a|c|d",
            "a|b|d",
        ),
        (
            "#ifndef STARTER|#if A|b|#elif B|#else|c|#endif|#endif|d",
            "d",
            "#if A|b|#elif B|#else|c|#endif|d",
        ),
        (
            "#if A|#ifdef STARTER|b|#endif|#else|c|#endif",
            "#if A|b|#else|c|#endif",
            "#if A|#else|c|#endif",
        ),
    ],
)
def test_marks_are_taken_out_and_other_conditionals_stay(marked, starter, solution):
    versions = split_versions(marked.replace("|", "\n"))
    assert [each.replace("\n", "|") for each in versions] == [starter, solution]


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("answer", "the starter would be the solution"),
        ("#ifndef STARTER|answer", "begins on line 1 has no #endif"),
        ("a|#if !defined(STARTER)|answer|#endif", "line 2 is `#if !defined"),
        ("#ifndef starter|answer|#endif", "line 1 is"),
        ("#ifdef STARTER|a|#elif 1|answer|#endif", "line 3 is `#elif 1`"),
        ("#ifdef STARTER|a|#else|b|#else|answer|#endif", "line 5 is `#else`"),
        ("#ifdef STARTER|a|#ifndef STARTER|answer|#endif|#endif", "line 3 is"),
    ],
)
def test_marks_that_could_leave_the_answer_in_the_starter_are_refused(write, marked, message):
    with pytest.raises(lab.InputError, match=rf"solution\.cu: .*{message}"):
        load_exercise(write(marked.replace("|", "\n")))
