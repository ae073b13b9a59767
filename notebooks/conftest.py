"""Lets `pytest --nbval` check the notebooks in this folder against their saved outputs."""

import os

os.environ["LLMSPEED_LAB_PROGRESS"] = "0"
os.environ["LLMSPEED_LAB_DRIVE_CONTROLS"] = "1"


def pytest_collectstart(collector):
    """Measurements go in pictures and HTML. A notebook's plain text is the same everywhere."""
    if collector.path.suffix == ".ipynb" and hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml")
