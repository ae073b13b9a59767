"""A lesson's excerpts of the kernels, by name.

The texts that find them change with the kernels, so they are kept in the lesson's `excerpts.toml`,
and not in a notebook that a reader has saved. Each table there holds arguments of `source`.
"""

import tomllib
from typing import Any

from llmspeed_lab.curriculum import lessons_with
from llmspeed_lab.emulator.tracing import Trace
from llmspeed_lab.errors import InputError
from llmspeed_lab.widgets.listings import source
from llmspeed_lab.widgets.page import Page
from llmspeed_lab.widgets.topic import StageLike, as_stage

EXCERPTS_FILE = "excerpts.toml"


def excerpt(lesson: StageLike, name: str, *, trace: Trace | None = None) -> Page:
    """Show one of a lesson's excerpts, as in `excerpt("gemm/persistent", "producer")`.

    With the result of `lab.trace`, each line has its traffic beside it.
    """
    lesson = lesson if isinstance(lesson, str) else as_stage(lesson).name
    known = excerpts_of(lesson)
    if name not in known:
        raise InputError(f"{lesson} has no excerpt {name!r}; it has {', '.join(known)}")
    return source(**{"stage": lesson} | known[name], trace=trace)


def excerpts_of(lesson: str) -> dict[str, dict[str, Any]]:
    if lesson not in (known := lessons_with(EXCERPTS_FILE)):
        raise InputError(f"there are no excerpts for {lesson!r}, only for {', '.join(known)}")
    return tomllib.loads((known[lesson].folder / EXCERPTS_FILE).read_text(encoding="utf-8"))
