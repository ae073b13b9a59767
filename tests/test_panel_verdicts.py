"""What the panels conclude: of values, of which op a function is, and of traffic."""

import json
from pathlib import Path

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.bench import nsight
from llmspeed_lab.bench.profiles import recorded_profiles
from llmspeed_lab.core import registry
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, traced, unseen_in
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import topic_of
from tests.compared_functions import in_halves, online_attention
from tests.support import require_hopper
from tests.test_widgets import my_gemm


@pytest.fixture(autouse=True)
def _leave_controls_alone(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


@pytest.fixture
def unpainted(monkeypatch):
    """A PNG costs more than a verdict. The notebooks and test_widgets.py paint these panels."""
    monkeypatch.setattr("llmspeed_lab.widgets.panel._png_of", lambda figure: b"")


def drops_a_term(a, b):
    return a[:, 1:] @ b[1:]


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(
    ("fn", "reference", "is_right"),
    [(in_halves, torch.mm, True), (drops_a_term, torch.mm, False), (online_attention, sdpa, True)],
)
def test_the_panel_and_compare_give_one_verdict(fn, reference, is_right, dtype, unpainted):
    verdict = lab.widgets.correctness(fn, dtype=dtype).verdict
    inputs = [x.to(verdict.result.device) for x in verdict.case.make_inputs("cpu")]
    comparison = lab.compare(fn, reference, *inputs)
    assert verdict.passed == comparison.passed == is_right
    torch.testing.assert_close(verdict.comparison.tolerances, comparison.tolerances)
    assert verdict.pytorchs.passed


def test_the_bars_are_of_the_element_that_is_worst_for_its_tolerance():
    def wrong_where_it_is_small(a, b):
        result = my_gemm(a, b)
        result.view(-1)[result.abs().argmin()] += 0.002
        return result

    panel = lab.widgets.correctness("gemm/tiled", dtype="bf16")
    error, allowed, *_ = (bar.get_width() for bar in panel._figure.axes[0].patches)
    assert error / allowed == pytest.approx(panel.verdict.comparison.worst_ratio)

    panel = lab.widgets.correctness(wrong_where_it_is_small, dtype="fp32")
    error, allowed, *_ = (bar.get_width() for bar in panel._figure.axes[0].patches)
    assert panel.verdict.wrong == 1
    assert error == pytest.approx(0.002, rel=0.01)
    assert allowed < error


@pytest.mark.parametrize("fn", ["gemm/tiled", my_gemm])
def test_overflows_are_in_the_verdict(fn):
    verdict = lab.widgets.correctness(fn, dtype=torch.float16).set(scale=100).verdict
    infinite = int(verdict.result.isinf().sum())
    assert (verdict.wrong, verdict.comparison.overflows) == (0, infinite)
    assert infinite > 8000
    assert str(verdict).startswith(f"{infinite:,} of 13,000 elements overflow")


@pytest.mark.parametrize(
    ("name", "controls"),
    [
        ("attention/decode", {"fp8": True}),
        ("attention/decode", {"fp8": True, "scale": 10}),
        ("gemm/fp8", {}),
        ("gemm/grouped", {}),
    ],
)
def test_pytorch_reads_the_values_that_the_stage_reads(name, controls, unpainted):
    verdict = lab.widgets.correctness(name).set(**controls).verdict
    assert verdict.passed
    assert verdict.pytorchs.passed


@pytest.mark.parametrize(
    "stage",
    [each for each in registry.cuda_stages() if not registry.family(each.family).recognition],
    ids=lambda s: s.name,
)
def test_a_readers_function_of_any_family_is_compared(stage, unpainted):
    def wrapped(*args, **kwargs):
        return stage(*args, **kwargs)

    def reversed_(*args, **kwargs):
        result = stage(*args, **kwargs)
        return result.flip(-1) if torch.is_tensor(result) else [x.flip(-1) for x in result]

    if stage.hopper_only and torch.cuda.is_available():
        require_hopper("cuda")
    assert lab.widgets.correctness(wrapped, family=stage.family).verdict.passed
    assert not lab.widgets.correctness(reversed_, family=stage.family).verdict.passed


def add3(x, r, w):
    return x + r + w


def softmax(x, out):
    out.copy_(x.softmax(-1))


def swiglu(a, b):
    return torch.nn.functional.silu(a) * b


def scale_into(x, out):
    return out.copy_(2 * x.reshape(out.shape))


def linear(x, w):
    return x @ w.t()


@pytest.mark.parametrize("panel", ["correctness", "memory", "speedup"])
@pytest.mark.parametrize("fn", [add3, softmax, swiglu, scale_into, linear, lambda x: x])
def test_another_op_is_refused(panel, fn):
    with pytest.raises(lab.InputError, match=r"cannot tell what .* computes"):
        getattr(lab.widgets, panel)(fn)


@pytest.mark.parametrize(
    ("fn", "family"),
    [
        (lambda x, w: x @ w, "gemm"),
        (lambda x, w: (x @ w) * torch.nan, "gemm"),
        (lambda x, y, z: sdpa(x, y, z), "attention"),
        (lambda x, y, z: sdpa(x, y[:, :, 16:], z[:, :, 16:]), "attention"),
        (lambda q, k, v: q * 0, "attention"),
        (lambda x, y, z, is_causal=False: x * 0, "attention"),
    ],
)
def test_a_product_or_an_attention_is_known_even_when_wrong(fn, family):
    assert topic_of(fn, None, None, None).family.name == family


def test_a_panel_names_its_op():
    assert repr(lab.widgets.memory(my_gemm)) == "Memory of my_gemm (as a @ b)"
    named = lab.widgets.correctness(add3, family="attention")
    assert repr(named).startswith("add3 (as attention) against float64")
    with pytest.raises(lab.InputError, match="gemm/tiled is a gemm stage"):
        lab.widgets.correctness("gemm/tiled", family="attention")


def adds_halves(a, b):
    return lab.gemm(a[:, :32], b[:32]) + lab.gemm(a[:, 32:], b[32:])


def accumulates_halves(a, b):
    out = lab.gemm(a[:, :32].detach(), b[:32].contiguous())
    return lab.gemm(a[:, 32:], b[32:].to(b.dtype), beta=1.0, c=out, out=out)


@pytest.mark.parametrize(
    ("fn", "ops"),
    [
        (adds_halves, ("add",)),
        (accumulates_halves, ()),
        (lambda a, b: lab.gemm(a, b.t().contiguous().t()), ("clone",)),
    ],
)
def test_pytorchs_ops_are_known_to_be_left_out(fn, ops):
    assert unseen_in(Contender("fn", fn), GemmCase(64, 64, 64, "fp32")).pytorch_ops == ops


@pytest.mark.parametrize(("name", "is_partial"), [("flash_mma", False), ("flash_hopper", True)])
def test_tma_and_wgmma_are_known_to_be_left_out(name, is_partial):
    contender = Contender.of(lab.stage(f"attention/{name}"))
    unseen = unseen_in(contender, AttentionCase(1, 1, 64, 64))
    assert unseen.left_out(of_shared_memory=True) == ["TMA and wgmma"] * is_partial
    assert unseen.left_out(of_shared_memory=False) == []


def test_a_part_of_the_traffic_is_never_drawn_as_the_whole():
    def in_numpy(a, b):
        return torch.from_numpy(a.cpu().numpy() @ b.cpu().numpy()).to(a.device)

    panel = lab.widgets.memory(in_numpy, dtype="fp32")
    assert not panel.verdict.traffic.counts
    assert not panel._figure.axes[1].lines
    panel = lab.widgets.memory(adds_halves, baseline="gemm/register")
    assert not panel.verdict.traffic.left_out
    panel.set(counter="shared wavefronts")
    assert [line.get_linestyle() for line in panel._figure.axes[1].lines] == ["-", "--"]
    assert panel.verdict.traffic.left_out == ["add"]


def test_groups_shorter_than_a_tile_load_whole_tiles():
    stage, h100 = lab.stage("gemm/grouped"), Target(torch.device("cuda"), 90, 132)
    case = registry.family("grouped").case(size=256)
    predicted = extrapolate(sector_bytes, Contender.of(stage), case, h100)
    counted = sector_bytes(traced(Contender.of(stage, stage.tuning(case.problem, h100)), case))
    assert predicted == pytest.approx(counted, rel=0.01)
    assert predicted > case.least_bytes


@pytest.mark.parametrize(
    ("failure", "message"),
    [(ValueError("no"), "ValueError: no"), (KeyboardInterrupt(), "Interrupted")],
)
def test_a_failed_redraw_takes_the_old_picture_away(failure, message):
    def draw(figure, fails):
        if fails:
            raise failure

    panel = Panel("Fragile", draw, {"fails": Control("fails", [False, True])})
    row, image, status = panel._live_view().children
    before = bytes(image.value)
    row.children[0].value = True
    assert (bytes(image.value), image.layout.display) == (b"", "none")
    assert status.value.startswith(message)
    row.children[0].value = False
    assert (bytes(image.value), image.layout.display, status.value) == (before, None, "")


def test_no_hit_rate_is_over_100_percent():
    kernels = [kernel for stage in recorded_profiles().stages for kernel in stage.kernels]
    assert max(kernel.figures["l2_hit_rate"] for kernel in kernels) <= 100
    figures = {"l2_hit_rate": 102.0, "registers": 168.0, "occupancy": None}
    capped = {"l2_hit_rate": 100, "registers": 168, "occupancy": None}
    assert nsight.KernelProfile("k", figures, {}, {}).figures == capped


def test_every_stall_has_a_remedy_in_the_lesson():
    lesson = json.loads((Path(__file__).parents[1] / "notebooks/51_debugging.ipynb").read_bytes())
    rows = [line for cell in lesson["cells"] for line in cell["source"] if line.startswith("|")]
    assert [name for name in nsight.STALLS if not any(f"`{name}`" in row for row in rows)] == []
