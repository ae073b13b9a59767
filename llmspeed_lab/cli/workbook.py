"""The commands that give a reader the workbook: notebooks and start."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from llmspeed_lab.cli.console import printable
from llmspeed_lab.workbook.address import SETTING, find_address
from llmspeed_lab.workbook.copying import copy_workbook
from llmspeed_lab.workbook.jupyter import serve

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The workbook's folder.")]


def notebooks(
    folder: Folder,
    student: Annotated[
        bool, typer.Option("--student", help="Clear the outputs, and offer no solutions.")
    ] = False,
    lessons: Annotated[
        str | None, typer.Option(metavar="02-13,20-22", help="Copy only these lessons.")
    ] = None,
) -> None:
    """Copy the workbook into a folder. No file that is already there is changed."""
    address = find_address()
    outcome = copy_workbook(folder, address, student=student, lessons=lessons)
    lines = [f"Files written to {folder}: {len(outcome.written)}"]
    if address:
        lines.append(
            f"Where the package is missing, as on Colab, a lesson gets it from {address.url}"
        )
    else:
        lines.append(
            f"For lessons that install the package on Colab, name its git URL in {SETTING}"
        )
    lines += outcome.remarks
    lines.append(f"Open the workbook with: llmspeed-lab start {shlex.quote(str(folder))}")
    print(printable("\n".join(lines)))


def start(
    folder: Folder,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The first port to try; usually 8888.")
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Open the workbook in JupyterLab, for this machine only."""
    serve(folder, port=port, browser=not no_browser)
