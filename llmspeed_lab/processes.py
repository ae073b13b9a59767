"""Runs a child process under a time limit."""

import os
import signal
import subprocess
import tempfile
import threading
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

        def kill() -> None:
            if child.returncode is None:
                killed.set()
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

        # Given a timeout, `communicate` would poll, and notice the end up to 50 ms late.
        killed, timer = threading.Event(), threading.Timer(seconds or 0, kill)
        try:
            if seconds is not None:
                timer.start()
            child.communicate(stdin)
        finally:
            timer.cancel()
            kill()
            child.wait()
        output.seek(0)
        return Outcome(None if killed.is_set() else child.returncode, output.read(most_characters))
