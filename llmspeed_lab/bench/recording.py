"""Runs whole suites: for the command line's benchmarks, and for the recorded results."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.contest import describe_machine, measure_case, require_gpu
from llmspeed_lab.bench.experiments import all_experiments
from llmspeed_lab.bench.results import (
    Measurement,
    Results,
    check_writable,
    load_results,
    save_results,
    significant,
)
from llmspeed_lab.bench.whole_calls import profile_step
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import families
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timeline import Timeline
from llmspeed_lab.measure.timing import ROUNDS, WARMUP, give_memory_back
from llmspeed_lab.models.registration import MissingExtra
from llmspeed_lab.progress import progress


def run_races(
    races: Mapping[Case, Sequence[Contender]],
    target: Target,
    *,
    warmup: int = WARMUP,
    rounds: int = ROUNDS,
    with_unfused: bool = False,
) -> list[Measurement]:
    """Leaves out what this GPU cannot run or has no memory for."""
    races = {case: [c for c in field if c.takes(case, target)] for case, field in races.items()}
    build_all(
        kernel
        for case, field in races.items()
        for contender in field
        if contender.stage
        for kernel in contender.stage.kernels(case.problem, target, contender.overrides)
    )
    measurements = []
    for number, (case, field) in enumerate(races.items(), start=1):
        with (
            progress(f"Timing {number} of {len(races)}: {case} ..."),
            suppress(torch.OutOfMemoryError),
        ):
            measurements += measure_case(
                case,
                field,
                target,
                warmup=warmup,
                rounds=rounds,
                with_unfused=with_unfused,
                with_slow=True,
            )
        give_memory_back()
    return measurements


def record(path: Path, only: Collection[str] = ()) -> Results:
    """Measure every suite into `path`. With `only`, redo those stages and keep the file's rest."""
    check_writable(path)
    earlier = load_results(path) if only else None
    target = require_gpu()
    machine = describe_machine(target)
    if earlier and earlier.machine != machine:
        raise InputError(
            f"{path} was recorded on {earlier.machine}, but this is {machine}, or builds "
            "differently: record every stage, or write to another file"
        )

    races = {
        case: chosen
        for case, field in suites.everything().items()
        if (chosen := [contender for contender in field if not only or contender.name in only])
    }
    measurements = run_races(races, target)
    kept = earlier.experiments if earlier else {}
    experiments = _run_experiments([e for e in all_experiments() if e not in kept], target)
    timelines = _profile_steps({each.stage for each in measurements}, target)
    newer = Results(machine, measurements, experiments, timelines=timelines)
    results = updated(earlier or Results(machine, []), newer, only)
    save_results(results, path)
    return results


def updated(earlier: Results, newer: Results, stages: Collection[str]) -> Results:
    """What `newer` has of these stages takes the place of all that `earlier` has of them."""
    measurements = newer.measurements + [m for m in earlier.measurements if m.stage not in stages]
    # Cases keep their places in the file, so that its diff shows only what was measured again.
    placed = [*(each.case for each in earlier.measurements), *suites.everything()]
    order = {case: place for place, case in enumerate(dict.fromkeys(placed))}
    measurements.sort(key=lambda each: (order[each.case], each.stage))
    timelines = {name: each for name, each in earlier.timelines.items() if name not in stages}
    # A digest covers the variants that were measured, and those may be others now.
    machine_code = {name: each for name, each in earlier.machine_code.items() if name not in stages}
    return replace(
        earlier,
        machine_code=machine_code,
        measurements=measurements,
        experiments=earlier.experiments | newer.experiments,
        timelines=timelines | newer.timelines,
    )


def _profile_steps(names: Collection[str], target: Target) -> dict[str, Timeline]:
    """This comes last, since launches stay slower in a process that has been profiled."""
    loops = [stage for each in families() if each.steps for stage in each.stages]
    return {s.name: profile_step(Contender.of(s), target.device) for s in loops if s.name in names}


def _run_experiments(names: Sequence[str], target: Target) -> dict[str, dict[str, float]]:
    """Warns of one that this machine cannot run, rather than lose the races before it."""
    outcomes = {}
    for name in names:
        try:
            with progress(f"Measuring {name} ..."):
                numbers = all_experiments()[name](target.device)
        except (MissingExtra, torch.OutOfMemoryError) as error:
            warnings.warn(f"{name} is left out of the record: {error}", stacklevel=2)
        else:
            outcomes[name] = {key: significant(number) for key, number in numbers.items()}
    return outcomes
