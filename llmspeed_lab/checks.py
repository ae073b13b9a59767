"""Checks of numbers that users give, and other people's text made safe to show."""

import math
import reprlib
from numbers import Integral, Real
from typing import Any

from llmspeed_lab.errors import InputError

_LONGEST_LABEL = 100


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise InputError(
        f"{name} is {brief(value)}, but must be a whole number from {least:,} to {most:,}"
    )


def amount(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < least or not value <= most:
        raise InputError(f"{name} is {brief(value)}, but must be a number from {least} to {most:,}")
    return float(value)


def brief(value: Any) -> str:
    """A value for an error message: short, on one line, and with its control codes escaped."""
    if isinstance(value, int) and value and math.log10(abs(value)) > 30:
        return "a number of more than 30 digits"
    return reprlib.repr(value)


def label(text: str) -> str:
    """A name from a file, which must neither steer a terminal nor fill it."""
    if len(text) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        text = f"{text[:half]}...{text[-half:]}"
    return "".join(each if each.isprintable() else "?" for each in text)
