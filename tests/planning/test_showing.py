"""A plan on the command line, as JSON, and in its panel."""

import io
import json

import pytest

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.gpus import GPUS
from llmspeed_lab.planning.cache_types import BLOCK_BYTES
from llmspeed_lab.planning.sources.architectures import ARCHITECTURES
from llmspeed_lab.planning.sources.presets import PRESETS
from llmspeed_lab.planning.weight_types import GGUF_TYPES
from tests.planning import ggufs
from tests.planning.samples import GIB, LLAMA, MIB, REPORT
from tests.support import ROOT
from tests.test_widgets import words_of

ODD_NAME = "<b>$\\frac$</b> [red]\x1b]0;x\x07"
SHOWN_NAME = "<b>$\\frac$</b> [red]?]0;x?"


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def test_the_command_prints_the_plan(capsys):
    options = "--ctx 8192 --gpu-gib 6 --batch 2 --gpu-layers 30 --no-flash-attention"
    assert main(["plan", "llama-3.1-8b", *options.split(), "--kv-type", "q8_0/f16"]) == 0
    settings = dict(kv_type="q8_0/f16", batch=2, gpu_layers=30, flash_attention=False)
    assert capsys.readouterr().out == f"{lab.plan_memory('llama-3.1-8b', 8192, 6, **settings)}\n"


def test_the_command_takes_a_cards_name_and_types(capsys):
    options = ["--gpu", "RTX 4090", "--kv-type", "fp8", "--weights", "q8_0", "--json"]
    assert main(["plan", "llama-3.1-8b", *options]) == 0
    saved = json.loads(capsys.readouterr().out)
    assert (saved["model"], saved["gpu_bytes"]) == ("llama-3.1-8b:q8_0", 24 * GIB)
    assert saved["kv_cache_bytes"] == 131072 * 32 * 8 * 2 * (128 + 8)


def test_json_of_a_log_on_standard_input(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(REPORT.encode("utf-16"))))
    assert main(["plan", "-", "--gpu-gib", "8", "--json"]) == 0
    saved = json.loads(capsys.readouterr().out)
    version_1 = """
        format_version model n_ctx batch shared_context kv_type flash_attention gpu_layers layers
        trained_context weights_bytes weights_estimated weights_basis kv_cache_bytes state_bytes
        working_bytes total_bytes host_bytes gpu_bytes fits max_context remedies notes
    """
    assert list(saved) == [*version_1.split(), "engine", "cuda_bytes"]
    assert (saved["format_version"], saved["fits"], saved["flash_attention"]) == (1, False, False)
    assert saved["kv_cache_bytes"] == 3752 * MIB
    assert saved["remedies"][0] == {
        "advice": "a context of 9,216 tokens",
        "changes": {"n_ctx": 9216},
    }


@pytest.mark.parametrize("arguments", ["gone.gguf", "mistral-7b --ctx 0", "mistral-7b --kv-type x"])
def test_bad_input_is_one_line(arguments, capsys):
    assert main(["plan", *arguments.split()]) != 0
    out, errors = capsys.readouterr()
    assert (out, errors.count("\n")) == ("", 1)


def test_a_name_stays_text(tmp_path, capsys):
    path = ggufs.write(tmp_path / "model.gguf", "llama", ggufs.SIZES, name=ODD_NAME)
    main(["plan", str(path)])
    assert capsys.readouterr().out.startswith(f"{SHOWN_NAME} needs")
    assert f"{SHOWN_NAME} fits" in words_of(lab.widgets.plan(path))


def test_the_bars_are_the_plan_and_its_remedies():
    plan, panel = lab.plan_memory(REPORT, gpu_gib=8), lab.widgets.plan(REPORT, gpu_gib=8)
    (axes,) = panel._figure.axes
    ends = [(bar.get_x() + bar.get_width()) * GIB for (bar,) in axes.containers[2::3]]
    assert ends[0] == pytest.approx(plan.total_bytes)
    assert len(ends) == 1 + len(plan.remedies)
    assert max(ends[1:]) <= 8 * GIB
    assert panel.verdict.plan == plan
    assert plan.kv_cache_bytes == 3752 * 2**20


def test_the_controls_give_the_answers_of_the_lesson():
    panel = lab.widgets.plan(REPORT, gpu_gib=8)
    over = panel.set(flash_attention=True).verdict.plan.total_bytes - 8 * GIB
    assert over / 2**20 == pytest.approx(2207, abs=1)
    assert not panel.set(gpu_layers=25).verdict.plan.fits
    assert panel.set(gpu_layers=24).verdict.plan.fits
    assert panel.set(gpu_layers="all", gpu_gib=24, batch=4).verdict.plan.fits
    assert not lab.plan_memory(REPORT, 30016, 24, batch=5, flash_attention=True).fits
    larger = panel.set(model="qwen3-32b:q4_k_m").verdict.plan
    assert (larger.model, larger.fits) == ("qwen3-32b:q4_k_m", False)


def test_the_control_for_the_weights():
    panel = lab.widgets.plan(REPORT, gpu_gib=8).set(weights="q4_k_m")
    plan = lab.plan_memory(REPORT, gpu_gib=8, weights="q4_k_m")
    assert panel._figure.axes[0].containers[0][0].get_width() * GIB == plan.weights_bytes


def test_a_cache_type_that_the_model_cannot_have():
    assert "80 wide" in repr(lab.widgets.plan(LLAMA | {"head_dim": 80}).set(kv_type="q8_0"))


def test_the_docs_show_what_is_printed():
    page = (ROOT / "docs" / "memory-planning.md").read_text()
    assert repr(lab.plan_memory("llama-3.1-8b:q6_k", 30016, 8)) in page
    names = [*PRESETS, *GGUF_TYPES, *BLOCK_BYTES, *GPUS]
    assert [name for name in names if f"`{name}`" not in page] == []
    assert f"each of {len(ARCHITECTURES)} architectures" in page
