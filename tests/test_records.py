"""The shipped records hold a stage whole and as it is now, or else not at all."""

from dataclasses import replace

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.experiments import all_experiments
from llmspeed_lab.bench.profiles import recorded_profiles
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import is_stale
from llmspeed_lab.core.registry import cuda_stages, families


def faults_of(results, profiles):
    found = {
        (each.stage, each.case, *sorted(each.tunables.items())) for each in results.measurements
    }
    races = suites.everything().items()
    entries = [(c, case) for case, field in races for c in field if results.has(c.name)]
    faults = [
        f"{c.label} lacks {case}"
        for c, case in entries
        if (c.name, case, *c.overrides) not in found
    ]
    contenders = [*dict.fromkeys(contender for contender, _ in entries)]
    faults += dict.fromkeys(f"{c.name} is stale" for c in contenders if is_stale(results, c))

    profiled = {each.job.stage: each for each in profiles.stages}
    timed = [stage.name for stage in cuda_stages() if results.has(stage.name)]
    faults += [f"{name} has no profile" for name in timed if name not in profiled]
    faults += [f"{name}'s profile is stale" for name, each in profiled.items() if each.is_stale]

    waiting = [each for each in families() if not any(results.has(s.name) for s in each.stages)]
    excused = {experiment.__name__ for each in waiting for experiment in each.experiments}
    differing = (results.experiments.keys() ^ all_experiments().keys()) - excused
    return faults + [f"{name} is not both an experiment and recorded" for name in differing]


def test_the_shipped_records_have_no_fault():
    assert faults_of(recorded(), recorded_profiles()) == [], "see docs/development.md"


def test_a_stale_or_a_missing_profile_is_a_fault():
    first, second, *others = (profiles := recorded_profiles()).stages
    profiles = replace(profiles, stages=[replace(first, source_digest="another"), *others])
    assert faults_of(recorded(), profiles) == [
        f"{second.job.stage} has no profile",
        f"{first.job.stage}'s profile is stale",
    ]
