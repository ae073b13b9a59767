import atexit
import gc
import shlex
import shutil
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import llmspeed_lab as lab
from llmspeed_lab.core.plan import forget_plans
from llmspeed_lab.emulator.tracing import Observation, current_observation
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.jit.toolchain import find_host_compiler
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from tests.support import DEVICES, require_hopper


def pytest_configure(config):
    is_thorough = config.getoption("--full") or torch.cuda.is_available()
    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,  # an example may have to build its kernel
        max_examples=25 if is_thorough else 12,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_sessionstart():
    gc.freeze()  # for xdist's controller, which collects no tests


def pytest_collection_finish():
    """torch, transformers and matplotlib are a million objects, for every collection to visit."""
    gc.freeze()


@atexit.register  # and so after pytest's last collections, and those of later imports
def thaw_for_triton():
    if "triton" in sys.modules:  # which would report its frozen objects as leaks
        gc.unfreeze()


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def hopper(device):
    """A device that runs Hopper's instructions."""
    require_hopper(device)
    return device


@pytest.fixture(autouse=True)
def skip_hopper_stages_on_other_gpus(request):
    chosen = getattr(request.node, "callspec", None)
    stage = chosen and chosen.params.get("stage")
    if getattr(stage, "hopper_only", False) and request.node.get_closest_marker("gpu"):
        require_hopper("cuda")


@pytest.fixture
def checking(pytestconfig):
    """Every emulated launch is checked, and so needs no plain build. --full runs those instead."""
    observation = None if pytestconfig.getoption("--full") else Observation(counted=False)
    token = current_observation.set(observation)
    yield
    current_observation.reset(token)


@pytest.fixture
def imitate(monkeypatch):
    """Sets LLMSPEED_LAB_ARCH, which is read when a plan is made."""

    def set_arch(arch):
        monkeypatch.setenv("LLMSPEED_LAB_ARCH", str(arch))
        forget_plans()

    yield set_arch
    forget_plans()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, but for the emulator's runtime, which is slow to build."""
    runtime = load_emulator().parent
    folder = tmp_path / "a cache"
    shutil.copytree(runtime, folder / runtime.name)
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(folder))
    return folder


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython, with the lab's magics."""
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")
    no_history = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell(ipython_dir=str(tmp_path), user_ns={}, config=no_history)
    atexit.unregister(shell.atexit_operations)  # a whole garbage collection for each shell
    lab.load_ipython_extension(shell)
    return shell


@pytest.fixture
def hasty_compiler(tmp_path):
    """For CXX, where a test has to build the runtime anew: most of that time is optimisation."""
    script = tmp_path / "hasty-c++"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(find_host_compiler().path))} "$@" -O0\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def nvcc():
    """Absent is a reason to skip; broken, or named in CUDA_HOME and missing, is not."""
    try:
        return toolkit_to_compile(90)
    except lab.BuildError as error:
        if str(error).startswith("no nvcc"):
            pytest.skip("needs nvcc")
        raise
