"""The `llmspeed-lab` command."""

import sys
from collections.abc import Sequence

import torch
import typer
from typer._click.exceptions import UsageError

from llmspeed_lab.cli import bench, check, exercise, generate, plan, profile, run, setup, workbook
from llmspeed_lab.cli.console import printable
from llmspeed_lab.errors import LabError

app = typer.Typer(help="A workbook of CUDA kernels for LLMs.", add_completion=False)
app.command()(workbook.notebooks)
app.command()(workbook.start)
app.command()(setup.doctor)
app.command()(setup.build)
app.command()(run.run)
app.command()(check.check)
app.command()(profile.profile)
app.command()(plan.plan)
app.command()(generate.generate)
app.add_typer(exercise.app, name="exercise")
app.add_typer(setup.cache, name="cache")
app.add_typer(bench.app, name="bench")


def main(arguments: Sequence[str] | None = None) -> int:
    """Whatever goes wrong through a user's input or machine is one line on stderr."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        status = app(arguments or ["--help"], prog_name="llmspeed-lab", standalone_mode=False)
    except (LabError, torch.OutOfMemoryError) as error:
        return _fail(str(error), status=1)
    except UsageError as error:
        return _fail(error.format_message(), status=2)
    return status or 0


def _fail(message: str, status: int) -> int:
    print(f"llmspeed-lab: {printable(' '.join(message.split()))}", file=sys.stderr)
    return status
