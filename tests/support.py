"""Parameters from the registry, and tensors in awkward layouts."""

import math
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

from llmspeed_lab.core import registry
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES
from llmspeed_lab.emulator.tracing import run_checked
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.accuracy import judge
from tests.forking import CAN_FORK, ForkedPython

ROOT = Path(__file__).resolve().parents[1]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
all_checked = pytest.mark.usefixtures("checking")
LAYOUTS = st.sampled_from(["plain", "transposed", "padded", "offset", "stepped"])


def stages_of(family):
    return list(registry.family(family).stages)


def each_stage(family):
    return pytest.mark.parametrize("stage", stages_of(family), ids=lambda stage: stage.name)


def each_stage_dtype_and_device(family, devices=("cpu", "cuda"), full_only=()):
    """All that the architecture in force can run. test_architectures.py covers the rest.

    The emulator runs the dtypes in `full_only` only under --full.
    """
    cases = []
    for device in devices:
        present = device == "cpu" or torch.cuda.is_available()
        target = target_for(torch.device(device if present else "cpu"))
        cases += [
            pytest.param(
                stage,
                dtype,
                device,
                id=f"{stage.name}-{ALL_DTYPE_NAMES[dtype]}-{device}",
                marks=[pytest.mark.gpu]
                if device == "cuda"
                else [pytest.mark.full] * (dtype in full_only),
            )
            for stage in stages_of(family)
            for dtype in stage.dtypes
            if stage.runs_on(target, dtype)
        ]
    return pytest.mark.parametrize(("stage", "dtype", "device"), cases)


def full_on_cpu(*values):
    """For a list of parameters."""
    return [pytest.param(value, marks=pytest.mark.full_on_cpu) for value in values]


def case_for(stage, kind):
    """One of its family's `Samples`."""
    return registry.family(stage.family).sample(kind)


def usual_dtype(stage):
    return torch.float16 if torch.float16 in stage.dtypes else stage.dtypes[0]


def require_hopper(device):
    if device != "cpu" and not target_for(torch.device(device)).is_hopper:
        pytest.skip("needs a Hopper GPU")


def normal(*shape, dtype=torch.float16, device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator).to(device, dtype)


def laid_out(values, layout):
    """The same values as a view into a buffer of NaN, which a stray read would pick up."""
    if layout == "transposed":
        return laid_out(values.mT, "plain").mT
    *outer, width = values.shape
    step, chunk = 2 if layout == "stepped" else 1, max(8, 16 // values.element_size())
    row = width + -width % chunk + chunk if layout == "padded" else width * step
    start, count = 65 if layout == "offset" else 64, math.prod(outer) * row
    buffer = values.new_full((start + count + 64,), poison_for(values.dtype))
    view = buffer[start : start + count].view(*outer, row)[..., : width * step : step]
    return view.copy_(values)


def poison_for(dtype):
    return math.nan if dtype.is_floating_point else 111


def blank(shape, layout, dtype, device):
    return laid_out(torch.full(shape, math.nan, dtype=dtype, device=device), layout)


def checked(fn, *args, launches=True, **kwargs):
    """On the CPU, call with the checks for bad addresses and races."""
    if args[0].is_cuda or not launches:
        return fn(*args, **kwargs)
    return run_checked(fn, *args, **kwargs)


def assert_right(result, expected):
    verdict = judge(result, expected)
    assert verdict, f"{verdict}, first at {(verdict.ratios > 1).nonzero()[0].tolist()}"


def assert_repeatable(call):
    """200 launches on each of two streams, which run at the same time, give the same bits."""
    first, streams, results = call(), [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)  # so that both have a queue of work when they start
    for launch in range(400):
        with torch.cuda.stream(streams[launch % 2]):
            results.append(call())
    torch.cuda.synchronize()
    assert all(torch.equal(result, first) for result in results)


def assert_wrote_only(out):
    """For an `out` from blank(): everything around it is still NaN."""
    everything = out.new_empty(0).set_(out.untyped_storage())
    assert everything.isfinite().sum() == out.numel()


def run_test_kernel(name, choice, data):
    """Launch tests/kernels/NAME.cu, whose parameters are a pointer and a choice."""
    source = ROOT / "tests" / "kernels" / f"{name}.cu"
    kernel = kernel_for(name, source, {"ELEMENT": "fp16"}, target_for(data.device))
    kernel.launch(struct.pack("Pi0P", data.data_ptr(), choice), [data])


def environment_with(settings):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in settings.items()}


def fork_python(code, **settings):
    """Like `start_python`, less the seconds that importing torch and matplotlib takes."""
    if not CAN_FORK:
        return start_python(code, **settings)
    return ForkedPython(code, environment_with(settings))


def start_python(code, **settings):
    """For a test of what gets imported, and from where, or of how a process ends."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=environment_with(settings),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def output_of(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out.strip()
