"""How a notebook shows one of the lab's errors: the reader's own lines, and then the message."""

import itertools
import linecache
import sys
import textwrap
import traceback
from types import FrameType
from typing import Any

_NOT_THE_READERS = {"llmspeed_lab", "IPython", *sys.stdlib_module_names}
_MOST_LINES_PER_CALL = 6
_RED, _FAINT, _PLAIN = "\x1b[31m", "\x1b[90m", "\x1b[0m"


def for_ipython(error: BaseException) -> list[str]:
    """Brief as it is raised. `%tb` asks later, and gets IPython's own, as `%xmode Verbose` does."""
    shell = sys.modules["IPython"].get_ipython()
    if sys.exception() is not error or shell.InteractiveTB.mode == "Verbose":
        whole = shell.InteractiveTB.structured_traceback(type(error), error, error.__traceback__)
        return list(whole)
    return [
        *_readers_calls(error, shell),
        f"{_RED}{type(error).__name__}{_PLAIN}: {error}",
        *getattr(error, "__notes__", []),
        f"{_FAINT}Run %tb for the whole traceback.{_PLAIN}",
    ]


def _readers_calls(error: BaseException, shell: Any) -> list[str]:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    calls = (
        _described(call, shell)
        for frame, call in zip(frames, traceback.extract_tb(error.__traceback__), strict=False)
        # IPython writes this call for a %%magic, with all of the cell as its argument.
        if _is_the_readers(frame) and not (call.line or "").startswith("get_ipython().run_")
    )
    return [call for call, _ in itertools.groupby(calls)]  # a recursion or comprehension repeats


def _is_the_readers(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    installed = any(f"/{kind}-packages/" in frame.f_code.co_filename for kind in ("site", "dist"))
    return package not in _NOT_THE_READERS and not installed


def _described(call: traceback.FrameSummary, shell: Any) -> str:
    place = call.filename
    if hasattr(shell.compile, "format_code_name"):  # IPython 7 has only a cell's file name
        place = " ".join(shell.compile.format_code_name(place) or [place])
    function = "" if call.name.startswith("<") else f", in {call.name}"
    first = call.lineno or 1
    lines = linecache.getlines(call.filename)[first - 1 : call.end_lineno or first]
    source = textwrap.indent(textwrap.dedent("".join(lines[:_MOST_LINES_PER_CALL])), "    ")
    return f"{place}, line {first}{function}\n{source}".rstrip()
