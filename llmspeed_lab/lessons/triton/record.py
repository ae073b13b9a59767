"""Triton beside our CUDA. `tools/record_triton.py` measures it, into RECORD."""

import functools
from dataclasses import dataclass
from pathlib import Path

import msgspec

from llmspeed_lab.bench.results import Machine
from llmspeed_lab.stored import write_whole

RECORD = Path(__file__).with_name("record.json")
TRITON, LOOPED = "Triton", "Triton, in a loop"


@dataclass(frozen=True)
class Compiled:
    """What Triton made of a kernel, for one set of constants and alignments."""

    warps: int
    registers: int
    spilled_bytes: int  # for each thread
    shared_bytes: int
    neighbours: int  # the most consecutive elements of a row that its layouts give one thread
    instructions: dict[str, int]  # how often its PTX has each of those that the lesson names


@dataclass(frozen=True)
class Race:
    rates: dict[str, float]  # TB/s or TFLOP/s, by contender
    compiled: Compiled


@dataclass(frozen=True)
class Record:
    machine: Machine
    triton: str
    code_digest: str  # of the notebook's kernels
    source_digests: dict[str, str]  # of the stages that they race
    softmax: dict[int, Race]  # by the length of a row
    attention: dict[str, Race]  # by case
    configurations: dict[str, Race]  # of attention, on the first of those cases
    call_microseconds: dict[str, float]  # of a small softmax, from Python
    compile_seconds: float  # for one configuration of attention

    @property
    def provenance(self) -> str:
        return f"Recorded on an {self.machine}, with Triton {self.triton}."


def load_record(path: Path) -> Record:
    return msgspec.json.decode(path.read_bytes(), type=Record)


def save_record(record: Record, path: Path) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record), indent=1).decode() + "\n")


@functools.cache
def recorded() -> Record:
    return load_record(RECORD)
