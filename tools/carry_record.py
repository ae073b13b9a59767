"""Carries recorded figures over an edit that leaves a stage's machine code as it was.

The record has a digest of each stage's source, by which a panel knows a stale figure without
compiling anything. Beside it this keeps a digest of the machine code, of every variant that was
measured. When the first changes and the second does not, the figures get the new source's digest.
"""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch

from llmspeed_lab.bench.jobs import Job
from llmspeed_lab.bench.profiles import PROFILES_PATH, load_profiles, save_profiles
from llmspeed_lab.bench.results import RECORDED_PATH, MachineCode, load_results, save_results
from llmspeed_lab.core.registry import stage
from llmspeed_lab.core.stage import CudaStage
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.lessons.triton import record as triton
from llmspeed_lab.measure.contender import Contender
from tools.machine_code import machine_code_digest


def code_of(jobs: list[Job], gpu: Target) -> str:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        kernels = list(dict.fromkeys(job.kernel(gpu) for job in jobs))
        digests = dict(zip(kernels, pool.map(machine_code_digest, kernels), strict=True))
    in_order = " ".join(digests[job.kernel(gpu)] for job in jobs)
    return hashlib.sha256(in_order.encode()).hexdigest()[:12]


def carry(record_path: Path, profiles_path: Path, triton_path: Path) -> dict[str, str]:
    """Returns what has become of each stage whose source is not the recorded one."""
    results, profiles = load_results(record_path), load_profiles(profiles_path)
    races = triton.load_record(triton_path)
    gpu = Target(torch.device("cuda", 0), results.machine.arch, results.machine.multiprocessors)
    toolkit = toolkit_to_compile(gpu.arch)
    compilers = f"{toolkit}, {toolkit.compiler}"
    known, outcomes = dict(results.machine_code), {}

    for name in dict.fromkeys(each.stage for each in results.measurements):
        measured = [each for each in results.measurements if each.stage == name]
        jobs = [Job(name, each.case, each.tunables) for each in measured]
        jobs += [each.job for each in profiles.stages if each.job.stage == name]
        then, now = measured[0].source_digest, Contender.of(stage(name)).source_digest
        if not isinstance(stage(name), CudaStage):  # Python has no machine code to go by
            outcomes |= {name: "stale, for its code has changed"} if then != now else {}
            continue
        code = known[name] if name in known and known[name].source_digest == then else None
        if then == now:
            known[name] = code or MachineCode(now, compilers, code_of(jobs, gpu))
        elif code is None or code.compilers != compilers:
            outcomes[name] = f"stale, for the record has no machine code from {compilers}"
        elif code.digest != code_of(jobs, gpu):
            outcomes[name] = "stale, for its machine code has changed"
        else:
            outcomes[name] = "carried over"
            known[name] = replace(code, source_digest=now)
            results.measurements[:] = [
                replace(each, source_digest=now) if each.stage == name else each
                for each in results.measurements
            ]
            profiles.stages[:] = [
                replace(each, source_digest=now)
                if (each.job.stage, each.source_digest) == (name, then)
                else each
                for each in profiles.stages
            ]
            if races.source_digests.get(name) == then:
                races.source_digests[name] = now
    save_results(replace(results, machine_code=known), record_path)
    save_profiles(profiles, profiles_path)
    triton.save_record(races, triton_path)
    return outcomes


if __name__ == "__main__":
    try:
        for name, outcome in carry(RECORDED_PATH, PROFILES_PATH, triton.RECORD).items():
            print(f"{name}: {outcome}")
    except SetupError as error:
        print(f"{RECORDED_PATH.name} is left as it is: {error}")
