"""Races contenders against the vendor's kernels on one case, and checks what they computed."""

from collections.abc import Sequence
from typing import Any

import torch

from llmspeed_lab.bench.race_checks import checks_by_comparing, checks_by_expectation
from llmspeed_lab.bench.results import Machine, Measurement, significant
from llmspeed_lab.bench.whole_calls import WholeCallRace
from llmspeed_lab.core.case import Case, WholeCallCase
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import Target, default_device, target_for, usable_target
from llmspeed_lab.jit.toolchain import dotted
from llmspeed_lab.measure.calls import Arguments
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import OpCase
from llmspeed_lab.measure.tf32 import true_fp32
from llmspeed_lab.measure.timing import ROUNDS, WARMUP, race


def require_gpu() -> Target:
    target = target_for(default_device())
    if target.emulated:
        raise InputError(
            "benchmarks need an NVIDIA GPU of sm_75 or later, and there is none here: the "
            "emulator's time says nothing about speed. The notebooks show recorded results instead"
        )
    return target


def usable_gpu() -> Target | None:
    """The GPU, if there is one and the kernels can be built for it."""
    target = usable_target()
    return None if target.emulated else target


def describe_machine(target: Target) -> Machine:
    cudnn = torch.backends.cudnn.version() or 0
    return Machine(
        gpu=torch.cuda.get_device_name(target.device),
        arch=target.arch,
        multiprocessors=target.multiprocessors,
        torch=str(torch.__version__).partition("+")[0],
        cuda=str(torch.version.cuda),
        cudnn=f"{cudnn // 10000}.{cudnn % 10000 // 100}",
        nvcc=dotted(target.toolkit().version),
    )


def measure_case(
    case: Case,
    contenders: Sequence[Contender],
    target: Target,
    *,
    warmup: int = WARMUP,
    rounds: int = ROUNDS,
    with_unfused: bool = False,
    with_slow: bool = False,
) -> list[Measurement]:
    """One measurement for each contender, but for those that the GPU has no memory for."""
    if isinstance(case, WholeCallCase):
        whole_calls = WholeCallRace(case, target.device)
        if not whole_calls.enter(contenders):
            return []
        whole_calls.enter_peers(with_slow=with_slow)
        return whole_calls.run(rounds)

    inputs = case.make_inputs(target.device)
    untouched = Arguments(inputs, {}).copied() if isinstance(case, OpCase) else None
    calls = {contender: contender.bound_to(case) for contender in contenders}
    peaks = {}
    for contender in contenders:
        try:
            peaks[contender] = contender.peak_bytes(case, inputs)
        except torch.OutOfMemoryError:
            continue
    if not peaks:
        return []

    calls = {contender: calls[contender] for contender in peaks}
    with true_fp32():
        if isinstance(case, OpCase) and untouched:
            checks = checks_by_comparing(case, calls, untouched)
        else:
            checks = checks_by_expectation(case, calls, inputs)
        peers = case.peers(inputs, with_unfused=with_unfused)
        field: dict[Any, Any] = {**calls, **peers}
        timings = race(field, inputs, warmup=warmup, rounds=rounds, checks=checks)
    return [
        Measurement(
            stage=contender.name,
            tunables=dict(contender.overrides),
            case=case,
            ms=significant(timings[contender].ms),
            peer_ms={peer: significant(timings[peer].ms) for peer in peers},
            peak_bytes=peak,
            source_digest=contender.source_digest,
            rounds=rounds,
        )
        for contender, peak in peaks.items()
    ]
