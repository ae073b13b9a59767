"""Lets `pytest --nbval` check the notebooks in this folder against their saved outputs."""

import pytest
from jupyter_client.provisioning import local_provisioner

from tests.forking import CAN_FORK, ForkedPython

KERNEL = "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"


def pytest_collectstart(collector):
    """Measurements go in pictures and HTML. A notebook's plain text is the same everywhere."""
    if collector.path.suffix == ".ipynb" and hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """Each notebook has a kernel of its own, which finds torch and matplotlib imported."""
    with pytest.MonkeyPatch.context() as patch:
        if CAN_FORK:
            patch.setattr(local_provisioner, "launch_kernel", fork_kernel)
        return (yield)


def fork_kernel(command, env, cwd, **_):
    argv = command[command.index("ipykernel_launcher") :]
    return ForkedPython(KERNEL, env, argv=argv, cwd=cwd, piped=False)
