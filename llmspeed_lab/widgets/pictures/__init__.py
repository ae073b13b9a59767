"""The lessons' pictures. A lesson's module lists its own in PICTURES.

The modules named `*_traces` run the kernels that pictures are drawn from, and the rest are helpers.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable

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
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    lists = (getattr(importlib.import_module(name), "PICTURES", {}) for name in names)
    return {name: make for pictures in lists for name, make in pictures.items()}
