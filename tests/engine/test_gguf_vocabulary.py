import pytest
from tokenizers.pre_tokenizers import ByteLevel

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.engine.gguf.vocabulary import Vocabulary
from tests.engine.models import random_model
from tests.engine.test_gguf import SMALL, file_of

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"


def keys_of(kinds, **more):
    own = {"tokens": list(kinds), "token_type": list(kinds.values()), **more}
    named = {f"tokenizer.ggml.{key}": value for key, value in own.items() if value is not None}
    return named | {"tokenizer.chat_template": TEMPLATE}


def byte_level(**more):
    kinds = {"<bos>": CONTROL, "<eos>": CONTROL, "<|im_end|>": CONTROL, "<think>": USER_DEFINED}
    kinds |= dict.fromkeys([*sorted(ByteLevel.alphabet()), "12", "34", "1234", "Ġa", "Ġab"], NORMAL)
    usual = {"model": "gpt2", "pre": "qwen2", "merges": ["1 2", "3 4", "12 34", "Ġ a"]}
    return keys_of(kinds, **usual | {"bos_token_id": 0, "eos_token_id": 1} | more)


def sentencepiece(**more):
    kinds = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL}
    kinds |= {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    scores = {"ab": -2.0, "bc": -1.0, "▁a": -3.0} | dict.fromkeys("▁abc", -9.0)
    listed = [0.0] * len(kinds) + list(scores.values())
    return keys_of(kinds | dict.fromkeys(scores, NORMAL), model="llama", scores=listed, **more)


def pieces(keys, text):
    tokenizer = Vocabulary(keys, "the file").tokenizer()
    return " ".join(tokenizer.convert_ids_to_tokens(tokenizer.encode(text)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"pre": "gpt-2"}, "1234 Ġa b"),
        ({"pre": "qwen2"}, "1 2 3 4 Ġa b"),
        ({"pre": "smollm", "add_bos_token": True}, "<bos> 1 2 3 4 Ġa b"),
        ({"pre": "llama-bpe"}, "<bos> 12 3 4 Ġab"),
        ({"pre": "tekken", "add_bos_token": False, "add_eos_token": True}, "1 2 3 4 Ġab <eos>"),
    ],
)
def test_the_pre_tokenizer_and_the_bos_rule(keys, expected):
    assert pieces(byte_level(**keys), "1234 ab") == expected


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes():
    assert pieces(sentencepiece(), "abc é</s>a") == "<s> ▁a bc ▁ <0xC3> <0xA9> </s> ▁a"
    assert pieces(sentencepiece(add_space_prefix=False, add_bos_token=False), "abc") == "a bc"


@pytest.mark.parametrize("keys", [byte_level(), sentencepiece()], ids=["bytes", "sentencepiece"])
def test_text_comes_back_as_it_was(keys):
    tokenizer, text = Vocabulary(keys, "the file").tokenizer(), "  ab <think>1234\r\n\t日本語 🦙 ."
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (byte_level(pre="jais"), "tokenizer.ggml.pre in the file is 'jais'"),
        (byte_level(pre=None), "tokenizer.ggml.pre in the file is None"),
        (byte_level(model="rwkv"), "'rwkv'"),
        (byte_level(merges=["no such"]), "cannot read the tokenizer"),
        (sentencepiece(remove_extra_whitespaces=True), "remove_extra_whitespaces"),
        ({}, "has no tokenizer"),
    ],
)
def test_a_tokenizer_that_would_differ_is_refused_by_name(keys, message):
    with pytest.raises(lab.InputError, match=f"{message}.*pass token ids"):
        Vocabulary(keys, "the file").tokenizer()


def test_an_engine_has_the_files_tokenizer_ends_and_chat_template(tmp_path, capsys):
    keys = byte_level(pre="llama-bpe")
    model = random_model("llama", **SMALL | {"vocab_size": len(keys["tokenizer.ggml.tokens"])})
    engine = lab.Engine(file_of(tmp_path / "m.gguf", model, keys=keys), 16, device="cpu")
    chat = engine.tokenizer.apply_chat_template([{"role": "user", "content": "<think>"}])
    assert (chat["input_ids"], engine.end_tokens) == ([0, 3, 2], {1, 2})
    ids = engine.generate([0, keys["tokenizer.ggml.tokens"].index("12")], 2)
    assert engine.generate("12", 2) == engine.tokenizer.decode(ids, skip_special_tokens=True)

    options = ["--chat", "--max-new-tokens", "2", "--ctx", "16", "--device", "cpu"]
    assert main(["generate", str(tmp_path / "m.gguf"), "<think>", *options]) == 0
    answer = engine.tokenizer.decode(engine.generate([0, 3, 2], 2), skip_special_tokens=True)
    assert capsys.readouterr().out == f"{answer}\n"
