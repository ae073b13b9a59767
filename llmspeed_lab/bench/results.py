"""Benchmark results as JSON: those that ship with the package, and those that users save."""

import functools
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec

from llmspeed_lab.bench.outputs import check_output
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Unit
from llmspeed_lab.core.registry import family, family_of
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timeline import Timeline
from llmspeed_lab.stored import Fields, reading, write_whole

FORMAT_VERSION = 1
RECORDED_PATH = Path(__file__).with_name("recorded.json")


@dataclass(frozen=True)
class Machine:
    gpu: str
    arch: int  # what the kernels were built for
    multiprocessors: int
    torch: str
    cuda: str
    cudnn: str
    nvcc: str

    def __str__(self) -> str:
        return f"{self.gpu} (torch {self.torch}, CUDA {self.cuda}, cuDNN {self.cudnn})"


@dataclass(frozen=True)
class Measurement:
    """One contender on one case, with the peers that it took turns with."""

    stage: str
    tunables: dict[str, int]
    case: Case
    ms: float
    peer_ms: dict[str, float]
    peak_bytes: int
    source_digest: str
    rounds: int

    @property
    def tflops(self) -> float:
        return self.case.flops / self.ms / 1e9

    @property
    def tb_per_s(self) -> float:
        """Of the bytes that the case has to move."""
        return self.case.least_bytes / self.ms / 1e9

    def rate(self, unit: Unit) -> float:
        return unit.rate(self.case, self.ms)

    def peer_tflops(self, peer: str) -> float:
        return self.case.flops / self.peer_ms[peer] / 1e9

    def speedup_over(self, peer: str) -> float:
        return self.peer_ms[peer] / self.ms

    @property
    def saved_bytes(self) -> int | None:
        return self.case.saved_bytes(self.peak_bytes)

    def is_of(self, contender: Contender) -> bool:
        return (self.stage, self.tunables) == (contender.name, dict(contender.overrides))


@dataclass(frozen=True)
class MachineCode:
    """What a stage's source compiled to, so that its figures can outlast a rename."""

    source_digest: str
    compilers: str
    digest: str


@dataclass(frozen=True)
class Results:
    machine: Machine
    measurements: list[Measurement]
    experiments: dict[str, dict[str, int | float]] = field(default_factory=dict)  # counts stay ints
    machine_code: dict[str, MachineCode] = field(default_factory=dict)  # by stage
    timelines: dict[str, Timeline] = field(default_factory=dict)  # of one step, by stage

    def find(self, contender: Contender, case: Case) -> Measurement | None:
        return next((m for m in self.measurements if m.case == case and m.is_of(contender)), None)

    def has(self, stage: str) -> bool:
        """A stage can be in the package before it is measured."""
        return any(each.stage == stage for each in self.measurements)


@dataclass(frozen=True)
class _Row:
    family: str  # which decides the type of its case
    case: Fields


@dataclass(frozen=True)
class _Outline:
    measurements: list[_Row]


@functools.cache
def recorded() -> Results:
    """What panels show where there is no GPU, and what the docs' tables are made from."""
    return load_results(RECORDED_PATH)


def not_yet(stages: str) -> str:
    """What follows a record's provenance, if it lacks any stages."""
    return f" Not recorded yet: {stages}." if stages else ""


def load_results(path: Path) -> Results:
    with reading(path, "benchmark results", FORMAT_VERSION, "upgrade llmspeed-lab") as stored:
        rows = msgspec.convert(stored, _Outline).measurements
        for row, whole in zip(rows, stored["measurements"], strict=True):
            whole["case"] = case_from(row.family, row.case)
        return msgspec.convert(stored, Results)


def case_from(family_name: str, stored: Fields) -> Case:
    """An unknown field is refused, since without it this would be another case."""
    try:
        kind: Any = type(family(family_name).headline)
        if unknown := stored.keys() - {each.name for each in fields(kind)}:
            raise InputError(f"it has no field {min(unknown)!r}")
        case: Case = msgspec.convert(stored, kind)
    except (msgspec.ValidationError, InputError) as error:
        raise ValueError(f"in a case of {family_name}: {error}") from None
    return case


def check_writable(path: Path) -> None:
    check_output(path, "a results file", _holds_results)


def _holds_results(path: Path) -> bool:
    try:
        load_results(path)
    except InputError:
        return False
    return True


def save_results(results: Results, path: Path) -> None:
    """One measurement per line, so that a new record makes a readable diff."""
    header = {
        "format_version": FORMAT_VERSION,
        "machine": asdict(results.machine),
        "tf32": False,
        "experiments": results.experiments,
    }
    if results.machine_code:
        header["machine_code"] = {name: asdict(each) for name, each in results.machine_code.items()}
    rows = ",\n".join(f"    {json.dumps(_row_for(each))}" for each in results.measurements)
    opening = json.dumps(header, indent=2).removesuffix("\n}")
    if results.timelines:
        steps = (f'    "{k}": {json.dumps(asdict(v))}' for k, v in results.timelines.items())
        opening += ',\n  "timelines": {\n' + ",\n".join(steps) + "\n  }"
    check_writable(path)
    write_whole(path, f'{opening},\n  "measurements": [\n{rows}\n  ]\n}}\n')


def significant(value: float) -> float:
    """A count stays whole. A time gets five digits, which is more than it can repeat."""
    return value if isinstance(value, int) else float(f"{value:.5g}")


def _row_for(measurement: Measurement) -> dict[str, Any]:
    speedups = {peer: significant(measurement.speedup_over(peer)) for peer in measurement.peer_ms}
    row = asdict(measurement)
    for name in measurement.case.rare_fields:
        if not row["case"][name]:
            del row["case"][name]
    return {
        "family": family_of(measurement.case).name,
        **row,
        "tflops": significant(measurement.tflops),
        "speedup": speedups,
        "saved_bytes": measurement.saved_bytes,
    }
