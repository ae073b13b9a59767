"""A new family is picked up everywhere before it is measured, and a stage may be Python."""

import importlib
from dataclasses import replace

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.bench import recording, speeds, suites
from llmspeed_lab.bench.profiles import recorded_profiles
from llmspeed_lab.bench.results import Measurement, load_results, recorded, save_results
from llmspeed_lab.bench.speeds import Untimed
from llmspeed_lab.cli import bench
from llmspeed_lab.core import registry
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.core.suites import Suite
from llmspeed_lab.jit.target import STANDARD_EMULATOR, Target
from tests.stand_ins import CHAIN, DEPTH, ROW_SUMS, TILED, TWICE, ChainCase
from tests.test_records import faults_of
from tools import refresh_docs


@pytest.fixture(autouse=True)
def _with_the_stand_in_and_no_gpu(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(registry, "_FAMILIES", registry.families())
    registry.register(CHAIN)


def timed(contender, case):
    return Measurement(contender.name, {}, case, 2.0, {EAGER: 3.0}, 0, contender.source_digest, 1)


def with_the_chain_measured():
    races = {case: field for case, field in suites.everything().items() if type(case) is ChainCase}
    rows = [timed(contender, case) for case, field in races.items() for contender in field]
    return replace(recorded(), measurements=[*recorded().measurements, *rows])


def show_record(monkeypatch, results):
    for module in (speeds, refresh_docs):
        monkeypatch.setattr(module, "recorded", lambda: results)


def test_its_panels_work_before_it_is_measured():
    assert lab.widgets.correctness("chain/twice").verdict.passed
    memory = lab.widgets.memory("chain/twice").verdict
    assert memory.traffic.least == 4 * DEPTH * (2 * 256 + DEPTH)
    assert memory.traffic.counts["chain/twice"] > memory.traffic.least
    assert lab.widgets.speedup("chain/twice").verdict.untimed is Untimed.NOT_RECORDED_YET
    assert "is not recorded yet" in lab.widgets.standing("chain/twice").markup
    (bar,) = lab.widgets.climb().verdict.races["chain"].bars
    assert (bar.name, bar.rate) == ("chain/twice", None)


def test_the_docs_and_the_records_tests_accept_it_unmeasured():
    assert faults_of(recorded(), recorded_profiles()) == []
    assert "chain/twice" in refresh_docs.table("chart").partition("Not recorded yet: ")[2]
    assert refresh_docs.NO_RECORD in refresh_docs.table("other_suites")
    assert all("`chain/twice`" in refresh_docs.table(name) for name in ("lessons", "stages_by_gpu"))


def test_once_it_is_measured_its_figures_show(monkeypatch, tmp_path):
    save_results(with_the_chain_measured(), tmp_path / "record.json")
    show_record(monkeypatch, results := load_results(tmp_path / "record.json"))
    assert faults_of(results, recorded_profiles()) == []
    assert lab.widgets.speedup("chain/twice").verdict.times["chain/twice"].ms == 2
    ours, eager = lab.widgets.climb().verdict.races["chain"].bars
    assert (eager.name, ours.rate / eager.rate) == (EAGER, pytest.approx(1.5))
    assert "| Geometric mean |  | 1.50× |" in refresh_docs.table("other_suites")


def test_the_top_of_a_ladder_can_be_unmeasured_too(monkeypatch):
    rows = [each for each in recorded().measurements if each.stage != "gemm/stream_k"]
    show_record(monkeypatch, replace(recorded(), measurements=rows))
    verdict = lab.widgets.speedup("gemm/stream_k").verdict
    assert (verdict.untimed, list(verdict.times)) == (Untimed.NOT_RECORDED_YET, ["gemm/persistent"])
    *_, top, library = lab.widgets.climb().verdict.races["gemm"].bars
    assert (top.name, top.rate, library.name) == ("gemm/stream_k", None, "cuBLAS")
    page = refresh_docs.refreshed((refresh_docs.ROOT / "docs/performance.md").read_text())
    assert "| `gemm/stream_k` | 4096x4096x4096 fp16 | not recorded yet |" in page


def test_a_stale_or_a_partial_record_is_a_fault():
    *others, last = (results := with_the_chain_measured()).measurements
    stale = replace(results, measurements=[*others, replace(last, source_digest="another")])
    assert faults_of(stale, recorded_profiles()) == ["chain/twice is stale"]
    partial = replace(results, measurements=others)
    assert faults_of(partial, recorded_profiles()) == [f"chain/twice lacks {last.case}"]


def test_a_python_stages_digest_follows_its_code_and_its_parts(tmp_path, monkeypatch):
    (helper := tmp_path / "a_helper.py").write_text("def f(x):\n    return x + '# 1'\n")
    monkeypatch.syspath_prepend(tmp_path)
    stage = replace(TWICE, modules=(importlib.import_module("a_helper"),))
    digest = stage.source_digest
    helper.write_text('"""A\nremark."""\n\ndef f(x):  # another\n    return x + \'# 1\'\n')
    assert stage.source_digest == digest
    assert replace(stage, parts=(lab.stage("gemm/naive"),)).source_digest != digest
    assert replace(stage, relies_on=(lab.stage("gemm/naive"),)).source_digest != digest
    helper.write_text("def f(x):\n    return x + '# 2'\n")
    assert stage.source_digest != digest


def test_a_python_stage_builds_its_parts_and_is_refused_where_one_source_is_needed():
    assert TWICE.variants(STANDARD_EMULATOR) == TILED.variants(STANDARD_EMULATOR)
    assert TWICE not in registry.cuda_stages()
    for call in (lab.widgets.resources, lambda name: lab.compile_kernel("", like=name)):
        with pytest.raises(lab.InputError, match=r"Python over several kernels, in stand_ins\.py"):
            call("chain/twice")


@pytest.mark.parametrize("family", [*registry.families(), CHAIN], ids=lambda family: family.name)
def test_bench_runs_any_familys_suites(family, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(bench, "require_gpu", lambda: Target(torch.device("cuda", 0), 90, 132))
    monkeypatch.setattr(bench, "describe_machine", lambda gpu: recorded().machine)
    monkeypatch.setattr(recording, "build_all", list)
    monkeypatch.setattr(recording, "give_memory_back", lambda: None)
    monkeypatch.setattr(
        recording, "measure_case", lambda case, field, gpu, **_: [timed(c, case) for c in field]
    )
    known = suites.suites_of(family)
    options = {p.name: p.default for p in bench.own_options(family)}
    bench.command_for(family)(suite=list(known), output=tmp_path / "out.json", **options)
    rows = load_results(tmp_path / "out.json").measurements
    assert {row.case for row in rows} == {case for each in known.values() for case in each.cases}
    assert {row.stage for row in rows} == {stage.name for stage in family.stages}
    assert family.unit in capsys.readouterr().out


def test_the_panels_take_a_family_that_is_not_registered():
    def summed(x):
        return x.float().sum(-1).to(x.dtype)

    assert lab.widgets.correctness(summed, family=ROW_SUMS).verdict.passed
    assert lab.widgets.correctness(lambda x: x[:, 1:].sum(-1), family=ROW_SUMS).verdict.wrong
    allocation = lab.widgets.memory(summed, family=ROW_SUMS).verdict.allocation
    assert allocation.result == 2 * allocation.size < allocation.needed
    assert lab.widgets.speedup(summed, family=ROW_SUMS).verdict.untimed is Untimed.NEEDS_A_GPU


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: registry.register(CHAIN), "repeats .*the stage chain/twice"),
        (lambda: registry.register(ROW_SUMS), "has no stage"),
        (lambda: replace(ROW_SUMS, unit=Unit.TFLOPS), "count no FLOPs"),
        (lambda: replace(CHAIN, suites={"a": Suite([], ["chain/thrice"])}), "chain/thrice: not of"),
        (lambda: Family("other", "", CHAIN.headline, (TILED,)), "gemm/tiled: not of"),
    ],
)
def test_a_slip_in_a_family_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
