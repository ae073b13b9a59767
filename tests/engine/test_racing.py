"""The ladder's race by the wall clock, its check of the timed tokens, and its timelines."""

from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import recording, whole_calls
from llmspeed_lab.bench.contest import measure_case
from llmspeed_lab.bench.results import Results, load_results, recorded, save_results
from llmspeed_lab.core.family import Unit
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.engine.judging.case import STOCK, GenerationCase
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timeline import Span, Timeline, median_step
from tests.support import assert_right

pytest.importorskip("transformers")
CASE, FUSED = GenerationCase("tiny", 1, 5, 3), lab.stage("token/fused")
BITS = {"": 16, "Q8_0": 8.5, "Q6_K": 6.5625, "Q4_K": 4.5}
EMULATOR = target_for(torch.device("cpu"))


@pytest.fixture(autouse=True)
def _a_terabyte_a_second(monkeypatch):
    monkeypatch.setattr(whole_calls, "read_bytes_per_ms", lambda device: 1e9)


def test_the_limit_is_the_weights_over_the_bandwidth():
    case = CASE.resized(1)
    (found,) = measure_case(case, [Contender.of(FUSED)], EMULATOR, rounds=1)
    assert list(found.peer_ms) == [LIMIT, STOCK]
    assert found.peer_ms[LIMIT] == pytest.approx(720_896 / 1e9, rel=1e-4)
    assert Unit.TOKENS_PER_S.rate(replace(CASE, batch=16), 2.0) == 16 * 3 / 0.002
    assert GenerationCase().least_bytes == 128 * 2_471_493_632


def test_a_wrong_token_in_any_timed_call_is_refused():
    def wrong_once_warm(*args, **options):
        engine, calls = FUSED(*args, **options), iter(range(9))
        right = engine.generate

        def generate(*args, **options):
            ((*tokens, last),) = right(*args, **options)
            return [[*tokens, last ^ (next(calls) == 2)]]

        engine.generate = generate
        return engine

    with pytest.raises(lab.KernelError, match=r"liar is wrong on tiny 5\+3"):
        measure_case(CASE, [Contender("liar", wrong_once_warm)], EMULATOR, rounds=2)


@pytest.mark.parametrize("like", ["llama-3.2-1b", "qwen2.5-0.5b", "qwen3-4b"])
def test_the_twin_computes_what_the_engine_does(like, monkeypatch):
    sizes = dict(list(vars(SHAPES["tiny"]).items())[:7])
    monkeypatch.setitem(SHAPES, "tiny", replace(SHAPES[like], **sizes))
    inputs = CASE.make_inputs("cpu")
    assert_right(CASE.bind(FUSED)(*inputs), CASE.expected(*inputs))


def test_quantised_weights_have_the_limit_of_their_own_bytes():
    sizes = {kind: GenerationCase("llama-3-8b", new=1, quantized_to=kind) for kind in BITS}
    assert {kind: case.least_bytes * 8 / 7_504_658_432 for kind, case in sizes.items()} == BITS
    with pytest.raises(lab.InputError, match="weights is 'Q3_K'"):
        GenerationCase(quantized_to="Q3_K")


def test_quantised_tokens_are_checked_on_the_dequantised_weights():
    case = replace(CASE, quantized_to="Q4_K")  # rows of 128 fall back to Q4_0
    inputs = case.make_inputs("cpu")
    logits = case.bind(FUSED)(*inputs)
    assert_right(logits, case.expected(*inputs))
    assert not judge(logits, CASE.expected(*inputs))
    (found,) = measure_case(case, [Contender.of(FUSED)], EMULATOR, rounds=1)
    assert found.peer_ms == {LIMIT: pytest.approx(3 * 720_896 * 4.5 / 16 / 1e9, rel=1e-4)}


def test_a_timeline_is_the_step_of_median_length():
    def step(start, length):
        return [
            Span("a", start + 1, start + 5),
            Span("b", start + 3, start + 4),
            Span("last", start + length - 2, start + length),
        ]

    kernels = [*step(0, 50), *step(50, 9), *step(59, 10), *step(69, 90), *step(159, 95)]
    timeline = median_step(kernels, [Span("cudaGraphLaunch", 57, 61)], "last")
    assert timeline == Timeline(step(0, 10), [Span("cudaGraphLaunch", 0, 2)])
    assert (timeline.length, timeline.idle) == (10, 1 + 3)


def test_a_new_record_of_a_stage_replaces_its_timeline_and_keeps_the_rest(tmp_path):
    old, new = (Timeline([Span("a", 0.5, end)], []) for end in (1.0, 2.0))
    earlier = replace(recorded(), timelines={"token/eager": old, FUSED.name: old})
    newer = Results(earlier.machine, [], timelines={FUSED.name: new})
    save_results(recording.updated(earlier, newer, [FUSED.name]), tmp_path / "record.json")
    found = load_results(tmp_path / "record.json")
    assert found.timelines == {"token/eager": old, FUSED.name: new}
    assert {m.stage for m in found.measurements} == {m.stage for m in earlier.measurements} - {
        FUSED.name
    }
    assert found.experiments == earlier.experiments
