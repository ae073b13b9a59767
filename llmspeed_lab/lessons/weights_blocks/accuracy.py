"""What rounding does to a real model. `tools/record_accuracy.py` measures it, into RECORD."""

import functools
from dataclasses import dataclass
from pathlib import Path

import msgspec

RECORD = Path(__file__).with_name("accuracy.json")
ONE_SCALE_A_ROW = "4 bits, no blocks"


@dataclass(frozen=True)
class Damage:
    """Of one way to store the linear layers, against the model's own weights."""

    bits: float  # for a weight, with the scales
    weight_error: float  # a matrix's RMS error over its RMS weight, averaged over the matrices
    changed: float  # the share of positions at which the likeliest token is another
    divergence: float  # Kullback and Leibler's, in nats a token


@dataclass(frozen=True)
class Accuracy:
    model: str
    tokens: int
    by_type: dict[str, Damage]
    output_errors: dict[str, float]  # of a layer, by what is rounded; averaged like `weight_error`
    sample_name: str
    sample: list[float]  # the start of that matrix's first row


@functools.cache
def recorded_accuracy() -> Accuracy:
    return msgspec.json.decode(RECORD.read_bytes(), type=Accuracy)
