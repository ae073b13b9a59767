import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.engine import decoder
from llmspeed_lab.engine.rungs import LADDER
from llmspeed_lab.engine.text import TextStream
from tests.engine.models import SIZES, logits_in, random_ids, random_model, small_model

PROMPTS = [random_ids(count, seed=count) for count in (9, 1, 14)]


@pytest.fixture
def engine(device):
    return lab.Engine(small_model("qwen2"), 32, batch=4, dtype="fp16", device=device)


def assert_greedy(prompt, new):
    """Each token is transformers' likeliest, or as good as tied with it."""
    logits = logits_in(torch.float64, small_model("qwen2"), prompt + new)[len(prompt) - 1 : -1]
    assert (logits.amax(1) - logits[range(len(new)), new]).max() < 0.01


@pytest.mark.parametrize("rung", LADDER[:3], ids=lambda rung: rung.name)
def test_greedy_tokens_are_transformers(rung, device):
    engine = lab.Engine(small_model("qwen2"), 15, dtype="fp16", device=device, stage=rung.name)
    new = engine.generate(PROMPTS[0], 6)
    assert len(new) == 6
    assert_greedy(PROMPTS[0], new)


def test_a_batch_of_different_lengths_across_chunks(engine, monkeypatch):
    monkeypatch.setattr(engine._decoder, "chunk_tokens", 8)
    for prompt, new in zip(PROMPTS, engine.generate(PROMPTS, 4), strict=True):
        assert_greedy(prompt, new)


@pytest.mark.gpu
@pytest.mark.parametrize("kv_type", ["f16", "fp8"])
def test_a_batch_of_64(kv_type):
    engine = lab.Engine(small_model("qwen2"), 400, batch=64, dtype="fp16", kv_type=kv_type)
    prompts = [random_ids(1 + 5 * n, seed=n) for n in range(64)]
    for prompt, new in zip(prompts, engine.generate(prompts, 20), strict=True):
        logits = engine.logits(prompt + new, len(prompt))[len(prompt) - 1 : -1]
        assert (logits.amax(1) - logits[range(20), new]).max() < (0.01 if kv_type == "f16" else 0.2)


def test_each_sequence_ends_at_its_own_end_token(engine):
    whole = engine.generate(PROMPTS, 4)
    engine.end_tokens = frozenset([whole[0][1]])
    lengths = [new.index(whole[0][1]) + 1 if whole[0][1] in new else 4 for new in whole]
    assert len(set(lengths)) > 1
    assert engine.generate(PROMPTS, 4) == [new[:n] for new, n in zip(whole, lengths, strict=True)]
    assert list(engine.stream(PROMPTS, 4))[-1][0] is None
    assert engine.generate(PROMPTS[0], 4, stop_at_eos=False) == whole[0]


def test_a_seed_decides_the_tokens_and_each_step_draws_anew(engine):
    def sampled(**seed):
        return engine.generate([1], 6, temperature=1000.0, top_k=150, top_p=0.99, **seed)

    assert len(set(sampled(seed=1))) > 4
    assert sampled(seed=1) == sampled(seed=1) != sampled(seed=2)
    torch.manual_seed(0)
    first, second = sampled(), sampled()
    torch.manual_seed(0)
    assert sampled() == first != second


def test_tensors_tuples_and_no_new_tokens(engine):
    new = engine.generate(PROMPTS[0], 2)
    assert engine.generate(torch.tensor(PROMPTS[0]), 2) == new
    assert engine.generate(torch.tensor(PROMPTS[:1]), 2) == [new]
    assert list(engine.stream(tuple(PROMPTS[0]), 2)) == new
    assert (engine.generate([1], 0), engine.generate(PROMPTS, 0)) == ([], [[], [], []])


