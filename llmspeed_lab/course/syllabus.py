"""The exercises that a class has been set: the workbook's, and the instructor's own."""

from collections.abc import Sequence
from pathlib import Path

from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.catalogue import exercise_for, is_path, lessons_by_exercise
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.folder import exercise_folders, load_exercise
from llmspeed_lab.exercises.notebooks import parse_notebook
from llmspeed_lab.workbook.contents import lesson_files
from llmspeed_lab.workbook.selection import select


class Syllabus:
    """A name in a student's notebook is only ever looked up: no folder that it names is opened."""

    def __init__(self, folders: Sequence[Path] = (), lessons: str | None = None) -> None:
        self._own = load_own_exercises(folders)
        files, ours = lesson_files(), lessons_by_exercise()
        self._files_by_title = {
            parse_notebook(p.read_bytes()).title: p.name for p in files.values()
        }
        self._in_lesson = {file: [n for n in ours if ours[n].goes_with(file)] for file in files}

        chosen = list(files) if lessons is None else select(lessons, list(files))
        in_lessons = [name for file in chosen for name in self._in_lesson[file]]
        self.names = [*in_lessons, *self._own]  # in the order in which they are taught
        self.required = list(self._own) if lessons is None else self.names
        self.left_out = ours.keys() - in_lessons

    def name_of(self, written: str) -> str:
        """That of the exercise which `%%exercise WRITTEN` means, wherever a student has put it."""
        if written in self.names or written in self.left_out:
            return written
        last = Path(written).name
        return last if last in self._own else written

    def exercise(self, name: str) -> Exercise:
        if name in self._own:
            return self._own[name]
        if name not in self.names and (self._own or is_path(name)):
            own = f"; your own are {', '.join(self._own)}" if self._own else ""
            raise InputError(f"there is no exercise {name!r}: give its folder to --exercises{own}")
        return exercise_for(name)

    def set_in(self, file: str, title: str = "") -> list[str] | None:
        """The exercises that this notebook was handed out with, or None if it is none of ours.

        Students rename their files, so a lesson is known by its title too.
        """
        file = self._files_by_title.get(title, file)
        own = [name for name in self._own if file == f"{name}.ipynb"]
        return own or self._in_lesson.get(file)


def load_own_exercises(folders: Sequence[Path]) -> dict[str, Exercise]:
    """By their folders' names. Each of `folders` is an exercise, or holds several."""
    exercises: dict[str, Exercise] = {}
    for folder in dict.fromkeys(each for given in folders for each in exercise_folders(given)):
        if folder.name in exercises or folder.name in lessons_by_exercise():
            raise InputError(f"two exercises are named {folder.name!r}: rename {folder}")
        exercises[folder.name] = load_exercise(folder)
    return exercises
