"""Every solution passes, and every starter and typical wrong answer fails, for the right reason."""

import importlib
import json
import re

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.exercises.attempt import Attempt
from llmspeed_lab.exercises.catalogue import WITHOUT_A_STAGE, exercise_for, lessons_by_exercise
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.resources import compile_resources
from llmspeed_lab.jit.target import Target
from llmspeed_lab.own.files import save_source
from tests.support import ROOT, require_hopper

pytestmark = pytest.mark.slow
LESSONS = lessons_by_exercise()
each_exercise = pytest.mark.parametrize("name", LESSONS)


def edited(answer, edits):
    for old, new in edits:
        assert old in answer
        answer = answer.replace(old, new)
    return answer


@each_exercise
def test_the_solution_passes(name):
    exercise = exercise_for(name)
    with exercise.build(exercise.solution) as answer:
        for seed in range(3):
            assert exercise.trials(Attempt(answer, seed))


@pytest.mark.gpu
@each_exercise
def test_the_solution_gives_the_same_on_a_gpu(name, monkeypatch):
    if name not in WITHOUT_A_STAGE and lab.stage(name).hopper_only:
        require_hopper("cuda")
    exercise, run_on_emulator, compared = exercise_for(name), Attempt.run, []
    launcher = getattr(lab.compile_kernel(exercise.solution), exercise.launcher)

    def run_on_both(attempt, trial, *args):
        copies = [arg.cuda() if torch.is_tensor(arg) else arg for arg in args]
        launcher(*copies)
        trace = run_on_emulator(attempt, trial, *args)
        for ours, theirs in zip(args, copies, strict=True):
            if torch.is_tensor(ours):
                torch.testing.assert_close(theirs.cpu(), ours, rtol=2e-3, atol=2e-3, equal_nan=True)
                compared.append(trial)
        return trace

    monkeypatch.setattr(Attempt, "run", run_on_both)
    assert exercise.grade(exercise.solution, seed=0).passed
    assert compared


@pytest.mark.parametrize("name", [stage.name for stage in lab.stages() if stage.hopper_only])
def test_a_hopper_solution_compiles_for_its_gpu(name, nvcc):
    source, hopper = save_source(exercise_for(name).solution), Target(torch.device("cuda"), 90, 132)
    (kernel,) = compile_resources(kernel_for("solution", source, {"ELEMENT": "fp16"}, hopper))
    assert kernel.spilled_bytes == 0


@each_exercise
def test_the_starter_compiles_and_does_not_pass(name):
    exercise = exercise_for(name)
    verdict = exercise.grade(exercise.starter)
    assert (verdict.passed, verdict.untouched) == (False, True)
    assert "cannot build" not in verdict.message


@each_exercise
def test_typical_wrong_answers_fail(name):
    exercise = exercise_for(name)
    wrong = importlib.import_module(f"tests.wrong_answers.{name.replace('/', '_')}").WRONG
    assert len(wrong) >= 3
    for complaint, edits in wrong.items():
        verdict = exercise.grade(edited(exercise.solution, edits), seed=0)
        assert not verdict.passed, complaint
        assert re.search(complaint, verdict.message), verdict.message


@each_exercise
def test_the_lesson_has_the_starter_and_not_the_solution(name):
    notebook = json.loads((ROOT / "notebooks" / LESSONS[name]).read_text())
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    starter = f"%%exercise {name}\n{exercise_for(name).starter}".strip()
    assert [cell.strip() for cell in cells if cell.startswith("%%exercise")] == [starter]
    assert not any("widgets.solution" in cell for cell in cells)


def test_an_answer_may_not_leave_the_work_to_the_host():
    exercise = exercise_for("gemm/naive")
    launch = "linear_kernel<<<grid, block>>>(x, w, bias, out, m, n, k);"
    answer = exercise.solution.replace(launch, "cudaMemset(out, 0, 4 * m * n);")
    assert "a kernel has to write the result" in exercise.grade(answer).message
