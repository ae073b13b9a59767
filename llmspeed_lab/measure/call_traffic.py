"""All the traffic of a call: that of the emulator's kernels, of PyTorch's ops and of Triton's."""

from typing import NamedTuple

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.emulator.tracing import BlockSize, Counts, Observation, trace_of
from llmspeed_lab.errors import BuildError, KernelError, LabError
from llmspeed_lab.measure.blind_spots import BlindSpots, observed
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.pytorch_traffic import Moved, counting_pytorch
from llmspeed_lab.measure.traffic import sector_bytes, traced, unseen_in

METHOD = (
    "CUDA kernels are traced on the emulator, before any cache. A PyTorch op counts the bytes of "
    "its arguments and results, and a Triton kernel those of its loads and stores."
)


class Uncountable(LabError):
    """It says why a callable's traffic cannot be known."""


class CallTraffic(NamedTuple):
    counts: Counts  # of the emulator's kernels
    traced: list[Moved]  # the same, launch by launch
    counted: list[Moved]  # the other kernels, of which only the global traffic is known
    blocks: frozenset[BlockSize] = frozenset()  # of the emulator's kernels, unless it is a stage

    @property
    def global_bytes(self) -> int:
        return sum(each.bytes for each in (*self.traced, *self.counted))


def traffic_of(contender: Contender, cases: list[Case]) -> tuple[list[CallTraffic], BlindSpots]:
    """On each of the cases, of which the first is the smallest, and what that leaves out."""
    if contender.stage:
        counts = (traced(contender, case) for case in cases)
        whole = [CallTraffic(c, [Moved(contender.name, sector_bytes(c))], []) for c in counts]
        return whole, unseen_in(contender, cases[0])
    try:
        unseen = unseen_in(contender, cases[0])
    except (RuntimeError, ValueError, AssertionError) as error:
        if isinstance(error, BuildError | KernelError) or not torch.cuda.is_available():
            raise
        reason = str(error).partition("\n")[0]
        raise Uncountable(f"it is counted on CPU tensors, and refuses them ({reason})") from error
    if unseen.is_compiled:  # under a dispatch mode it would run op by op
        raise Uncountable("the kernels that torch.compile generates cannot be seen")
    found = [_count(contender, case) for case in cases]
    others = tuple(dict.fromkeys(each.name for each in found[0].counted))
    return found, unseen._replace(pytorch_ops=(), counted_ops=others)


def _count(contender: Contender, case: Case) -> CallTraffic:
    call, inputs = contender.unjoined(case), case.make_inputs("cpu")
    with observed(Observation()) as observation, counting_pytorch() as ledger:
        call(*inputs)
    launches = zip(observation.names, observation.launches, strict=True)
    moved = [Moved(name, sector_bytes(trace_of([launch]))) for name, launch in launches]
    counts = trace_of(observation.launches)
    return CallTraffic(counts, moved, ledger.kernels, frozenset(observation.blocks))
