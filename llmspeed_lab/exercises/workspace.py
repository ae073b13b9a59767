"""A folder for one answer, and the limits on the programs that work there."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from llmspeed_lab.errors import SetupError
from llmspeed_lab.exercises.verdict import NotYet
from llmspeed_lab.jit.cache import cache_directory, scratch_folder
from llmspeed_lab.processes import run_within

BARE_PYTHON = (sys.executable, "-I", "-S")  # the standard library alone, and a quick start
# 4 GiB of memory, files of 256 MiB, and no core dump. A Mac refuses the first.
_LIMITS = "ulimit -v 4194304; ulimit -f 524288; ulimit -c 0"
_MOST_OUTPUT_CHARACTERS = 2**20


class Workspace:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self._seconds, self._deadline = seconds, monotonic() + seconds

    def run(
        self, *command: str | Path, environment: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """The command's exit status, and what it has printed."""
        # The limit on processor time ends a command even if the grader has been killed.
        script = f'{{ {_LIMITS}; ulimit -t {int(self._seconds) + 5}; }} 2>/dev/null; exec "$@"'
        status, output = run_within(
            self._deadline - monotonic(),
            ["/bin/sh", "-c", script, "sh", *command],
            environment=environment,
            folder=self.folder,
            most_characters=_MOST_OUTPUT_CHARACTERS,
        )
        if status is None:
            raise NotYet(f"it did not finish within {self._seconds:g} s")
        if status:  # this raises if a full disk is the cause
            (self.folder / "room").write_bytes(bytes(2**20))
        return status, output


@contextmanager
def workspace(seconds: float) -> Iterator[Workspace]:
    """It lies in the cache, because the temporary folder may be one that forbids running code."""
    try:
        with scratch_folder(cache_directory() / f"answer-{uuid.uuid4().hex}") as folder:
            yield Workspace(folder.resolve(), seconds)
    except OSError as error:
        raise SetupError(
            f"cannot grade in {cache_directory()} ({error.strerror or error}): "
            "name a writable folder in LLMSPEED_LAB_CACHE"
        ) from error
