"""A probe is a small kernel that a picture runs in order to see what it does."""

import functools
from pathlib import Path
from typing import Any

from llmspeed_lab.jit.sources import read_source
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.module import Module


@functools.cache
def probes_beside(file: str) -> Any:
    """The launchers of `probes.cu` in this file's folder, on the emulator whatever the GPU is."""
    text = read_source(Path(file).with_name("probes.cu"))
    return Module(text, checked=True, target=STANDARD_EMULATOR)


def fragment_probes() -> Any:
    return probes_beside(__file__)
