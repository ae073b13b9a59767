"""A stage's or a module's resources: from nvcc, or without it from the record in the package."""

import functools
import json
import struct
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from llmspeed_lab.core.stage import CudaStage
from llmspeed_lab.errors import BuildError, InputError
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.resources import Usage, rehearse
from llmspeed_lab.jit.sources import take_snapshot
from llmspeed_lab.jit.target import HOPPER, Target
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.own.module import Module
from llmspeed_lab.stored import reading, write_whole

RECORD = Path(__file__).with_name("recorded_resources.json")
FORMAT_VERSION = 1

# A stage's block does not depend on the problem, so its launcher is told that all sizes are 2.
_EVERY_SIZE_TWO = struct.pack("i", 2) * 1024


Program = CudaStage[Any] | Module


@dataclass(frozen=True)
class Report:
    name: str
    arch: int
    source_digest: str
    compiler: str
    usages: tuple[Usage, ...]
    recorded: bool = False
    stale: bool = False  # the source has changed since it was recorded

    @property
    def provenance(self) -> str:
        origin = f"{'Recorded with' if self.recorded else 'From'} {self.compiler}."
        return origin + (f" STALE: {self.name} has changed since." if self.stale else "")


class NoCompilerError(BuildError):
    """There is no nvcc for this architecture, and nothing recorded in its place."""


@dataclass(frozen=True)
class _Record:
    reports: list[Report]


def report_for(program: Program, arch: int) -> Report:
    recorded = recorded_report(program, arch)
    try:
        toolkit = toolkit_to_compile(arch)
    except BuildError as missing:
        if recorded:
            return recorded
        raise NoCompilerError(f"Nothing is recorded of this for sm_{arch}; {missing}") from None
    # The same compiler would say the same again. A module's launches depend on its calls too.
    same = recorded and not recorded.stale and recorded.compiler == str(toolkit)
    if recorded and same and isinstance(program, CudaStage):
        return recorded
    return compile_report(program, arch)


def compile_report(program: Program, arch: int) -> Report:
    """A stage as tuned for a large FP16 problem; a module as its launchers were last called."""
    kernel = _kernel_of(program, arch)
    calls = kernel.latest_calls if isinstance(program, Module) else [_EVERY_SIZE_TWO]
    usages = tuple(rehearse(kernel, calls))
    return Report(
        kernel.name, arch, _digest(program, kernel), str(toolkit_to_compile(arch)), usages
    )


def recorded_report(program: Program, arch: int) -> Report | None:
    """A shipped stage is found by its name, and a reader's code only if it is unchanged."""
    kernel = _kernel_of(program, arch)
    digest = _digest(program, kernel)
    for report in read_record(RECORD):
        unchanged = report.source_digest == digest
        same_name = (report.name, report.arch) == (kernel.name, arch)
        if same_name and (unchanged or not kernel.origin.readers):
            return replace(report, recorded=True, stale=not unchanged)
    return None


def write_record(reports: Iterable[Report], path: Path) -> None:
    """One report a line, so that a diff shows which have changed."""
    kept = ("name", "arch", "source_digest", "compiler", "usages")
    lines = (json.dumps({key: fields[key] for key in kept}) for fields in map(asdict, reports))
    body = ",\n".join(lines)
    write_whole(path, f'{{"format_version": {FORMAT_VERSION}, "reports": [\n{body}\n]}}\n')
    read_record.cache_clear()


@functools.cache
def read_record(path: Path) -> list[Report]:
    with reading(path, "resources", FORMAT_VERSION, "run `make refresh` with nvcc") as stored:
        return msgspec.convert(stored, _Record).reports


def _kernel_of(program: Program, arch: int) -> Kernel:
    target = Target(torch.device("cuda", 0), arch, multiprocessors=1)  # so, the largest tiles
    if isinstance(program, Module):
        return program._kernel(target)
    if not (variants := program.variants(target)):
        raise InputError(f"{program.name} is for sm_{HOPPER} alone, and not for sm_{arch}")
    return variants[0]


def _digest(program: Program, kernel: Kernel) -> str:
    """Of the code and its tuning."""
    own = program._options.defines if isinstance(program, Module) else ()
    snapshot = take_snapshot(program.source, kernel.origin.needs.include)
    return snapshot.digest(str(sorted(kernel.defines.items()) + sorted(own)))