def test_text(device):
    model = random_model("qwen2", **SIZES)
    engine = lab.Engine(model, 32, batch=2, dtype="fp16", device=device)
    with pytest.raises(lab.InputError, match="tokenizer"):
        engine.generate("Hi")
    tokenizer = engine.tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    ids = engine.generate(tokenizer.encode("Hi"), 5)
    text = tokenizer.decode(ids, skip_special_tokens=True)
    assert engine.generate("Hi", 5) == "".join(engine.stream("Hi", 5)) == text
    assert engine.generate(["Hi", tokenizer.encode("Hi")], 5) == [text, ids]


def test_a_character_waits_for_all_its_bytes():
    class Bytes:
        def decode(self, ids, **options):
            return bytes(ids).decode(errors="replace").lstrip()

    stream = TextStream(Bytes(), list(b"a"))
    assert [stream.add(byte) for byte in " é€".encode()] == [" ", "", "é", "", "", "€"]
    assert (stream.add(0xE2), stream.flush()) == ("", "\N{REPLACEMENT CHARACTER}")


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([1] * 30, {"max_new_tokens": 3}, "30 tokens, and 3 are to follow, but n_ctx is 32"),
        ([], {}, "empty"),
        ("", {}, "empty"),
        ([[1], []], {}, "prompt 1 is empty"),
        ([1, 203], {}, "vocabulary.* is 203"),
        ([-1], {}, "is -1"),
        ([1.0], {}, "is 1.0"),
        ([True], {}, "is True"),
        (None, {}, "must be a list"),
        ([[1]] * 5, {}, "5 prompts.*batch=4"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"top_p": 2}, "top_p"),
        ([1], {"seed": "x"}, "seed"),
    ],
)
def test_a_bad_call_is_refused_before_anything_runs(prompt, options, message):
    engine = lab.Engine(small_model(), 32, batch=4, device="cpu")
    for call in (engine.generate, engine.stream):
        with pytest.raises(lab.InputError, match=message):
            call(prompt, **{"max_new_tokens": 2} | options)


@pytest.mark.parametrize("launch", [2, 3, 4])  # while the step first runs, is recorded, and after
def test_it_works_after_an_interrupt(launch, device, engine, monkeypatch):
    calls, advance = iter(range(99)), decoder.advance

    def interrupted(*args):
        if next(calls) == launch - 1:
            raise KeyboardInterrupt
        advance(*args)

    monkeypatch.setattr(decoder, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        engine.generate(PROMPTS[0], 4)
    assert_greedy(PROMPTS[2], engine.generate(PROMPTS[2], 4))


def test_a_stream_does_not_go_on_with_another_calls_cache(engine):
    stream = engine.stream(PROMPTS[0], 4)
    next(stream)
    assert_greedy(PROMPTS[2], engine.generate(PROMPTS[2], 3))
    with pytest.raises(lab.InputError, match="later call"):
        next(stream)


def test_threads_take_turns(engine):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda prompt: engine.generate(prompt, 3), PROMPTS))
    for prompt, new in zip(PROMPTS, results, strict=True):
        assert_greedy(prompt, new)


def test_the_callers_modes_do_not_matter(device):
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        engine = lab.Engine(small_model("qwen2"), 32, dtype="fp16", device=device)
        new = engine.generate(PROMPTS[0], 3)
    assert engine.generate(PROMPTS[0], 3) == new
    assert_greedy(PROMPTS[0], new)


def test_an_overflow_is_an_error_and_not_token_0(device):
    model = random_model("qwen2", **SIZES)
    model.model.layers[0].mlp.down_proj.weight.fill_(60000)
    with pytest.raises(lab.KernelError, match="not finite"):
        lab.Engine(model, 32, dtype="fp16", device=device).generate([1, 2], 2)


def test_dropping_an_engine_frees_its_memory_at_once(device):
    engine = lab.Engine(small_model("qwen2"), 32, dtype="fp16", device=device)
    engine.generate([1], 3)
    head = weakref.ref(engine._decoder.weights.head.parts[0])
    gc.disable()
    try:
        del engine
        assert head() is None
    finally:
        gc.enable()
