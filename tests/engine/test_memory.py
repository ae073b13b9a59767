"""The planner's arithmetic for the engine, against what the engine takes."""

import contextlib
import gc
import json
import re
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.engine import fit
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.jit.deferral import deferring
from llmspeed_lab.measure.memory import peak_on
from llmspeed_lab.planning.engine.footprint import Setup, Sizer
from llmspeed_lab.planning.footprint import GIB, MIB
from llmspeed_lab.planning.sources.gguf_file import GgufModel
from tests.engine.gguf_files import of_random_blocks
from tests.engine.models import random_ids

SMALL = replace(SHAPES["llama-3.2-1b"], vocabulary=512, hidden=1024, intermediate=3584, layers=2)
SMALL = replace(SMALL, heads=8, kv_heads=2, head_dim=128)


def ways_out(refusal):
    listed = str(refusal.value).partition("It would fit with ")[2].split("; or ")
    return [{k: json.loads(v) for k, v in re.findall(r"(\w+)=([^,]+)", each)} for each in listed]


@pytest.fixture
def no_kernels(monkeypatch):
    """What is allocated does not depend on what is computed."""
    monkeypatch.setattr("llmspeed_lab.engine.replay.build_all", lambda kernels: None)
    monkeypatch.setattr("llmspeed_lab.engine.decoder._check_finite", lambda logits: None)
    with deferring(keep_tensors=False):
        yield


@pytest.mark.usefixtures("no_kernels")
@pytest.mark.parametrize(
    ("stored", "setup"),
    [
        ("Q6_K", Setup(9000)),
        ("Q4_K", Setup(700)),
        ("F16", Setup(3000, batch=3)),
        ("F16", Setup(30_000, kv_type="fp8", weights="Q4_K")),
    ],
)
def test_the_tensors_are_those_that_the_planner_counts(stored, setup, tmp_path):
    path = of_random_blocks(tmp_path / "m.gguf", SMALL, stored)
    needs = Sizer(GgufModel(path).matrices()).needs(setup)
    engine = lab.Engine(path, **setup._asdict(), device="cpu")
    prompts = [[1] * (setup.n_ctx - 1)] * setup.batch
    peak = peak_on(engine.device, lambda: engine.generate(prompts, 1))
    assert 0.7 * needs.scratch <= peak <= needs.scratch


@pytest.mark.usefixtures("no_kernels")
def test_a_refusal_has_the_plans_figures_and_its_remedies_fit(tmp_path, monkeypatch):
    path, asked = of_random_blocks(tmp_path / "m.gguf", SMALL, "F16"), {"n_ctx": 30_000, "batch": 2}
    plan = lab.plan_memory(path, **asked, gpu_gib=0.7, engine="lab")
    monkeypatch.setattr(fit, "free_bytes", lambda device: plan.gpu_bytes - plan.cuda_bytes)
    with pytest.raises(lab.InputError) as refusal:
        lab.Engine(path, **asked, device="cpu")
    parts = (plan.weights_bytes, plan.kv_cache_bytes, plan.working_bytes)
    assert re.findall(r"(\d+) MiB", str(refusal.value))[2:] == [f"{x / MIB:.0f}" for x in parts]
    assert ways_out(refusal) == [remedy.changes for remedy in plan.remedies]
    assert len(plan.remedies) == 4
    matrices = GgufModel(path).matrices()
    for changes in (*ways_out(refusal), {"n_ctx": plan.max_context}):
        assert lab.plan_memory(path, **asked | changes, gpu_gib=0.7, engine="lab").fits
        fit.fitted("it", matrices, Setup(**asked | changes), torch.device("cpu"))
    with pytest.raises(lab.InputError, match="needs"):
        lab.Engine(path, plan.max_context + 1, batch=2, device="cpu")


def test_the_command_plans_a_mixture_as_its_file_would_be(capsys):
    """llama-quantize makes 4,685 MiB of it, and Q4_K takes 148 bytes here for 144."""
    assert main(["plan", "llama-3.1-8b:q4_k_m", "--engine", "lab", "--ctx", "8192", "--json"]) == 0
    saved = json.loads(capsys.readouterr().out)
    assert (saved["engine"], saved["kv_cache_bytes"]) == ("lab", GIB)
    assert 4685 < saved["weights_bytes"] / MIB < 4685 * 148 / 144 + 32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "vllm"}, "engine is 'vllm'"),
        ({"model": "gemma-3-4b"}, "gemma3"),
        ({"model": "llama-3.1-8b:q3_k_m"}, "Q3_K"),
        ({"kv_type": "q8_0"}, "kv_type"),
        ({"weights": "q4_k_m"}, "weights"),
        ({"gpu_layers": 20}, "gpu_layers"),
    ],
)
def test_a_plan_that_the_engine_could_not_follow_is_refused(options, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(**{"model": "llama-3.1-8b", "engine": "lab"} | options)


@pytest.fixture(scope="module")
def eight_billion(tmp_path_factory):
    if torch.cuda.mem_get_info()[0] < 9 * GIB:
        pytest.skip("needs 9 GiB of a GPU")
    path = tmp_path_factory.mktemp("gguf") / "8b.gguf"
    yield of_random_blocks(path, SHAPES["llama-3-8b"], "Q6_K")
    path.unlink()


@contextlib.contextmanager
def capped_at(count):
    """Beyond what other tests have left."""
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + count + 1024
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def peak_to_the_end_of_the_context(path, **options):
    """Of what PyTorch reserves, which is what a cap and a card limit."""
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    engine = lab.Engine(path, **options)
    torch.cuda.reset_peak_memory_stats()
    for length in (250, 1020, engine.n_ctx - 8):
        new = engine.generate([random_ids(length)] * engine.batch, 8)
        assert [len(each) for each in new] == [8] * engine.batch
    peak = torch.cuda.max_memory_reserved() - reserved
    assert torch.cuda.max_memory_allocated() - allocated >= 0.95 * peak, "it sets too much aside"
    return peak


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("options", [{"n_ctx": 4096}, {"n_ctx": 2048, "batch": 4}], ids=str)
def test_the_plan_is_enough_and_within_3_percent_of_the_peak(options, eight_billion):
    plan = lab.plan_memory(eight_billion, **options, engine="lab")
    with capped_at(planned := plan.total_bytes - plan.cuda_bytes):
        assert peak_to_the_end_of_the_context(eight_billion, **options) >= 0.97 * planned


@pytest.mark.gpu
@pytest.mark.slow
def test_8_gib_refuse_30_000_tokens_and_run_what_the_refusal_offers(eight_billion):
    with capped_at(8 * GIB), pytest.raises(lab.InputError, match="30,000 tokens") as refusal:
        lab.Engine(eight_billion, 30_000)
    shorter, in_fp8 = ways_out(refusal)
    assert shorter["n_ctx"] >= 12_288
    assert in_fp8["n_ctx"] >= 22_016  # llama.cpp's, with a cache of eight bits
    for options in (shorter, in_fp8):
        with capped_at(8 * GIB):
            assert peak_to_the_end_of_the_context(eight_billion, **options) >= 0.97 * 8 * GIB
