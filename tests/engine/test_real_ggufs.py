"""SmolLM2 as llama-quantize leaves it, against llama.cpp itself. See docs/development.md."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import pytest
import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.engine.config import from_transformers
from tests.engine.gguf_files import converted, metadata_of, write
from tests.engine.models import error_ratios, logits_in

PROGRAMS = os.environ.get("LLAMA_CPP_BIN")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="set LLAMA_CPP_BIN to llama.cpp's programs")

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEAR_TIE = 0.5  # of logits. llama.cpp rounds its activations to 8 bits
TEXT = (
    "<|im_start|>user\nIt's 3.14159, isn't it? I'LL pay €1,234,567.89!<|im_end|>\n\n\n"
    "def f(x):\r\n\treturn x  **  2   # naïve cafe\u0301\n    \n"
    "日本語のテキスト, 한국어, Привет, مرحبا, हिन्दी 👩‍👩‍👧 🦙 ½ <s> a\\nb   "
)


def run(program, *arguments):
    command = [Path(PROGRAMS) / program, *map(str, arguments)]
    return subprocess.run(command, input=b"", capture_output=True, check=True).stdout.decode()


def pretrained():
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def in_bf16(tmp_path_factory):
    model, tokenizer = pretrained(), transformers.AutoTokenizer.from_pretrained(NAME)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    ids, control = range(len(tokenizer)), tokenizer.added_tokens_decoder
    vocabulary = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": tokenizer.convert_ids_to_tokens(ids),
        "token_type": [3 if index in control else 1 for index in ids],
        "merges": [" ".join(pair) for pair in merges],
        "eos_token_id": tokenizer.eos_token_id,
    }
    metadata = metadata_of(from_transformers(model.config))
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    path = tmp_path_factory.mktemp("smollm2") / "BF16.gguf"
    return write(path, "llama", metadata, converted(model, lambda name: "BF16"))


def dequantised(path):
    model, stored = pretrained(), {each.name: each for each in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        found = stored[names.get_name(name, (".weight",))]
        values = torch.tensor(gguf.quants.dequantize(found.data, found.tensor_type))
        if "q_proj" in name or "k_proj" in name:
            heads = values.view(-1, model.config.head_dim, tensor.shape[1])
            values = torch.cat([heads[:, 0::2], heads[:, 1::2]], 1)
        tensor.copy_(values.view(tensor.shape))
    return model


def test_the_tokens_are_llama_tokenizes(in_bf16, tmp_path):
    (text := tmp_path / "text").write_bytes(TEXT.encode())
    theirs = run("llama-tokenize", "-m", in_bf16, "-f", text, "--ids", "--no-escape")
    assert lab.Engine(in_bf16, 16).tokenizer.encode(TEXT) == json.loads(theirs)


@pytest.mark.parametrize("mixture", ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"])
def test_the_logits_are_float64s_and_the_text_llama_cpps(mixture, in_bf16):
    run("llama-quantize", in_bf16, path := in_bf16.with_stem(mixture), mixture)
    engine, model, prompt = lab.Engine(path, 64), dequantised(path), "The capital of France is"
    ids = engine.tokenizer.encode(prompt)
    ratios = error_ratios(engine.logits(ids, len(ids) - 2), model, ids, engine.dtype)
    assert ratios.max() <= 2

    options = ("-n", 12, "-c", 64, "-t", 2, "--temp", 0, "-no-cnv", "--no-display-prompt")
    theirs = engine.tokenizer.encode(run("llama-completion", "-m", path, "-p", prompt, *options))
    ours = engine.generate(ids, 12)
    print(ratios, *map(engine.tokenizer.decode, (ours, theirs)), sep="\n")
    for count, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        if our != their and our not in engine.end_tokens:
            logits = logits_in(torch.float64, model, ids + ours[:count])[-1]
            assert abs(logits[our] - logits[their]) < NEAR_TIE
            break
    assert ours[:2] == theirs[:2] != []
