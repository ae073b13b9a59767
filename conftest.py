"""Settings for the unit tests and the notebooks alike."""

import gc
import os

import pytest

os.environ["LLMSPEED_LAB_PROGRESS"] = "0"
os.environ["LLMSPEED_LAB_DRIVE_CONTROLS"] = "1"
# Tests run one per core, where PyTorch's own threads would only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# At Python's own threshold, a third of the time of an import goes into looking for garbage.
gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_runtest_teardown(item):
    """What one process keeps for later, the others that share its GPU would lack."""
    if item.get_closest_marker("gpu"):
        import torch

        if torch.cuda.is_initialized():  # and so not after a skip
            gc.collect()
            torch.cuda.empty_cache()
