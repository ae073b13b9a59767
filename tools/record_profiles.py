"""Records every stage's Nsight Compute profile, and the transcripts of the debugging lesson.

The GPU's part leaves its raw output in a folder, from which the rest can be redone with no GPU.
"""

import argparse
import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from llmspeed_lab.bench import nsight, profiles
from llmspeed_lab.bench.contest import describe_machine, require_gpu
from llmspeed_lab.bench.jobs import Job
from llmspeed_lab.bench.outputs import check_output
from llmspeed_lab.bench.results import Machine
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.errors import LabError
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.children import run_child
from llmspeed_lab.measure.crashes import run_crashes

RUN, TABLE, REPORT = "run.json", "ncu.csv", "profiles.ncu-rep"


def capture(raw: Path, jobs: list[Job], gpu: Target) -> None:
    ncu = nsight.find_ncu()
    with ThreadPoolExecutor() as pool:
        # The crashes overlap the builds, but end before the profile, which wants the GPU alone.
        transcripts = pool.submit(run_crashes)
        version = pool.submit(run_child, [ncu, "--version"], {})
        build_all(job.kernel(gpu) for job in jobs)
    number = re.search(r"Version (\d+\.\d+)", version.result()[1])
    run = {
        "machine": asdict(describe_machine(gpu)),
        "ncu": number[1] if number else "of unknown version",
        "jobs": [asdict(job) for job in jobs],
        "source_digests": {job.stage: job.contender.source_digest for job in jobs},
        "transcripts": transcripts.result(),
    }
    raw.mkdir(parents=True, exist_ok=True)
    (raw / TABLE).unlink(missing_ok=True)  # if ncu fails, an earlier run's must not pass for it
    (raw / RUN).write_text(json.dumps(run, indent=1), encoding="utf-8")
    (raw / TABLE).write_text(nsight.collect(jobs, raw / REPORT), encoding="utf-8")


def trace_small(jobs: list[Job]) -> list[dict[str, int]]:
    """In `jobs`, each stage's large one is followed by its small one."""
    return [profiles.traced_counts(job) for job in jobs[1::2]]


def assemble(raw: Path, traced: list[dict[str, int]] | None = None) -> profiles.Profiles:
    run = json.loads((raw / RUN).read_bytes())
    jobs = [Job.from_stored(stored) for stored in run["jobs"]]
    digests = run["source_digests"]
    if changed := {job.stage for job in jobs if job.contender.source_digest != digests[job.stage]}:
        raise LabError(f"{', '.join(sorted(changed))} changed after {raw} was captured")
    kernels = nsight.parse((raw / TABLE).read_text(encoding="utf-8"), jobs)
    counted = map(nsight.total_counts, kernels[1::2])
    traced = traced or trace_small(jobs)
    rows = zip(jobs[::2], kernels[::2], jobs[1::2], traced, counted, strict=True)
    recorded = [profiles.StageProfile(digests[row[0].stage], *row) for row in rows]
    return profiles.Profiles(Machine(**run["machine"]), run["ncu"], recorded, run["transcripts"])


def record(raw: Path) -> profiles.Profiles:
    gpu = require_gpu()
    jobs = [job for stage in cuda_stages(gpu.arch) for job in profiles.jobs_for(stage, gpu)]
    with ThreadPoolExecutor(1) as pool:
        traced = pool.submit(trace_small, jobs)  # on the CPU, meanwhile
        capture(raw, jobs, gpu)
    return assemble(raw, traced.result())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--raw", type=Path, metavar="DIR", help="keep the raw output here")
    source.add_argument("--from-raw", type=Path, metavar="DIR", help="use this, and not the GPU")
    parser.add_argument("--output", type=Path, default=profiles.PROFILES_PATH, metavar="FILE")
    options = parser.parse_args(arguments)
    check_output(options.output, "a record of profiles", lambda f: b'"ncu":' in f.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        raw = options.raw or Path(scratch)
        recorded = assemble(options.from_raw) if options.from_raw else record(raw)
    profiles.save_profiles(recorded, options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (LabError, OSError) as error:
        sys.exit(f"record_profiles: {error}")
