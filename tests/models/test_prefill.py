"""The prefill benchmark at a size that the emulator takes, and lesson 60's estimate of a layer."""

import sys

import pytest
import torch
from transformers import masking_utils

import llmspeed_lab as lab
from llmspeed_lab.bench import prefill, recording
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.lessons.a_real_model import layer_time
from llmspeed_lab.measure.timing import Timing
from llmspeed_lab.models.linear import LabLinear
from tests.models.small import launches

TINY = dict(hidden_size=128, intermediate_size=64, num_attention_heads=2, num_key_value_heads=1)


@pytest.fixture
def count_launches(monkeypatch):
    """In place of the race: each contender runs once and is checked, and its time is a count."""

    def race(contenders, args, *, checks, cold):
        timings = {}
        for name, call in contenders.items():
            with launches() as seen:
                checks[name](call(*args))
            timings[name] = Timing(len(seen), 0, 0, graphed=False)
        return timings

    monkeypatch.setattr(prefill, "race", race)
    return lambda: prefill.llama_prefill_ms(torch.device("cpu"), 20, TINY)


def test_each_contender_runs_the_kernels_that_it_is_named_for(count_launches):
    assert count_launches() == {
        "stock (SDPA flash)": 0,
        "lab attention": 4,
        "lab GEMM": 28,
        "lab attention and GEMM": 32,
    }


def test_sdpa_gets_no_mask_where_transformers_would_make_one(count_launches, monkeypatch):
    """Inside a CUDA graph, some versions would."""
    monkeypatch.setattr(masking_utils, "_ignore_causal_mask_sdpa", lambda *_, **__: False)
    monkeypatch.setattr(prefill, "_expected", lambda stock, prompt: None)
    monkeypatch.setattr(prefill, "_check_of", lambda name, expected: lambda hidden: None)
    sdpa, calls = torch.nn.functional.scaled_dot_product_attention, []

    def noted(*args, **options):
        calls.append((options["attn_mask"], options["is_causal"]))
        return sdpa(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    count_launches()
    assert calls == 8 * [(None, True)]


def test_a_wrong_result_gets_no_time(count_launches, monkeypatch):
    monkeypatch.setattr(LabLinear, "forward", lambda layer, x: 1.2 * x @ layer.weight.t())
    with pytest.raises(lab.KernelError, match="on lab GEMM is wrong"):
        count_launches()


@pytest.mark.gpu
def test_the_race_itself():
    times = prefill.llama_prefill_ms(torch.device("cuda"), 256, TINY)
    assert len(times) == 4
    assert min(times.values()) > 0


def test_a_record_without_transformers_keeps_the_other_experiments(monkeypatch):
    experiments = {"prefill": prefill.llama_prefill_ms, "other": lambda device: {"ms": 1.0}}
    monkeypatch.setattr(recording, "all_experiments", lambda: experiments)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.warns(UserWarning, match="prefill is left out.*pip install"):
        assert recording._run_experiments([*experiments], STANDARD_EMULATOR) == {
            "other": {"ms": 1.0}
        }


def test_counted_bytes_match_a_count_by_hand():
    counted = layer_time.other_bytes(2, 8)
    hidden, wide = (2 * 8 * width * 2 for width in (4096, 14336))
    assert counted["residual sums"] == 2 * 3 * hidden
    assert counted["activation"] == (2 + 3) * wide
    # Widen, square, mean, scale, narrow and weigh. Lesson 60 quotes the total.
    assert counted["norms"] == pytest.approx(2 * (3 + 4 + 2 + 4 + 3 + 2) * hidden, rel=0.01)
