"""`lab.Op` in the three panels."""

import pytest
import torch
import torch.nn.functional as F

import llmspeed_lab as lab
from llmspeed_lab.bench.speeds import Untimed
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.widgets.topic import topic_of
from tests.own_ops.ops import EXAMPLES, SOFTMAX, matrix, softmax_by_hand, vectors
from tests.test_widgets import words_of

each_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))
PANELS = [lab.widgets.correctness, lab.widgets.memory, lab.widgets.speedup]
DROPOUT = lab.Op("dropout", lambda x: x * (torch.rand(x.shape, device=x.device) > 0.5), matrix)


def other_dropout(x):
    return x * (torch.rand(x.shape, device=x.device) < 0.5)


def sizes_of(op):
    family = topic_of(op.reference, op, None, None).family
    return [size for (size,) in family.checks.shapes], list(family.memory.sizes)


@each_example
def test_right_passes_and_wrong_fails(example):
    panel = lab.widgets.correctness(example.right, family=example.op)
    assert panel.verdict.passed
    assert panel.verdict.pytorchs.passed
    assert lab.widgets.correctness(example.wrong, family=example.op).verdict.wrong


@pytest.mark.full
@each_example
def test_every_control_of_every_panel_works(example, monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_DRIVE_CONTROLS", "1")
    assert (
        lab.widgets.correctness(example.right, family=example.op).set(dtype="bf16").verdict.passed
    )
    assert lab.widgets.memory(example.right, family=example.op).verdict.traffic.counts


@each_example
def test_the_least_bytes_follow_from_what_is_read_and_written(example):
    verdict = lab.widgets.memory(example.right, family=example.op).verdict
    least = example.least(sizes_of(example.op)[1][-1])
    assert verdict.traffic.least == least
    assert all(count >= least for count in verdict.traffic.counts.values())
    assert EAGER in verdict.traffic.counts


def test_a_verdict_names_the_result_that_is_wrong():
    example = EXAMPLES["several results"]
    panel = lab.widgets.correctness(example.wrong, family=example.op)
    assert str(panel.verdict) == "100 of 10,200 elements are WRONG in result[1]['variance']"
    assert "Shown: result[1]['variance']" in words_of(panel)
    assert "Shown: result[0]" in words_of(panel.set(result="result[0]"))
    assert not panel.verdict.passed


def test_an_op_may_both_return_and_write():
    def add_and_norm(x, residual):
        return F.normalize(residual.add_(x), dim=0)

    op = lab.Op("add and norm", add_and_norm, vectors)
    verdict = lab.widgets.correctness(lambda x, r: F.normalize(x + r, dim=0), family=op).verdict
    assert {name: part.passed for name, part in verdict.parts.items()} == {
        "result": True,
        "inputs[1]": False,
    }


def test_an_op_in_place_that_allocates_nothing():
    op = EXAMPLES["in place"].op
    assert lab.widgets.memory(op.reference, family=op).verdict.allocation is None


def test_a_function_may_overwrite_its_input_and_inputs_may_be_kept():
    kept = torch.randn(128, 128)
    before, state = kept.clone(), torch.get_rng_state()
    op = lab.Op("relu", torch.relu, lambda size, *_: kept[:size, :size], sizes=[33, 128])
    assert lab.widgets.correctness(torch.relu_, family=op).set(scale=10).verdict.passed
    assert lab.widgets.memory(torch.relu_, family=op).verdict.traffic.least == 8 * 128**2
    assert torch.equal(kept, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_inputs_keep_their_strides_and_are_scaled():
    seen = []

    def copy(x):
        seen.append(x)
        return x + 0

    op = lab.Op("copy", lambda x: x + 0, lambda *how: matrix(*how)[:, ::2], sizes=[10])
    lab.widgets.correctness(copy, family=op).set(scale=100)
    assert [x.stride() for x in seen] == [(10, 2)] * 2
    torch.testing.assert_close(seen[1], 100 * seen[0])


def test_the_sizes_suit_what_size_means():
    assert sizes_of(SOFTMAX) == ([100, 128, 17, 1], [64, 128, 256])
    assert sizes_of(EXAMPLES["in place"].op) == (
        [10_001, 8192, 1001, 100, 17, 1],
        [4096, 8192, 16384],
    )
    assert sizes_of(EXAMPLES["four bits"].op) == ([256], [128, 256, 512])
    cube = lab.Op("cube", torch.exp, lambda n, dtype, device: torch.ones(n, n, n, device=device))
    assert sizes_of(cube) == ([17, 32, 1], [16, 32, 64])
    listed = lab.Op("listed", torch.exp, matrix, sizes=(4096, 24, 48, 96))
    assert sizes_of(listed) == ([24, 48, 96], [24, 48, 96])


def test_other_random_numbers_are_not_called_wrong():
    assert lab.widgets.correctness(DROPOUT.reference, family=DROPOUT).verdict.passed
    with pytest.raises(lab.InputError, match=r"draws random numbers.*draw them in inputs"):
        lab.widgets.correctness(other_dropout, family=DROPOUT)
    assert lab.widgets.memory(other_dropout, family=DROPOUT).verdict.traffic.counts


def test_a_stage_or_a_public_op_is_a_callable_too():
    assert lab.widgets.correctness("rows/softmax", family=SOFTMAX, dtype="bf16").verdict.passed
    traffic = lab.widgets.memory(lab.softmax, family=SOFTMAX, dtype="bf16").verdict.traffic
    assert traffic.counts == {EAGER: traffic.least, "softmax": traffic.least}


def test_without_a_gpu_the_speedup_panel_compares_bytes(monkeypatch):
    monkeypatch.setattr("llmspeed_lab.widgets.topic.usable_gpu", lambda: None)
    monkeypatch.setattr("llmspeed_lab.widgets.speedup_panel.usable_gpu", lambda: None)
    op = lab.Op("three ops", lambda x: x.exp().sin().cos(), matrix)
    verdict = lab.widgets.speedup(torch.exp, family=op).verdict
    assert (verdict.untimed, verdict.times) == (Untimed.NEEDS_A_GPU, {})
    assert verdict.traffic_shares == {"global traffic": pytest.approx(1 / 3)}
    unseen = lab.widgets.speedup(lambda x: torch.from_numpy(x.numpy() + 1), family=op)
    assert not unseen.verdict.traffic_shares
    assert "is unknown" in words_of(unseen)


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel.__name__)
def test_an_error_of_the_readers_is_raised_with_its_arguments(panel):
    def broken(*_):
        raise KeyError("mine")

    with pytest.raises(KeyError, match=r"inputs was called with size=\d+, dtype=torch\.float32"):
        panel(torch.exp, family=lab.Op("op", torch.exp, broken))
    with pytest.raises(KeyError, match=r"reference was called with fp32\[\d+×\d+\]"):
        panel(torch.exp, family=lab.Op("op", broken, matrix))
    with pytest.raises(KeyError, match=r"It was called with fp32\[\d+×\d+\]"):
        panel(broken, family=SOFTMAX)


def check(fn=torch.exp, reference=torch.exp, inputs=matrix, flops=None, **options):
    return lab.widgets.correctness(fn, family=lab.Op("op", reference, inputs, flops), **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lab.Op(torch.exp, matrix, None), "name is .*, but must be a text"),
        (lambda: check(inputs=(torch.ones(3),)), r"inputs is a tuple, but must be inputs\(size"),
        (lambda: check(flops=100), r"flops is a int, but must be flops\(size\)"),
        (lambda: check(flops=lambda size: None), "what flops returns is None"),
        (lambda: lab.Op("op", torch.exp, matrix, sizes=[0]), "a size is 0"),
        (lambda: lab.Op("op", torch.exp, matrix, sizes=64), "sizes is 64"),
        (lambda: check(inputs=lambda *_: None), "must return at least one tensor"),
        (lambda: check(reference=lambda x: None), "changed no argument, so it has no result"),
        (lambda: check(reference=lambda x: 1.5), "reference returned a float"),
        (lambda: check(lambda x: None), "returned None, but must return its result"),
        (lambda: check(lambda x: (x, x)), "should return one tensor"),
        (lambda: check(lambda x: x[0]), r"should return shape \[100, 100\]"),
        (lambda: check(dtype="fp7"), "dtype is 'fp7'"),
        (lambda: lab.widgets.memory(torch.exp, family=SOFTMAX, baseline=3), "baseline is a int"),
        (lambda: lab.widgets.correctness(softmax_by_hand), r"pass family=lab\.Op\("),
    ],
)
def test_a_slip_is_named(make, message):
    with pytest.raises(lab.InputError, match=message):
        make()


@pytest.mark.gpu
@each_example
def test_on_a_gpu_right_is_timed_and_wrong_is_refused(example):
    op = example.op
    op = lab.Op(op.name, op.reference, op.inputs, op.flops, sizes=[64, 256])
    (ours,) = lab.widgets.speedup(example.right, family=op).verdict.times.values()
    assert ours.case.size == 256
    assert ours.speedup_over(EAGER) > 0
    with pytest.raises(lab.KernelError, match="its time means nothing"):
        lab.widgets.speedup(example.wrong, family=op)


@pytest.mark.gpu
def test_on_a_gpu_the_sizes_outgrow_the_cache_and_a_callable_can_be_the_baseline():
    times = lab.widgets.speedup(lab.softmax, family=SOFTMAX, baseline=softmax_by_hand).verdict.times
    assert times["softmax"].case.size >= 2048
    assert times["softmax"].ms < times["softmax_by_hand"].ms


@pytest.mark.gpu
def test_on_a_gpu_a_random_op_is_timed_and_said_to_be_unchecked():
    op = lab.Op("dropout", DROPOUT.reference, matrix, sizes=[64])
    panel = lab.widgets.speedup(other_dropout, family=op)
    assert panel.verdict.times
    assert "NOT checked" in words_of(panel)
