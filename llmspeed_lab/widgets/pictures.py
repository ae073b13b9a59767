"""Finds a picture: a lesson's folder lists its own in PICTURES, in `pictures.py`."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path

from llmspeed_lab.errors import InputError
from llmspeed_lab.widgets.panel import Panel


def picture(name: str) -> Panel:
    """The picture with this name, such as "sectors"."""
    if name not in all_pictures():
        names = ", ".join(sorted(all_pictures()))
        raise InputError(f"there is no picture {name!r}; the pictures are {names}")
    return all_pictures()[name]()


@functools.cache
def all_pictures() -> dict[str, Callable[[], Panel]]:
    files = sorted(Path(__file__).parents[1].glob("lessons/*/pictures.py"))
    names = (f"llmspeed_lab.lessons.{file.parent.name}.pictures" for file in files)
    lists = (importlib.import_module(name).PICTURES for name in names)
    return {name: make for pictures in lists for name, make in pictures.items()}
