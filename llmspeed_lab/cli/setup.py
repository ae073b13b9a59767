"""The commands that look after an installation: doctor, build and cache."""

from pathlib import Path
from typing import Annotated

import typer

from llmspeed_lab.cli.console import print_table
from llmspeed_lab.core.registry import stage, stages
from llmspeed_lab.doctor import examine
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.cache import LOG_NAME, cache_directory, clear_cache
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.target import default_device, target_for

cache = typer.Typer(help="The cache of built kernels.")


def doctor() -> None:
    """Check the tools, say which stages run here, and try two kernels."""
    findings = list(examine())
    rows = [(finding.topic, finding.status, finding.text) for finding in findings]
    print_table(("Check", "Status", "Finding"), rows, text_columns=3)
    if fault := next((finding for finding in findings if finding.status == "fault"), None):
        raise LabError(f"{fault.topic}: {fault.text}")


def build(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[STAGE]...", help="Such as gemm/tiled.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every stage.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show each build's log.")] = False,
) -> None:
    """Build stages ahead of time, in parallel: for the GPU, or without one for the emulator."""
    if bool(names) == everything:
        raise InputError("name the stages to build, such as gemm/tiled, or pass --all; not both")
    chosen = [stage(name) for name in names] if names else stages()
    target = target_for(default_device())
    kernels = list(dict.fromkeys(kernel for each in chosen for kernel in each.variants(target)))
    build_all(kernels, on_built=_show_log if verbose else None)
    print(f"{len(kernels)} kernels for {target} are ready in {cache_directory()}")


@cache.command()
def clear() -> None:
    """Remove every built kernel."""
    print(f"Removed {clear_cache()} builds from {cache_directory()}")


def _show_log(kernel: Kernel, library: Path) -> None:
    print(kernel.name, *(f"{name}={value}" for name, value in kernel.defines.items()))
    print(library.with_name(LOG_NAME).read_text(errors="replace"))
