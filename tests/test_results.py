"""Stored results: their format, and what the recorded ones cover."""

import json
from dataclasses import replace

import pytest

import llmspeed_lab as lab
from llmspeed_lab.bench import recording, suites
from llmspeed_lab.bench.experiments import all_experiments
from llmspeed_lab.bench.results import RECORDED_PATH, load_results, recorded, save_results
from llmspeed_lab.bench.speeds import RecordedSpeeds, is_stale
from llmspeed_lab.families.gemm import GemmCase
from llmspeed_lab.measure.contender import Contender
from tests.support import ROOT

VERSION_1 = ROOT / "tests" / "fixtures" / "results_v1.json"


def test_version_1_opens_whole(tmp_path):
    save_results(load_results(VERSION_1), tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(VERSION_1.read_text())


def test_every_kind_of_case_survives_being_saved(tmp_path):
    rows = [replace(recorded().measurements[0], case=case) for case in suites.everything()]
    save_results(replace(recorded(), measurements=rows), tmp_path / "all.json")
    assert load_results(tmp_path / "all.json").measurements == rows


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert load_results(tmp_path / "saved.json") == load_results(VERSION_1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not hold benchmark results"),
        ("[]", "does not hold benchmark results"),
        ('{"format_version": 1}', "does not hold benchmark results"),
        ('{"format_version": 2}', "format version 2.*upgrade"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(lab.InputError, match=message):
        load_results(tmp_path / "other.json")


@pytest.mark.parametrize("before", [b"", RECORDED_PATH.read_bytes()], ids=["empty", "results"])
def test_results_replace_an_empty_file_or_earlier_results_through_a_link(tmp_path, before):
    (file := tmp_path / "results.json").write_bytes(before)
    (link := tmp_path / "latest.json").symlink_to(file)
    results = replace(recorded(), measurements=recorded().measurements[:1])
    save_results(results, link)
    assert link.is_symlink()
    assert load_results(file) == results


def test_a_code_change_makes_the_record_stale_and_a_comment_does_not(tmp_path, monkeypatch):
    stage, case = lab.stage("gemm/naive"), GemmCase(256, 256, 256, "fp32")
    contender, text = Contender.of(stage), stage.source.read_text()
    fresh = replace(recorded().find(contender, case), source_digest=contender.source_digest)
    results = replace(recorded(), measurements=[fresh])

    text = text.replace('"params.cuh"', f'"{stage.source.with_name("params.cuh")}"')
    monkeypatch.setattr(type(stage), "source", tmp_path / "copy.cu")
    stage.source.write_text(text + "// a remark\n")
    assert not is_stale(results, contender)
    stage.source.write_text(text.replace("SIDE = 32", "SIDE = 16"))
    assert is_stale(results, contender)
    assert "STALE: gemm/naive" in RecordedSpeeds(results).provenance([contender])


@pytest.fixture
def remeasure(tmp_path, monkeypatch):
    """Redoes gemm/tiled in a copy of the record, on a pretended GPU where everything takes 1 ms."""
    path = tmp_path / "record.json"
    path.write_bytes(RECORDED_PATH.read_bytes())

    def run_races(races, target):
        return [replace(recorded().find(c, case), ms=1.0) for case in races for c in races[case]]

    def on(machine):
        monkeypatch.setattr(recording, "require_gpu", lambda: None)
        monkeypatch.setattr(recording, "describe_machine", lambda target: machine)
        monkeypatch.setattr(recording, "run_races", run_races)
        monkeypatch.setattr(
            recording, "_run_experiments", lambda names, _: {name: {} for name in names}
        )
        recording.record(path, only={"gemm/tiled"})
        return load_results(path)

    return on


def test_redoing_one_stage_keeps_the_rest(remeasure):
    expected = [
        replace(m, ms=1.0) if m.stage == "gemm/tiled" else m for m in recorded().measurements
    ]
    experiments = {name: {} for name in all_experiments()} | recorded().experiments
    code = dict(recorded().machine_code)
    del code["gemm/tiled"]  # its digest was of the variants that were measured before
    after = replace(recorded(), measurements=expected, experiments=experiments, machine_code=code)
    assert remeasure(recorded().machine) == after


def test_a_record_never_mixes_two_machines(remeasure, tmp_path):
    with pytest.raises(lab.InputError, match="record every stage"):
        remeasure(replace(recorded().machine, gpu="another GPU"))
    assert load_results(tmp_path / "record.json") == recorded()
