"""The panels, on stages and on a reader's callables. The notebooks cover each stage's own."""

import functools
import re

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.bench import speeds
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.jit.target import Target
from llmspeed_lab.saving import WIDGET_VIEW, pre_save_hook
from llmspeed_lab.widgets.panel import Control, Panel
from tests.support import normal


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def words_of(panel):
    texts = panel._figure.findobj(lambda artist: hasattr(artist, "get_text"))
    return " ".join(" ".join(text.get_text() for text in texts).split())


def my_gemm(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def my_attention(q, k, v, is_causal=False):
    return sdpa(q.float(), k.float(), v.float(), is_causal=is_causal).to(q.dtype)


def counting_panel():
    def draw(figure, count):
        if count == 3:
            raise ValueError("<three>")
        figure.subplots().plot(range(count + 1))
        return f"{count} steps"

    return Panel("Counting", draw, {"count": Control("count", [1, 2, 3], slider=True)})


def test_moving_a_control_redraws_and_an_error_shows_as_text():
    row, image, status = counting_panel()._live_view().children
    before = bytes(image.value)
    row.children[0].value = 2
    assert bytes(image.value) != before
    row.children[0].value = 3
    assert status.value == "ValueError: &lt;three&gt;"
    row.children[0].value = 1
    assert (bytes(image.value), status.value) == (before, "")


def test_under_test_every_option_is_visited(monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_DRIVE_CONTROLS", "1")
    with pytest.raises(ValueError, match="three"):
        counting_panel()


def test_the_visits_can_be_kept_to_the_lessons_pictures(monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_DRIVE_CONTROLS", "pictures")
    monkeypatch.setattr("llmspeed_lab.widgets.pictures.all_pictures", lambda: {"a": counting_panel})
    assert counting_panel().verdict == "1 steps"
    with pytest.raises(ValueError, match="three"):
        lab.widgets.picture("a")


def test_a_saved_notebook_keeps_the_picture_and_drops_the_widget():
    bundle, _ = counting_panel()._repr_mimebundle_()
    assert bundle["text/plain"] == "Counting: 1 steps"
    readers_own = {WIDGET_VIEW: {}}
    cell = {"outputs": [{"data": bundle}, {"data": readers_own}, {"text": "a stream"}]}
    assert WIDGET_VIEW in bundle
    pre_save_hook({"type": "notebook", "content": {"cells": [cell, {}]}}, path="x.ipynb")
    assert bundle.keys() == {"text/plain", "image/png"}
    assert WIDGET_VIEW in readers_own


@pytest.mark.parametrize("fn", [my_gemm, my_attention, lab.tensor_core_gemm, lab.flash_attention])
def test_correctness_of_a_callable(fn):
    assert lab.widgets.correctness(fn).verdict.passed


def test_correctness_rejects_wrong_callables():
    def forgets_the_last_column(a, b):
        return my_gemm(a, b).index_fill(
            1, torch.tensor([b.shape[1] - 1], device=a.device), torch.nan
        )

    def forgets_the_mask(q, k, v, is_causal=False):
        return my_attention(q, k, v)

    assert lab.widgets.correctness(forgets_the_last_column).verdict.wrong == 100
    assert not lab.widgets.correctness(forgets_the_mask).set(causal=True).verdict.passed


def test_an_imitated_t4_extrapolates_an_h100s_tiles(imitate, monkeypatch):
    imitate(75)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "gemm/mma" in lab.widgets.speedup("gemm/mma").verdict.times
    traffic = lab.widgets.memory("gemm/wgmma", dtype="bf16").verdict.traffic
    assert list(traffic.counts) == ["gemm/wgmma"]


def test_memory_of_a_callable():
    unfused = lab.widgets.memory(my_attention).verdict.traffic
    assert unfused.counts["my_attention"] > unfused.least
    wrapped = lab.widgets.memory(lambda a, b: lab.gemm(a, b), baseline="gemm/register").verdict
    assert wrapped.allocation.needed == wrapped.allocation.result
    counts = wrapped.traffic.counts
    assert counts["your function"] == counts["gemm/register"] > wrapped.traffic.least


def test_a_size_that_cannot_fit_is_shown_and_not_tried():
    allocation = lab.widgets.memory("attention/naive").set(size=262144).verdict.allocation
    assert (allocation.needed - allocation.result, allocation.fits) == (2 * 2**40, False)


def test_without_a_gpu_only_recorded_speeds_are_shown(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert lab.widgets.speedup(my_gemm).verdict.untimed is speeds.Untimed.NEEDS_A_GPU
    tuned = lab.widgets.speedup(functools.partial(lab.stage("gemm/tiled"), tile=16))
    assert not tuned.verdict.is_live
    assert tuned.verdict.times["gemm/tiled tile=16"] in recorded().measurements


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("show", "name"),
    [
        *(("speedup", name) for name in ("gemm/naive", "gemm/int8", "attention/decode")),
        *(("tuning", name) for name in ("gemm/tiled", "gemm/wgmma", "kv_cache/fp8")),
        *(("picture", name) for name in ("winners_by_length", "llama_layers", "near_a_tile")),
    ],
)
def test_a_chart_says_when_the_gpu_is_full(show, name, monkeypatch):
    def run_out(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(speeds, "usable_gpu", lambda: Target(torch.device("cuda", 0), 90, 132))
    monkeypatch.setattr(speeds, "_live_speeds", speeds.LiveSpeeds)
    monkeypatch.setattr(speeds, "describe_machine", lambda gpu: "full GPU")
    monkeypatch.setattr(speeds, "measure_case", run_out)
    ceilings = {"ceilings": lambda _: recorded().experiments["ceilings"]}
    monkeypatch.setattr(speeds, "all_experiments", lambda: ceilings)
    panel = getattr(lab.widgets, show)(name)
    assert speeds.LiveSpeeds.why_untimed in words_of(panel)
    assert show == "picture" or panel.verdict.untimed is speeds.Untimed.DID_NOT_FIT


@pytest.mark.gpu
def test_with_a_gpu_a_callable_is_timed():
    verdict = lab.widgets.speedup(my_gemm, baseline="gemm/register").verdict
    assert verdict.is_live
    assert list(verdict.times) == ["gemm/register", "my_gemm"]


def test_a_name_stays_text():
    def fn(a, b):
        return my_gemm(a, b)

    fn.__name__ = r"$\frac{$ <b>"
    assert fn.__name__ in words_of(lab.widgets.correctness(fn))


def test_source_shows_a_definition_from_a_header():
    page = lab.widgets.source("gemm/mma", "Patch", highlight="STRIDE =")
    assert repr(page) == "cuda/gemm/params.cuh: Patch"
    assert "Tensor cores leave each lane" in page.markup
    assert "store_patch" not in page.markup
    assert page.markup.count("background:") == 1


def test_source_shows_the_pragma_of_each_loop_at_the_loops_depth():
    page = lab.widgets.source("gemm/tiled", "gemm_tiled", start="i < TILE", stop="nobody")
    code = re.sub("<[^>]*>", "", page.markup.partition("<pre")[2].partition(">")[2])
    assert [line[:14] for line in code.splitlines()] == [
        "#pragma unroll",
        "for (int i = 0",
        "__syncthreads(",
    ]


def test_traffic_lists_lines():
    trace = lab.trace(lab.stage("gemm/tiled"), normal(32, 32), normal(32, 32))
    assert "a_tile[y][x] = row &lt; p.m" in lab.widgets.traffic(trace).markup


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lab.widgets.correctness(torch.matmul), "pass family='gemm'"),
        (lambda: lab.widgets.correctness(my_gemm, family="conv"), "family is 'conv'"),
        (lambda: lab.widgets.correctness("gemm/mma", dtype="fp32"), "must be one of fp16"),
        (lambda: lab.widgets.memory(my_gemm, baseline="attention/naive"), "must be a gemm stage"),
        (lambda: lab.widgets.speedup(3), "fn is a int"),
        (lambda: lab.widgets.source("gemm/naive", "gone"), "no function, struct or class 'gone'"),
        (lambda: lab.widgets.source("gemm/naive", highlight="gone"), "contains 'gone'"),
        (lambda: lab.widgets.picture("gone"), "no picture 'gone'"),
        (lambda: lab.widgets.tuning("gemm/naive"), "no tuning panel"),
        (lambda: counting_panel().set(count=9), "must be one of"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(lab.InputError, match=message):
        make()


def test_no_name_is_lost_from_a_legend():
    def _private(a, b):
        return my_gemm(a, b)

    (legend,) = lab.widgets.memory(_private)._figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["private", "least possible"]
    assert not any(
        peer.startswith("_") for each in recorded().measurements for peer in each.peer_ms
    )


def test_a_table_keeps_its_values_as_text_and_out_of_its_title():
    shown = lab.widgets.table("Texts", ("<a>", "b"), [("<script>", 1.5)])
    assert repr(shown) == "Texts"
    assert all(text in shown.markup for text in ("&lt;a&gt;", "&lt;script&gt;", "1.5"))
    with pytest.raises(lab.InputError, match="row 0 has 1 values, but there are 2 headings"):
        lab.widgets.table("Texts", ("a", "b"), [(1,)])
