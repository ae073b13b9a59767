"""The subjects. Each is a package that exports its FAMILIES and its ops."""

import importlib

from llmspeed_lab.core.registry import register

SUBJECTS = ("rows", "gemm", "attention", "weights")

for _subject in SUBJECTS:
    for _family in importlib.import_module(f"{__name__}.{_subject}").FAMILIES:
        register(_family)
