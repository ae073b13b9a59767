"""Shows CUDA in colour, and parts of a kernel's real source, found by their text."""

import ast
import html
import textwrap
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from pygments import highlight as colorize
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.emulator.frontend.outline import Outline
from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.emulator.tracing import Counts, Trace
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.sources import read_source, take_snapshot
from llmspeed_lab.measure.traffic import global_sectors, shared_wavefronts
from llmspeed_lab.own.module import Module
from llmspeed_lab.widgets.page import Page, small_print
from llmspeed_lab.widgets.topic import StageLike, as_stage

_PACKAGE = CUDA_DIRECTORY.parent
# JupyterLab's own style sheet colours this class in both themes, also in an untrusted notebook.
_CSS_CLASS = "highlight"
_MARKED = "background:rgba(255,200,0,0.16);display:block"
_MARGIN = "opacity:0.75;border-right:1px solid gray;margin-right:8px;user-select:none"
_COLUMNS: dict[str, Callable[[Counts], int]] = {
    "sectors": global_sectors,
    "wavefronts": shared_wavefronts,
    "conflicts": lambda counts: counts.bank_conflicts,
}


def source(
    stage: StageLike | Module,
    name: str | None = None,
    *,
    start: str | None = None,
    stop: str | None = None,
    highlight: str | Sequence[str] = (),
    trace: Trace | None = None,
) -> Page:
    """Show the function, struct or class `name` of a stage or its headers, or else its whole file.

    `start` and `stop` narrow that to the lines from the first that contains `start` to the next
    that contains `stop`. Lines that contain a text in `highlight` are marked. With the result of
    `lab.trace`, each line has its traffic beside it. A kernel that is no stage goes by its file,
    as in "eight_bit/quantize.cu", and so does the engine's Python: "engine/forward.py".
    """
    main = _main_file(stage)
    path, lines, span = _find_definition(main, name) if name else _whole(main.resolve())
    first = _line_with(start, lines, span) if start else span.start
    last = _line_with(stop, lines, range(first, span.stop)) if stop else span.stop - 1
    if first > span.start and _is_pragma(lines[first - 1]):
        first -= 1
    span = range(first, last + 1)

    texts = [highlight] if isinstance(highlight, str) else highlight
    for text in texts:
        _line_with(text, lines, span)
    shown = [_as_shown(lines, number) for number in span]
    marked = [n for n, line in enumerate(shown, start=1) if any(text in line for text in texts)]
    margins = [] if trace is None else _margins(trace, [Place(path, n + 1) for n in span])
    code = highlighted(textwrap.dedent("\n".join(shown)), marked, margins, path.suffix == ".py")

    shipped = path.is_relative_to(_PACKAGE)
    place = path.relative_to(_PACKAGE).as_posix() if shipped else path.name
    caption = small_print(f"{place}, lines {first + 1} to {last + 1}")
    frame = "border-left:3px solid rgba(128,128,128,0.5);padding-left:10px;overflow-x:auto"
    return Page(
        f"{place}: {name}" if name else place,
        f'<div style="{html.escape(frame)}">{caption}{code}</div>',
    )


def highlighted(
    code: str,
    marked_lines: Sequence[int] = (),
    margins: Sequence[str] = (),
    is_python: bool = False,
) -> str:
    """`margins` has a heading, and then one text to stand before each line."""
    lexer = (PythonLexer if is_python else CudaLexer)(stripnl=False)
    lines = colorize(code, lexer, HtmlFormatter(nowrap=True)).split("\n")[:-1]
    heading, *beside = [f'<span style="{_MARGIN}">{text} </span>' for text in margins] or [""]
    rows = [f"<b>{heading}</b>\n"] if heading else []
    for number, (margin, line) in enumerate(zip_longest(beside, lines, fillvalue=""), start=1):
        row = f"{margin}{line}\n"
        rows.append(f'<span style="{_MARKED}">{row}</span>' if number in marked_lines else row)
    # Beside margins a line cannot wrap, and a full one fits only in smaller type.
    look = "white-space:pre;font-size:0.8em" if margins else "word-break:normal"
    return f'<div class="{_CSS_CLASS}"><pre style="{look}">{"".join(rows)}</pre></div>'


def _main_file(stage: StageLike | Module) -> Path:
    if isinstance(stage, Module):
        return stage.source
    if not (isinstance(stage, str) and stage.endswith((".cu", ".py"))):
        return as_stage(stage).source
    folder = CUDA_DIRECTORY if stage.endswith(".cu") else _PACKAGE
    if not (folder / stage).is_file():
        raise InputError(f"there is no file {stage!r} in the package's {folder.name} folder")
    return folder / stage


def _margins(trace: Trace, places: Sequence[Place]) -> list[str]:
    if not isinstance(trace, Trace):
        raise InputError(f"trace is a {type(trace).__name__}, but must be a result of lab.trace")
    counts = [trace.lines.get(place, Counts()) for place in places]
    total = sum(counts, Counts())
    if total == Counts():
        raise InputError(
            "trace has no traffic on these lines: it is of another kernel, or they are in a "
            "header, whose accesses count at the .cu line that calls it"
        )
    columns = []
    for heading, count in _COLUMNS.items():
        if count(total) or (heading == "conflicts" and shared_wavefronts(total)):
            cells = [heading, *(f"{count(each):,}" if count(each) else "" for each in counts)]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _whole(path: Path) -> tuple[Path, list[str], range]:
    lines = read_source(path).splitlines()
    return path, lines, range(len(lines))


def _find_definition(main: Path, name: str) -> tuple[Path, list[str], range]:
    if main.suffix == ".py":
        return _find_in_python(main, name)
    for path, text in take_snapshot(main).texts.items():
        outline = Outline(text)
        defined = [*(each for each in outline.functions if each.body), *outline.classes]
        if spans := [each.span for each in defined if each.name == name]:
            span, lines = min(spans, key=lambda span: span.start), text.splitlines()
            first, last = (
                text.count("\n", 0, outline.code.tokens[at].start) for at in (span[0], span[-1])
            )
            return path, lines, range(_lead_in(lines, first), last + 1)
    raise InputError(f"{main.name} and its headers define no function, struct or class {name!r}")


def _find_in_python(path: Path, name: str) -> tuple[Path, list[str], range]:
    text = read_source(path)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return path, text.splitlines(), range(node.lineno - 1, node.end_lineno or node.lineno)
    raise InputError(f"{path.name} defines no function or class {name!r}")


def _lead_in(lines: list[str], number: int) -> int:
    """Goes up over the definition's comment."""
    while number > 0 and lines[number - 1].lstrip().startswith("//"):
        number -= 1
    return number


def _is_pragma(line: str) -> bool:
    return line.startswith("#pragma unroll")


def _as_shown(lines: list[str], number: int) -> str:
    """A pragma is indented like its loop: at the margin, it would keep the rest from dedenting."""
    if not _is_pragma(lines[number]):
        return lines[number]
    loop = "".join(lines[number + 1 : number + 2])
    return loop.removesuffix(loop.lstrip()) + lines[number]


def _line_with(text: str, lines: list[str], span: range) -> int:
    for number in span:
        if text in lines[number]:
            return number
    raise InputError(f"no line from {span.start + 1} to {span.stop} contains {text!r}")
