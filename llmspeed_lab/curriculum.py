"""Finds the lessons: each is a folder of `lessons/`, named like its notebook without the number.

A folder is a lesson if its `__init__.py` has a NAME. It may also hold `pictures.py`,
`excerpts.toml` and `exercise/`, none of which is read until it is asked for.
"""

import functools
import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path

LESSONS_DIRECTORY = Path(__file__).with_name("lessons")


@dataclass(frozen=True)
class Lesson:
    name: str  # of its excerpts and its exercise; its stage's, if it has one
    folder: Path

    @property
    def package(self) -> str:
        return f"llmspeed_lab.lessons.{self.folder.name}"

    def goes_with(self, notebook: str) -> bool:
        return notebook.partition("_")[2] == f"{self.folder.name}.ipynb"


@functools.cache
def lessons() -> tuple[Lesson, ...]:
    folders = (each.name for each in pkgutil.iter_modules([str(LESSONS_DIRECTORY)]))
    packages = {name: importlib.import_module(f"llmspeed_lab.lessons.{name}") for name in folders}
    return tuple(
        Lesson(package.NAME, LESSONS_DIRECTORY / folder)
        for folder, package in packages.items()
        if hasattr(package, "NAME")
    )


def lessons_with(part: str) -> dict[str, Lesson]:
    """By name, those whose folders hold this file or folder."""
    return {lesson.name: lesson for lesson in lessons() if (lesson.folder / part).exists()}
