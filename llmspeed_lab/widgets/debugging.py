"""A real GPU's answer to a bad address, and a profiler's metrics as a table."""

import functools

from llmspeed_lab.bench.contest import usable_gpu
from llmspeed_lab.bench.profiles import recorded_profiles
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.crashes import CRASHES, run_crashes
from llmspeed_lab.profiler import Metrics
from llmspeed_lab.progress import progress
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets.page import Page, preformatted, small_print, table


def crash(name: str) -> Page:
    """A program with a bad address, run in a child process on the GPU, or else as recorded."""
    if name not in CRASHES:
        raise InputError(f"name is {name!r}, but must be one of {', '.join(map(repr, CRASHES))}")
    transcript, provenance = _transcript_of(name)
    text = preformatted(f"$ {CRASHES[name].command_line}\n{transcript}")
    return Page(f"A bad address on the GPU: {name}", text + small_print(provenance))


def metrics(measured: Metrics) -> Page:
    """The result of a `CUDAProfiler`'s `get_metrics`."""
    if not isinstance(measured, Metrics):
        raise InputError(f"measured is a {type(measured).__name__}, but must be from get_metrics")
    rows = [(key, _shown(value)) for key, value in measured.items() if key != "name"]
    return Page(f"Metrics of {measured.name}", table((measured.name, ""), rows, text_columns=1))


def _transcript_of(name: str) -> tuple[str, str]:
    if usable_gpu() and name in _live_transcripts():
        return _live_transcripts()[name], "Run on this GPU, in a child process."
    recorded = recorded_profiles()
    if recorded and name in recorded.transcripts:
        reason = "because it could not be run on this machine"
        return recorded.transcripts[
            name
        ], f"Recorded on an sm_{recorded.machine.arch} GPU, {reason}."
    return "", "It could not be run on this machine, and no transcript is recorded."


@functools.cache
def _live_transcripts() -> dict[str, str]:
    with progress("Running the child processes ..."):
        return run_crashes()


def _shown(value: object) -> str:
    if isinstance(value, float):
        return rounded(value)
    return f"{value:,}" if isinstance(value, int) else str(value)
