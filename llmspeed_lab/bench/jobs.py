"""A job is one call of a stage, described so that a child process or the tracer can repeat it."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import torch

from llmspeed_lab.bench.results import case_from
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import cuda_stage, stage
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timing import give_memory_back
from llmspeed_lab.stored import Fields


@dataclass(frozen=True)
class Job:
    stage: str
    case: Case
    tunables: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: Fields) -> "Job":
        """The inverse of `dataclasses.asdict`."""
        return msgspec.convert(stored, StoredJob).typed()

    @property
    def contender(self) -> Contender:
        return Contender.of(stage(self.stage), self.tunables)

    @property
    def kernel_names(self) -> list[str]:
        """One for each launch of the call."""
        stages = (*self.case.stages_before(self.tunables), cuda_stage(self.stage))
        return [name for each in stages for name in each.launched_functions(self.tunables)]

    def kernel(self, target: Target) -> Kernel:
        overrides = self.contender.overrides
        return cuda_stage(self.stage).kernel(self.case.problem, target, overrides)

    def run(self, device: str) -> None:
        self.contender.bound_to(self.case)(*self.case.make_inputs(device))


@dataclass(frozen=True)
class StoredJob:
    """As JSON has it: the type of its case is only known from its stage."""

    stage: str
    case: Fields
    tunables: dict[str, int]

    def typed(self) -> Job:
        return Job(self.stage, case_from(stage(self.stage).family, self.case), self.tunables)


def run_on_gpu(listing: Path) -> None:
    """What the child process under Nsight Compute does."""
    for stored in json.loads(listing.read_bytes()):
        Job.from_stored(stored).run("cuda")
        torch.cuda.synchronize()
        give_memory_back()  # whatever is allocated is saved and restored for every pass


if __name__ == "__main__":
    run_on_gpu(Path(sys.argv[1]))
