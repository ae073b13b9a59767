"""`llmspeed-lab generate`, on a folder with a small model that writes bytes."""

import io
import re

import pytest
import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.cli import generate, main
from llmspeed_lab.models.sample import DEFAULT_MODEL
from tests.engine.models import small_model

TEMPLATE = "<{{ messages[0].content }}>{{ '!' if add_generation_prompt }}"


@pytest.fixture
def folder(tmp_path):
    small_model().save_pretrained(tmp_path)
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    def run(*words):
        capsys.readouterr()
        status = main(["generate", str(folder), *words, "--ctx", "32", "--dtype", "fp16"])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def says(monkeypatch):
    """Makes the model write this text, and keeps the calls that it gets."""

    def says(text):
        def stream(engine, ids, count, **options):
            calls.append((engine.tokenizer.decode(ids, skip_special_tokens=True), count, options))
            return iter(engine.tokenizer.encode(text, add_special_tokens=False))

        calls = []
        monkeypatch.setattr(lab.Engine, "stream", stream)
        return calls

    return says


def test_it_prints_the_engines_text_and_no_speed_of_a_gpu(run, folder):
    status, out, errors = run("Hi", "--max-new-tokens", "5", "--device", "cpu")
    text = lab.Engine(folder, 32, dtype="fp16", device="cpu").generate("Hi", 5)
    assert (status, out) == (0, re.sub("[\0-\b\v-\x1f\x7f]", "?", text.replace("\r", "")) + "\n")
    assert re.search(r"5 tokens at [\d.,]+ tokens/s on the CPU emulator, whose time is no", errors)


def test_a_models_text_cannot_steer_the_terminal(run, says):
    says("a\x1b[2J\x9b\r\n\t\u202eé\u3000👩\u200d🔬")
    assert run("Hi")[1] == "a?[2J?\n\t?é\u3000👩\u200d🔬\n"


def test_a_chat_from_standard_input_with_sampling(run, says, monkeypatch):
    calls = says("ok")
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi"))
    assert run("-", "--chat", "--temperature", "0.5", "--top-k", "3", "--seed", "7")[0] == 0
    assert calls == [("<Hi>!", 256, {"temperature": 0.5, "top_k": 3, "top_p": 1.0, "seed": 7})]


def test_the_share_of_the_limit_leaves_out_a_step_that_builds(monkeypatch):
    monkeypatch.setattr(generate, "give_memory_back", lambda: None)
    monkeypatch.setattr(generate, "read_bytes_per_ms", lambda device: 3e9)
    said = generate._speed([9.0, 9.001, 14.0, 14.001, 14.002], 24 * 10**8, torch.device("cuda"))
    assert said.startswith("5 tokens at 1,000 tokens/s, 80% of the limit of 1,250")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["Hi"], "256 are to follow, but n_ctx is 32"),
        ([""], "the prompt is empty"),
        (["\udcff"], "not valid text"),
        (["Hi", "--top-p", "2"], "top_p"),
        (["Hi", "--stage", "gemm/mma"], "must be one of token/eager"),
    ],
)
def test_a_mistake_is_one_line(run, words, message):
    status, out, errors = run(*words)
    assert (status, out) == (1, "")
    assert message in errors.splitlines()[-1]


def test_a_chat_needs_a_template(run, folder):
    (folder / "chat_template.jinja").unlink()
    assert "no chat template" in run("Hi", "--chat")[2]


@pytest.mark.full
def test_a_pretrained_models_greedy_text_is_transformers(device, capsys):
    """Downloads the model once, and fails if it cannot."""
    prompt, count = "The capital of France is", 12
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    ids = tokenizer(prompt, return_tensors="pt")
    theirs = model.generate(**ids, max_new_tokens=count, do_sample=False)[0, -count:]
    capsys.readouterr()
    words = ["--max-new-tokens", str(count), "--device", str(device), "--dtype", "fp16"]
    assert main(["generate", DEFAULT_MODEL, prompt, *words]) == 0
    assert capsys.readouterr().out == tokenizer.decode(theirs) + "\n"
