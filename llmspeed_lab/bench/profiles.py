"""The profiles and transcripts that ship with the package. tools/record_profiles.py writes them."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from llmspeed_lab.bench.jobs import Job, StoredJob
from llmspeed_lab.bench.nsight import COUNTS, KernelProfile
from llmspeed_lab.bench.results import Machine, not_yet
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.stage import CudaStage, Stage
from llmspeed_lab.emulator.tracing import trace
from llmspeed_lab.jit.target import Target
from llmspeed_lab.stored import reading, write_whole

FORMAT_VERSION = 1
PROFILES_PATH = Path(__file__).with_name("profiles.json")
NOT_RECORDED = "No profile is recorded. On a GPU, `python tools/record_profiles.py` records them."


@dataclass(frozen=True)
class StageProfile:
    source_digest: str
    job: Job  # large enough to fill the GPU
    kernels: list[KernelProfile]
    small_job: Job  # small enough to trace, and with the same tiles
    counted_by_tracer: dict[str, int]
    counted_by_ncu: dict[str, int | None]

    @property
    def is_stale(self) -> bool:
        return self.source_digest != self.job.contender.source_digest

    @property
    def longest_kernel(self) -> KernelProfile:
        return max(self.kernels, key=lambda kernel: kernel.figures["duration_ns"] or 0)


@dataclass(frozen=True)
class Profiles:
    machine: Machine
    ncu: str  # its version
    stages: list[StageProfile]
    transcripts: dict[str, str]  # by their names in crashes.CRASHES

    def provenance(self) -> str:
        stale = ", ".join(each.job.stage for each in self.stages if each.is_stale)
        text = f"Recorded on an {self.machine}, with Nsight Compute {self.ncu}."
        profiled = {each.job.stage for each in self.stages}
        new = ", ".join(s.name for s in registry.cuda_stages() if s.name not in profiled)
        return text + f" STALE: {stale} changed since." * bool(stale) + not_yet(new)


@dataclass(frozen=True)
class _Row:
    job: StoredJob
    small_job: StoredJob


@dataclass(frozen=True)
class _Outline:
    stages: list[_Row]


def usual_case(stage: Stage[Any], dtype: str | None = None) -> Case:
    """Its family's headline case. ncu runs a kernel many times, so a slow one gets less work."""
    family = registry.family(stage.family)
    is_slowest = len(family.stages) > 1 and stage is family.stages[0]
    size = family.sizes.values[-2:][0] if is_slowest else None
    return family.case(dtype or family.usual_dtype(stage.dtypes), size)


def jobs_for(stage: CudaStage[Any], gpu: Target) -> tuple[Job, Job]:
    """A large job and a small one. The tiles are spelled out, or each would choose its own."""
    case = usual_case(stage)
    tuning = stage.tuning_to_profile(case.problem, gpu)
    small: Any = registry.family(stage.family).sample("profiled")
    small = replace(small, dtype=case.dtype)
    return Job(stage.name, case, tuning), Job(stage.name, small, tuning)


def traced_counts(job: Job) -> dict[str, int]:
    """PyTorch starts every tensor on a sector on both devices, so these compare with a GPU's."""
    counts = trace(job.contender.bound_to(job.case), *job.case.make_inputs("cpu"))
    return {name: getattr(counts, name) for name in COUNTS}


def recorded_profiles() -> Profiles | None:
    return load_profiles(PROFILES_PATH) if PROFILES_PATH.exists() else None


def load_profiles(path: Path) -> Profiles:
    with reading(path, "profiles", FORMAT_VERSION, "record it again") as stored:
        rows = msgspec.convert(stored, _Outline).stages
        for row, whole in zip(rows, stored["stages"], strict=True):
            whole.update(job=row.job.typed(), small_job=row.small_job.typed())
        return msgspec.convert(stored, Profiles)


def save_profiles(profiles: Profiles, path: Path) -> None:
    stored = {"format_version": FORMAT_VERSION, **asdict(profiles)}
    write_whole(path, json.dumps(stored, indent=1) + "\n")
