"""Runs a child process under a time limit."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Outcome(NamedTuple):
    status: int | None  # None if its time ran out
    output: str  # both streams, as far as it got


def run_within(
    seconds: float | None,
    command: Sequence[str | Path],
    *,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
    stdin: bytes = b"",
    most_characters: int = -1,
) -> Outcome:
    """When the time is up, or on an interrupt, it is killed with all that it has started."""
    # Unlike a pipe, a file takes none of our memory, and a grandchild cannot hold it open on us.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", dir=folder) as output,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as child,
    ):
        try:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(stdin, seconds)
        finally:
            if (status := child.poll()) is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        output.seek(0)
        return Outcome(status, output.read(most_characters))
