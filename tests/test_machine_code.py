"""A rename leaves the recorded figures as they are, and a real change makes them stale."""

import shutil
from dataclasses import replace

import pytest

import llmspeed_lab as lab
from llmspeed_lab.bench.profiles import load_profiles, recorded_profiles, save_profiles
from llmspeed_lab.bench.results import load_results, recorded, save_results
from llmspeed_lab.bench.speeds import is_stale
from llmspeed_lab.lessons.triton import record as triton
from llmspeed_lab.measure.contender import Contender
from tools.carry_record import carry

NAME = "gemm/naive"
EDITS = {
    "a rename": ("gemm_naive", "one_thread_per_output", False),
    "the kernel": ("sum +=", "sum -=", True),
    "the launcher": ("block(SIDE, SIDE)", "block(SIDE, SIDE / 2)", True),
}


@pytest.mark.slow
def test_only_an_edit_that_changes_the_machine_code_makes_figures_stale(
    nvcc, tmp_path, monkeypatch
):
    stage, record, profiles = lab.stage(NAME), tmp_path / "record.json", tmp_path / "profiles.json"
    original = stage.source.read_text()
    copy = shutil.copytree(stage.source.parents[1], tmp_path / "cuda") / "gemm" / stage.source.name
    monkeypatch.setattr(type(stage), "source", copy)
    profile = next(each for each in recorded_profiles().stages if each.job.stage == NAME)
    measurement = recorded().find(Contender.of(stage), profile.job.case)
    save_results(replace(recorded(), measurements=[measurement], machine_code={}), record)
    save_profiles(replace(recorded_profiles(), stages=[profile]), profiles)
    races = tmp_path / "triton.json"
    triton.save_record(
        replace(triton.recorded(), source_digests={NAME: stage.source_digest}), races
    )
    assert carry(record, profiles, races) == {}

    for edit, (old, new, makes_stale) in EDITS.items():
        assert old in original
        copy.write_text(original.replace(old, new))
        assert is_stale(load_results(record), Contender.of(stage))
        carry(record, profiles, races)
        assert is_stale(load_results(record), Contender.of(stage)) == makes_stale, edit
        (carried,) = load_profiles(profiles).stages
        assert (carried.source_digest != Contender.of(stage).source_digest) == makes_stale
        assert triton.load_record(races).source_digests == {NAME: carried.source_digest}
