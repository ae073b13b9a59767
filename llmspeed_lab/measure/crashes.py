"""What a bad address does on a real GPU, seen from a safe distance: in child processes."""

import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from llmspeed_lab.errors import LabError
from llmspeed_lab.measure.children import run_child, under_sanitizer

_FAR_OUTSIDE, _JUST_OUTSIDE = 2_000_000_000, 100  # of crashing_program's table
_BRIEF_REPORTS = ("--show-backtrace", "no", "--report-api-errors", "no")
_MOST_SECONDS = 180
_FOLDERS = re.compile(r"(?<![\w:/])(?:/[^\s/]+)+/")


@dataclass(frozen=True)
class Crash:
    """One way to run crashing_program.py."""

    token: int
    launch_blocking: bool = False
    sanitized: bool = False
    uncached: bool = False

    @property
    def settings(self) -> dict[str, str]:
        switches = {
            "CUDA_LAUNCH_BLOCKING": self.launch_blocking,
            "PYTORCH_NO_CUDA_MEMORY_CACHING": self.uncached,
        }
        return {name: "1" for name, on in switches.items() if on}

    @property
    def command_line(self) -> str:
        """The gist of it, as one would type it."""
        switches = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([*switches, *["compute-sanitizer"] * self.sanitized, "python embed.py"])

    def run(self) -> str | None:
        """What it printed, without this machine's folders. None if it could not be run."""
        command = [sys.executable, "-P", "-m", "llmspeed_lab.measure.crashing_program"]
        if self.sanitized:
            if (sanitizer := under_sanitizer("memcheck", *_BRIEF_REPORTS)) is None:
                return None
            command = [*sanitizer, *command]
        settings = self.settings | {"LLMSPEED_LAB_PROGRESS": "0"}
        try:
            _, output = run_child([*command, str(self.token)], settings, seconds=_MOST_SECONDS)
        except LabError as error:
            warnings.warn(f"`{self.command_line}` left no transcript: {error}", stacklevel=1)
            return None
        return _FOLDERS.sub("", output).strip()


CRASHES = {
    "late error": Crash(_FAR_OUTSIDE),
    "launch blocking": Crash(_FAR_OUTSIDE, launch_blocking=True),
    "sanitizer": Crash(_JUST_OUTSIDE, sanitized=True),
    "sanitizer, no caching": Crash(_JUST_OUTSIDE, sanitized=True, uncached=True),
}


def run_crashes() -> dict[str, str]:
    """The transcripts of those that can run here, side by side: each starts its own PyTorch."""
    with ThreadPoolExecutor(len(CRASHES)) as pool:
        transcripts = dict(zip(CRASHES, pool.map(Crash.run, CRASHES.values()), strict=True))
    return {name: text for name, text in transcripts.items() if text}
