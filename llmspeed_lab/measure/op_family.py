"""Makes a family of an `Op`. Only its reader knows what its size means, so sizes are tried."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.views import Checks, Growth, Sizes
from llmspeed_lab.measure.calls import Arguments
from llmspeed_lab.measure.op import Op, OpCase, Trials
from llmspeed_lab.measure.timing import elapsed_ms

_POWERS_OF_TWO = [2**power for power in range(2, 27)]
_GIVE_UP_AT = 1024  # if no size up to this one is accepted
# The emulator takes a second or so for a matmul of size 256, or for a few MB of elementwise work.
_USUAL_SIZE, _FEW_BYTES, _MANY_BYTES = 256, 2**17, 2**21
_RAGGED, _LARGER_RAGGED, _SMALL = 100, (1001, 10_001), (17, 1)
# A timed call should outgrow L2. Checking it takes some fifty runs of the reference in float64.
_TIMED_BYTES, _LONGEST_FLOAT64_MS, _TIMED_SIZES = 2**27, 10, 5


def family_of_op(op: Op, dtype: str, device: torch.device) -> Family:
    """Its sizes are those that the emulator can run. `with_timed_sizes` adds a GPU's."""
    case = OpCase(Trials(op, device), 1, dtype)
    if op.sizes:
        traced = checked = list(op.sizes[:3])
        case.resized(traced[0]).outline  # noqa: B018, so that a fault is raised now
    else:
        traced = _climb(case, _POWERS_OF_TWO, _fills_the_emulator)[-3:]
        checked = _sizes_to_check(case, traced)
    return Family(
        op.name,
        op.name,
        case.resized(traced[-1]),
        unit=Unit.TFLOPS if op.flops else Unit.TB_PER_S,
        sizes=Sizes(values=traced),
        checks=Checks(
            shapes=[(size,) for size in checked],
            case=functools.partial(OpCase, case.trials),
            rows_and_columns=("", "index in the last dimension"),
        ),
        memory=Growth(sizes=traced),
    )


def with_timed_sizes(family: Family) -> Family:
    case = family.headline
    assert isinstance(case, OpCase)
    larger = (size for size in _POWERS_OF_TWO if size >= family.sizes.values[0])
    sizes = case.trials.op.sizes or _climb(case, larger, _fills_a_gpu)[-_TIMED_SIZES:]
    return replace(family, sizes=Sizes(values=sizes))


def _climb(case: OpCase, sizes: Iterable[int], is_enough: Callable[[OpCase], bool]) -> list[int]:
    """From the first size that the op accepts, up to one that is enough or that it refuses."""
    accepted: list[int] = []
    for size in sizes:
        try:
            if case.resized(size).outline.is_empty and size < _GIVE_UP_AT:
                continue
            is_last = is_enough(case.resized(size))
        except Exception:
            if accepted:
                break
            if size >= _GIVE_UP_AT:
                raise
            continue
        accepted.append(size)
        if is_last and len(accepted) > 1:
            break
    return accepted


def _fills_the_emulator(case: OpCase) -> bool:
    size = case.least_bytes
    return size >= (_FEW_BYTES if case.size >= _USUAL_SIZE else _MANY_BYTES)


def _fills_a_gpu(case: OpCase) -> bool:
    if case.input_bytes + case.output_bytes >= _TIMED_BYTES:
        return True
    inputs = Arguments(case.make_inputs(case.trials.device), {}).converted(torch.Tensor.double)
    times = (elapsed_ms(lambda: case.pytorch(*inputs.args)) for _ in range(3))
    return all(ms > _LONGEST_FLOAT64_MS for ms in times)  # a first call loads its kernels


def _sizes_to_check(case: OpCase, traced: list[int]) -> list[int]:
    """The largest first, that fits no tile: a kernel's mistakes lie at the edges."""
    ragged = [size for size in (*_SMALL[:1], _RAGGED, *_LARGER_RAGGED) if size < traced[-1]]
    whole = traced[-2:][0]
    candidates = dict.fromkeys([*ragged[-1:], whole, *reversed(ragged), *_SMALL])
    return [size for size in candidates if _accepts(case.resized(size))] or [whole]


def _accepts(case: OpCase) -> bool:
    try:
        return not case.outline.is_empty
    except Exception:  # as for weights in groups of 32
        return False
