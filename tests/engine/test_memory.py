"""The planner's arithmetic for the engine, against what the engine takes."""

import contextlib
import gc
import itertools
import json
import re
from dataclasses import replace
from typing import NamedTuple

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.engine import fit
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.families.attention import decode_workspace_bytes
from llmspeed_lab.families.gemm import linear_workspace_bytes
from llmspeed_lab.families.weights import LinearProblem, quantized_workspace_bytes
from llmspeed_lab.jit.deferral import deferring
from llmspeed_lab.measure.memory import peak_on
from llmspeed_lab.planning.engine.footprint import PLANNED_TARGET, Setup, Sizer
from llmspeed_lab.planning.engine.matrices import Matrices, Matrix
from llmspeed_lab.planning.engine.scratch import beside_product, decoding_workspace
from llmspeed_lab.planning.footprint import GIB, MIB
from llmspeed_lab.planning.sources.gguf_file import GgufModel
from tests.engine.gguf_files import of_random_blocks
from tests.engine.models import SIZES, random_ids, random_model

SMALL = replace(SHAPES["llama-3.2-1b"], vocabulary=512, hidden=1024, intermediate=3584, layers=2)
SMALL = replace(SMALL, heads=8, kv_heads=2, head_dim=128)
MODELS = SHAPES | {
    "smollm2-135m": ModelConfig(49152, 576, 1536, 30, 9, 3, 64, tied=True),
    "padded heads": ModelConfig(32000, 768, 2048, 12, 8, 8, 96),
}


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
    assert 0.8 * needs.scratch.large <= peak <= needs.scratch.large + MIB  # of small tensors


@pytest.mark.parametrize("model", ["smollm2-135m", "qwen3-4b", "llama-3-8b"])
@pytest.mark.parametrize("target", [PLANNED_TARGET, replace(PLANNED_TARGET, arch=86)], ids=str)
def test_no_workspace_is_larger_than_those_at_which_the_planner_looks(model, target):
    s = MODELS[model]
    layer = Matrices(s, tied=True).layer(0)
    for n, k in ((sum(x.outputs for x in product), product[0].inputs) for product in layer):
        for m in (*range(3, 300, 7), 700, 1500, 3000):
            problem = LinearProblem(m, n, k, torch.bfloat16, "Q4_0", torch.bfloat16)
            dense = linear_workspace_bytes(m, n, k, torch.bfloat16, torch.bfloat16, target)
            assert dense <= beside_product(Matrix(n, k, None), m, target)
            quantized = quantized_workspace_bytes(problem, target)
            assert quantized <= beside_product(Matrix(n, k, "Q4_0"), m, target)
    for batch, keys in itertools.product((1, 3, 23), (300, 1500, 3000, 30_000)):
        taken = decode_workspace_bytes(batch, keys, s.heads, s.kv_heads, s.head_dim, False, target)
        assert taken <= decoding_workspace(s, batch, keys, False, target)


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


@pytest.mark.parametrize("shard_size", ["1GB", "10MB"])
@pytest.mark.parametrize("differs", [False, True])
def test_a_stored_head_counts_if_it_differs_whatever_the_config_says(
    differs, shard_size, tmp_path, monkeypatch
):
    def plan_for(model):
        return lab.plan_memory(model, n_ctx=16, gpu_gib=8, engine="lab")

    model = random_model("llama", **SIZES | {"vocab_size": 50_000}).half()
    model.lm_head.weight.copy_(model.model.embed_tokens.weight)[-1, -1] += differs
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    model.config.tie_word_embeddings = True
    model.config.save_pretrained(tmp_path)
    tied, untied = (
        plan_for(model.config.to_dict() | {"tie_word_embeddings": each}) for each in (True, False)
    )
    assert untied.weights_bytes > tied.weights_bytes
    assert plan_for(tmp_path).weights_bytes == (untied if differs else tied).weights_bytes

    enough_if_tied = tied.weights_bytes + tied.kv_cache_bytes + tied.working_bytes
    monkeypatch.setattr(fit, "free_bytes", lambda device: enough_if_tied)
    for source in (model, tmp_path):
        with pytest.raises(lab.InputError, match="needs") if differs else contextlib.nullcontext():
            assert lab.Engine(source, 16, device="cpu").config.tied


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


class Peak(NamedTuple):
    reserved: int  # which is what a cap and a card limit
    in_tensors: int  # once it has loaded


def peak_to_the_end_of_the_context(path, lengths=(250, 1020), **options):
    """On a new stream, whose tensors cannot go into the gaps that other tests have left."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        engine = lab.Engine(path, **options)
        loading = torch.cuda.max_memory_reserved()
        torch.cuda.reset_peak_memory_stats()
        for turn, length in enumerate(
            x for x in (engine.n_ctx - 8, *lengths) if x <= engine.n_ctx - 8
        ):
            prompts = [random_ids(length)] * (engine.batch - turn % engine.batch)
            assert [len(each) for each in engine.generate(prompts, 8)] == [8] * len(prompts)
    peak = max(loading, torch.cuda.max_memory_reserved())
    return Peak(peak - reserved, torch.cuda.max_memory_allocated() - allocated)


def planned(path, **options):
    plan = lab.plan_memory(path, **options, engine="lab")
    return plan.total_bytes - plan.cuda_bytes


@pytest.mark.gpu
@pytest.mark.usefixtures("no_kernels")
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    ("model", "stored"),
    [
        ("smollm2-135m", "Q4_0"),
        ("smollm2-135m", "F16"),
        ("padded heads", "Q8_0"),
        ("qwen2.5-0.5b", "Q5_0"),
        ("qwen3-0.6b", "F16"),
        ("llama-3.2-1b", "Q4_K"),
    ],
)
def test_a_small_model_takes_within_3_percent_of_its_plan(model, stored, tmp_path):
    path = of_random_blocks(tmp_path / "m.gguf", MODELS[model], stored)
    setups = [Setup(64), Setup(1000), Setup(4096), Setup(9000, 1, "fp8"), Setup(600, 23)]
    setups += [Setup(64, weights="Q4_K"), Setup(3000, 3, weights="Q6_K")] * (stored == "F16")
    for options in map(Setup._asdict, setups):
        peak = peak_to_the_end_of_the_context(path, (1, 3, 40, 130, 250, 257, 500, 900), **options)
        assert 1 <= planned(path, **options) / peak.reserved <= 1.03, options
        assert peak.in_tensors >= 0.85 * peak.reserved, f"{options} sets too much aside"
    path.unlink()


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("options", [{"n_ctx": 4096}, {"n_ctx": 2048, "batch": 4}], ids=str)
def test_a_large_model_takes_within_3_percent_of_its_plan(options, eight_billion):
    peak = peak_to_the_end_of_the_context(eight_billion, **options)
    assert 1 <= planned(eight_billion, **options) / peak.reserved <= 1.03
    assert peak.in_tensors >= 0.95 * peak.reserved, "it sets too much aside"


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
            peak = peak_to_the_end_of_the_context(eight_billion, **options)
        assert peak.reserved >= 0.97 * 8 * GIB
        assert peak.in_tensors >= 0.95 * peak.reserved, "it sets too much aside"
