"""The `run` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from llmspeed_lab.cli.console import print_table, printable
from llmspeed_lab.emulator.tracing import Counts, Trace
from llmspeed_lab.errors import BuildError, KernelError
from llmspeed_lab.measure.traffic import global_sectors, shared_wavefronts
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.options import Options, parse_defines
from llmspeed_lab.own.programs import run_program, target_to_run

_SIGNALLED = 128  # a shell's status for a program that a signal has ended, less the signal


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE.cu", exists=True, dir_okay=False)],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]")] = None,
    include: Annotated[
        list[Path] | None, typer.Option("-I", metavar="DIR", help="Look for headers there.")
    ] = None,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="Define a macro.")
    ] = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Count each line's memory traffic, on the emulator.")
    ] = False,
    emulator: Annotated[
        bool, typer.Option("--emulator", help="Use the emulator even where there is a GPU.")
    ] = False,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="Skip the emulator's checks, for its best speed.")
    ] = False,
) -> None:
    """Build and run a CUDA program: on the GPU, or without one on the emulator."""
    options = Options.checked(parse_defines(defines or ()), include or ())
    target = target_to_run(on_emulator=trace or emulator)
    try:
        contents = Contents(file.resolve(), options)
        outcome = run_program(
            contents, arguments or (), target, checked=not unchecked, traced=trace
        )
    except (BuildError, KernelError) as error:  # with the lines that it quotes, as a compiler's
        print(f"llmspeed-lab: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from None
    if outcome.trace:
        _print_counts(outcome.trace)
    if outcome.status < 0:
        print(f"llmspeed-lab: {outcome}", file=sys.stderr)
    raise typer.Exit(_SIGNALLED - outcome.status if outcome.status < 0 else outcome.status)


def _print_counts(trace: Trace) -> None:
    def numbers(counts: Counts) -> list[str]:
        requests = counts.global_load_requests + counts.global_store_requests
        each = (requests, global_sectors(counts), shared_wavefronts(counts), counts.bank_conflicts)
        return [f"{number:,}" if number else "" for number in each]

    rows = [(str(place), place.code[:60], *numbers(each)) for place, each in trace.lines.items()]
    headings = ("Line", "Code", "Requests", "Sectors", "Wavefronts", "Conflicts")
    print_table(headings, [*rows, ("All", "", *numbers(trace))], text_columns=2)
