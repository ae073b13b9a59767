"""Every solution passes and every starter fails, those that readers have from 0.1.0 too."""

import importlib
import json
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.exercises import Attempt
from llmspeed_lab.exercises.catalogue import exercise_for, lessons_by_exercise
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.resources import compile_resources
from llmspeed_lab.jit.target import Target
from llmspeed_lab.own.files import save_source
from tests.lessons.support import code_of
from tests.support import ROOT, require_hopper

pytestmark = pytest.mark.slow
LESSONS = lessons_by_exercise()
FOR_HOPPER = [stage.name for stage in lab.stages() if stage.hopper_only and stage.name in LESSONS]
FOR_HOPPER.append("token/overlapped")
# By exercise, the lines of its solution, and of its notebook's untouched cell.
RELEASED = json.loads((ROOT / "tests/fixtures/exercises_v0_1_0.json").read_text())
each_exercise = pytest.mark.parametrize("name", LESSONS)


@pytest.mark.parametrize("name", LESSONS | RELEASED)
def test_the_solution_passes_and_so_does_the_released_one(name, pytestconfig):
    exercise = exercise_for(name)
    released = ["".join(RELEASED[name]["solution"])] if name in RELEASED else []
    for solution in {exercise.solution, *released}:
        with exercise.build(solution) as answer:
            for seed in range(3 if pytestconfig.getoption("--full") else 1):
                assert exercise.trials(Attempt(answer, seed))


def test_the_released_starters_are_not_attempted(tmp_path, capsys):
    cells = [{"cell_type": "code", "source": each["cell"]} for each in RELEASED.values()]
    (path := tmp_path / "untouched.ipynb").write_text(json.dumps({"cells": cells}))
    assert main(["check", "--json", str(path)]) == 0
    grades = json.loads(capsys.readouterr().out)["grades"]
    statuses = [(each["exercise"], each["status"]) for each in grades]
    assert statuses == [(name, "not attempted") for name in RELEASED]


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_starter_is_known_whatever_the_starter_becomes(name):
    exercise, starter = replace(exercise_for(name), starter=""), "".join(RELEASED[name]["cell"][1:])
    assert exercise.is_starter(starter)
    assert not exercise.is_starter(starter.replace("TODO", "done"))


@pytest.mark.gpu
@each_exercise
def test_the_solution_gives_the_same_on_a_gpu(name, monkeypatch):
    if name in FOR_HOPPER:
        require_hopper("cuda")
    exercise, run_on_emulator, compared = exercise_for(name), Attempt.run, []
    launcher = getattr(lab.compile_kernel(exercise.solution), exercise.launcher)

    def run_on_both(attempt, trial, *args, **options):
        copies = [arg.cuda() if torch.is_tensor(arg) else arg for arg in args]
        launcher(*copies)
        trace = run_on_emulator(attempt, trial, *args, **options)
        for ours, theirs in zip(args, copies, strict=True):
            if torch.is_tensor(ours):
                torch.testing.assert_close(theirs.cpu(), ours, rtol=2e-3, atol=2e-3, equal_nan=True)
                compared.append(trial)
        return trace

    monkeypatch.setattr(Attempt, "run", run_on_both)
    assert exercise.grade(exercise.solution, seed=0).passed
    assert compared


@pytest.mark.parametrize("name", FOR_HOPPER)
def test_a_hopper_solution_compiles_for_its_gpu(name, nvcc):
    source, hopper = save_source(exercise_for(name).solution), Target(torch.device("cuda"), 90, 132)
    (kernel,) = compile_resources(kernel_for("solution", source, {"ELEMENT": "fp16"}, hopper))
    assert kernel.spilled_bytes == 0


@pytest.mark.full
@each_exercise
def test_the_starter_compiles_and_does_not_pass(name):
    """Without --full, the root's conftest.py asks the same of each notebook's cell."""
    exercise = exercise_for(name)
    verdict = exercise.grade(exercise.starter)
    assert (verdict.passed, verdict.untouched) == (False, True)
    assert "cannot build" not in verdict.message


@each_exercise
def test_the_lesson_has_tests_of_wrong_answers(name):
    tests = importlib.import_module(f"tests.lessons.test_{LESSONS[name].folder.name}")
    assert callable(tests.test_a_typical_mistake_is_refused)


@each_exercise
def test_the_lesson_has_the_starter_and_not_the_solution(name):
    cells = code_of(LESSONS[name])
    starter = f"%%exercise {name}\n{exercise_for(name).starter}".strip()
    assert [cell.strip() for cell in cells if cell.startswith(f"%%exercise {name}\n")] == [starter]
    assert not any("widgets.solution" in cell for cell in cells)


def test_an_answer_may_not_leave_the_work_to_the_host():
    exercise = exercise_for("gemm/naive")
    launch = "linear_kernel<<<grid, block>>>(x, w, bias, out, m, n, k);"
    answer = exercise.solution.replace(launch, "cudaMemset(out, 0, 4 * m * n);")
    assert "a kernel has to write the result" in exercise.grade(answer).message
