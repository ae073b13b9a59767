"""%%cuda, %cuda_copy and %%exercise, and a reader's kernel in the panels."""

import re

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.exercises.catalogue import exercise_for
from tests.support import case_for, normal
from tests.test_own_kernels import FILL


def test_a_cell_defines_a_module_or_its_launchers(shell, device):
    shell.run_cell_magic("cuda", "mine", FILL)
    shell.run_cell_magic("cuda", "", FILL)
    x = torch.zeros(4, device=device)
    shell.user_ns["mine"].fill(x, 1, 4)
    shell.user_ns["fill"](x, 2, 2)
    assert x.tolist() == [2, 2, 1, 1]


def test_an_error_counts_lines_as_the_editor_does(shell):
    with pytest.raises(lab.BuildError, match=r"your_kernel\.cu:2: "):
        shell.run_cell_magic("cuda", "", "oops;\n" + FILL)


@pytest.mark.parametrize(
    "line", ["{1/0}", "class", "a b", "--like", "--like gemm/fast", "-h", "'a"]
)
def test_a_bad_magic_line(shell, line):
    with pytest.raises(lab.InputError):
        shell.run_cell_magic("cuda", line, FILL)


def test_a_magic_that_lacks_its_stage_shows_its_usage(shell):
    with pytest.raises(lab.InputError, match="required: stage; usage: cuda_copy stage"):
        shell.run_line_magic("cuda_copy", "")


def test_a_pasted_line_may_have_spaces_that_do_not_break(shell):
    shell.run_cell_magic("cuda", "mine\u00a0--unchecked", FILL)
    assert dir(shell.user_ns["mine"]) == ["fill", "kernel", "source"]


@pytest.mark.parametrize("stage", cuda_stages(), ids=lambda stage: stage.name)
def test_any_stage_can_be_copied_and_runs_clean_under_every_check(shell, stage):
    shell.run_line_magic("cuda_copy", stage.name)
    magic, source = shell.rl_next_input.split("\n", 1)
    shell.run_cell_magic("cuda", magic.removeprefix("%%cuda "), source)
    case = case_for(stage, "small")
    inputs = case.make_inputs("cpu")
    assert torch.equal(case.bind(shell.user_ns["mine"])(*inputs), case.bind(stage)(*inputs))


def test_an_edited_stage_stands_beside_the_original(shell, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("llmspeed_lab.widgets.memory_panel._EMULATED_SIZES", (64, 128))
    text = lab.stage("gemm/coalesced").source.read_text()
    mine = lab.compile_kernel(text, like="gemm/naive")
    assert lab.widgets.correctness(mine).verdict.passed
    assert round(lab.widgets.memory(mine).verdict.traffic.counts["gemm/naive"] / 2**20) == 66
    shares = lab.widgets.speedup(mine).verdict.traffic_shares
    assert shares == {"sectors": pytest.approx(5 / 33, abs=1e-3)}


def test_a_verdict_is_shown_and_never_raised(shell):
    exercise = exercise_for("gemm/naive")

    def verdict(answer):
        return shell.run_cell_magic("exercise", "gemm/naive", answer)

    assert repr(verdict(exercise.solution)) == "gemm/naive: passed"
    starter = verdict(exercise.starter)
    assert repr(starter) == "gemm/naive: not yet"
    assert "still the starter" in starter.markup
    assert "float sum" not in starter.markup
    assert "&lt;script&gt;" in verdict(exercise.solution + "\n#error <script>").markup
    assert "sum" in lab.widgets.solution("gemm/naive").markup


def test_source_has_each_lines_traffic_beside_it():
    trace = lab.trace(lab.stage("gemm/tiled"), *[normal(32, 32, dtype=torch.float32)] * 2)
    page = lab.widgets.source("gemm/tiled", "gemm_tiled", trace=trace)
    lines = [" ".join(line.split()) for line in re.sub("<[^>]*>", "", page.markup).splitlines()]
    assert lines[0].endswith("sectors wavefronts conflicts")
    assert any(line.startswith("128 32 a_tile[y][x] =") for line in lines)
    assert any(line.startswith("2,048 for (int i") for line in lines)
    with pytest.raises(lab.InputError, match="of another kernel"):
        lab.widgets.source("gemm/naive", trace=trace)
