"""A class's grades as a spreadsheet: a row for each student, and a column for each exercise."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from llmspeed_lab.course.grading import Grade
from llmspeed_lab.course.syllabus import Syllabus

_WORST_FIRST = ("missing", "not attempted", "unreadable", "error", "failed", "passed")
# Where a spreadsheet would begin a formula. In much of Europe it splits lines at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
# What it would turn into a number or a date, and not give back: 007, 1e5, 3-4, 16 digits.
_MANGLED_NUMBER = re.compile(r"(?![1-9]\d{0,10}$)[\d.][-\d./:,eE%]*")


def as_csv(grades: Sequence[Grade], syllabus: Syllabus) -> bytes:
    by_student: dict[str, list[Grade]] = {}
    for grade in grades:
        by_student.setdefault(grade.student, []).append(grade)
    seen = {name for grade in grades for name in _exercises_of(grade, syllabus)}
    columns = [name for name in syllabus.names if name in seen or name in syllabus.required]

    rows = [["student", *columns, "notes"]]
    for student in sorted(by_student, key=str.casefold):
        rows.append([student, *_row(by_student[student], columns, syllabus)])
    csv.writer(text := io.StringIO()).writerows([_as_text(cell) for cell in row] for row in rows)
    # Without its mark, Excel takes UTF-8 for the system's old code page.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _exercises_of(grade: Grade, syllabus: Syllabus) -> list[str]:
    """A notebook that cannot be read is known by its file's name alone."""
    if grade.status == "unreadable":
        return syllabus.set_in(Path(grade.notebook).name) or []
    return [grade.exercise] if grade.exercise else []


def _row(grades: Sequence[Grade], columns: Sequence[str], syllabus: Syllabus) -> list[str]:
    """Of several notebooks with one exercise the best counts: files' dates say little."""
    cells, notes = [], list(_faults(grades))
    for name in columns:
        own = [g for g in grades if name in _exercises_of(g, syllabus) and _is_there(g)]
        best = max(own, key=_rank, default=None)
        cells.append(_result(best) if best else "missing")
        if best and (answers := sum(grade.levels > 0 for grade in own)) > 1:
            notes.append(f"{answers} notebooks answer {name}, and the best counts: {_file(best)}")
    return [*cells, " | ".join(notes)]


def _rank(grade: Grade) -> tuple[int, int]:
    return _WORST_FIRST.index(grade.status), grade.levels_passed


def _result(grade: Grade) -> str:
    if grade.status == "failed" and grade.levels_passed:
        return f"{grade.levels_passed} of {grade.levels} levels"  # 2/4 would become a date
    return grade.status


def _faults(grades: Sequence[Grade]) -> Iterator[str]:
    for grade in grades:
        if grade.status in ("missing", "unreadable", "error"):
            yield f"{_file(grade)}: {grade.message.partition('; there are')[0]}"
        if grade.note:
            yield f"{_file(grade)}: {grade.note}"


def _is_there(grade: Grade) -> bool:
    return os.path.lexists(grade.notebook)


def _file(grade: Grade) -> str:
    """Below the student's folder."""
    _, in_folder, below = f"/{grade.notebook}".partition(f"/{grade.student}/")
    return below if in_folder else Path(grade.notebook).name


def _as_text(cell: str) -> str:
    """An apostrophe tells a spreadsheet that what follows is text."""
    cell = "".join(each if each.isprintable() else " " if each.isspace() else "?" for each in cell)
    return f"'{cell}" if _MANGLED_NUMBER.fullmatch(cell) else _FORMULA.sub(r"\1'", cell)
