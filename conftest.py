"""Settings for the unit tests and the notebooks alike."""

import functools
import gc
import os
import sys

import pytest
from jupyter_client.provisioning import local_provisioner

from tests.forking import CAN_FORK, fork_kernel

os.environ["LLMSPEED_LAB_PROGRESS"] = "0"
os.environ["LLMSPEED_LAB_DRIVE_CONTROLS"] = "1"
# Tests run one per core, where PyTorch's own threads would only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# At Python's own threshold, a third of the time of an import goes into looking for garbage.
gc.set_threshold(500_000)
if sys.platform != "linux":  # Triton has no other wheels
    collect_ignore_glob = ["*triton*"]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if on_gpu := [item for item in items if item.get_closest_marker("gpu")]:
        import torch

        needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        for item in on_gpu:
            item.add_marker(needs_a_gpu)
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if needs_full(item)])
        items[:] = [item for item in items if not needs_full(item)]


def needs_full(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "full" in marks or ("full_on_cpu" in marks and "gpu" not in marks)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """Each notebook has a kernel of its own, which finds torch, matplotlib and the lab imported."""
    if item.path.suffix != ".ipynb":
        return (yield)
    is_full = item.config.getoption("--full")
    with pytest.MonkeyPatch.context() as patch:
        if CAN_FORK:
            launch = functools.partial(fork_kernel, with_pixels=is_full)
            patch.setattr(local_provisioner, "launch_kernel", launch)
        if item.path.name in lessons_below_the_top() and not is_full:
            patch.setenv("LLMSPEED_LAB_DRIVE_CONTROLS", "pictures")
        return (yield)


def lessons_below_the_top():
    """A family's stages have the same panels, so only the last one's lesson need drive them."""
    from llmspeed_lab.core.registry import families

    below = {stage.notebook for family in families() for stage in family.stages[:-1]}
    return below - {family.stages[-1].notebook for family in families()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A lesson grades its starter anyway, but says why it fails in HTML, which nbval skips."""
    result = yield
    if item.path.suffix == ".ipynb" and item.cell.source.startswith("%%exercise"):
        shown = item.test_outputs[-1].data
        assert shown["text/plain"].endswith(": not yet")
        assert "still the starter" in shown["text/html"]
        assert "cannot build" not in shown["text/html"]
    return result


def pytest_runtest_teardown(item):
    """What one process keeps for later, the others that share its GPU would lack."""
    if item.get_closest_marker("gpu"):
        import torch

        if torch.cuda.is_initialized():  # and so not after a skip
            gc.collect()
            torch.cuda.empty_cache()
