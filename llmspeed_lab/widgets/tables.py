"""Tables: of any values, of what this machine can do, and of a trace line by line."""

import textwrap
from collections.abc import Callable, Iterable, Sequence

from llmspeed_lab.doctor import examine
from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.emulator.tracing import Counts, Trace
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.traffic import global_sectors, shared_wavefronts
from llmspeed_lab.widgets import page
from llmspeed_lab.widgets.page import Page, small_print


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Page:
    """For values that differ between machines, since notebook tests compare only the title."""
    cells = [[str(value) for value in row] for row in rows]
    for number, row in enumerate(cells):
        if len(row) != len(headings):
            raise InputError(
                f"row {number} has {len(row)} values, but there are {len(headings)} headings"
            )
    return Page(str(title), page.table([*map(str, headings)], cells, text_columns=len(headings)))


def machine() -> Page:
    """The report of `llmspeed-lab doctor`."""
    rows = [(finding.topic, finding.status, finding.text) for finding in examine()]
    markup = page.table(("Check", "Status", "Finding"), rows, text_columns=3)
    return Page("What this machine can do", markup)


def traffic(trace: Trace) -> Page:
    """The result of `lab.trace`, with each line of the source that touched memory."""
    if not isinstance(trace, Trace):
        raise InputError(f"trace is a {type(trace).__name__}, but must be a result of lab.trace")
    columns = {name: count for name, count in _COLUMNS.items() if count(trace)}
    if "Wavefronts" in columns:
        columns["Bank conflicts"] = _COLUMNS["Bank conflicts"]

    def cells(counts: Counts) -> list[str]:
        return [f"{count(counts):,}" for count in columns.values()]

    rows = [[str(place), _code_at(place), *cells(counts)] for place, counts in trace.lines.items()]
    markup = page.table(
        ["Line", "Code", *columns], [*rows, ["Total", "", *cells(trace)]], text_columns=2
    )
    note = (
        "Loads and stores together, for the source as written: nvcc may merge or drop some. "
        "Not counted: PyTorch's own ops, and the wavefronts of TMA and wgmma."
    )
    return Page("Memory traffic, line by line", markup + small_print(note))


_COLUMNS: dict[str, Callable[[Counts], int]] = {
    "Global requests": lambda c: c.global_load_requests + c.global_store_requests,
    "Sectors": global_sectors,
    "Wavefronts": shared_wavefronts,
    "Bank conflicts": lambda c: c.bank_conflicts,
}


def _code_at(place: Place) -> str:
    return textwrap.shorten(place.code.partition("//")[0], 70, placeholder=" ...")
