"""Finds a picture: a lesson lists its own in PICTURES, in its `pictures.py`."""

import functools
import importlib
import os
from collections.abc import Callable

from llmspeed_lab.curriculum import lessons_with
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.widgets.panel import DRIVE_CONTROLS, Panel


def picture(name: str) -> Panel:
    """The picture with this name, such as "sectors"."""
    if name not in all_pictures():
        names = ", ".join(sorted(all_pictures()))
        raise InputError(f"there is no picture {name!r}; the pictures are {names}")
    panel = all_pictures()[name]()
    if os.environ.get(DRIVE_CONTROLS) == "pictures":
        panel.visit_every_option()
    return panel


@functools.cache
def all_pictures() -> dict[str, Callable[[], Panel]]:
    pictures: dict[str, Callable[[], Panel]] = {}
    for lesson in lessons_with("pictures.py").values():
        own = importlib.import_module(f"{lesson.package}.pictures").PICTURES
        if taken := own.keys() & pictures.keys():
            raise LabError(f"{lesson.name} and another lesson both have a picture {min(taken)!r}")
        pictures |= own
    return pictures
