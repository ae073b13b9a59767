"""What this machine has, what runs on it, and the remedy for each fault."""

import functools
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal

import torch

from llmspeed_lab import __version__
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import families, stages
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES
from llmspeed_lab.errors import KernelError, LabError
from llmspeed_lab.jit import toolchain
from llmspeed_lab.jit.driver import driver_version
from llmspeed_lab.jit.target import OLDEST_ARCH, default_device, target_for
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.jit.toolkits import OLD_PTXAS_COST
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.models.registration import OLDEST_TRANSFORMERS

_OLDEST_TORCH = "2.10"


@dataclass(frozen=True)
class Finding:
    """The lab works without what is "absent", and is stopped by a "fault"."""

    topic: str
    status: Literal["ok", "absent", "fault"]
    text: str


def examine() -> Iterator[Finding]:
    device = default_device()
    on_gpu = device.type == "cuda"
    yield Finding("llmspeed-lab", "ok", __version__)
    yield Finding(
        "Python", "ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    )
    yield _torch()
    yield _driver()
    yield _gpu()
    nvcc = _attempt("nvcc", _nvcc)
    yield (
        nvcc
        if on_gpu or nvcc.status == "ok"
        else Finding("nvcc", "absent", "none that works: only a GPU needs it")
    )
    yield _attempt("compiler", lambda: str(toolchain.find_host_compiler()))
    yield _attempt("ninja", _ninja)
    yield _transformers()
    for stage in stages():
        yield _attempt(stage.name, functools.partial(_where_it_runs, stage))
    calls = [family.quick_call for family in families() if family.quick_call]
    for place in dict.fromkeys([torch.device("cpu"), device]):
        where = "GPU" if place.type == "cuda" else "emulator"
        for name, op, case in sorted(calls, key=lambda call: call.name.lower()):
            yield _attempt(f"{name}, {where}", functools.partial(_try_out, op, case, place))


def _attempt(topic: str, describe: Callable[[], str]) -> Finding:
    """The lab's errors carry their own remedies."""
    try:
        return Finding(topic, "ok", describe())
    except LabError as error:
        return Finding(topic, "fault", str(error))


def _torch() -> Finding:
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    if torch.__version__ < _OLDEST_TORCH:
        remedy = f"run `pip install 'torch>={_OLDEST_TORCH}'`"
        return Finding("torch", "fault", f"{torch.__version__} is too old: {remedy}")
    return Finding("torch", "ok", f"{torch.__version__}, {build}")


def _transformers() -> Finding:
    """By its metadata, since importing it takes seconds."""
    oldest = "{}.{}".format(*OLDEST_TRANSFORMERS)
    remedy = f"real models and the token stages need `pip install 'transformers>={oldest}'`"
    try:
        version = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        return Finding("transformers", "absent", f"none: {remedy}")
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRANSFORMERS:
        return Finding("transformers", "absent", f"{version} is too old: {remedy}")
    return Finding("transformers", "ok", version)


def _driver() -> Finding:
    if version := driver_version():
        return Finding("driver", "ok", f"runs CUDA up to {toolchain.dotted(version)}")
    return Finding("driver", "absent", "none: only a GPU needs it")


def _gpu() -> Finding:
    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties()
        text = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
        if default_device().type == "cuda":
            return Finding("GPU", "ok", text)
        need = f"the kernels need NVIDIA's sm_{OLDEST_ARCH} or later, so they run on the emulator"
        return Finding("GPU", "absent", f"{text}: {need}")
    if not _system_has_gpu():
        return Finding(
            "GPU", "absent", "none: kernels run on the emulator, and speeds are recorded"
        )
    remedy = (
        "install a torch for the driver's CUDA version, and check CUDA_VISIBLE_DEVICES"
        if torch.version.cuda
        else "install a CUDA build of torch (see pytorch.org)"
    )
    return Finding("GPU", "fault", f"nvidia-smi lists one, but torch cannot use it: {remedy}")


def _system_has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    if tool is None:
        return False
    return (
        "GPU 0" in subprocess.run([tool, "-L"], capture_output=True, text=True, check=False).stdout
    )


def _nvcc() -> str:
    target = target_for(default_device())
    toolkit = toolkit_to_compile(target.arch) if target.emulated else target.toolkit()
    text = f"{toolchain.dotted(toolkit.version)} in {toolkit.home}, with {toolkit.compiler}"
    if target.arch not in toolkit.archs:
        text += f". It is older than {target}, so the driver compiles its PTX"
    if not target.emulated and target.is_hopper and toolkit.serialises_wgmma(target.arch):
        text += f". It {OLD_PTXAS_COST}"
    return text


def _ninja() -> str:
    command = [str(toolchain.find_ninja()), "--version"]
    version = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return ".".join(version.strip().split(".")[:3])


def _where_it_runs(stage: Stage[Any]) -> str:
    target = target_for(default_device())
    native = [ALL_DTYPE_NAMES[dtype] for dtype in stage.dtypes if stage.runs_on(target, dtype)]
    others = [ALL_DTYPE_NAMES[dtype] for dtype in stage.dtypes if not stage.runs_on(target, dtype)]
    text = f"{', '.join(native)} on {'the emulator' if target.emulated else 'the GPU'}"
    return text + (f"; not {', '.join(others)}, which sm_{target.arch} lacks" if others else "")


def _try_out(op: Callable[..., torch.Tensor], case: Case, device: torch.device) -> str:
    inputs = case.make_inputs(device)
    if not judge(case.bind(op)(*inputs), case.expected(*inputs)):
        raise KernelError(f"wrong result on {case}: run `llmspeed-lab cache clear`, then report it")
    return f"agrees with float64 on {case}"
